"""Diagnoses of missing alerts, opened incidents and missing orders."""
