"""Signals for incident changes.

Receivers run synchronously, in the sender's transaction and account scope. `app.alerts` inserts
its deliveries from them, so a change, its timeline event and its deliveries commit together.
"""

from blinker import Namespace

_signals = Namespace()

# Sent like `incidents_opened`, just before it. Receivers may add the incidents to groups.
incidents_opening = _signals.signal("incidents_opening")
# The sender is a list of new incidents, which may belong to several accounts.
incidents_opened = _signals.signal("incidents_opened")
# The sender is a list of resolved incidents, which may belong to several accounts.
incidents_resolved = _signals.signal("incidents_resolved")
# Any other change. The sender is the incident, with the keyword arguments `event_type` and `at`.
incident_changed = _signals.signal("incident_changed")
# The sender is the incident. Receivers must invalidate the public links that they issued for it.
links_revoked = _signals.signal("links_revoked")
