"""Scenario with orders near their shipping deadline, reports and a published status page."""

from datetime import datetime, timedelta

from flask_babel import gettext as _
from flask_babel import lazy_gettext as _l

from app.accounts.permissions import get_current_account
from app.accounts.stores import select_stores
from app.alerts.outbox.deliveries import enqueue_message_batch
from app.alerts.services.channels import select_channels
from app.core import clock
from app.core.db import db
from app.core.i18n import override_locale
from app.core.secrets import generate_token
from app.core.settings import get_settings
from app.demo.base import Button, Scenario, SimulatorRegistry
from app.insights import reports, services
from app.insights.models import NoteKind
from app.insights.services import get_preferences, update_preferences
from app.insights.shipping import select_unshipped_orders
from app.insights.status_pages import add_note, set_published
from app.orders.inbox import enqueue_orders
from app.orders.models import Order, Origin
from app.orders.queries.filters import to_local_date
from app.platforms.types import Buyer, Item, Marketplace, OrderStatus, OrderVersion, Shipment

PREFIX = "DEMO-"
MUG = Item(title="Caneca de cerâmica", quantity=1, unit_price_cents=4990, sku="CAN-CER")


def build_scenario(_simulators: SimulatorRegistry) -> Scenario:
    base_url = get_settings().base_url
    return Scenario(
        title=_l("Deadlines, summaries and the status page"),
        description=_l("Summaries go to the simulated WhatsApp. The urgent orders are invented."),
        links={_l("Today"): f"{base_url}/today", _l("Status pages"): f"{base_url}/status-pages"},
        buttons=[
            Button(_l("Receive an order due in 2 hours"), receive_urgent_order),
            Button(_l("Ship those orders"), ship_urgent_orders),
            Button(
                _l("Send the morning summary now"), lambda: _send_report(reports.build_daily_digest)
            ),
            Button(
                _l("Send the weekly report now"), lambda: _send_report(reports.build_weekly_report)
            ),
        ],
        seed=seed_data,
    )


def seed_data() -> None:
    if channel := db.session.scalar(select_channels().filter_by(kind="whatsapp")):
        update_preferences(report_channel_id=channel.id)
    if store := db.session.scalar(select_stores()):
        set_published(store, True)
        with override_locale(get_current_account().language):
            add_note(store, NoteKind.NOTICE, _("This shop is invented, and so is this note."))


def receive_urgent_order() -> None:
    now = clock.now()
    order = _build_order_version(
        f"{PREFIX}{int(now.timestamp()) % 10**6}", OrderStatus.READY_TO_SHIP, now
    )
    enqueue_orders([order], Origin.API)


def ship_urgent_orders() -> None:
    unshipped = db.session.scalars(
        select_unshipped_orders().where(Order.original_order_id.startswith(PREFIX))
    )
    shipped = [
        _build_order_version(o.original_order_id, OrderStatus.SHIPPED, o.placed_at)
        for o in unshipped
    ]
    enqueue_orders(shipped, Origin.API)


def _build_order_version(number: str, status: OrderStatus, placed_at: datetime) -> OrderVersion:
    return OrderVersion(
        marketplace=Marketplace.OTHER,
        original_order_id=number,
        status=status,
        original_status=status.value,
        occurred_at=clock.now(),
        placed_at=placed_at,
        total_cents=MUG.unit_price_cents,
        currency="BRL",
        buyer=Buyer(name="Cliente inventada"),
        items=(MUG,),
        shipment=Shipment(ship_by=placed_at + timedelta(hours=2)),
    )


def _send_report(build_report: reports.ReportBuilder) -> None:
    if channel := services.get_report_channel(get_preferences()):
        now, zone = clock.now(), services.get_channel_zone(channel)
        report = build_report(reports.load_current_inputs(now), to_local_date(now), zone.key)
        enqueue_message_batch([reports.build_message(channel, f"demo:{generate_token()}", report)])
