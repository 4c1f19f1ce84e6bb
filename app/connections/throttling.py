"""Limits requests to a platform across all processes, with counters in Postgres."""

import time
from datetime import timedelta

from app.core.http.errors import RateLimitedError
from app.core.rate_limits import TooManyAttemptsError, consume_attempt
from app.platforms.base import Adapter

MAX_WAIT_SECONDS = 15.0
ACCOUNT_AUTHORIZATION_RATE = "3/minute"


def wait_for_request_slot(adapter: Adapter, seller_id: str) -> None:
    """Block until `Adapter.get_request_interval` has passed since the seller's last request.

    Raises `RateLimitedError` after `MAX_WAIT_SECONDS`.
    """
    if not (interval_ms := adapter.get_request_interval() // timedelta(milliseconds=1)):
        return None
    deadline = time.monotonic() + MAX_WAIT_SECONDS
    while time.monotonic() < deadline:
        try:
            return consume_attempt(
                f"{adapter.marketplace}_request", seller_id, f"1/{interval_ms} milliseconds"
            )
        except TooManyAttemptsError as error:
            time.sleep(min(error.retry_after.total_seconds(), interval_ms / 1000))
    raise RateLimitedError("request_interval")


def consume_token_request(adapter: Adapter, authorizing_account_id: int | None = None) -> None:
    """Raise `RateLimitedError` if the installation has exceeded `Adapter.token_request_rate`.

    An authorization also counts toward `ACCOUNT_AUTHORIZATION_RATE`, so that one account cannot
    take the requests that other accounts' refreshes need.
    """
    if not adapter.token_request_rate:
        return
    try:
        if authorizing_account_id:
            key = f"{adapter.marketplace}:{authorizing_account_id}"
            consume_attempt("account_token_request", key, ACCOUNT_AUTHORIZATION_RATE)
        consume_attempt("token_request", adapter.marketplace, adapter.token_request_rate)
    except TooManyAttemptsError as error:
        raise RateLimitedError(
            "token_rate", retry_after=error.retry_after.total_seconds()
        ) from None
