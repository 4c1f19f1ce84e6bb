"""Private PostgreSQL and Redis servers in a data directory."""
