"""A synthetic export with one row per order."""

from app.platforms.exportonly import PLATFORM

from app.platforms.spreadsheets.layout import Column, Layout, build_order_version
from app.platforms.types import OrderStatus


def build_order(rows):
    return build_order_version(
        PLATFORM.marketplace, rows[0], OrderStatus.SHIPPED, total=rows[0].total, items=[]
    )


LAYOUT = Layout(
    marketplace=PLATFORM.marketplace,
    columns={
        "order_id": Column("Ledger id", required=True),
        "placed_at": Column("Ledger date", required=True),
        "total": Column("Ledger amount", required=True),
    },
    build_order=build_order,
)
