"""Request latency histograms. Each web process counts in memory and flushes to Redis."""

import math
import threading
from collections import defaultdict
from contextlib import suppress

from redis import RedisError

from app.core.work.queue import get_redis

BUCKET_BOUNDS_SECONDS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, math.inf)
_FLUSH_INTERVAL_SECONDS = 5
_REDIS_KEY = "lojaviva:latency"

_lock = threading.Lock()
_pending_increments: defaultdict[str, float] = defaultdict(float)


def observe_request(kind: str, seconds: float, failed: bool) -> None:
    bound = next(bound for bound in BUCKET_BOUNDS_SECONDS if seconds <= bound)
    with _lock:
        if not _pending_increments:
            # Flush on a timer thread, so that an unresponsive Redis delays no request.
            timer = threading.Timer(_FLUSH_INTERVAL_SECONDS, flush_counters)
            timer.daemon = True
            timer.start()
        _pending_increments[f"{kind} {bound}"] += 1
        _pending_increments[f"{kind} seconds"] += seconds
        _pending_increments[f"{kind} failed"] += failed


def flush_counters() -> None:
    with _lock:
        amounts = dict(_pending_increments)
        _pending_increments.clear()
    if amounts:
        with suppress(RedisError), get_redis().pipeline(transaction=False) as pipeline:
            for field, amount in amounts.items():
                pipeline.hincrbyfloat(_REDIS_KEY, field, amount)
            pipeline.execute()


def get_totals() -> dict[str, dict[str, float]]:
    """Return, by request kind, the count of each bucket and the `seconds` and `failed` totals."""
    flush_counters()
    kinds: defaultdict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    for field, amount in get_redis().hgetall(_REDIS_KEY).items():
        kind, name = field.decode().split()  # type: ignore[union-attr]
        kinds[kind][name] = float(amount)
    return kinds
