"""Fetches a Shopee shop's status, performance, penalties, returns and listing violations."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from operator import itemgetter

from app.core import clock
from app.platforms.adapter_helpers import to_optional_str
from app.platforms.base import Json, Seller
from app.platforms.health import (
    BuyerClaim,
    HealthSupport,
    Metric,
    MetricKind,
    Penalty,
    PenaltyKind,
)
from app.platforms.pagination import Listing, Page, PagingMode, Position, parse_total
from app.platforms.shopee import client

_PAGE_SIZE = 100
_RETURNS_WINDOW = timedelta(days=15)  # the API's maximum
_METRIC_KINDS = {
    1: MetricKind.LATE_DISPATCH,
    3: MetricKind.NON_FULFILMENT,
    42: MetricKind.CANCELLATIONS,
    43: MetricKind.RETURNS,
}
_PENALTY_KINDS = {
    109: PenaltyKind.SUSPENSION,
    2008: PenaltyKind.ORDER_LIMIT,
    **dict.fromkeys((104, 600), PenaltyKind.HIDDEN_FROM_SEARCH),
    **dict.fromkeys((103, 601, 602), PenaltyKind.REDUCED_VISIBILITY),
    **dict.fromkeys((105, 106, 1109, 1110, 1111, 1112), PenaltyKind.LISTING_RESTRICTION),
    **dict.fromkeys((107, 108), PenaltyKind.LOST_BENEFITS),
}


def fetch_is_suspended(seller: Seller) -> bool:
    return client.get_json(seller, "/shop/get_shop_info")["status"] in ("BANNED", "FROZEN")


def fetch_metrics(seller: Seller) -> list[Metric]:
    metrics = []
    for entry in client.get_json(seller, "/account_health/get_shop_performance")["metric_list"]:
        kind, percent = _METRIC_KINDS.get(entry["metric_id"]), entry.get("current_period")
        target = entry.get("target") or {}
        # `current_period` is null if the period has no orders.
        if kind and percent is not None and target.get("comparator") in ("<", "<="):
            limit = float(target["value"])
            is_exceeded = percent >= limit if target["comparator"] == "<" else percent > limit
            metrics.append(Metric(kind, float(percent), limit, is_exceeded))
    return metrics


def fetch_penalties(seller: Seller) -> list[Penalty]:
    sanctions = [
        Penalty(
            f"{row['reference_id']}:{row['punishment_type']}",
            _PENALTY_KINDS.get(row["punishment_type"], PenaltyKind.OTHER),
            _parse_unix_time(row.get("start_time")),
            _parse_unix_time(row.get("end_time")),
        )
        for row in _fetch_history(seller, "punishment", punishment_status=1)
    ]
    return sanctions + [
        Penalty(
            f"points:{row['reference_id']}",
            PenaltyKind.POINTS,
            _parse_unix_time(row["issue_time"]),
            points=int(row["latest_point_num"]),
        )
        for row in _fetch_history(seller, "penalty_point")
        if row["latest_point_num"]  # 0 after a successful appeal
    ]


def _fetch_history(seller: Seller, name: str, **filters: int) -> list[Json]:
    def fetch_page(position: Position) -> Page[Json]:
        query = filters | {"page_no": position.page_number, "page_size": _PAGE_SIZE}
        page = client.get_json(seller, f"/account_health/get_{name}_history", **query)
        return Page(page.get(f"{name}_list") or (), parse_total(page["total_count"]))

    listing = Listing(fetch_page=fetch_page, get_key=repr, mode=PagingMode.PAGE_NUMBER)
    return listing.fetch_all_rows()


def fetch_claims(seller: Seller) -> list[BuyerClaim]:
    """Return the return requests that await the seller's first response."""
    now = clock.now()
    filters = {
        "status": "REQUESTED",
        "create_time_from": int((now - _RETURNS_WINDOW).timestamp()),
        "create_time_to": int(now.timestamp()),
    }

    def fetch_page(position: Position) -> Page[Json]:
        # Unlike in the other modules, `page_no` starts at 0.
        query = filters | {"page_no": position.page_number - 1, "page_size": _PAGE_SIZE}
        return Page(
            client.get_json(seller, "/returns/get_return_list", **query).get("return") or ()
        )

    listing = Listing(
        fetch_page=fetch_page, get_key=itemgetter("return_sn"), mode=PagingMode.PAGE_NUMBER
    )
    return [
        BuyerClaim(str(row["return_sn"]), to_optional_str(row.get("order_sn")), due_at)
        for row in listing.fetch_all_rows()
        if (due_at := _parse_unix_time(row.get("due_date")))
    ]


def fetch_stop_details(seller: Seller, listing_ids: Sequence[str]) -> dict[str, str]:
    path = "/product/get_item_violation_info"
    return {
        str(item["item_id"]): violation["violation_reason"]
        for item in client.get_json(seller, path, item_id_list=",".join(listing_ids))["item_list"]
        for violation in item.get("item_status_details") or ()
        if violation.get("violation_reason")
    }


def _parse_unix_time(seconds: int | None) -> datetime | None:
    return datetime.fromtimestamp(seconds, UTC) if seconds else None


HEALTH_SUPPORT = HealthSupport(
    fetch_is_suspended=fetch_is_suspended,
    fetch_metrics=fetch_metrics,
    fetch_penalties=fetch_penalties,
    fetch_claims=fetch_claims,
    fetch_stop_details=fetch_stop_details,
    suspension_error_codes=("shop_banned",),
)
