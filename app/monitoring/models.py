"""Monitors, their state and history, and the engine's own records, which belong to no account."""

import re
from datetime import date, datetime
from enum import StrEnum
from typing import Any, TypedDict

from sqlalchemy import (
    Index,
    Integer,
    PrimaryKeyConstraint,
    SmallInteger,
    UniqueConstraint,
    false,
    text,
)
from sqlalchemy.dialects.postgresql import JSONB
from sqlalchemy.orm import Mapped, mapped_column, relationship
from sqlalchemy.schema import Identity

from app.core import clock
from app.core.db import Model, TenantRow, build_enum_type, build_tenant_foreign_key
from app.core.secrets import EncryptedJSON
from app.incidents.models import StoreComponent
from app.monitoring.policy import CheckPolicy
from app.monitoring.results import REASONS, Reason

# A store's home page is a page monitor of a URL with no path. The pattern is valid in both Python
# and Postgres. The SQL is text, so that the planner matches it with the partial index's condition.
_HOME_PAGE_KIND, _ROOT_URL_PATTERN = "page", "^https?://[^/]+/([?]|$)"
IS_HOME_PAGE = text(f"kind = '{_HOME_PAGE_KIND}' AND target ~ '{_ROOT_URL_PATTERN}'")
HAS_DOWNTIME = text("down_seconds > 0")


def is_root_url(normalized_url: str) -> bool:
    return re.match(_ROOT_URL_PATTERN, normalized_url) is not None


def is_home_page(kind_name: str, target: str) -> bool:
    """The Python form of `IS_HOME_PAGE`."""
    return kind_name == _HOME_PAGE_KIND and is_root_url(target)


class CheckSample(TypedDict):
    """A check in the form in which it is stored until an incident's timeline needs it."""

    at: str  # ISO 8601
    reason: int
    detail: dict[str, Any]
    evidence: dict[str, Any]


class UptimeCountersMixin:
    """Uptime is counted in seconds, because checks are more frequent during an incident."""

    up_seconds: Mapped[int] = mapped_column(Integer, default=0)
    down_seconds: Mapped[int] = mapped_column(Integer, default=0)
    checks: Mapped[int] = mapped_column(Integer, default=0)
    passes: Mapped[int] = mapped_column(Integer, default=0)
    passes_ms: Mapped[int] = mapped_column(Integer, default=0)


class Check(Model):
    """Narrow on purpose, in daily partitions. With no foreign key, rows only age out."""

    __tablename__ = "checks"
    __table_args__ = (Index(None, "monitor_id", "at"), {"postgresql_partition_by": "RANGE (at)"})
    __mapper_args__ = {"primary_key": ["monitor_id", "at"]}  # noqa: RUF012

    at: Mapped[datetime]
    account_id: Mapped[int] = mapped_column(Integer)
    monitor_id: Mapped[int] = mapped_column(Integer)
    ms: Mapped[int] = mapped_column(Integer)
    reason: Mapped[int] = mapped_column(SmallInteger)  # a key of `REASONS`, which has the outcome
    http_status: Mapped[int] = mapped_column(SmallInteger)  # 0 if there was no response


class CheckHour(UptimeCountersMixin, Model):
    __tablename__ = "check_hours"
    __table_args__ = (
        PrimaryKeyConstraint("monitor_id", "hour"),
        build_tenant_foreign_key("monitors", "monitor_id"),
        Index(None, "hour", postgresql_using="brin"),
    )

    account_id: Mapped[int]
    monitor_id: Mapped[int]
    hour: Mapped[datetime]


class CheckDay(UptimeCountersMixin, Model):
    __tablename__ = "check_days"
    __table_args__ = (
        PrimaryKeyConstraint("monitor_id", "day"),
        build_tenant_foreign_key("monitors", "monitor_id"),
    )

    account_id: Mapped[int]
    monitor_id: Mapped[int]
    day: Mapped[date]  # in UTC


