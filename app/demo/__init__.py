"""Simulated storefronts, marketplaces and providers, for the demo and the tests."""
