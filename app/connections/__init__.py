"""Connections to marketplaces and store platforms: authorization, credentials and health."""
