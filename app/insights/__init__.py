"""Features derived from orders, stock and checks: Today, warnings, reports and status pages."""
