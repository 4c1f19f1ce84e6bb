"""Display labels of marketplaces and order statuses, and masking of buyer data for staff."""

from flask_babel import lazy_gettext as _l
from flask_babel import lazy_pgettext
from msgspec.structs import asdict

from app.accounts.permissions import is_impersonating
from app.platforms.descriptor import SourceMark
from app.platforms.installed import PLATFORMS
from app.platforms.types import Address, Buyer, Marketplace, OrderStatus

MARKETPLACE_LABELS = {name: _l(PLATFORMS[name].label) for name in Marketplace}
STATUS_LABELS = {
    OrderStatus.PENDING_PAYMENT: _l("Awaiting payment"),
    OrderStatus.READY_TO_SHIP: _l("To ship"),
    OrderStatus.WAITING_PICKUP: _l("Awaiting pickup"),
    OrderStatus.SHIPPED: _l("On its way"),
    OrderStatus.DELIVERED: lazy_pgettext("order", "Delivered"),
    OrderStatus.CANCELLED: lazy_pgettext("order", "Cancelled"),
    OrderStatus.RETURNED: lazy_pgettext("order", "Returned"),
    OrderStatus.UNKNOWN: _l("Unknown status"),
}
# The (tone, icon) pair of each status pill.
STATUS_STYLES = {
    OrderStatus.PENDING_PAYMENT: ("neutral", "clock"),
    OrderStatus.READY_TO_SHIP: ("warn", "orders"),
    OrderStatus.WAITING_PICKUP: ("warn", "clock"),
    OrderStatus.SHIPPED: ("info", "truck"),
    OrderStatus.DELIVERED: ("ok", "ok"),
    OrderStatus.CANCELLED: ("neutral", "x"),
    OrderStatus.RETURNED: ("bad", "history"),
    OrderStatus.UNKNOWN: ("neutral", "unknown"),
}


def get_source_mark(platform_name: str | None) -> SourceMark:
    """Return the mark of `platform_name`, or the default mark if no platform has that name."""
    platform = PLATFORMS.get(platform_name or "")
    return platform.mark if platform else SourceMark()


def mask_personal_data[Personal: (Buyer, Address)](details: Personal) -> Personal:
    return type(details)(**{name: "•••••" for name, text in asdict(details).items() if text})


def mask_for_support[Personal: (Buyer, Address)](details: Personal) -> Personal:
    """Return `details`, masked if staff are impersonating the account."""
    return mask_personal_data(details) if is_impersonating() else details
