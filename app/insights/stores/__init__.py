"""Pages about stores: the overview across accounts, and monthly reports."""
