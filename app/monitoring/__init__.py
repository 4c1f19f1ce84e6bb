"""Monitors: their kinds, the engine that checks them, their history and their incidents."""
