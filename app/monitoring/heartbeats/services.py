"""Signs ping URLs and records pings."""

from itsdangerous import BadData, URLSafeSerializer

from app.core import clock
from app.core.rate_limits import consume_attempt
from app.core.signing_key import get_signing_key
from app.core.urls import build_absolute_url
from app.monitoring.kinds.heartbeat import HeartbeatState
from app.monitoring.models import Monitor
from app.monitoring.services import edit_kind_state


def build_ping_url(monitor: Monitor) -> str:
    token = _build_serializer().dumps([monitor.account_id, monitor.id])
    return build_absolute_url("heartbeats.receive_ping", token=token, failed=False)


def parse_ping_token(token: str) -> tuple[int, int] | None:
    """Return the account id and the monitor id, or None if `token` is invalid."""
    try:
        return tuple(_build_serializer().loads(token))
    except BadData:
        return None


def record_ping(monitor: Monitor, failed: bool) -> None:
    consume_attempt("ping", str(monitor.id), "60/minute")
    now = clock.now()
    with edit_kind_state(monitor, HeartbeatState) as state:
        if state.pinged_at:
            state.ping_interval_seconds = round((now - state.pinged_at).total_seconds())
        state.pinged_at, state.failed = now, failed


def _build_serializer() -> URLSafeSerializer:
    return URLSafeSerializer(get_signing_key(), salt="heartbeat")
