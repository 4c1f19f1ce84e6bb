"""Sales gap and unpaid order detection against a seasonal baseline."""
