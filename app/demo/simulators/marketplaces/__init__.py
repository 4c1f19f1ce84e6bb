"""Simulators of the marketplaces' APIs, each with one synthetic seller."""
