"""Thin RQ tasks, one module per feature.

Each module lists its `SCHEDULES`. A task returns the summary that the RQ dashboard shows.
"""
