"""Signals of `app.orders`, sent inside the sender's transaction and account scope."""

from blinker import Namespace

_signals = Namespace()

# Sent with the Account and `order_numbers`. Receivers delete their copies of the orders' raw data.
buyer_erased = _signals.signal("buyer_erased")
# Sent with a replayed InboxEntry that still fails to parse, so that it can be fetched again.
replay_parse_failed = _signals.signal("replay_parse_failed")
# Sent with the InboxEntry after its orders are saved, even if none changed. `new` lists the
# versions that created an order, and may include those of other entries with its correlation id.
orders_saved = _signals.signal("orders_saved")
# Sent with the OrderSource after a batch of its orders is recomputed for its new settings.
orders_recomputed = _signals.signal("orders_recomputed")
# Sent with the Import after its versions are removed.
import_undone = _signals.signal("import_undone")
