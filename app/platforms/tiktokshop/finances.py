"""Fetches the payouts of TikTok Shop orders: final if in a statement, else estimated."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from urllib.parse import quote

from app.core.http.errors import PermanentError, UnauthorizedError
from app.core.money import to_cents
from app.platforms.adapter_helpers import ApiCall, sum_cents
from app.platforms.base import Json, Seller
from app.platforms.tiktokshop import client

_SECONDS_PER_DAY = 86400


def fetch_payouts(seller: Seller, orders: Sequence[Json]) -> dict[str, Json]:
    """Return the known payouts by order id: none if the app lacks the scope, which is optional.

    Each has `net_cents`, `fees_cents`, `freight_cents`, `is_estimated` and `release_time`.
    """
    call = partial(client.request_json, seller)
    with client.suppress_missing_scope():
        delivered = [order for order in orders if order["status"] in ("DELIVERED", "COMPLETED")]
        payouts = _fetch_final_payouts(call, delivered)
        pending_orders = [order for order in orders if order["id"] not in payouts]
        return payouts | _fetch_estimated_payouts(call, pending_orders)
    return {}


def _fetch_final_payouts(call: ApiCall, orders: Sequence[Json]) -> dict[str, Json]:
    settlements = {
        order["id"]: settlement
        for order in orders
        if (settlement := _fetch_settlement(call, order["id"])).get("sku_transactions")
    }
    if not settlements:
        return {}
    query = {
        "sort_field": "statement_time",
        "statement_time_ge": min(order["create_time"] for order in orders),
    }
    release_times = {
        row["id"]: row.get("payment_time") or row["statement_time"]
        for row in client.fetch_all_rows(call, "/finance/202309/statements", "statements", query)
    }
    payouts = {}
    for number, settlement in settlements.items():
        times = (release_times.get(row["statement_id"]) for row in settlement["sku_transactions"])
        payouts[number] = {
            "net_cents": to_cents(settlement["settlement_amount"]),
            # Costs are negative, although the specification's formula subtracts them.
            "fees_cents": -sum_cents(settlement, "fee_and_tax_amount"),
            "freight_cents": -sum_cents(settlement, "shipping_cost_amount"),
            "is_estimated": False,
            "release_time": min(filter(None, times), default=None),  # later ones are refunds
        }
    return payouts


def _fetch_settlement(call: ApiCall, number: str) -> Json:
    """For an order in no statement, the specification allows an error or no rows."""
    path = f"/finance/202501/orders/{quote(number, safe='')}/statement_transactions"
    try:
        settlement: Json = call("GET", path)
    except PermanentError as error:
        if isinstance(error, UnauthorizedError) or error.code == client.ACCESS_DENIED:
            raise
        return {}
    return settlement


def _fetch_estimated_payouts(call: ApiCall, orders: Sequence[Json]) -> dict[str, Json]:
    """The listing has no filter by order, so it is narrowed to the orders' dates."""
    if not orders:
        return {}
    query = {
        "sort_field": "order_create_time",
        "search_time_ge": min(order["create_time"] for order in orders),
        "search_time_lt": _SECONDS_PER_DAY
        + max(order.get("paid_time") or order["create_time"] for order in orders),
    }
    numbers, rows_by_number = {order["id"] for order in orders}, defaultdict(list)
    path = "/finance/202507/orders/unsettled"
    for row in client.fetch_all_rows(call, path, "transactions", query):
        if row.get("order_id") in numbers:
            rows_by_number[row["order_id"]].append(row)
    return {
        number: {
            "net_cents": sum(to_cents(row["est_settlement_amount"]) for row in rows),
            "fees_cents": -sum(sum_cents(row, "est_fee_tax_amount") for row in rows),
            "freight_cents": -sum(sum_cents(row, "est_shipping_cost_amount") for row in rows),
            "is_estimated": True,
            "release_time": _parse_unix_seconds(str(rows[0].get("estimated_settlement"))),
        }
        for number, rows in rows_by_number.items()
    }


def _parse_unix_seconds(text: str) -> int | None:
    """Return None for a rule, such as `Delivered + 7 days`, which precedes delivery."""
    return int(text) if text.isdecimal() else None
