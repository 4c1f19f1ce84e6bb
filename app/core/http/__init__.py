"""Outbound HTTP: the client, its errors, the address policy and probe types."""
