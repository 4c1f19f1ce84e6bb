"""The order export: one row per SKU, with the order's freight and refund repeated on each."""

from app.platforms.spreadsheets.layout import (
    BRASILIA_TIME_ZONE,
    Column,
    Layout,
    Row,
    build_item,
    build_order_version,
    build_status_parser,
    find_primary_row,
    get_consistent_value,
    require_integer,
)
from app.platforms.tiktokshop import PLATFORM
from app.platforms.types import OrderStatus, OrderVersion

_parse_status = build_status_parser(
    (r"^(unpaid|nao pago)", OrderStatus.PENDING_PAYMENT),
    (r"^(to ship|a (ser enviado|enviar))", OrderStatus.READY_TO_SHIP),
    (r"^(shipped|enviado)", OrderStatus.SHIPPED),
    (r"^(delivered|completed|entregue|concluido)", OrderStatus.DELIVERED),
    (r"^cancel(l?ed|ado)", OrderStatus.CANCELLED),
)


def _build_order(rows: list[Row]) -> OrderVersion:
    primary_row = find_primary_row(rows)
    # The platform funds its own discount, so that is part of the seller's revenue.
    totals = [require_integer(row, "line_total") + (row.promotion or 0) for row in rows]
    refunded, status = _compute_refunded_cents(rows, totals), _parse_status(primary_row.status)
    if refunded and refunded == sum(totals) and status is not OrderStatus.CANCELLED:
        status = OrderStatus.RETURNED
    return build_order_version(
        PLATFORM.marketplace,
        primary_row,
        status,
        total=sum(totals),
        items=[
            build_item(row, require_integer(row, "quantity"), total // (row.quantity or 1))
            for row, total in zip(rows, totals, strict=True)
        ],
        refunded=refunded,
    )


def _compute_refunded_cents(rows: list[Row], totals: list[int]) -> int | None:
    """Return the goods' share of the refund, on the same basis as `totals`.

    The file has the buyer's refund, which includes freight and lacks the platform's discount.
    """
    buyer_refund: int | None = get_consistent_value(rows, "refunded")
    if not buyer_refund:
        return buyer_refund
    returned_cents = sum(
        total * (row.returned_quantity or 0) // (row.quantity or 1)
        for row, total in zip(rows, totals, strict=True)
    )
    paid_for_returned_cents = sum(
        (row.line_total or 0) * (row.returned_quantity or 0) // (row.quantity or 1) for row in rows
    )
    if buyer_refund >= sum(row.line_total or 0 for row in rows):
        return sum(totals)
    return returned_cents if 0 < paid_for_returned_cents <= buyer_refund else buyer_refund


def _is_description_row(row: Row) -> bool:
    """Detect the row under the header that describes each column in a sentence."""
    return row.placed_at is None and " " in (row.order_id or "")


LAYOUT = Layout(
    marketplace=PLATFORM.marketplace,
    columns={
        "order_id": Column("Order ID", required=True),
        "status": Column("Order Status", required=True),
        "placed_at": Column("Created Time", required=True),
        "paid_at": Column("Paid Time"),
        "title": Column("Product Name"),
        "variation": Column("Variation"),
        "sku": Column("Seller SKU"),
        "quantity": Column("Quantity", required=True),
        "returned_quantity": Column("Sku Quantity of return"),
        "line_total": Column("SKU Subtotal After Discount", required=True),
        "promotion": Column("SKU Platform Discount", required=True),
        "freight": Column("Shipping Fee After Discount"),
        "refunded": Column("Order Refund Amount", changes_revenue=True),
        "tracking_code": Column("Tracking ID"),
    },
    build_order=_build_order,
    is_ignored_row=_is_description_row,
    time_zone=BRASILIA_TIME_ZONE,
    sums_rows=True,
)
