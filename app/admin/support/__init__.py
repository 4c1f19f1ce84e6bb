"""The support console: account search, staff actions, diagnoses and dead letters."""