class StoreUptimeHour(Model):
    """One monitor's hour, copied to the store component that it was watching."""

    __tablename__ = "store_uptime_hours"
    __table_args__ = (
        PrimaryKeyConstraint("store_id", "component", "hour", "monitor_id"),
        build_tenant_foreign_key("stores", "store_id"),
        Index(
            "store_uptime_hours_downtime_idx", "account_id", "hour", postgresql_where=HAS_DOWNTIME
        ),
    )

    account_id: Mapped[int]
    store_id: Mapped[int]
    component: Mapped[StoreComponent] = mapped_column(build_enum_type(StoreComponent))
    hour: Mapped[datetime]
    monitor_id: Mapped[int]  # no foreign key, since the row outlives its monitor
    up_seconds: Mapped[int] = mapped_column(Integer)
    down_seconds: Mapped[int] = mapped_column(Integer)


class CheckGap(Model):
    """A period in which checks were due and did not run."""

    __tablename__ = "check_gaps"
    __table_args__ = (
        PrimaryKeyConstraint("monitor_id", "ended_at"),
        build_tenant_foreign_key("monitors", "monitor_id"),
    )

    account_id: Mapped[int]
    monitor_id: Mapped[int]
    started_at: Mapped[datetime]
    ended_at: Mapped[datetime]


class Status(StrEnum):
    DOWN = "down"
    DEGRADED = "degraded"
    UNKNOWN = "unknown"
    HEALTHY = "healthy"


class Monitor(TenantRow, Model):
    """The user's settings. The results of checks are in `state`."""

    __tablename__ = "monitors"
    __table_args__ = (
        UniqueConstraint("account_id", "id"),
        build_tenant_foreign_key("stores", "store_id"),
        Index(None, "account_id", "store_id"),
        Index("monitors_home_page_idx", "store_id", postgresql_where=IS_HOME_PAGE),
    )

    store_id: Mapped[int]
    kind: Mapped[str]
    name: Mapped[str]
    url: Mapped[str]  # as the user entered it
    target: Mapped[str]  # the normalized URL
    host: Mapped[str]
    # Derived from the kind's capabilities and `target`.
    component: Mapped[StoreComponent | None] = mapped_column(build_enum_type(StoreComponent))
    config: Mapped[dict[str, Any]]
    secrets: Mapped[dict[str, Any] | None] = mapped_column(EncryptedJSON, deferred=True)
    interval_seconds: Mapped[int]
    failures_to_open: Mapped[int]
    successes_to_recover: Mapped[int]
    timeout_ms: Mapped[int]
    slow_ms: Mapped[int]
    paused: Mapped[bool] = mapped_column(default=False)
    over_plan: Mapped[bool] = mapped_column(default=False)  # kept but not checked
    created_at: Mapped[datetime] = mapped_column(default=clock.now)

    state: Mapped[MonitorState] = relationship(
        lazy="joined", innerjoin=True, cascade="all", passive_deletes=True
    )

    @property
    def policy(self) -> CheckPolicy:
        return CheckPolicy(
            self.interval_seconds,
            self.failures_to_open,
            self.successes_to_recover,
            self.timeout_ms,
            self.slow_ms,
        )

    @property
    def is_inactive(self) -> bool:
        return self.paused or self.over_plan

    @property
    def is_stale(self) -> bool:
        """Whether the next result is overdue, or the last is dated by a clock that ran ahead."""
        state, now = self.state, clock.now()
        is_future_dated = (state.last_checked_at or now) > now + clock.MAX_SKEW
        return state.fresh_until is not None and (state.fresh_until < now or is_future_dated)

    @property
    def status(self) -> Status:
        """The stored status, or unknown if the check is overdue."""
        return Status.UNKNOWN if self.is_stale else self.state.status

    @property
    def reason(self) -> Reason | None:
        """The reason of the last check."""
        return None if self.state.reason is None else REASONS[self.state.reason]


