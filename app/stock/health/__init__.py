"""Marketplace health: stopped listings, price drops, suspension, reputation and claims."""
