"""Diagnoses a missing order: `trace_order` queries the database, and `explain_order` is pure."""

from collections.abc import Sequence
from dataclasses import dataclass

from flask_babel import gettext as _

from app.accounts.permissions import get_current_account
from app.admin.support.dead_letters import format_order_cause
from app.admin.support.diagnostics.messages import ORDER_MESSAGES, ORDER_STAGE_QUESTIONS
from app.admin.support.diagnostics.types import Explanation, ExplanationStep
from app.admin.support.queries import list_order_number_variants
from app.connections.models import Connection
from app.connections.services import select_connections
from app.core import formats
from app.core.db import db
from app.core.tenancy import select_for_account
from app.orders import dead_letters
from app.orders.labels import MARKETPLACE_LABELS, STATUS_LABELS
from app.orders.models import InboxEntry, Order
from app.orders.rollups import SOLD_STATUSES
from app.orders.sync.models import PendingFetch


@dataclass(frozen=True, kw_only=True)
class OrderTrace:
    """The records of one account that concern an order number."""

    number: str
    currency: str
    suspended: bool = False
    connections: Sequence[Connection] = ()
    being_fetched: bool = False
    entries: Sequence[InboxEntry] = ()  # newest first
    orders: Sequence[Order] = ()


def trace_order(number: str) -> OrderTrace:
    account, numbers = get_current_account(), list_order_number_variants(number)
    traces = (dead_letters.trace_order(variant, account.id) for variant in numbers)
    match = next((trace for trace in traces if trace.orders or trace.entries), None)
    connections = db.session.scalars(select_connections()).all()
    pending_fetches = select_for_account(PendingFetch).where(
        PendingFetch.connection_id.in_([connection.id for connection in connections]),
        PendingFetch.key.in_(numbers),
        PendingFetch.due_at.is_not(None),
    )
    return OrderTrace(
        number=number,
        currency=account.currency,
        suspended=account.suspended_at is not None,
        connections=connections,
        being_fetched=db.session.scalar(pending_fetches.limit(1)) is not None,
        entries=match.entries if match else (),
        orders=match.orders if match else (),
    )


def explain_order(trace: OrderTrace) -> Explanation:
    cause, sources = _diagnose_received_order(trace) or _diagnose_missing_order(trace)
    passed_count, tone, headline, customer_message = ORDER_MESSAGES[cause]
    params = {"number": trace.number, "source": ", ".join(sources)}
    if trace.orders:
        order = trace.orders[0]
        params |= {
            "day": formats.format_date(order.placed_at),
            "status": str(STATUS_LABELS[order.status]),
        }
        params["number"] = order.original_order_id
    steps = [
        ExplanationStep(str(question), None)
        if index > passed_count
        else ExplanationStep(str(question), index < passed_count, lines)
        for index, (question, lines) in enumerate(
            zip(ORDER_STAGE_QUESTIONS, _list_evidence(trace), strict=True)
        )
    ]
    return Explanation(cause, str(headline), tone, steps, [str(customer_message) % params])


def _diagnose_received_order(trace: OrderTrace) -> tuple[str, list[str]] | None:
    """Return the cause and source names, or None if nothing was received."""
    newest_state = trace.entries[0].state if trace.entries else None
    if newest_state == "dead":
        return "dead", []
    if trace.orders:
        order = trace.orders[0]
        is_revenue = order.status in SOLD_STATUSES and order.currency == trace.currency
        return "saved" if is_revenue else "not_revenue", [
            str(MARKETPLACE_LABELS[order.marketplace])
        ]
    if any(entry.state == "dead" for entry in trace.entries):
        return "dead", []
    return ("waiting", []) if newest_state == "waiting" else None


def _diagnose_missing_order(trace: OrderTrace) -> tuple[str, list[str]]:
    if trace.suspended:
        return "suspended", []
    connections = trace.connections
    if disconnected_names := [
        connection.name for connection in connections if connection.status == "needs_reconnect"
    ]:
        return "disconnected", disconnected_names
    if trace.being_fetched:
        return "fetching", []
    if stale_names := [
        connection.name for connection in connections if connection.status == "stale"
    ]:
        return "behind", stale_names
    if backfilling_names := [
        connection.name for connection in connections if connection.backfill_percent is not None
    ]:
        return "reading", backfilling_names
    return "never_seen" if connections else "no_source", []


def _list_evidence(trace: OrderTrace) -> list[list[str]]:
    """Return the evidence lines of each of `ORDER_STAGE_QUESTIONS`."""
    synced = [
        _(
            "%(name)s: read up to %(at)s",
            name=connection.name,
            at=formats.format_datetime(connection.synced_at),
        )
        for connection in trace.connections
        if connection.synced_at
    ]
    received = [
        f"{formats.format_datetime(entry.received_at, True)} · {entry.origin}"
        f" · {entry.correlation_id}"
        for entry in trace.entries[:5]
    ]
    errors = [format_order_cause(entry.cause) for entry in trace.entries if entry.state == "dead"]
    saved = [
        f"{MARKETPLACE_LABELS[order.marketplace]} {order.original_order_id}"
        for order in trace.orders
    ]
    states = [f"{STATUS_LABELS[order.status]} · {order.currency}" for order in trace.orders]
    return [synced, [], received, [*errors, *saved][:5], states[:5]]
