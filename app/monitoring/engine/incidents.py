"""Opens, updates and resolves incidents as monitors change state.

When one monitor of a store fails or recovers site-wide, its related monitors are rescheduled. The
first alert then knows the extent of the outage, and the recovery does not wait for a monitor with a
long interval. Except for the home page's, those checks are follow-ups, which yield to all others.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from functools import partial
from typing import Any

import msgspec
from flask_babel import gettext as _
from flask_babel import lazy_gettext as _l
from flask_babel import ngettext
from sqlalchemy import select, update

from app.core import clock
from app.core.db import DISABLE_SEQUENTIAL_SCANS_SQL, db, get_driver_connection
from app.core.i18n import LocalizedText, localize_text
from app.core.tenancy import account_scope, select_for_account
from app.core.urls import build_path
from app.incidents import services as incidents
from app.incidents.models import (
    Incident,
    IncidentEventType,
    OutageScope,
    StoreComponent,
    build_monitor_subject,
)
from app.incidents.services import (
    IncidentDetails,
    OpenIncidentRequest,
    ResolveIncidentRequest,
    TimelineEntry,
)
from app.monitoring.engine.evaluation import CompletedCheck, EvaluatedCheck
from app.monitoring.kinds.registry import KINDS, list_kind_names
from app.monitoring.models import IS_HOME_PAGE, CheckSample, Monitor, is_home_page
from app.monitoring.results import (
    BLOCKED,
    DOWN,
    REASONS,
    UNSTABLE,
    Detail,
    MessageTemplate,
    Outcome,
    render_message,
)
from app.monitoring.transitions import count_failure_runs

# Bounds the timeline of a long outage: past the first limit, one failure in 60 is recorded.
_MAX_UNSAMPLED_FAILURES, _FAILURE_SAMPLE_INTERVAL = 500, 60
_EVENT_TYPE_BY_OUTCOME = {
    Outcome.FAIL: IncidentEventType.CHECK_FAILED,
    Outcome.UNKNOWN: IncidentEventType.NOTE,
}

_UNSTABLE_TITLE = _l("%(name)s is unstable")

# Limits on rescheduling, so that a large store gets no burst of checks.
MAX_RESCHEDULED_MONITORS = 30
MIN_CHECK_SPACING = timedelta(seconds=10)

_RESCHEDULE_SQL = f"""
WITH near AS (
    SELECT monitor_id, greatest(%(now)s, last_checked_at + %(spacing)s) AS soon, is_home_page
    FROM unnest(%(accounts)s::bigint[], %(stores)s::bigint[], %(is_failure)s::bool[])
        AS change(account_id, store_id, is_failure),
    LATERAL (SELECT id, kind, {IS_HOME_PAGE} AS is_home_page FROM monitors
             WHERE account_id = change.account_id AND store_id = change.store_id
             LIMIT %(max_monitors)s) m,
    LATERAL (SELECT * FROM monitor_states s WHERE monitor_id = m.id
             AND due_at > greatest(%(now)s, last_checked_at + %(spacing)s)
             AND CASE WHEN is_failure THEN failures = 0 AND m.kind = ANY(%(kinds)s::text[])
                      ELSE failures > 0 AND open_incident_kind = 'down' END
             FOR NO KEY UPDATE SKIP LOCKED) s
)
UPDATE monitor_states s SET due_at = soon, is_follow_up = NOT is_home_page
FROM near WHERE s.monitor_id = near.monitor_id
"""
# By monitor: the time zone, whether the home page's last check failed site-wide, and the component.
_INCIDENT_CONTEXT_SQL = f"""
SELECT id, (SELECT time_zone FROM accounts WHERE id = checked.account_id), EXISTS (
    SELECT FROM monitors m,
        LATERAL (SELECT reason FROM monitor_states WHERE monitor_id = m.id OFFSET 0) s
    WHERE store_id = checked.store_id AND {IS_HOME_PAGE} AND reason = ANY(%s) OFFSET 0
), component FROM monitors checked WHERE id = ANY(%s)
"""


def update_incidents(batch: Sequence[EvaluatedCheck]) -> None:
    """Apply `batch` to incidents, and run its kinds' hooks. Call it under `all_accounts`."""
    updaters = _update_open_incidents([item for item in batch if item.affects_incidents])
    incidents.resolve_incident_batch([item for updater in updaters for item in updater.resolutions])
    for evaluated in batch:
        _run_kind_hook(evaluated.check)
    incidents.open_incident_batch([item for updater in updaters for item in updater.openings])


