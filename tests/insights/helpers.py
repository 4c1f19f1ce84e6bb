"""Factories and clock helpers of the insights tests."""

from datetime import timedelta

from flask import current_app
from sqlalchemy import func, select

from app.core import clock
from app.core.db import db
from app.incidents.queries import select_incidents
from app.insights.models import InsightEvaluation, InsightTopic
from app.insights.worker import run_due_evaluations
from app.platforms.types import Item, Shipment
from tests.support.alerts import send_due_deliveries
from tests.support.orders import build_order_version, save_orders


def run_evaluations_for(timeline, *topics, **duration):
    """Advance the clock by `duration`, running the evaluations of `topics` as they become due."""
    end = clock.now() + timedelta(**duration)
    next_due_query = select(func.min(InsightEvaluation.due_at)).where(
        InsightEvaluation.topic.in_(topics)
    )
    evaluation_count = 0
    while (due_at := db.session.scalar(next_due_query)) and due_at <= end:
        timeline.traveller.move_to(max(due_at, clock.now()).timestamp())
        db.session.commit()
        with current_app.app_context():
            evaluation_count += sum(run_due_evaluations(topic) for topic in topics)
        assert not db.session.scalar(select(func.count(InsightEvaluation.lease))), (
            "an evaluation failed and left its lease set"
        )
        send_due_deliveries()
    timeline.traveller.move_to(end.timestamp())
    send_due_deliveries()
    return evaluation_count


def build_order(number, due_in_hours=None, status="ready_to_ship", seller_ships=True, **fields):
    now = clock.now()
    deadline = None if due_in_hours is None else now + timedelta(hours=due_in_hours)
    shipment = Shipment(ship_by=deadline, seller_ships=seller_ships)
    return build_order_version(
        number, status, shipment=shipment, **{"occurred_at": now, "placed_at": now} | fields
    )


def record_sale(sku, units, days_ago=27, cents=1000, **fields):
    at = clock.now() - timedelta(days=days_ago)
    items = (Item(title=f"Product {sku}", quantity=units, unit_price_cents=cents, sku=sku),)
    fields |= {"placed_at": at, "items": items, "total_cents": units * cents}
    save_orders(build_order(f"{sku}-{days_ago}", status="delivered", **fields))


def run_stock_evaluation(timeline):
    run_evaluations_for(timeline, InsightTopic.STOCK, minutes=6)


def list_incidents(kind, state="open"):
    return db.session.scalars(select_incidents(state, kind=kind)).all()


def list_subjects(mailbox):
    return [message["Subject"] for message in mailbox.messages]
