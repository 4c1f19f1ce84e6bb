"""The transactional outbox: one delivery per event and channel, sent at least once."""
