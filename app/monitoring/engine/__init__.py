"""The check pipeline: `leases`, `executors`, `connectivity`, `evaluation`, `persistence`."""
