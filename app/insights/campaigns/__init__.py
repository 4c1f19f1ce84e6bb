"""Scheduling of campaigns, their pages, and stock cover at their demand."""
