"""Finds the first stage of the alert pipeline that stopped an alert, and explains it as text.

The functions are pure, except that the text depends on the active locale.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta

from flask_babel import gettext as _
from flask_babel import ngettext

from app.admin.support.diagnostics.delivery_history import DEFERRAL_CAUSES
from app.admin.support.diagnostics.messages import (
    ALERT_MESSAGES,
    ALERT_STAGE_QUESTIONS,
    ENDED_DEFERRAL_MESSAGES,
    PAST_DEFERRAL_REASONS,
    AlertStage,
)
from app.admin.support.diagnostics.types import (
    CheckStreak,
    CoverageGap,
    DeliveryDeferral,
    DeliverySnapshot,
    DiagnosisCause,
    DiagnosisInput,
    Explanation,
    ExplanationStep,
    IncidentSnapshot,
    MonitorSnapshot,
)
from app.alerts.channels.registry import PROGRAM_KIND_NAMES
from app.alerts.messages import format_destination, format_reason
from app.alerts.models import SENT_STATUSES, DeliveryStatus
from app.alerts.policy import DeliveryReason
from app.core import formats
from app.core.i18n import get_localized_text
from app.monitoring.results import Outcome

# A shorter coverage gap counts as a cause only if it contains `target_time`.
MIN_SIGNIFICANT_GAP = timedelta(minutes=10)
MAX_DELIVERY_DELAY = timedelta(minutes=5)
MAX_EVIDENCE_LINES = 8

_SKIP_CAUSES: dict[str | None, DiagnosisCause] = {
    DeliveryReason.NO_CHANNEL: DiagnosisCause.NO_CHANNEL,
    DeliveryReason.UNVERIFIED: DiagnosisCause.UNVERIFIED,
    DeliveryReason.PAUSED: DiagnosisCause.CHANNEL_PAUSED,
    DeliveryReason.PLAN: DiagnosisCause.PLAN_LIMIT,
    DeliveryReason.QUOTA_EXCEEDED: DiagnosisCause.PLAN_LIMIT,
    DeliveryReason.OTHER_STORE: DiagnosisCause.NOT_SUBSCRIBED,
    DeliveryReason.OTHER_CATEGORY: DiagnosisCause.NOT_SUBSCRIBED,
}
_STATUS_CAUSES = {
    DeliveryStatus.READ: DiagnosisCause.DELIVERED,
    DeliveryStatus.DELIVERED: DiagnosisCause.DELIVERED,
    DeliveryStatus.ACCEPTED: DiagnosisCause.ACCEPTED,
    DeliveryStatus.GROUPED: DiagnosisCause.ALREADY_NOTIFIED,
    DeliveryStatus.SENDING: DiagnosisCause.RETRYING,
    DeliveryStatus.FAILED: DiagnosisCause.SEND_FAILED,
    DeliveryStatus.SAVED: DiagnosisCause.NO_MAIL_SERVICE,
    DeliveryStatus.WAITING: DiagnosisCause.QUEUED,
}
_ON_TIME_CAUSES = (DiagnosisCause.DELIVERED, DiagnosisCause.ACCEPTED)
_CAUSE_RANKS = {cause: rank for rank, cause in enumerate(DiagnosisCause)}


@dataclass(frozen=True)
class Diagnosis:
    """A cause and the record that supports it."""

    cause: DiagnosisCause
    coverage_gap: CoverageGap | None = None
    streak: CheckStreak | None = None
    incident: IncidentSnapshot | None = None
    delivery: DeliverySnapshot | None = None


def diagnose_missing_alert(inputs: DiagnosisInput) -> Diagnosis:
    """Prefer an incident, then an unconfirmed failure, then a coverage gap, then passed checks."""
    return (
        _diagnose_nearest_incident(inputs)
        or _diagnose_unconfirmed_failure(inputs)
        or _diagnose_coverage_gap(inputs)
        or _diagnose_no_failure(inputs)
    )


def diagnose_incident(incident: IncidentSnapshot) -> Diagnosis:
    """Diagnose by the most successful delivery. Webhooks count only if there is no other kind."""
    delivery = min(
        incident.deliveries,
        key=lambda candidate: (
            candidate.kind in PROGRAM_KIND_NAMES,
            _CAUSE_RANKS[classify_delivery(candidate)],
        ),
        default=None,
    )
    if delivery is None:
        cause = (
            DiagnosisCause.NO_PERSONAL_CHANNEL
            if incident.is_for_recipient
            else DiagnosisCause.NO_CHANNEL
        )
        return Diagnosis(cause, incident=incident)
    cause = classify_delivery(delivery)
    failed = next(filter(_has_failed_for_person, incident.deliveries), None)
    if failed and cause in _ON_TIME_CAUSES:  # the failed channel may be the one that is read
        cause, delivery = DiagnosisCause.PARTLY_FAILED, failed
    return Diagnosis(cause, incident=incident, delivery=delivery)


def _has_failed_for_person(delivery: DeliverySnapshot) -> bool:
    return delivery.status == DeliveryStatus.FAILED and delivery.kind not in PROGRAM_KIND_NAMES


def classify_delivery(delivery: DeliverySnapshot) -> DiagnosisCause:
    """Attribute a late message to the service only for the time outside its deferrals."""
    max_deferral = max(
        delivery.deferrals, key=lambda deferral: deferral.until - deferral.since, default=None
    )
    deferral_cause = DEFERRAL_CAUSES[max_deferral.reason] if max_deferral else None
    status, is_late = delivery.status, delivery.delay > MAX_DELIVERY_DELAY
    if status == DeliveryStatus.SKIPPED:
        if delivery.reason in (DeliveryReason.ALREADY_RESOLVED, DeliveryReason.NOT_A_RECOVERY):
            return (
                deferral_cause
                if deferral_cause and not is_late
                else DiagnosisCause.RESOLVED_BEFORE_SEND
            )
        return _SKIP_CAUSES.get(delivery.reason, DiagnosisCause.SUPPRESSED)
    cause = _STATUS_CAUSES[status]
    if status in SENT_STATUSES:
        return DiagnosisCause.LATE if is_late else deferral_cause or cause
    if status == DeliveryStatus.WAITING and not is_late:
        return DEFERRAL_CAUSES.get(delivery.reason) or deferral_cause or cause
    return cause


def _diagnose_nearest_incident(inputs: DiagnosisInput) -> Diagnosis | None:
    """Diagnose the incident nearest to `target_time`, ranking `ALREADY_NOTIFIED` ones last."""

    def get_sort_key(incident: IncidentSnapshot) -> tuple[bool, timedelta, int]:
        cause, ended_at = (
            diagnose_incident(incident).cause,
            incident.resolved_at or inputs.target_time,
        )
        distance = max(
            incident.started_at - inputs.target_time, inputs.target_time - ended_at, timedelta()
        )
        return cause == DiagnosisCause.ALREADY_NOTIFIED, distance, -_CAUSE_RANKS[cause]

    return diagnose_incident(min(inputs.incidents, key=get_sort_key)) if inputs.incidents else None


def _diagnose_unconfirmed_failure(inputs: DiagnosisInput) -> Diagnosis | None:
    """Diagnose the nearest failed streak, unless it is distant and a gap covers `target_time`."""
    failed_streaks = [streak for streak in inputs.streaks if streak.reason.outcome is Outcome.FAIL]
    if not failed_streaks:
        return None
    streak = min(failed_streaks, key=lambda candidate: abs(candidate.last_at - inputs.target_time))
    is_distant = abs(streak.last_at - inputs.target_time) > MIN_SIGNIFICANT_GAP
    if is_distant and any(_is_target_time_in_gap(gap, inputs) for gap in inputs.coverage_gaps):
        return None
    return Diagnosis(DiagnosisCause.BELOW_THRESHOLD, streak=streak)


def _diagnose_coverage_gap(inputs: DiagnosisInput) -> Diagnosis | None:
    significant_gaps = [
        candidate
        for candidate in inputs.coverage_gaps
        if _is_target_time_in_gap(candidate, inputs)
        or _get_gap_duration(candidate, inputs) >= MIN_SIGNIFICANT_GAP
    ]
    gap = min(
        significant_gaps,
        key=lambda candidate: (
            not _is_target_time_in_gap(candidate, inputs),
            _CAUSE_RANKS[candidate.cause],
        ),
        default=None,
    )
    return Diagnosis(gap.cause, coverage_gap=gap) if gap else None


def _diagnose_no_failure(inputs: DiagnosisInput) -> Diagnosis:
    if not inputs.monitors:
        return Diagnosis(
            DiagnosisCause.NO_MONITOR if inputs.needs_monitors else DiagnosisCause.NO_INCIDENT
        )
    if not inputs.has_raw_checks:
        return Diagnosis(DiagnosisCause.TOO_OLD)
    if inputs.count_checks(Outcome.SLOW):
        return Diagnosis(DiagnosisCause.ONLY_SLOW)
    if inputs.count_checks(Outcome.PASS):
        return Diagnosis(DiagnosisCause.ALL_PASSED)
    gap = min(
        inputs.coverage_gaps, key=lambda candidate: _CAUSE_RANKS[candidate.cause], default=None
    )
    return (
        Diagnosis(gap.cause, coverage_gap=gap) if gap else Diagnosis(DiagnosisCause.BETWEEN_CHECKS)
    )


def _is_target_time_in_gap(gap: CoverageGap, inputs: DiagnosisInput) -> bool:
    return gap.since <= inputs.target_time <= (gap.until or inputs.until)


def _get_gap_duration(gap: CoverageGap, inputs: DiagnosisInput) -> timedelta:
    return min(gap.until or inputs.until, inputs.until) - max(gap.since, inputs.since)


def explain_missing_alert(inputs: DiagnosisInput) -> Explanation:
    diagnosis = diagnose_missing_alert(inputs)
    message = ALERT_MESSAGES[diagnosis.cause]
    period = {
        "since": formats.format_datetime(inputs.since),
        "until": formats.format_datetime(inputs.until),
    }
    paragraphs = [
        _("We looked at %(shop)s from %(since)s to %(until)s.", shop=inputs.store_name, **period)
    ]
    if diagnosis.incident:
        paragraphs.append(_format_incident(diagnosis.incident))
    template = message.customer_message
    if diagnosis.delivery and diagnosis.delivery.reason not in DEFERRAL_CAUSES:
        template = ENDED_DEFERRAL_MESSAGES.get(diagnosis.cause, template)
    paragraphs.append(str(template) % _build_message_params(inputs, diagnosis))
    if (
        diagnosis.coverage_gap
        and inputs.count_checks(Outcome.PASS)
        and not inputs.count_checks(Outcome.FAIL)
    ):
        paragraphs.append(_("The checks that we did complete in that period passed."))
    if diagnosis.incident and (len(diagnosis.incident.deliveries) > 1 or _is_deferred(diagnosis)):
        paragraphs.append(_format_deliveries(diagnosis.incident))
    steps = [_build_step(stage, inputs, diagnosis) for stage in ALERT_STAGE_QUESTIONS]
    return Explanation(diagnosis.cause, str(message.headline), message.tone, steps, paragraphs)


def explain_incident(
    incident: IncidentSnapshot, monitor: MonitorSnapshot | None, failure_count: int
) -> Explanation:
    """Explain why `incident` opened. `failure_count` is the number of preceding failed checks."""
    diagnosis, title = diagnose_incident(incident), get_localized_text(incident.title)
    rule = _format_alert_rule(monitor, failure_count)
    was_sent = diagnosis.cause == DiagnosisCause.PARTLY_FAILED or bool(
        diagnosis.delivery and diagnosis.delivery.status in SENT_STATUSES
    )
    steps = [
        ExplanationStep(_("Did we see a problem?"), True, [get_localized_text(incident.cause)]),
        ExplanationStep(_("Did it meet the rule for an alert?"), True, [rule]),
        ExplanationStep(
            _("Was anybody told?"),
            was_sent,
            [_format_delivery(delivery) for delivery in incident.deliveries],
        ),
        ExplanationStep(
            _("Is it over?"), incident.resolved_at is not None, [_format_resolution(incident)]
        ),
    ]
    paragraphs = [
        _format_incident(incident),
        rule,
        _format_deliveries(incident),
        _format_resolution(incident),
    ]
    if was_sent:
        headline = _("A real finding: %(title)s", title=title)
        return Explanation("alerted", headline, "info", steps, paragraphs)
    return Explanation(
        diagnosis.cause, str(ALERT_MESSAGES[diagnosis.cause].headline), "warn", steps, paragraphs
    )


def _format_alert_rule(monitor: MonitorSnapshot | None, failure_count: int) -> str:
    if monitor is None or failure_count < 2:
        return _("We report this as soon as we see it.")
    return _(
        "“%(monitor)s” failed %(failures)d checks before we raised it. It was set to alert after "
        "%(threshold)d in a row, or when it keeps failing and coming back.",
        monitor=monitor.name,
        failures=failure_count,
        threshold=monitor.failures_to_open,
    )


def _format_incident(incident: IncidentSnapshot) -> str:
    return _(
        "At %(at)s we found a problem: “%(title)s”. %(cause)s",
        at=formats.format_datetime(incident.opened_at),
        title=get_localized_text(incident.title),
        cause=get_localized_text(incident.cause),
    )


def _format_resolution(incident: IncidentSnapshot) -> str:
    if incident.resolved_at is None:
        return _("The incident is still open.")
    return _("The incident ended at %(at)s.", at=formats.format_datetime(incident.resolved_at))


def _is_deferred(diagnosis: Diagnosis) -> bool:
    return bool(diagnosis.delivery and diagnosis.delivery.deferrals)


def _format_deliveries(incident: IncidentSnapshot) -> str:
    return "\n".join(f"• {_format_delivery(delivery)}" for delivery in incident.deliveries)


def _format_delivery(delivery: DeliverySnapshot) -> str:
    if delivery.sent_at and delivery.status not in (DeliveryStatus.FAILED, DeliveryStatus.SAVED):
        status_text = _("sent at %(at)s", at=formats.format_datetime(delivery.sent_at))
    elif delivery.status == DeliveryStatus.SAVED:
        status_text = _("not sent (%(reason)s)", reason=_("this server has no email service"))
    elif delivery.status in (DeliveryStatus.WAITING, DeliveryStatus.SENDING):
        reason_text = format_reason(delivery.reason or "scheduled")
        status_text = _("still waiting (%(reason)s)", reason=reason_text)
    else:
        status_text = _("not sent (%(reason)s)", reason=format_reason(delivery.reason))
    text = "; ".join([*map(_format_deferral, delivery.deferrals), status_text])
    return ": ".join(filter(None, [format_destination(delivery.kind, delivery.label), text]))


def _format_deferral(deferral: DeliveryDeferral) -> str:
    return _(
        "held from %(since)s to %(until)s (%(reason)s)",
        since=formats.format_datetime(deferral.since),
        until=formats.format_datetime(deferral.until),
        reason=PAST_DEFERRAL_REASONS.get(deferral.reason) or format_reason(deferral.reason),
    )


def _format_gap_period(gap: CoverageGap) -> str:
    since = formats.format_datetime(gap.since)
    if gap.until is None:
        return _("from %(since)s onwards", since=since)
    return _("from %(since)s to %(until)s", since=since, until=formats.format_datetime(gap.until))


def _build_message_params(inputs: DiagnosisInput, diagnosis: Diagnosis) -> dict[str, object]:
    min_interval_seconds = min((monitor.interval_seconds for monitor in inputs.monitors), default=0)
    params: dict[str, object] = {"shop": inputs.store_name}
    params["every"] = formats.format_duration(timedelta(seconds=min_interval_seconds))
    if gap := diagnosis.coverage_gap:
        params |= {
            "span": _format_gap_period(gap),
            "monitor": gap.monitor_name,
            "actor": gap.actor,
        }
        params["seen"] = gap.reason and gap.reason.label
    if streak := diagnosis.streak:
        params |= {"monitor": streak.monitor.name, "threshold": streak.monitor.failures_to_open}
        params |= {
            "seen": streak.reason.label,
            "failed_at": formats.format_datetime(streak.first_at),
        }
    if delivery := diagnosis.delivery:
        params["channel"] = format_destination(delivery.kind, delivery.label)
        params["reason"] = format_reason(delivery.reason)
        params["sent_at"] = delivery.sent_at and formats.format_datetime(delivery.sent_at)
    return params


def _build_step(stage: AlertStage, inputs: DiagnosisInput, diagnosis: Diagnosis) -> ExplanationStep:
    question, failed_stage = (
        str(ALERT_STAGE_QUESTIONS[stage]),
        ALERT_MESSAGES[diagnosis.cause].stage,
    )
    if stage > failed_stage:
        return ExplanationStep(question, None)
    if stage <= AlertStage.FAILED < failed_stage and not inputs.streaks:
        return ExplanationStep(question, None, [_("No single checks are on record for this.")])
    if diagnosis.cause == DiagnosisCause.ACCEPTED and stage == failed_stage:
        return ExplanationStep(
            question, None, [_("The provider has sent no receipt. Some never do.")]
        )
    return ExplanationStep(
        question,
        stage < failed_stage,
        list(_iter_evidence(stage, inputs, diagnosis))[:MAX_EVIDENCE_LINES],
    )


def _iter_evidence(
    stage: AlertStage, inputs: DiagnosisInput, diagnosis: Diagnosis
) -> Iterator[str]:
    if stage == AlertStage.CHECKED:
        yield ngettext(
            "%(num)d check in the period.",
            "%(num)d checks in the period.",
            inputs.count_checks(*Outcome),
        )
        for gap in sorted(
            inputs.coverage_gaps, key=lambda candidate: candidate != diagnosis.coverage_gap
        ):
            yield " · ".join(
                filter(
                    None,
                    [
                        str(ALERT_MESSAGES[gap.cause].headline),
                        gap.monitor_name,
                        _format_gap_period(gap),
                    ],
                )
            )
    elif stage == AlertStage.FAILED:
        yield from _format_outcome_counts(inputs)
    elif stage == AlertStage.CONFIRMED:
        yield _format_confirmation(diagnosis)
    elif diagnosis.incident and stage == min(
        ALERT_MESSAGES[diagnosis.cause].stage, AlertStage.ACCEPTED
    ):
        yield from map(_format_delivery, diagnosis.incident.deliveries)


def _format_outcome_counts(inputs: DiagnosisInput) -> Iterator[str]:
    totals: Counter[tuple[str, str]] = Counter()
    for streak in sorted(
        inputs.streaks, key=lambda candidate: candidate.reason.outcome is not Outcome.FAIL
    ):
        totals[streak.monitor.name, str(streak.reason.label)] += streak.check_count
    for (monitor_name, label), check_count in totals.items():
        yield f"{monitor_name} · {label} × {formats.format_number(check_count)}"


def _format_confirmation(diagnosis: Diagnosis) -> str:
    if diagnosis.incident:
        return _format_incident(diagnosis.incident)
    if diagnosis.streak:
        params = {
            "failed": diagnosis.streak.check_count,
            "needed": diagnosis.streak.monitor.failures_to_open,
        }
        return _("Failures in a row: %(failed)d of the %(needed)d needed.", **params)
    return _("No incident was opened.")
