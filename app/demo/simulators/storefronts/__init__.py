"""Simulators of public storefronts, one per platform."""
