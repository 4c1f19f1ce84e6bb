"""Signals of `app.connections`, sent inside the sender's transaction and account scope."""

from blinker import Namespace

# Sent with the Connection when it is created or reconnected.
connection_established = Namespace().signal("connection_established")
