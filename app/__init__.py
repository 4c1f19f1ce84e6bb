"""Lojaviva: watches whether a shop can sell and gathers its orders."""
