"""The operator's pages, and the endpoints for external monitoring."""
