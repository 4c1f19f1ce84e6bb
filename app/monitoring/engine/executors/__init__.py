"""Executors, which turn a `CheckRequest` into a `CheckResult`."""
