"""Reads payout dates from Shein's statements, one of which is created for each delivered order."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from operator import itemgetter

from app.core import clock
from app.core.http.errors import UpstreamError
from app.platforms.base import Json, Seller
from app.platforms.pagination import Listing, Page, PagingMode, Position, parse_total
from app.platforms.shein import client
from app.platforms.shein.orders import BEIJING_TIME_ZONE, parse_beijing_timestamp

MAX_STATEMENT_DELAY = timedelta(days=14)  # after the order's last update
_WINDOW = timedelta(days=7, seconds=-1)  # the API rejects exactly 7 days
_MAX_WINDOWS = 15
_PAGE_SIZE = 30
_ORDER_STATUS_DELIVERED = "5"
_STATEMENT_TYPE_ORDER_INCOME = 1


def fetch_release_times(seller: Seller, orders: Sequence[Json]) -> dict[str, str | None]:
    """Return the actual or else the estimated payout time of delivered `orders`, by number."""
    delivered = [
        order for order in orders if str(order.get("orderStatus")) == _ORDER_STATUS_DELIVERED
    ]
    release_times: dict[str, str | None] = {}
    # The date is optional: an app may lack the finance permission, and the order is rechecked.
    with suppress(UpstreamError, ValueError):
        order_times = [
            at
            for order in delivered
            for name in ("orderTime", "orderMsgUpdateTime")
            if (at := parse_beijing_timestamp(order.get(name)))
        ]
        if not order_times:
            return release_times
        end = min(max(order_times) + MAX_STATEMENT_DELAY, clock.now())
        for _ in range(_MAX_WINDOWS):
            numbers = {order["orderNo"] for order in delivered} - release_times.keys()
            if not numbers or end < min(order_times):
                break
            release_times |= {
                row["bzOrderNo"]: row.get("completedPayTime") or row.get("estimatePayTime")
                for row in _list_statements(seller, numbers, end)
            }
            end -= _WINDOW
    return release_times


def _list_statements(seller: Seller, numbers: Collection[str], end: datetime) -> list[Json]:
    local_end = end.astimezone(BEIJING_TIME_ZONE)

    def fetch_page(position: Position) -> Page[Json]:
        info = client.post_as_seller(
            seller,
            "/finance/get-check-order-list",
            bzOrderNos=sorted(numbers),
            secondOrderTypes=[_STATEMENT_TYPE_ORDER_INCOME],
            startAddTime=f"{local_end - _WINDOW:%Y-%m-%d %H:%M:%S}",
            endAddTime=f"{local_end:%Y-%m-%d %H:%M:%S}",
            page=position.page_number,
            pageSize=_PAGE_SIZE,
        )
        return Page((info or {}).get("list") or (), parse_total((info or {}).get("count")))

    return Listing(
        fetch_page=fetch_page,
        get_key=itemgetter("checkOrderNo"),
        mode=PagingMode.PAGE_NUMBER,
        page_size=_PAGE_SIZE,
    ).fetch_all_rows()
