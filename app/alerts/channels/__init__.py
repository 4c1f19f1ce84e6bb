"""One adapter per channel kind. Adapters take and return plain data, and use no database."""
