"""Orders from every source: the inbox, merging, queries, sync and spreadsheet imports."""
