"""Accounts, users, stores, plans, authentication and authorization."""
