"""Read-only order queries: filters, search, pagination, totals and source freshness."""
