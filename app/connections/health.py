"""Opens and resolves incidents for connections that are stale or no longer authorized.

Without them, missing orders would look like a day with few sales.
"""

from datetime import datetime, timedelta

from flask_babel import gettext as _
from sqlalchemy import ColumnElement, exists, func, select

from app.accounts.models import Account
from app.accounts.permissions import get_current_account
from app.connections.models import STALE_AFTER, Connection
from app.core import formats
from app.core.db import db
from app.core.i18n import LocalizedText, localize_text
from app.core.tenancy import account_scope, all_accounts, select_for_account
from app.core.urls import build_path
from app.incidents import services as incidents

INCIDENT_KIND = "connection"
# After Lojaviva's own downtime every connection is stale. This delay lets it catch up before an
# incident opens.
STALE_GRACE_PERIOD = timedelta(minutes=10)
EXPIRY_WARNING_PERIOD = timedelta(days=7)


def report_auth_failure(connection: Connection, now: datetime) -> None:
    connection.auth_failed_at = connection.auth_failed_at or now
    name = connection.name
    _report_incident(
        connection,
        now,
        title=localize_text(lambda: _("%(name)s is disconnected", name=name)),
        cause=localize_text(
            lambda: (
                _(
                    "%(name)s no longer accepts our access, "
                    "so new orders are not reaching Lojaviva.",
                    name=connection.adapter.name,
                )
                if connection.synced_at
                else _(
                    "%(name)s did not accept our access. "
                    "If you typed a key, check it for mistakes.",
                    name=connection.adapter.name,
                )
            )
        ),
        advice=localize_text(
            lambda: _("Open Connections and press Reconnect. We will fetch the orders you missed.")
        ),
    )


def check_authorization_expiry(
    connection: Connection, expires_at: datetime | None, now: datetime
) -> None:
    """Keep an incident open while `expires_at` is within `EXPIRY_WARNING_PERIOD` of `now`."""
    if expires_at is None or expires_at - now > EXPIRY_WARNING_PERIOD:
        resolve_expiry_incident(connection, now, localize_text(lambda: _("Connected again.")))
        return
    subject, name = _get_expiry_subject(connection), connection.name
    if incidents.find_open_incident(INCIDENT_KIND, subject):
        return
    details = incidents.IncidentDetails(
        kind=INCIDENT_KIND,
        subject=subject,
        title=localize_text(lambda: _("Connect %(name)s again before access ends", name=name)),
        cause=localize_text(
            lambda: _(
                "Our access ends on %(time)s. After that, new orders will not reach Lojaviva.",
                time=formats.format_datetime(expires_at),
            ),
            get_current_account().time_zone,
        ),
        advice=localize_text(
            lambda: _(
                "Open Connections and connect %(name)s again, with the same account.",
                name=connection.adapter.name,
            )
        ),
        store_id=connection.store_id,
        path=build_path("connections.list_connections"),
    )
    incidents.open_incident(details, now)


def resolve_expiry_incident(
    connection: Connection, now: datetime, text: LocalizedText, notify: bool = True
) -> None:
    if incident := incidents.find_open_incident(INCIDENT_KIND, _get_expiry_subject(connection)):
        incidents.resolve_incident(incident, now, text, notify)


def mark_synced(connection: Connection, up_to: datetime, now: datetime) -> None:
    """Record that all changes before `up_to` were fetched, and resolve a stale incident."""
    connection.synced_at, connection.last_error = up_to, None
    if connection.stale_since and not connection.auth_failed_at and now - up_to < STALE_AFTER:
        connection.stale_since = None
        resolve_connection_incident(
            connection, now, localize_text(lambda: _("Orders are up to date again."))
        )


def resolve_connection_incident(
    connection: Connection, now: datetime, text: LocalizedText, notify: bool = True
) -> None:
    if incident := incidents.find_open_incident(INCIDENT_KIND, _get_incident_subject(connection)):
        incidents.resolve_incident(incident, now, text, notify)


def check_stale_connections(now: datetime) -> int:
    """Report the stale connections of all accounts and return their count. Commits."""
    with all_accounts():
        result = db.session.execute(
            select(Connection.id, Connection.account_id).where(_build_stale_filter(now))
        )
        stale_rows = result.all()
    for connection_id, account_id in stale_rows:
        with account_scope(account_id):
            query = select_for_account(Connection).where(
                Connection.id == connection_id, _build_stale_filter(now)
            )
            locking_query = query.with_for_update(key_share=True)
            if connection := db.session.scalar(
                locking_query.execution_options(populate_existing=True)
            ):
                connection.stale_since = connection.stale_since or now
                if now - connection.stale_since >= STALE_GRACE_PERIOD:
                    _report_stale_connection(connection, now)
            db.session.commit()
    return len(stale_rows)


def _build_stale_filter(now: datetime) -> ColumnElement[bool]:
    last_activity_at = func.greatest(Connection.synced_at, Connection.connected_at)
    is_account_active = exists().where(
        Account.id == Connection.account_id, Account.suspended_at.is_(None)
    )
    return (
        Connection.auth_failed_at.is_(None)
        & (last_activity_at < now - STALE_AFTER)
        & is_account_active
    )


def _report_stale_connection(connection: Connection, now: datetime) -> None:
    name, since = connection.name, connection.synced_at or connection.connected_at
    _report_incident(
        connection,
        now,
        title=localize_text(lambda: _("Orders from %(name)s may be missing", name=name)),
        cause=localize_text(
            lambda: _(
                "We have not been up to date since %(time)s.", time=formats.format_datetime(since)
            ),
            get_current_account().time_zone,
        ),
        advice=localize_text(
            lambda: _(
                "Look for new orders directly on %(name)s for now. We keep trying, and will fetch"
                " everything that is missing.",
                name=connection.adapter.name,
            )
        ),
    )


def _report_incident(
    connection: Connection,
    now: datetime,
    title: LocalizedText,
    cause: LocalizedText,
    advice: LocalizedText,
) -> None:
    details = incidents.IncidentDetails(
        kind=INCIDENT_KIND,
        subject=_get_incident_subject(connection),
        title=title,
        cause=cause,
        advice=advice,
        store_id=connection.store_id,
        path=build_path("connections.list_connections"),
        started_at=connection.synced_at,
    )
    if incident := incidents.find_open_incident(INCIDENT_KIND, details.subject):
        incidents.update_incident(incident, details, now, notify=bool(connection.auth_failed_at))
    else:
        incidents.open_incident(details, now)


def _get_incident_subject(connection: Connection) -> str:
    return f"connection:{connection.id}"


def _get_expiry_subject(connection: Connection) -> str:
    return f"authorization:{connection.id}"
