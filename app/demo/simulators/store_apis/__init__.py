"""Simulators of the store platforms' authenticated APIs."""
