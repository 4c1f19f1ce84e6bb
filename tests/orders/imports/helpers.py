"""Helpers that upload a file and run its import."""

from io import BytesIO

from sqlalchemy import func, select

from app.core.db import db
from app.orders.imports.worker import run_due_imports
from app.orders.models import Order
from app.orders.rollups import SOLD_STATUSES


def upload_file(merchant, data, name="orders.bin", **fields):
    return merchant.api.post("/api/v1/imports", data={"file": (BytesIO(data), name)} | fields)


def import_file(merchant, data, **fields):
    """Upload `data`, run the worker, and return the import's API representation."""
    import_id = upload_file(merchant, data, **fields).json["id"]
    run_due_imports()
    return merchant.api.get(f"/api/v1/imports/{import_id}").json


def get_counts(job):
    return job["new"], job["updated"], job["unchanged"], job["refused"]


def query_revenue():
    net = Order.total_cents - func.coalesce(Order.refunded_cents, 0)
    return db.session.scalar(select(func.sum(net)).where(Order.status.in_(SOLD_STATUSES)))
