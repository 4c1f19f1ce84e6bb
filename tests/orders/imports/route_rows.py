"""Rows that the route-wide tests need for import URLs."""

from io import BytesIO

from app.core.db import db
from app.orders.imports import services
from app.platforms.spreadsheets.column_mapping import ColumnMapping
from app.platforms.types import Marketplace


def create_route_rows(merchant):
    job = services.start_import("orders.csv", BytesIO(b"Pedido;Data;Total"))
    columns = {"order_id": "Pedido", "placed_at": "Data", "total": "Total"}
    mapping = ColumnMapping(signature="0", marketplace=Marketplace.OTHER, columns=columns)
    services.map_columns(job, mapping, save_layout=True)
    return {
        "import_id": job.id,
        "import_layout_id": db.session.scalar(services.select_saved_layouts()).id,
    }
