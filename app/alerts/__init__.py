"""Notifications for incidents: recipients, channels, the notification policy and the outbox."""
