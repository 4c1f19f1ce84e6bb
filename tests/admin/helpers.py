"""Factories and URL builders of the admin tests."""

from sqlalchemy import inspect

from app.accounts.audit import select_entries
from app.core import clock
from app.core.db import db
from app.orders.inbox import save_unreadable_payload
from app.orders.models import Origin
from app.platforms.types import Marketplace
from tests.support.alerts import SAO_PAULO


def create_order_dead_letter(number="BROKEN-1"):
    payload = b'{"order_status": "READY_TO_SHIP", "buyer_username": "Zuleide Secreta"}'
    entry = save_unreadable_payload(
        Marketplace.SHOPEE, Origin.WEBHOOK, payload, "unreadable", order_number=number
    )
    db.session.flush()
    return entry


def build_account_path(merchant, path=""):
    return f"/admin/accounts/{inspect(merchant.account).identity[0]}{path}"


def list_staff_audit_entries():
    entries = db.session.scalars(select_entries())
    return [(entry.actor, entry.action) for entry in entries if entry.by_staff][::-1]


def build_missing_alert_params(store, target_time=None, **overrides):
    local_time = (target_time or clock.now()).astimezone(SAO_PAULO)
    return {"store_id": store.id, "day": f"{local_time:%F}", "time": f"{local_time:%R}"} | overrides
