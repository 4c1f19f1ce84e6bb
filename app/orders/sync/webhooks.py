"""Verifies and stores order webhooks and handles privacy requests, with no outbound calls."""

from collections.abc import Sequence
from dataclasses import replace

import structlog
from flask_babel import gettext as _
from sqlalchemy import ColumnElement, Select, select, true
from sqlalchemy.orm import undefer
from werkzeug import Request

from app.accounts import audit
from app.accounts.permissions import get_current_account
from app.alerts.outbox.deliveries import enqueue_message
from app.alerts.services.channels import select_channels
from app.connections import services as connections
from app.connections.models import Connection, RemovedConnection
from app.core import clock
from app.core.db import db
from app.core.i18n import localize_text
from app.core.tenancy import account_scope, all_accounts, select_for_account
from app.core.text import sanitize_text
from app.core.urls import build_path
from app.orders import inbox, rollups, store_identity
from app.orders.erasure import erase_buyer_from_orders
from app.orders.merge import get_store_sources
from app.orders.models import Order, OrderAlias
from app.orders.sync import services
from app.orders.sync.models import StreamKind
from app.platforms.adapter_helpers import MALFORMED_JSON_ERRORS
from app.platforms.base import Adapter, InvalidSignatureError, PrivacyRequest, WebhookEvent

ERASURE_BATCH_SIZE = 500

log = structlog.get_logger()


def handle_webhook(adapter: Adapter, request: Request, webhook_key: str | None) -> None:
    """Verify and process a webhook. One for an unknown seller is ignored.

    Raises `InvalidSignatureError` if the signature, body or `webhook_key` is invalid.
    """
    keyed_connections = (
        _find_connections(adapter, Connection.webhook_key == webhook_key) if webhook_key else []
    )
    if webhook_key and not keyed_connections:
        raise InvalidSignatureError
    keyed = next(iter(keyed_connections), None)
    event = _parse_event(adapter, request, keyed)
    # The seller knows an own app's secret, so its webhooks may affect only that connection.
    is_own_app = bool(keyed and keyed.app_keys)
    if event.expiring_seller_ids:
        seller_ids = [sanitize_text(seller_id) for seller_id in event.expiring_seller_ids]
        scope = Connection.webhook_key == webhook_key if is_own_app else true()
        _schedule_expiry_checks(adapter, scope & Connection.seller_id.in_(seller_ids))
    if event.seller_id is None:
        return
    if event.privacy_request and not is_own_app:
        _handle_requests_after_removal(adapter, event.seller_id, event.privacy_request)
    seller_connections = keyed_connections or _find_connections(
        adapter, Connection.seller_id == sanitize_text(event.seller_id)
    )
    for connection in seller_connections:
        if connection.seller_id == event.seller_id:
            with account_scope(connection.account_id):
                if event.privacy_request:
                    handle_privacy_request(connection, event.privacy_request)
                elif not get_current_account().suspended_at:  # polling catches up afterwards
                    _save_event(connection, event)


def _parse_event(adapter: Adapter, request: Request, keyed: Connection | None) -> WebhookEvent:
    seller = replace(keyed.seller, webhook_secret=keyed.webhook_secret) if keyed else None
    if not (adapter.is_configured() or (seller and seller.app_keys)):
        raise InvalidSignatureError
    try:
        return adapter.parse_webhook(request, seller)
    except MALFORMED_JSON_ERRORS:
        raise InvalidSignatureError from None


def _find_connections(adapter: Adapter, condition: ColumnElement[bool]) -> list[Connection]:
    query = select(Connection).filter_by(marketplace=adapter.marketplace).where(condition)
    with all_accounts():
        return list(db.session.scalars(query.order_by(Connection.id)))


def _schedule_expiry_checks(adapter: Adapter, condition: ColumnElement[bool]) -> None:
    for connection in _find_connections(adapter, condition):
        with account_scope(connection.account_id):
            if connections.reload_connection(connection.id, lock=True):
                services.schedule_access_renewal(connection, clock.now())
                db.session.flush()


def _save_event(connection: Connection, event: WebhookEvent) -> None:
    if not connections.reload_connection(connection.id, lock=True) or connection.auth_failed_at:
        return
    correlation_id = inbox.generate_correlation_id()
    log.info(
        "webhook_received",
        correlation_id=correlation_id,
        account_id=connection.account_id,
        connection_id=connection.id,
        orders=[reference.key for reference in event.references],
    )
    services.schedule_fetches(connection, StreamKind.WEBHOOK, event.references, correlation_id)
    if event.access_changed:
        services.schedule_poll(connection, clock.now())


