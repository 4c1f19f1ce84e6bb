"""The Analytics orders report: one row per order, and one negative row per refund."""

from app.platforms.spreadsheets.layout import (
    Column,
    Layout,
    Row,
    build_order_version,
    build_status_parser,
    require_integer,
)
from app.platforms.types import OrderStatus, OrderVersion
from app.platforms.woocommerce import PLATFORM

_parse_status = build_status_parser(
    (r"^(pending|on.hold)", OrderStatus.PENDING_PAYMENT),
    (r"^processing", OrderStatus.READY_TO_SHIP),
    (r"^completed", OrderStatus.SHIPPED),
    (r"^(cancelled|failed|trash)", OrderStatus.CANCELLED),
    (r"^refunded", OrderStatus.RETURNED),
)


def _build_order(rows: list[Row]) -> OrderVersion:
    primary_row = max(rows, key=lambda row: require_integer(row, "total"))
    return build_order_version(
        PLATFORM.marketplace,
        primary_row,
        _parse_status(primary_row.status),
        total=require_integer(primary_row, "total"),
        items=[],
        refunded=-sum(min(require_integer(row, "total"), 0) for row in rows),
    )


LAYOUT = Layout(
    marketplace=PLATFORM.marketplace,
    columns={
        "order_id": Column("Order #", required=True),
        "placed_at": Column("Date", required=True),
        "status": Column("Status", required=True),
        "total": Column("Net Sales", required=True),
        "order_type": Column("Customer type", required=True),
        "buyer": Column("Customer"),
    },
    build_order=_build_order,
    get_line_key=lambda row: (row.placed_at, row.total),
    has_distinctive_headers=False,
)
