"""Encodes, decodes and validates the order versions in inbox payloads and `Order.versions`."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime

import msgspec
from flask_babel import lazy_gettext as _l

from app.core.money import MAX_CENTS
from app.core.text import sanitize_json
from app.platforms.types import OrderVersion

MAX_ID_LENGTH = 100
MAX_ITEMS = 1000
MAX_QUANTITY = 1_000_000
MIN_TIMESTAMP = datetime(1990, 1, 1, tzinfo=UTC)
MAX_TIMESTAMP = datetime(2200, 1, 1, tzinfo=UTC)

ERROR_MESSAGES = {
    "bad_number": _l("The order number is missing or too long."),
    "no_date": _l("The order has no date."),
    "bad_date": _l("One of the order's dates is not a possible date."),
    "bad_amount": _l("One of the order's amounts is negative or too large."),
    "bad_currency": _l("The currency is not a three-letter code, such as BRL."),
    "bad_items": _l("The order has too many items, or an impossible quantity or price."),
    "not_saved": _l("We could not save this order. Try again, or write to our support."),
}

_CURRENCY_PATTERN = re.compile("[A-Z]{3}")
_decoder = msgspec.json.Decoder(list[OrderVersion])


def encode_versions(versions: Sequence[OrderVersion]) -> bytes:
    """Encode as JSON, without the NULs and lone surrogates that Postgres cannot store."""
    try:
        payload = msgspec.json.encode(versions)
        if b"\\u0000" not in payload:
            return payload
    except UnicodeEncodeError:
        pass
    return msgspec.json.encode(sanitize_json(msgspec.to_builtins(versions)))


def decode_versions(payload: bytes | str) -> list[OrderVersion]:
    return _decoder.decode(payload)


def has_valid_types(versions: Sequence[OrderVersion]) -> bool:
    """Return whether `versions` can be decoded: msgspec checks no types on construction."""
    try:
        decode_versions(encode_versions(versions))
    except msgspec.ValidationError:
        return False
    return True


def get_validation_error(version: OrderVersion) -> str | None:
    """Return a key of `ERROR_MESSAGES`, or None if `version` is valid.

    The result depends only on `version`, and so not on arrival order.
    """
    ids = (version.original_order_id, version.pack_id or "", *version.aliases)
    if not ids[0].strip() or max(map(len, ids)) > MAX_ID_LENGTH:
        return "bad_number"
    if version.currency and not _CURRENCY_PATTERN.fullmatch(version.currency):
        return "bad_currency"
    return _get_date_error(version) or _get_amount_error(version)


def _get_date_error(version: OrderVersion) -> str | None:
    order_times = version.placed_at, version.paid_at, version.occurred_at
    if not any(order_times):
        return "no_date"
    shipment_times = version.shipment.occurred_at, version.shipment.ship_by
    for timestamp in (*order_times, *shipment_times, version.release_at, version.as_of):
        if timestamp and not (timestamp.tzinfo and MIN_TIMESTAMP <= timestamp < MAX_TIMESTAMP):
            return "bad_date"
    return None


def _get_amount_error(version: OrderVersion) -> str | None:
    if not (
        0 <= (version.total_cents or 0) <= MAX_CENTS
        and 0 <= (version.refunded_cents or 0) <= MAX_CENTS
        and abs(version.fees_cents or 0) <= MAX_CENTS
        and abs(version.freight_cents or 0) <= MAX_CENTS
        and abs(version.seller_freight_cents or 0) <= MAX_CENTS
        and abs(version.net_cents or 0) <= MAX_CENTS
    ):
        return "bad_amount"
    items = version.items or ()
    for item in items:
        line_cents = abs(item.unit_price_cents) * (item.quantity or 1)
        if not 0 <= item.quantity <= MAX_QUANTITY or line_cents > MAX_CENTS:
            return "bad_items"
    return "bad_items" if len(items) > MAX_ITEMS else None
