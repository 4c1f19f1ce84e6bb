"""Helpers shared by API adapters: response parsing, retries and webhook signatures."""

import base64
import hmac
import re
import time
from collections.abc import Callable
from datetime import datetime
from typing import Any

from werkzeug import Request

from app.core.http.errors import TransientError
from app.core.money import to_cents
from app.core.secrets import is_matching_secret
from app.core.work.retries import Backoff
from app.platforms.base import InvalidSignatureError

# The exceptions that accessing JSON of an unexpected shape can raise.
MALFORMED_JSON_ERRORS = (
    LookupError,
    TypeError,
    ValueError,
    AttributeError,
    ArithmeticError,
    RecursionError,
)

_MASK_PATTERN = re.compile(r"\*|^X{4,}$")

RETRY_BACKOFF = Backoff(initial_seconds=0.5, max_seconds=30, max_attempts=8)  # per call
MAX_RETRY_WAIT_SECONDS = 300.0  # over all the calls of one wrapper

ApiCall = Callable[..., Any]


def to_optional_str(value: Any) -> str | None:
    """Return `value` as a stripped string, or None if it is None or blank."""
    return str(value).strip() or None if value is not None else None


def join_unmasked(*parts: Any, separator: str = " ") -> str | None:
    """Join the non-blank `parts`. Return None if any is masked, as in `A****a`."""
    texts = [text for part in parts if (text := to_optional_str(part))]
    return None if any(map(_MASK_PATTERN.search, texts)) else separator.join(texts) or None


def parse_timestamp(text: str | None) -> datetime | None:
    return datetime.fromisoformat(text) if text else None


def sum_cents(source: dict[str, Any], *names: str) -> int:
    """Sum the amounts under `names` in `source`, in cents. A missing amount counts as zero."""
    return sum(to_cents(source.get(name) or 0) for name in names)


def wrap_with_retries(call: ApiCall) -> ApiCall:
    """Wrap `call` to retry on `TransientError`. Create one wrapper per paginated fetch.

    Retries begin only after the first success: from then on, restarting the fetch would hit the
    same rate limit at the same page every time.
    """
    has_succeeded, remaining_seconds = False, MAX_RETRY_WAIT_SECONDS

    def call_with_retries(*args: Any, **kwargs: Any) -> Any:
        nonlocal has_succeeded, remaining_seconds
        attempt = 0
        while True:
            attempt, started_at = attempt + 1, time.monotonic()
            try:
                result, has_succeeded = call(*args, **kwargs), True
                return result
            except TransientError as error:
                delay_seconds = RETRY_BACKOFF.get_delay(attempt, error.retry_after).total_seconds()
                remaining_seconds -= delay_seconds + time.monotonic() - started_at
                if (
                    not has_succeeded
                    or remaining_seconds < 0
                    or RETRY_BACKOFF.is_exhausted(attempt)
                ):
                    raise
            time.sleep(delay_seconds)

    return call_with_retries


def verify_signature(
    request: Request, header: str, secret: str, is_hex: bool = False, prefix: str = ""
) -> None:
    """Raise `InvalidSignatureError` unless `header` holds `prefix` and the body's HMAC-SHA256."""
    digest = hmac.digest(secret.encode(), request.get_data(), "sha256")
    expected = digest.hex() if is_hex else base64.b64encode(digest).decode()
    if not secret or not is_matching_secret(prefix + expected, request.headers.get(header, "")):
        raise InvalidSignatureError


def strip_webhook_key(webhook_url: str) -> str:
    """Remove the connection's key from `webhook_url`, so a subscription survives reconnection."""
    return webhook_url.rpartition("/")[0]
