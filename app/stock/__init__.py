"""Stock per SKU and source: fetching, state tracking, incidents and pages."""
