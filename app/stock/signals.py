"""Signals of `app.stock`. Receivers run in the sender's transaction and account scope."""

from blinker import Namespace

# Sent with the `StockSource` after a fetch that changed any of its items.
stock_changed = Namespace().signal("stock_changed")
# Sent with a marketplace's `StockSource` and `days`. Receivers return the units sold there in that
# period, by folded SKU, or by folded title if there is no SKU.
recent_sales_requested = Namespace().signal("recent_sales_requested")
