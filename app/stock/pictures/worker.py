"""Fetches the pictures that are due, one at a time per account."""

import time
from datetime import timedelta
from urllib.parse import urljoin, urlsplit

import structlog
from sqlalchemy import select, update

from app.accounts.permissions import get_current_account
from app.core import clock
from app.core.db import db
from app.core.http.client import send_request
from app.core.http.errors import PermanentError, RateLimitedError, TransientError, UpstreamError
from app.core.work.leases import Claim, LeaseRunner
from app.core.work.queue import Task
from app.stock.models import StockPicture
from app.stock.pictures.services import FETCH_INTERVAL
from app.stock.pictures.thumbnails import InvalidImageError, create_thumbnail

# The `imports` worker group runs no check, sync or alert.
FETCH_PICTURES_TASK = Task("stock.fetch_pictures", "imports-pictures", "Fetch product pictures")
MAX_PICTURE_BYTES = 5 * 2**20
_TIMEOUT_SECONDS, _SLOW_FETCH_SECONDS, _MAX_REDIRECTS, _THREAD_COUNT = 10, 3, 3, 4
_RETRY_DELAYS = tuple(timedelta(hours=hours) for hours in (0.25, 2, 24, 7 * 24))
_ORIGIN_BACKOFF = timedelta(minutes=5)
_REQUEST_HEADERS = {"Accept": "image/webp,image/jpeg,image/png", "Accept-Encoding": "identity"}

log = structlog.get_logger()


def fetch_due_pictures() -> int:
    return LeaseRunner(
        StockPicture,
        _process_picture,
        StockPicture.account_id,
        StockPicture.build_account_idle_filter,
        _THREAD_COUNT,
        linger_seconds=0.2,
    ).run()


def download_picture(url: str) -> bytes:
    """Follow redirects here, so that the address policy and the limits apply to each request."""
    deadline = time.monotonic() + _TIMEOUT_SECONDS
    for _ in range(_MAX_REDIRECTS + 1):
        if (timeout := deadline - time.monotonic()) <= 0:
            raise TransientError("timeout")
        response = send_request(
            "GET", url, timeout=timeout, max_bytes=MAX_PICTURE_BYTES, headers=_REQUEST_HEADERS
        )
        if response.ok:
            return response.body
        if not (300 <= response.status < 400 and "Location" in response.headers):
            raise response.to_error()
        try:
            url = urljoin(url, response.headers["Location"])
        except ValueError:
            raise PermanentError("bad_redirect") from None
    raise PermanentError("too_many_redirects")


def _process_picture(claim: Claim[StockPicture]) -> None:
    if not (picture := claim.lock_row()):
        return
    # More attempts than delays means that earlier ones killed the worker.
    is_abandoned = picture.attempts > len(_RETRY_DELAYS) + 1
    if is_abandoned or get_current_account().suspended_at:
        picture.attempts -= 1
        picture.release(None if is_abandoned else clock.now() + timedelta(days=1))
        db.session.commit()
        return
    url, thumbnail, is_overloaded, started_at = picture.url, None, False, time.monotonic()
    db.session.commit()
    try:
        thumbnail = create_thumbnail(download_picture(url))
    except (UpstreamError, InvalidImageError) as error:
        is_overloaded = isinstance(error, TransientError | RateLimitedError)
        cause = error.code if isinstance(error, UpstreamError) else str(error)
        log.info("picture_fetch_failed", picture_id=claim.id, cause=cause)
    is_slow = time.monotonic() - started_at > _SLOW_FETCH_SECONDS
    if not (picture := claim.lock_row()):
        return
    picture.thumbnail, remaining_delays = thumbnail, _RETRY_DELAYS[picture.attempts - 1 :]
    picture.release(
        clock.now() + remaining_delays[0] if remaining_delays and not thumbnail else None
    )
    if is_overloaded or is_slow:
        _postpone_origin(claim.account_id, url)
    db.session.commit()


def _postpone_origin(account_id: int, url: str) -> None:
    """Delay the account's other pictures on the origin of `url`, which frees the thread."""
    parts, resume_at = urlsplit(url), clock.now() + _ORIGIN_BACKOFF
    query = select(StockPicture.id).where(
        StockPicture.account_id == account_id,
        StockPicture.url.startswith(f"{parts.scheme}://{parts.netloc}/", autoescape=True),
        StockPicture.due_at < resume_at,
        StockPicture.lease.is_(None),
    )
    unlocked_query = query.order_by(StockPicture.due_at).with_for_update(skip_locked=True)
    rows = [
        {"id": id_, "due_at": resume_at + index * FETCH_INTERVAL}
        for index, id_ in enumerate(db.session.scalars(unlocked_query))
    ]
    if rows:
        db.session.execute(update(StockPicture), rows)
