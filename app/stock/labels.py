"""Display labels for item states and source statuses."""

from dataclasses import dataclass

from flask_babel import gettext as _
from flask_babel import lazy_gettext as _l
from flask_babel import lazy_pgettext, pgettext

from app.core.formats import format_number, format_relative_time
from app.platforms.types import StopReason
from app.stock.freshness import format_failure
from app.stock.health.messages import STOP_LABELS
from app.stock.models import StockSource
from app.stock.products import ProductItem
from app.stock.summary import SELLABLE_STATUSES, Status

# Each status's label and tone.
STATUS_LABELS = {
    Status.STOPPED: (_l("Stopped selling"), "bad"),
    Status.OUT: (_l("Out of stock"), "bad"),
    Status.MISSING: (_l("No longer listed"), "warn"),
    Status.LOW: (_l("Running low"), "warn"),
    Status.RECOVERED: (_l("Restocked"), "ok"),
    Status.NORMAL: (_l("In stock"), "ok"),
    Status.UNKNOWN: (_l("Unknown"), "unknown"),
    Status.PAUSED: (_l("Not on sale"), "neutral"),
    Status.UNWATCHED: (lazy_pgettext("product", "Not watched"), "neutral"),
}


def format_level(item: ProductItem) -> str:
    """Return the quantity of `item` if it can be sold, and otherwise the reason why not."""
    if item.quantity is not None:
        return format_number(item.quantity)
    if item.status in (Status.STOPPED, Status.PAUSED):
        return str(STOP_LABELS[item.stop_reason]) if item.stop_reason else _("Not on sale")
    if item.status in SELLABLE_STATUSES:
        return _("In stock, not counted")
    return str(STATUS_LABELS[item.status][0])


def format_short_level(item: ProductItem) -> str:
    """Like `format_level`, in one word, for a table cell."""
    if item.quantity is not None:
        return format_number(item.quantity)
    if item.status in SELLABLE_STATUSES:
        return pgettext("stock level", "Available")
    if item.status is Status.UNKNOWN:
        return pgettext("stock level", "Unknown")
    if item.status is Status.MISSING or item.stop_reason is StopReason.REMOVED:
        return pgettext("stock level", "Removed")
    is_paused = item.stop_reason is StopReason.PAUSED
    return pgettext("stock level", "Paused") if is_paused else pgettext("stock level", "Inactive")


@dataclass(frozen=True)
class SourceStatus:
    status: str  # the API value
    label: str
    tone: str
    text: str


def get_source_status(source: StockSource) -> SourceStatus:
    last_read_text = (
        _("Last read: %(when)s.", when=format_relative_time(source.read_at))
        if source.read_at
        else ""
    )
    if source.monitor and source.monitor.is_inactive:
        return SourceStatus("paused", _("Paused"), "neutral", last_read_text)
    if source.failure:
        text = f"{format_failure(source)[0]} {last_read_text}".strip()
        return SourceStatus("failing", _("Stock not read"), "unknown", text)
    if not source.read_at:
        return SourceStatus("starting", _("Reading…"), "info", _("The products will appear here."))
    if source.frozen:
        return SourceStatus("frozen", _("Stock not changing"), "warn", last_read_text)
    if not source.fresh:
        return SourceStatus("stale", _("Out of date"), "unknown", last_read_text)
    if not source.complete:
        caveat = _(
            "It does not say whether its list is complete, so a product that leaves it "
            "may show as unknown."
        )
        return SourceStatus("fresh", _("May be partial"), "info", f"{last_read_text} {caveat}")
    return SourceStatus("fresh", _("Up to date"), "ok", last_read_text)
