"""The heartbeat kind: expects a ping from each run of a routine, such as a backup."""

from datetime import datetime, timedelta

import msgspec
from flask_babel import gettext as _
from flask_babel import lazy_gettext as _l
from msgspec import field
from pydantic import Field
from wtforms import Form
from wtforms.validators import Optional

from app.core.api import Schema
from app.core.formats import format_datetime
from app.core.forms import GroupedIntegerField
from app.monitoring.heartbeats import downtime
from app.monitoring.kinds.base import CheckTarget, KindState, MonitorKind
from app.monitoring.policy import CheckPolicy
from app.monitoring.results import BLOCKED, CheckResult, Detail, Outcome, Reason

_MINUTES_PER_YEAR = 366 * 24 * 60
_MIN_TOLERANCE = timedelta(minutes=1)
_CHECK_ROUTINE_ADVICE = _l(
    "See whether that routine is switched on, or tell whoever looks after it."
)


def _format_ping_time(detail: Detail) -> str:
    return format_datetime(datetime.fromisoformat(detail["pinged_at"]))


ON_TIME = Reason(700, "on_time", Outcome.PASS, _l("Running on time"))
NO_PING_YET = Reason(701, "no_ping_yet", Outcome.UNKNOWN, _l("Waiting for its first call"))
LATE = Reason(
    702,
    "ping_late",
    Outcome.FAIL,
    _l("Has not run"),
    lambda detail: _("We have not heard from it since %(when)s.", when=_format_ping_time(detail)),
    _CHECK_ROUTINE_ADVICE,
    title=_l("%(name)s has stopped running"),
    incident_kind="heartbeat",
    is_downtime=True,
)
FAILED = Reason(
    703,
    "ping_failed",
    Outcome.FAIL,
    _l("Reported a failure"),
    lambda detail: _("It told us that it failed, on %(when)s.", when=_format_ping_time(detail)),
    _CHECK_ROUTINE_ADVICE,
    title=_l("%(name)s failed"),
    incident_kind="heartbeat",
    skips_confirmation=True,
    is_downtime=True,
)
PING_POSSIBLY_MISSED = Reason(
    704,
    "ping_unheard",
    Outcome.UNKNOWN,
    _l("We may have missed its call"),
    _l("Lojaviva was unavailable around the time it should have called. We await its next call."),
)
# Unknown, because the routine may be running with a wrong URL. `BLOCKED` sends no reminders.
NEVER_PINGED = Reason(
    705,
    "never_pinged",
    Outcome.UNKNOWN,
    _l("Has never called"),
    _l("Its first call is overdue, so we cannot tell whether the routine runs."),
    _l("Copy the address from this monitor's page into the routine again, and run it once."),
    title=_l("%(name)s has never called us"),
    incident_kind=BLOCKED,
)


class HeartbeatConfig(Schema):
    period_minutes: int = Field(60, ge=1, le=_MINUTES_PER_YEAR)
    grace_minutes: int = Field(10, ge=0, le=_MINUTES_PER_YEAR)

    @property
    def timeout(self) -> timedelta:
        return timedelta(minutes=self.period_minutes + self.grace_minutes)


class HeartbeatState(KindState):
    pinged_at: datetime | None = None
    waiting_since: datetime | None = None  # the first check, if it preceded the first ping
    failed: bool = False  # the last ping reported a failure
    ping_interval_seconds: int | None = field(default=None, name="pace")  # between the last two


class HeartbeatFields(Form):
    period_minutes = GroupedIntegerField(
        _l("Minutes between runs"), [Optional()], default=60, description=_l("A day has 1440.")
    )
    grace_minutes = GroupedIntegerField(_l("Minutes that it may be late"), [Optional()], default=10)


def load_downtime(target: CheckTarget[HeartbeatConfig, HeartbeatState]) -> bytes:
    """Return the web processes' downtime since the last ping, if the next ping is overdue."""
    since = target.state.pinged_at or target.state.waiting_since
    if since is None or target.now <= since + target.config.timeout:
        return b"[]"
    return msgspec.json.encode(downtime.list_downtime_since(since))


def check_heartbeat(target: CheckTarget[HeartbeatConfig, HeartbeatState]) -> CheckResult:
    """Report a late ping, unless it was due while no web process could receive it."""
    state = target.state
    if (pinged_at := state.pinged_at) is None:
        state.waiting_since = state.waiting_since or target.now
        is_late = _classify_delay(target, state.waiting_since) is LATE
        return NEVER_PINGED() if is_late else NO_PING_YET()
    reason = FAILED if state.failed else _classify_delay(target, pinged_at)
    return reason(pinged_at=pinged_at.isoformat()) if reason.is_downtime else reason()


def _classify_delay(
    target: CheckTarget[HeartbeatConfig, HeartbeatState], pinged_at: datetime
) -> Reason:
    state, timeout = target.state, target.config.timeout
    if target.now <= pinged_at + timeout:
        return ON_TIME
    period = timedelta(minutes=target.config.period_minutes)
    # A routine may ping more often than its configured period.
    ping_interval = min(period, timedelta(seconds=state.ping_interval_seconds or 0) or period)
    tolerance = max(timeout - period, _MIN_TOLERANCE)
    expected_at, deadline = pinged_at + ping_interval, pinged_at + timeout
    for start, end in msgspec.json.decode(target.context, type=list[downtime.DowntimeInterval]):
        if start > deadline:
            break
        if end is None:  # the downtime may be ongoing
            is_just_due = (
                target.now - start < downtime.LIVENESS_TIMEOUT and deadline == pinged_at + timeout
            )
            return ON_TIME if is_just_due else PING_POSSIBLY_MISSED
        if end >= expected_at - tolerance:
            expected_at += ping_interval * ((end - expected_at) // ping_interval + 1)
            deadline = max(deadline, end + timeout)
    return LATE if target.now > deadline else PING_POSSIBLY_MISSED


KIND = MonitorKind(
    name="heartbeat",
    label=_l("Routine that calls us"),
    description=_l("Gives your ERP or backup an address to call, and tells you if the calls stop."),
    position=70,
    check=check_heartbeat,
    config=HeartbeatConfig,
    form=HeartbeatFields,
    policy=CheckPolicy(failures_to_open=1, successes_to_recover=1),
    needs_url=False,
    requests_per_check=0,
    panel_template="monitoring/kinds/_heartbeat.html",
    state=HeartbeatState,
    load_context=load_downtime,
    accepts_pings=True,
    reasons=[ON_TIME, NO_PING_YET, LATE, FAILED, PING_POSSIBLY_MISSED, NEVER_PINGED],
)
