"""The reasons that several monitor kinds share."""
