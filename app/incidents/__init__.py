"""Incidents of every kind, and their timelines. `app.alerts` sends their notifications."""
