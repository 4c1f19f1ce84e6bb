"""The ping URLs of heartbeat monitors."""
