"""Background work: RQ tasks, leased rows and retries."""
