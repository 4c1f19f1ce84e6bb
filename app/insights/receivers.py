"""Signal receivers that schedule evaluations, and the incident page's cost extension."""

from datetime import timedelta

from flask import render_template
from markupsafe import Markup

from app.accounts.permissions import Permission, get_current_account, get_viewer
from app.core import clock
from app.incidents import extensions
from app.incidents.models import Incident
from app.insights.cost import build_order_rows, estimate_cost, list_affected_sources
from app.insights.models import InsightTopic
from app.insights.sales_anomalies import sources, worker
from app.insights.services import get_next_report_time, get_preferences, schedule_evaluations
from app.orders.models import InboxEntry, Origin
from app.platforms.types import OrderVersion
from app.stock.models import StockSource

# Changes within the debounce period produce one evaluation and one alert.
SHIPPING_DEBOUNCE = timedelta(seconds=5)
STOCK_DEBOUNCE = timedelta(seconds=20)
# One sale barely changes a 28-day sales velocity, so this period is longer.
SALES_DEBOUNCE = timedelta(minutes=2)


def schedule_order_evaluations(_sender: object, **_kwargs: object) -> None:
    now = clock.now()
    schedule_evaluations(
        {InsightTopic.SHIPPING: now + SHIPPING_DEBOUNCE, InsightTopic.STOCK: now + SALES_DEBOUNCE}
    )


def schedule_stock_evaluation(_source: StockSource) -> None:
    schedule_evaluations({InsightTopic.STOCK: clock.now() + STOCK_DEBOUNCE})


def schedule_reports(_sender: object) -> None:
    schedule_evaluations(
        {InsightTopic.REPORTS: get_next_report_time(get_preferences(), clock.now())}
    )


def schedule_anomaly_detection(entry: InboxEntry, new: list[OrderVersion]) -> None:
    if entry.origin == Origin.API:
        sources.record_ingestion_delay(new, entry.received_at)
    else:
        sources.delete_superseded_feeds(new)
    worker.schedule_evaluation(clock.now())


def build_cost_extension(incident: Incident) -> extensions.PageExtension:
    affected_sources, card = list_affected_sources(incident), Markup()
    if get_viewer().has_permission(Permission.VIEW_REVENUE) and (
        cost := estimate_cost(incident, affected_sources)
    ):
        context = {"incident": incident, "cost": cost, "currency": get_current_account().currency}
        card = Markup(render_template("insights/cost/_card.html", **context))
    timeline_rows = (
        build_order_rows(incident, affected_sources)
        if get_viewer().has_permission(Permission.VIEW_ORDERS)
        else []
    )
    return extensions.PageExtension(card, timeline_rows)