def _update_open_incidents(batch: Sequence[EvaluatedCheck]) -> list[_IncidentUpdater]:
    """Return the updaters of `batch` with their requests, running no query per monitor."""
    if not batch:
        return []
    get_driver_connection().execute(f"SELECT {DISABLE_SEQUENTIAL_SCANS_SQL}")
    monitors = [evaluated.check.monitor for evaluated in batch]
    monitor_ids = [monitor.id for monitor in monitors]
    still_open = select(Incident).where(
        Incident.account_id.in_({monitor.account_id for monitor in monitors}),
        Incident.monitor_id.in_(monitor_ids),
        Incident.resolved_at.is_(None),
    )
    open_incidents = {
        (incident.monitor_id, incident.kind): incident
        for incident in db.session.scalars(still_open)
    }
    site_wide_codes = [code for code, reason in REASONS.items() if reason.site_wide]
    rows = get_driver_connection().execute(_INCIDENT_CONTEXT_SQL, (site_wide_codes, monitor_ids))
    contexts = {monitor_id: context for monitor_id, *context in rows}
    updaters = []
    for monitor, evaluated in zip(monitors, batch, strict=True):
        time_zone, home_is_failing, component = contexts[monitor.id]
        updater = _IncidentUpdater(
            evaluated, time_zone, home_is_failing, component and StoreComponent(component)
        )
        updater.update_failure_incident(
            open_incidents.get((monitor.id, monitor.health.open_incident_kind or ""))
        )
        updater.update_blocked_incident(open_incidents.get((monitor.id, BLOCKED)))
        updaters.append(updater)
    return updaters


def rename_incidents(monitor: Monitor, old_name: str) -> None:
    """Render again with `monitor.name` the titles that were rendered with `old_name`."""
    incident_query = select_for_account(Incident).where(Incident.monitor_id == monitor.id)
    title_query = incident_query.with_only_columns(Incident.title["en"].astext).distinct()
    stored_titles = set(db.session.scalars(title_query))
    reason_titles = (reason.title for reason in REASONS.values() if reason.title)
    for template in (KINDS[monitor.kind].title, _UNSTABLE_TITLE, *reason_titles):
        with suppress(KeyError):  # the template needs a check's detail, which is not stored
            old_title, new_title = (
                localize_text(partial(render_message, template, {"name": name}))
                for name in (old_name, monitor.name)
            )
            if old_title["en"] in stored_titles:
                stored_titles.remove(old_title["en"])
                ids = incident_query.with_only_columns(Incident.id).correlate(None)
                ids = ids.where(Incident.title["en"].astext == old_title["en"])
                db.session.execute(
                    update(Incident).where(Incident.id.in_(ids)).values(title=new_title)
                )


def _run_kind_hook(check: CompletedCheck) -> None:
    monitor, kind = check.monitor, check.monitor.kind
    if kind.on_checked and check.result.kind_state is not None:
        target = monitor.build_request(check.started_at).build_target(kind)
        target.state = msgspec.convert(check.result.kind_state, kind.state)
        with account_scope(monitor.account_id):
            kind.on_checked(target, check.result)


