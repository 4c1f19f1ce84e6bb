"""Summarizes a monitor's current status for pages and the API."""

from dataclasses import dataclass

from flask_babel import gettext as _
from flask_babel import lazy_gettext as _l

from app.monitoring.models import Monitor, Status
from app.monitoring.queries import PAUSED
from app.monitoring.reasons.common import HOST_QUOTA_EXCEEDED
from app.monitoring.results import UNSTABLE, Outcome, render_message

STATUS_LABELS = {
    Status.DOWN: _l("Down"),
    Status.DEGRADED: _l("Needs attention"),
    Status.UNKNOWN: _l("Unknown"),
    Status.HEALTHY: _l("Working"),
    PAUSED: _l("Paused"),
}


@dataclass(frozen=True)
class MonitorSummary:
    group: str  # a status, or paused
    reason: str | None  # the API's name for it
    cause: str
    advice: str = ""

    @property
    def label(self) -> str:
        return str(STATUS_LABELS[self.group])

    @property
    def tone(self) -> str:
        return "neutral" if self.group == PAUSED else self.group


def summarize_monitor(monitor: Monitor) -> MonitorSummary:
    reason, status = monitor.reason, monitor.status
    if monitor.paused:
        return MonitorSummary(PAUSED, "paused", _("We are not checking it until you resume it."))
    if monitor.over_plan:
        advice = _("Pause or delete another monitor, or ask us for a larger plan.")
        return MonitorSummary(PAUSED, "over_plan", _("Your plan has no room to check it."), advice)
    if monitor.is_stale and reason is not HOST_QUOTA_EXCEEDED:
        cause = _("Our check is overdue, so we cannot say how it is right now.")
        return MonitorSummary(status, "stale", cause)
    if reason is None:
        return MonitorSummary(status, None, _("Waiting for the first check."))
    if monitor.state.open_incident_kind and reason.outcome <= Outcome.SLOW:
        if monitor.state.open_incident_kind == UNSTABLE:
            return MonitorSummary(status, UNSTABLE, _("It keeps failing and coming back."))
        return MonitorSummary(status, "recovering", _("The last check passed. We are making sure."))
    detail = {"name": monitor.name} | (monitor.state.detail or {})
    advice = render_message(reason.advice, detail)
    if reason.outcome is Outcome.FAIL and not monitor.state.open_incident_kind:
        advice = _("It may be a passing glitch. We will check again before alerting you.")
    return MonitorSummary(status, reason.name, reason.format_cause(detail), advice)
