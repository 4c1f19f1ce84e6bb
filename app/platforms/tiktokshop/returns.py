"""Fetches TikTok Shop's returns: completed refunds, and requests that await the seller."""

from collections.abc import Sequence
from functools import partial

from app.platforms.base import Json, Seller
from app.platforms.health import BuyerClaim
from app.platforms.pagination import Page, Position
from app.platforms.tiktokshop import client

_SEARCH_PATH = "/return_refund/202610/returns/search"
_QUERY = {"page_size": 50}
_REFUNDED_STATUSES = (
    "RETURN_OR_REFUND_REQUEST_SUCCESS",
    "RETURN_OR_REFUND_REQUEST_COMPLETE",
    "REPLACEMENT_REQUEST_REFUND_SUCCESS",
    "EXCHANGE_REQUEST_REFUND_SUCCESS",
)
_AWAITING_SELLER_STATUSES = (
    "RETURN_OR_REFUND_REQUEST_PENDING",
    "BUYER_SHIPPED_ITEM",
    "REPLACEMENT_REQUEST_PENDING",
)


def fetch_page(seller: Seller, filters: Json, position: Position) -> Page[Json]:
    """Fetch a page of refunds. It is empty if the app lacks the scope, which is optional."""
    call = partial(client.request_json, seller)
    body = filters | {"return_status": _REFUNDED_STATUSES}
    with client.suppress_missing_scope():
        return client.fetch_page(call, _SEARCH_PATH, "return_orders", _QUERY, body, position)
    return Page(())


def fetch_refunds(seller: Seller, numbers: Sequence[str]) -> dict[str, list[Json]]:
    """Return each order's refunds, or no entries if the app lacks the scope."""
    if numbers:
        with client.suppress_missing_scope():
            rows = _search_returns(seller, order_ids=numbers, return_status=_REFUNDED_STATUSES)
            return {number: [r for r in rows if r["order_id"] == number] for number in numbers}
    return {}


def fetch_claims(seller: Seller) -> list[BuyerClaim]:
    return [
        BuyerClaim(row["return_id"], row["order_id"], due_at)
        for row in _search_returns(seller, return_status=_AWAITING_SELLER_STATUSES)
        if (actions := row.get("seller_next_action_response"))
        and (due_at := client.parse_unix_timestamp(min(action["deadline"] for action in actions)))
    ]


def _search_returns(seller: Seller, **filters: Sequence[str]) -> list[Json]:
    call = partial(client.request_json, seller)
    return client.fetch_all_rows(call, _SEARCH_PATH, "return_orders", _QUERY, filters, "return_id")