class _IncidentUpdater:
    """Applies one evaluated check to its monitor's incidents, and collects the requests."""

    def __init__(
        self,
        evaluated: EvaluatedCheck,
        time_zone: str,
        home_is_failing: bool,
        component: StoreComponent | None,
    ) -> None:
        self.check, self.monitor, self.time_zone = (
            evaluated.check,
            evaluated.check.monitor,
            time_zone,
        )
        self.before, self.after = self.monitor.health, evaluated.new_health
        self.result, self.now = evaluated.check.result, evaluated.check.ended_at
        self.home_is_failing, self.component = home_is_failing, component
        self.openings: list[OpenIncidentRequest] = []
        self.resolutions: list[ResolveIncidentRequest] = []

    def update_failure_incident(self, incident: Incident | None) -> None:
        kind, failed = self.after.open_incident_kind, self.result.outcome is Outcome.FAIL
        entry = self._build_timeline_entry(self.check.build_sample()) if incident else None
        if incident and entry and self._should_record_check():
            incidents.add_timeline_entry(incident, entry)
        if incident and kind is None:
            self._resolve_incident(incident, self._localize_message(self._format_recovery))
        elif incident and kind != incident.kind:
            replaced = self._localize_message(
                lambda: _("Closed, because a different problem took its place.")
            )
            self._resolve_incident(incident, replaced, notify=False)
        elif incident and entry and failed:
            self._update_details(incident, entry.text)
        if kind and kind != self.before.open_incident_kind:
            self._open_incident(kind, None if kind == UNSTABLE else self.after.failures)

    def update_blocked_incident(self, incident: Incident | None) -> None:
        if self.after.blocked_for and not self.before.blocked_for:
            self._open_incident(BLOCKED, self.after.blocks)
        elif incident and not self.after.blocked_for:
            message = self._localize_message(lambda: _("We can check it again."))
            self._resolve_incident(incident, message, notify=False)

    def _open_incident(self, kind: str, consecutive_count: int | None) -> None:
        samples = [*(self.monitor.preceding_checks or ()), self.check.build_sample()]
        outcome = self.result.outcome
        matching_samples = [
            sample for sample in samples if REASONS[sample["reason"]].outcome is outcome
        ]
        entries = [
            self._build_timeline_entry(sample)
            for sample in matching_samples[-(consecutive_count or len(matching_samples)) :]
        ]
        if consecutive_count and consecutive_count > 1:
            note = self._localize_message(
                lambda: _("%(count)d checks in a row confirmed it.", count=consecutive_count)
            )
            entries.append(TimelineEntry(IncidentEventType.NOTE, self.now, note))
        details = self._build_details(kind, entries[0].at)
        self.openings.append(
            OpenIncidentRequest(self.monitor.account_id, details, self.now, entries)
        )

    def _resolve_incident(
        self, incident: Incident, message: LocalizedText, notify: bool = True
    ) -> None:
        self.resolutions.append(ResolveIncidentRequest(incident.id, self.now, message, notify))

    def _update_details(self, incident: Incident, cause: LocalizedText) -> None:
        escalated = self.after.escalated > self.before.escalated
        changed = self.result.should_notify or cause != incident.cause
        if escalated or (changed and incident.kind == (self.result.reason.incident_kind or DOWN)):
            should_notify = escalated or self.result.should_notify
            with account_scope(self.monitor.account_id):
                incidents.update_incident(
                    incident, self._build_details(incident.kind), self.now, should_notify
                )

    def _build_details(self, kind: str, started_at: datetime | None = None) -> IncidentDetails:
        monitor, reason = self.monitor, self.result.reason
        title: MessageTemplate = reason.title or monitor.kind.title
        cause: MessageTemplate = reason.format_cause
        if kind == UNSTABLE and not self.after.escalated:
            title, cause = _UNSTABLE_TITLE, self._format_instability
        symptoms = () if kind == UNSTABLE else monitor.kind.list_symptoms(self.result)
        return IncidentDetails(
            kind=kind,
            subject=build_monitor_subject(monitor.id, symptoms),
            title=self._localize_template(title, self.result.detail),
            cause=self._localize_template(cause, self.result.detail),
            advice=self._localize_template(reason.advice, self.result.detail),
            store_id=monitor.store_id,
            monitor_id=monitor.id,
            path=build_path("monitors.show_monitor", monitor_id=monitor.id),
            started_at=started_at,
            outage=self._classify_outage(),
            component=self.component if kind in (DOWN, UNSTABLE) else None,
        )

    def _classify_outage(self) -> OutageScope:
        # A failed checkout step stores the code of its root reason under `why`.
        root_reason = REASONS.get(self.result.detail.get("why", -1), self.result.reason)
        if not root_reason.site_wide:
            return OutageScope.NONE
        if is_home_page(self.monitor.kind.name, self.monitor.url):
            return OutageScope.FULL
        return OutageScope.SPREADING if self.home_is_failing else OutageScope.PARTIAL

    def _format_instability(self, detail: Detail) -> str:
        return _(
            "It has failed and come back %(count)d times in a short while. Latest: %(cause)s",
            count=count_failure_runs(self.after.recent_failures_mask),
            cause=self.result.reason.format_cause(detail),
        )

    def _format_recovery(self) -> str:
        return ngettext(
            "Working again: %(num)d check passed.",
            "Working again: %(num)d checks in a row passed.",
            self.after.successes,
        )

    def _should_record_check(self) -> bool:
        if self.after.reason != self.before.reason:
            return True
        if self.result.outcome is Outcome.UNKNOWN:
            return False
        run = self.after.failures
        return run <= _MAX_UNSAMPLED_FAILURES or run % _FAILURE_SAMPLE_INTERVAL == 0

    def _build_timeline_entry(self, sample: CheckSample) -> TimelineEntry:
        reason = REASONS[sample["reason"]]
        return TimelineEntry(
            _EVENT_TYPE_BY_OUTCOME.get(reason.outcome, IncidentEventType.CHECK_PASSED),
            datetime.fromisoformat(sample["at"]),
            self._localize_template(reason.format_cause, sample["detail"]),
            sample["evidence"],
        )

    def _localize_template(
        self, template: MessageTemplate | None, detail: dict[str, Any]
    ) -> LocalizedText:
        return self._localize_message(
            lambda: render_message(template, {"name": self.monitor.name} | detail)
        )

    def _localize_message(self, message: Callable[[], str]) -> LocalizedText:
        return localize_text(message, self.time_zone)


