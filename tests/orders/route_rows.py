"""Rows that the route-wide tests need for order URLs."""

from app.core.db import db
from app.orders.exports.files import ExportFormat, ExportSpec
from app.orders.exports.services import request_export
from app.orders.queries.filters import OrderFilters
from app.orders.sources import list_sources
from tests.support.orders import build_order_version, save_orders


def create_route_rows(merchant):
    [saved] = save_orders(build_order_version(pack_id="9"))
    spec = ExportSpec(
        format=ExportFormat.CSV,
        filters=OrderFilters(),
        file_name="orders.csv",
        includes_amounts=False,
        language="en",
        time_zone="UTC",
    )
    export = request_export(spec, 1)
    db.session.flush()
    return {
        "order_id": saved.order_id,
        "order_source_id": list_sources()[0].id,
        "order_export_id": export.id,
    }
