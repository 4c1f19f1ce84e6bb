"""Input and output types of the support diagnoses."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import StrEnum, auto

from app.alerts.models import DeliveryStatus
from app.core.i18n import LocalizedText
from app.monitoring.results import Outcome, Reason


class DiagnosisCause(StrEnum):
    """Why an alert was missed. Among several coverage gaps or channels, the first member wins."""

    NO_MONITOR = auto()
    SUSPENDED = auto()
    PAUSED = auto()
    OVER_PLAN = auto()
    LOCAL_NETWORK_FAULT = auto()
    GAP = auto()
    BLOCKED = auto()
    INCONCLUSIVE = auto()
    TOO_OLD = auto()
    BETWEEN_CHECKS = auto()
    ALL_PASSED = auto()
    ONLY_SLOW = auto()
    NO_INCIDENT = auto()
    BELOW_THRESHOLD = auto()
    # The remaining causes apply when an incident was opened.
    PARTLY_FAILED = auto()
    DELIVERED = auto()
    ACCEPTED = auto()
    ALREADY_NOTIFIED = auto()
    LATE = auto()
    QUIET_HOURS = auto()
    MAINTENANCE = auto()
    RETRYING = auto()
    SEND_FAILED = auto()
    QUEUED = auto()
    NO_MAIL_SERVICE = auto()
    RESOLVED_BEFORE_SEND = auto()
    PLAN_LIMIT = auto()
    UNVERIFIED = auto()
    CHANNEL_PAUSED = auto()
    ESCALATION = auto()
    NOT_SUBSCRIBED = auto()
    SUPPRESSED = auto()
    CHANNEL_ADDED_LATER = auto()
    NO_CHANNEL = auto()
    NO_PERSONAL_CHANNEL = auto()


@dataclass(frozen=True)
class MonitorSnapshot:
    """A monitor's settings at the time under diagnosis."""

    name: str
    interval_seconds: int
    failures_to_open: int


@dataclass(frozen=True)
class CheckStreak:
    """Consecutive checks of one monitor with the same reason."""

    monitor: MonitorSnapshot
    reason: Reason
    first_at: datetime
    last_at: datetime
    check_count: int


@dataclass(frozen=True)
class CoverageGap:
    """A period with no conclusive check."""

    cause: DiagnosisCause
    since: datetime
    until: datetime | None  # None if ongoing
    monitor_name: str = ""
    actor: str = ""
    reason: Reason | None = None


@dataclass(frozen=True)
class DeliveryDeferral:
    """A period in which the account's settings prevented a delivery."""

    reason: str  # a `DeliveryReason`
    since: datetime
    until: datetime


@dataclass(frozen=True, kw_only=True)
class DeliverySnapshot:
    """The delivery of an incident's `OPENED` event to one channel."""

    kind: str
    label: str
    status: DeliveryStatus
    reason: str | None = None
    deferrals: Sequence[DeliveryDeferral] = ()
    delay: timedelta = timedelta()  # until it was sent, finished or observed, excluding `deferrals`
    sent_at: datetime | None = None


@dataclass(frozen=True, kw_only=True)
class IncidentSnapshot:
    """An incident and its opening deliveries."""

    id: int
    title: LocalizedText
    cause: LocalizedText
    started_at: datetime
    opened_at: datetime
    resolved_at: datetime | None = None
    deliveries: Sequence[DeliverySnapshot] = ()
    is_for_recipient: bool = False  # whether `deliveries` are only one recipient's


@dataclass(frozen=True, kw_only=True)
class DiagnosisInput:
    """The recorded state of one store from `since` to `until`, around `target_time`."""

    store_name: str
    target_time: datetime
    since: datetime
    until: datetime
    needs_monitors: bool = True  # False for order, stock and connection incidents
    has_raw_checks: bool = True
    monitors: Sequence[MonitorSnapshot] = ()
    streaks: Sequence[CheckStreak] = ()
    coverage_gaps: Sequence[CoverageGap] = ()
    incidents: Sequence[IncidentSnapshot] = ()

    def count_checks(self, *outcomes: Outcome) -> int:
        return sum(
            streak.check_count for streak in self.streaks if streak.reason.outcome in outcomes
        )


@dataclass(frozen=True)
class ExplanationStep:
    question: str
    passed: bool | None  # None if the stage was not reached or does not apply
    evidence: Sequence[str] = ()


@dataclass(frozen=True)
class Explanation:
    """A diagnosis as text, in the locale that was active when it was built."""

    cause: str
    headline: str
    tone: str
    steps: Sequence[ExplanationStep]
    paragraphs: Sequence[str]  # the message that support sends to the customer
