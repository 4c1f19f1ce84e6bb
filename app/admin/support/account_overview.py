"""Queries of the staff account page. Every list is bounded."""

from typing import Any

from sqlalchemy import func

from app.accounts.models import Account
from app.accounts.quotas import get_current_usage
from app.accounts.stores import select_stores
from app.accounts.team import select_members
from app.admin.support.dead_letters import select_dead_deliveries
from app.admin.support.models import SupportNote
from app.alerts.models import Delivery, DeliveryEvent
from app.alerts.outbox.channel_health import is_dependable
from app.alerts.services.channels import select_channels
from app.alerts.timeline import list_recent_deliveries
from app.connections.services import select_connections
from app.core import clock
from app.core.db import count_rows, db
from app.core.tenancy import select_for_account
from app.incidents.queries import select_incidents
from app.monitoring import queries
from app.orders.dead_letters import select_dead_letters

MAX_LIST_ROWS = 50
MAX_RECENT_ROWS = 8


def load_account_overview(account: Account) -> dict[str, object]:
    """Return the template context of `account`, which must be in scope."""
    now, filters = clock.now(), queries.MonitorFilters()
    deliveries = select_for_account(Delivery).where(Delivery.event != DeliveryEvent.REMINDER)
    list_queries = {
        "members": select_members().limit(MAX_LIST_ROWS),
        "stores": select_stores().limit(MAX_LIST_ROWS),
        "connections": select_connections().limit(MAX_LIST_ROWS),
        "channels": select_channels(),
        "notes": select_for_account(SupportNote)
        .order_by(SupportNote.id.desc())
        .limit(MAX_LIST_ROWS),
        "incidents": select_incidents().limit(MAX_RECENT_ROWS),
    }
    context: dict[str, Any] = {
        name: db.session.scalars(query).all() for name, query in list_queries.items()
    }
    monitors = queries.paginate_by_severity(
        filters, queries.count_monitors_by_group(filters, now), None, 1, now
    )
    dead_deliveries = select_dead_deliveries().filter_by(account_id=account.id).order_by(None)
    counts_by_channel = dead_deliveries.with_only_columns(Delivery.channel_id, func.count())
    return context | {
        "deliveries": list_recent_deliveries(deliveries, MAX_RECENT_ROWS),
        "usage": get_current_usage(),
        "monitors": monitors.data[:MAX_RECENT_ROWS],
        "monitor_count": monitors.total,
        "has_usable_channel": any(
            is_dependable(channel, account, now) for channel in context["channels"]
        ),
        "dead_delivery_counts": dict(
            db.session.execute(counts_by_channel.group_by(Delivery.channel_id)).all()
        ),
        "dead_order_count": count_rows(select_dead_letters().filter_by(account_id=account.id)),
    }
