"""Marketplace and store integrations. They take and return plain data, with no database."""
