"""Adds stores from a pasted list: a job discovers each line and accepts its proposals."""