class MonitorState(UptimeCountersMixin, Model):
    """A monitor's schedule and health, written twice per check.

    Its counters cover the hour of `last_checked_at`.

    No column that changes is indexed, `due_at` included, so Postgres uses heap-only updates and
    needs no vacuum. Scanning these narrow rows costs less than maintaining an index.
    """

    __tablename__ = "monitor_states"
    __table_args__ = (build_tenant_foreign_key("monitors", "monitor_id"), Index(None, "account_id"))

    monitor_id: Mapped[int] = mapped_column(primary_key=True, autoincrement=False, sort_order=-2)
    account_id: Mapped[int] = mapped_column(sort_order=-1)
    due_at: Mapped[datetime | None]  # None while the monitor is inactive
    leased_until: Mapped[datetime | None]  # also set to defer a check
    lease: Mapped[int | None]
    # The due check was advanced by another monitor of the store, or confirms one that was.
    is_follow_up: Mapped[bool] = mapped_column(server_default=false())
    fresh_until: Mapped[datetime | None]
    last_checked_at: Mapped[datetime | None]
    changed_at: Mapped[datetime | None]  # of the status
    alerted_at: Mapped[datetime | None]
    status: Mapped[Status] = mapped_column(build_enum_type(Status), default=Status.UNKNOWN)
    reason: Mapped[int | None] = mapped_column(SmallInteger)
    # The other fields of `transitions.HealthState`.
    failures: Mapped[int] = mapped_column(Integer, default=0)
    successes: Mapped[int] = mapped_column(Integer, default=0)
    recent_failures_mask: Mapped[int] = mapped_column(Integer, default=0)
    blocks: Mapped[int] = mapped_column(Integer, default=0)
    blocked_for: Mapped[int] = mapped_column(Integer, default=0)
    escalated: Mapped[bool] = mapped_column(default=False)
    open_incident_kind: Mapped[str | None]
    detail: Mapped[dict[str, Any] | None]
    # Failed checks that wait to be copied into an incident, should one open.
    preceding_checks: Mapped[list[CheckSample] | None] = mapped_column(JSONB(none_as_null=True))
    kind_state: Mapped[dict[str, Any]] = mapped_column(default=dict)


class HostQuota(Model):
    """The requests to a host in its latest minute, by all accounts together."""

    __tablename__ = "host_quotas"

    host: Mapped[str] = mapped_column(primary_key=True)
    minute: Mapped[datetime]
    requests: Mapped[int]


class NetworkFault(Model):
    """A period in which a worker machine could not reach the internet."""

    __tablename__ = "network_faults"
    __table_args__ = (
        Index(None, "machine", unique=True, postgresql_where=text("ended_at IS NULL")),
    )

    id: Mapped[int] = mapped_column(Identity(), primary_key=True)
    machine: Mapped[str]
    evidence: Mapped[str]
    started_at: Mapped[datetime]
    ended_at: Mapped[datetime | None]
    confirmed_at: Mapped[datetime] = mapped_column(default=clock.now)


class ResultProblem(StrEnum):
    DISCARDED = "discarded"  # the runner stalled during the check, which is repeated
    UNSAVED = "unsaved"  # its lease was lost, or evaluating or saving it failed
    LATE = "late"  # it arrived after its monitor had become stale


class ResultProblemCount(Model):
    """How many results of one runner's tick had `problem`."""

    __tablename__ = "result_problem_counts"

    id: Mapped[int] = mapped_column(Identity(), primary_key=True)
    at: Mapped[datetime]
    problem: Mapped[ResultProblem] = mapped_column(build_enum_type(ResultProblem))
    result_count: Mapped[int]


class WebUptimeInterval(Model):
    """A continuous period in which one web process could receive pings."""

    __tablename__ = "web_uptime_intervals"

    id: Mapped[int] = mapped_column(Identity(), primary_key=True)
    started_at: Mapped[datetime]
    seen_at: Mapped[datetime]