def handle_privacy_request(connection: Connection, privacy_request: PrivacyRequest) -> None:
    """Report or erase buyer data, only in the orders of `connection`'s store.

    Commits after each batch, so that a retried webhook resumes the erasure.
    """
    store_filter = {"marketplace": connection.marketplace, "store_id": connection.store_id}
    orders = select_for_account(Order).filter_by(**store_filter, erased_at=None)
    if privacy_request.request_type != "erase_all":
        _handle_buyer_request(connection.name, orders, privacy_request)
    elif connection.auth_failed_at:  # otherwise the app was reinstalled since the request
        _erase_buyers(connection.name, orders)
        connections.delete_connection(connection)


def _handle_requests_after_removal(
    adapter: Adapter, seller_id: str, privacy_request: PrivacyRequest
) -> None:
    query = select(RemovedConnection).filter_by(
        marketplace=adapter.marketplace, seller_id=sanitize_text(seller_id)
    )
    with all_accounts():
        removed_connections = db.session.scalars(query.order_by(RemovedConnection.id)).all()
    for removed in removed_connections:
        with account_scope(removed.account_id):
            _apply_request_to_retained_orders(adapter, removed, privacy_request)


def _apply_request_to_retained_orders(
    adapter: Adapter, removed: RemovedConnection, privacy_request: PrivacyRequest
) -> None:
    """Like `handle_privacy_request`, for the orders that outlived the connection and its store."""
    orders = select_for_account(Order).filter_by(marketplace=removed.marketplace, erased_at=None)
    if store_id := removed.store_id:
        first_id = store_identity.get_first_store_ids().get(store_id, store_id)
        orders = orders.where(
            (Order.store_id == store_id) | Order.source.in_(get_store_sources(first_id))
        )
    if privacy_request.request_type != "erase_all":
        _handle_buyer_request(adapter.name, orders, privacy_request)
        return
    query = connections.select_connections().filter_by(marketplace=removed.marketplace)
    current = db.session.scalars(query).all()
    is_reinstalled = any(c.seller_id == removed.seller_id and not c.auth_failed_at for c in current)
    if store_id is None:
        log.warning("erasure_store_unknown", account_id=removed.account_id)
    elif not is_reinstalled:
        if any(c.seller_id != removed.seller_id for c in current):  # it may feed the same store
            orders = orders.where((Order.confirmed_at > removed.removed_at).is_not(True))
        _erase_buyers(adapter.name, orders)


def _handle_buyer_request(
    requester_name: str, orders: Select[Order], privacy_request: PrivacyRequest
) -> None:
    requested = orders.join(OrderAlias).where(OrderAlias.alias.in_(privacy_request.order_ids))
    if privacy_request.request_type == "show":
        _notify_data_request(requester_name, db.session.scalars(requested.order_by(Order.id)).all())
    else:
        _erase_buyers(requester_name, requested)


def _erase_buyers(requester_name: str, orders: Select[Order]) -> None:
    while True:
        rollups.lock_orders()
        batch = db.session.scalars(
            orders.options(undefer(Order.versions)).limit(ERASURE_BATCH_SIZE)
        ).all()
        if not batch:
            return
        erase_buyer_from_orders(batch)
        audit.record_action(
            "buyer.erased",
            lambda: _("Erased buyers' data at the request of %(name)s", name=requester_name),
            orders=len(batch),
        )
        db.session.commit()


def _notify_data_request(requester_name: str, orders: Sequence[Order]) -> None:
    """Email the account, which must respond to the buyer, the numbers of the buyer's orders."""
    if not orders:
        return
    numbers = ", ".join(order.original_order_id for order in orders)
    title = localize_text(
        lambda: _("A buyer on %(name)s asked for their data", name=requester_name)
    )
    line = localize_text(
        lambda: _(
            "All that Lojaviva holds about this buyer from that shop is on these orders:"
            " %(numbers)s.",
            numbers=numbers,
        )
    )
    key = f"data-request:{orders[0].id}:{clock.now().date()}"
    path = build_path("orders.show_order", order_id=orders[0].id)
    for channel in db.session.scalars(select_channels().filter_by(kind="email")).all():
        enqueue_message(channel, key, title, [line], path)
