"""Signals that notify higher layers of a change, within its transaction and tenant scope.

Each feature connects its receivers in its `wiring.py`.
"""

from blinker import Namespace

_signals = Namespace()

# Sent with the Membership when someone joins an account, its first owner included.
member_joined = _signals.signal("member_joined")
# Sent with each Membership of a user whose email has just been verified.
email_verified = _signals.signal("email_verified")
# Sent with each Membership of a user who has replaced a mistyped, unverified `old_email`.
email_corrected = _signals.signal("email_corrected")
# Sent with each Membership of a user who has moved from a verified `old_email` to another.
email_changed = _signals.signal("email_changed")
# Sent with each Membership of an unverified user whose password is being reset, before
# `email_verified`. Receivers must revoke the links and channels that third parties may control.
account_reclaimed = _signals.signal("account_reclaimed")
# Sent with the Membership, which already has its new role.
role_changed = _signals.signal("role_changed")
# Sent with the Membership just before it is deleted.
member_leaving = _signals.signal("member_leaving")
# Sent with the Account.
time_zone_changed = _signals.signal("time_zone_changed")
plan_changed = _signals.signal("plan_changed")
# Sent with the Store when a member requests monitor discovery for it.
discovery_requested = _signals.signal("discovery_requested")
# Sent with the Store, and its previous URL as `old_url`.
store_url_changed = _signals.signal("store_url_changed")
# Sent with the Store, and its previous postcode as `old_postcode`.
postcode_changed = _signals.signal("postcode_changed")
# Sent with the Store just before it is deleted, while its monitors and connections still exist.
store_deleting = _signals.signal("store_deleting")
