"""Pages for authentication, and for user and account settings."""