def reschedule_related_monitors(batch: Sequence[EvaluatedCheck]) -> None:
    """Advance the checks of stores that just failed or recovered.

    Call it under `all_accounts`, after `batch` is saved.
    """
    changes = {
        (evaluated.check.monitor.account_id, evaluated.check.monitor.store_id, is_failure)
        for evaluated in batch
        if (is_failure := _is_first_site_failure(evaluated)) or _is_site_recovery(evaluated)
    }
    if changes:
        accounts, stores, failure_flags = map(list, zip(*changes, strict=True))
        values = {
            "accounts": accounts,
            "stores": stores,
            "is_failure": failure_flags,
            "now": clock.now(),
        }
        kinds = list_kind_names(lambda kind: kind.is_on_purchase_path)
        options = {
            "kinds": kinds,
            "spacing": MIN_CHECK_SPACING,
            "max_monitors": MAX_RESCHEDULED_MONITORS,
        }
        get_driver_connection().execute(_RESCHEDULE_SQL, values | options, prepare=False)


def _is_first_site_failure(evaluated: EvaluatedCheck) -> bool:
    first = (
        evaluated.new_health.failures == 1 and not evaluated.check.monitor.health.open_incident_kind
    )
    return first and evaluated.check.result.reason.site_wide


def _is_site_recovery(evaluated: EvaluatedCheck) -> bool:
    before = evaluated.check.monitor.health
    was_down = before.open_incident_kind is not None and REASONS[before.reason or 0].site_wide
    return was_down and evaluated.check.result.outcome in (Outcome.PASS, Outcome.SLOW)
