"""Pure rules that classify an HTTP response."""
