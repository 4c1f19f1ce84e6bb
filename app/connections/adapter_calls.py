"""Calls platform adapters with valid credentials, through the connection's circuit breaker."""

from collections.abc import Callable
from dataclasses import replace
from datetime import timedelta
from functools import partial
from threading import Semaphore

import structlog

from app.connections import health, services, throttling
from app.connections.models import Connection
from app.core import clock
from app.core.db import db, get_driver_connection
from app.core.http.errors import TransientError, UnauthorizedError, UpstreamError
from app.core.tenancy import SET_IDLE_TIMEOUT_SQL, lock_account
from app.core.text import to_single_line
from app.platforms.adapter_helpers import MALFORMED_JSON_ERRORS
from app.platforms.base import Adapter, Seller
from app.platforms.registry import ADAPTERS

TOKEN_REFRESH_MARGIN = timedelta(minutes=10)
# Per platform. A refresh occupies a database connection, so a platform that hangs must not exhaust
# the pool.
MAX_CONCURRENT_REFRESHES = 3
_refresh_semaphores = {
    adapter.marketplace: Semaphore(MAX_CONCURRENT_REFRESHES) for adapter in ADAPTERS.values()
}


log = structlog.get_logger()


class CooldownError(TransientError):
    """No call was made: the circuit breaker is open or a rate limit is in effect."""


def call_adapter[Result](connection_id: int, action: Callable[[Adapter, Seller], Result]) -> Result:
    """Run `action` outside any transaction, and retry it once after a token refresh.

    Commits, so call it only from jobs. Raises `UnauthorizedError` only if the connection was
    deleted or needs to be authorized again.
    """
    connection = _load_usable_connection(connection_id)
    adapter, seller = connection.adapter, connection.seller
    db.session.commit()

    def refresh_seller() -> Seller | None:
        with _refresh_semaphores[adapter.marketplace]:
            return _refresh_credentials(connection_id, seller)

    def run_action() -> Result:
        wait = partial(throttling.wait_for_request_slot, adapter, seller.id)
        return action(adapter, replace(seller, wait_for_rate_limit=wait))

    try:
        if seller.expires_at and seller.expires_at - TOKEN_REFRESH_MARGIN <= clock.now():
            seller = refresh_seller() or seller
        try:
            result = run_action()
        except UnauthorizedError:
            if not (refreshed_seller := refresh_seller()):
                raise
            seller = refreshed_seller
            result = run_action()
    except UpstreamError as upstream_error:
        raise _record_failure(connection_id, seller, upstream_error) from None
    except MALFORMED_JSON_ERRORS as error:
        log.exception("response_malformed", connection_id=connection_id)
        malformed = TransientError("bad_reply", type(error).__name__)
        raise _record_failure(connection_id, seller, malformed) from None
    if connection.consecutive_failures:
        _load_connection(connection_id, lock=True).record_success()
        db.session.commit()
    return result


def _load_connection(connection_id: int, lock: bool = False) -> Connection:
    connection = services.reload_connection(connection_id, lock)
    if connection is None:
        raise UnauthorizedError("disconnected")
    return connection


def _load_usable_connection(connection_id: int) -> Connection:
    connection, now = _load_connection(connection_id), clock.now()
    if connection.auth_failed_at:
        raise UnauthorizedError("needs_reconnect")
    if connection.cooldown_until and connection.cooldown_until > now:
        raise CooldownError(
            "resting", retry_after=(connection.cooldown_until - now).total_seconds()
        )
    return connection


def _refresh_credentials(connection_id: int, used_seller: Seller) -> Seller | None:
    """Return the seller with new credentials, or None if the platform cannot refresh them.

    A refresh token is single-use, so one worker refreshes and the others reuse its result. The lock
    is advisory, not a row lock, so that a slow platform blocks no page or webhook.
    """
    # The idle timeout must exceed the call's duration, or the new token would be lost.
    get_driver_connection().execute(SET_IDLE_TIMEOUT_SQL, ("60s", True))
    lock_account(f"refresh:{connection_id}")
    connection = _load_connection(connection_id)
    renewed: Seller | None = connection.seller
    if connection.auth_failed_at:
        raise UnauthorizedError("needs_reconnect")
    if connection.credentials == used_seller.credentials:
        throttling.consume_token_request(connection.adapter)
        renewed = connection.adapter.refresh_credentials(used_seller)
        connection = _load_connection(connection_id, lock=True)
        if connection.credentials != used_seller.credentials:  # reconnected during the call
            renewed = connection.seller
        elif renewed:
            connection.credentials, connection.expires_at = renewed.credentials, renewed.expires_at
            renewed = replace(renewed, app_keys=used_seller.app_keys)
    db.session.commit()
    return renewed


def _record_failure(connection_id: int, used_seller: Seller, error: UpstreamError) -> UpstreamError:
    """Record `error` on the connection, commit, and return the exception to raise."""
    db.session.rollback()
    connection, now = _load_connection(connection_id, lock=True), clock.now()
    log.info("call_failed", connection_id=connection_id, cause=error.code)
    if error.code == "address_refused":  # blocked by the address policy; reconnecting cannot fix it
        error = TransientError(error.code, error.detail)
    if not connection.auth_failed_at:
        connection.last_error = to_single_line(str(error), 300)
    if isinstance(error, TransientError):
        connection.record_failure(error, now)
    elif isinstance(error, UnauthorizedError):
        if connection.credentials == used_seller.credentials:
            health.report_auth_failure(connection, now)
        else:
            error = TransientError("credentials_replaced")
    db.session.commit()
    return error
