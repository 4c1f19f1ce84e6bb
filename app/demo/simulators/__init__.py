"""Simulators of external services. Each enforces its provider's rules and can inject faults."""
