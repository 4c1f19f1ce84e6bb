"""Raw checks, their roll-ups and how long each is kept."""
