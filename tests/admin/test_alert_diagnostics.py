"""The pure functions that diagnose a missing alert."""

from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from app.admin.support.diagnostics.alerts import (
    classify_delivery,
    diagnose_missing_alert,
    explain_missing_alert,
)
from app.admin.support.diagnostics.messages import ALERT_MESSAGES
from app.admin.support.diagnostics.types import (
    CheckStreak,
    CoverageGap,
    DeliveryDeferral,
    DeliverySnapshot,
    DiagnosisCause,
    DiagnosisInput,
    IncidentSnapshot,
    MonitorSnapshot,
)
from app.alerts.models import DeliveryStatus
from app.alerts.policy import DeliveryReason
from app.core.i18n import LANGUAGES, override_locale
from app.monitoring.reasons import common
from tests.support.alerts import build_localized_text

NOW = datetime(2031, 3, 12, 15, tzinfo=UTC)
HOME = MonitorSnapshot("Home", 60, 3)


def get_time_at_minute(minute):
    return NOW + timedelta(minutes=minute)


def build_input(**overrides):
    fields = {"monitors": [HOME], "streaks": [build_streak(common.OK, 0)]} | overrides
    return DiagnosisInput(
        store_name="Loja 100%",
        target_time=NOW,
        since=get_time_at_minute(-60),
        until=get_time_at_minute(60),
        **fields,
    )


def build_streak(reason, at):
    return CheckStreak(HOME, reason, get_time_at_minute(at), get_time_at_minute(at), 1)


def build_delivery(status, reason=None, sent_minute=None, kind="email", deferral_reason=None):
    """With `deferral_reason`, the delivery was deferred until it was sent, or else for a minute."""
    sent_at = None if sent_minute is None else get_time_at_minute(sent_minute)
    deferrals = (
        [DeliveryDeferral(deferral_reason, NOW, sent_at or get_time_at_minute(1))]
        if deferral_reason
        else []
    )
    delay = timedelta(minutes=0 if deferrals else sent_minute or 0)
    fields = {"status": DeliveryStatus(status), "reason": reason, "sent_at": sent_at}
    return DeliverySnapshot(kind=kind, label="x", deferrals=deferrals, delay=delay, **fields)


def build_incident(*deliveries, at=0):
    times = {
        "started_at": get_time_at_minute(at),
        "opened_at": get_time_at_minute(at),
        "resolved_at": get_time_at_minute(at + 1),
    }
    return IncidentSnapshot(
        id=1,
        title=build_localized_text("Down"),
        cause=build_localized_text("503"),
        deliveries=deliveries,
        **times,
    )


def build_gap(since, until, cause=DiagnosisCause.GAP):
    return CoverageGap(cause, get_time_at_minute(since), get_time_at_minute(until), "Home")


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        ({"coverage_gaps": [build_gap(20, 22)]}, "all_passed"),
        ({"coverage_gaps": [build_gap(-1, 1)]}, "gap"),
        ({"coverage_gaps": [build_gap(20, 40)]}, "gap"),
        ({"coverage_gaps": [build_gap(20, 40, DiagnosisCause.PAUSED), build_gap(-1, 1)]}, "gap"),
        (
            {
                "coverage_gaps": [build_gap(-5, 5)],
                "streaks": [build_streak(common.KEYWORD_MISSING, 50)],
            },
            "gap",
        ),
        (
            {
                "coverage_gaps": [build_gap(20, 40)],
                "streaks": [build_streak(common.KEYWORD_MISSING, 0)],
            },
            "below_threshold",
        ),
        ({"streaks": [build_streak(common.SLOW, 0)]}, "only_slow"),
        ({"streaks": []}, "between_checks"),
        ({"streaks": [], "has_raw_checks": False}, "too_old"),
        (
            {
                "incidents": [
                    build_incident(build_delivery("failed"), build_delivery("read", sent_minute=0))
                ]
            },
            "partly_failed",
        ),
        (
            {
                "incidents": [
                    build_incident(
                        build_delivery("failed"), build_delivery("accepted", kind="webhook")
                    )
                ]
            },
            "send_failed",
        ),
        (
            {
                "incidents": [
                    build_incident(build_delivery("grouped")),
                    build_incident(build_delivery("failed"), at=-9),
                ]
            },
            "send_failed",
        ),
        (
            {
                "incidents": [
                    build_incident(build_delivery("failed"), at=40),
                    build_incident(build_delivery("accepted")),
                ]
            },
            "accepted",
        ),
    ],
)
def test_diagnosis_selects_highest_ranked_cause(overrides, cause):
    assert diagnose_missing_alert(build_input(**overrides)).cause == cause


@pytest.mark.parametrize(
    ("delivery", "cause"),
    [
        (build_delivery("accepted", sent_minute=30), "late"),
        (build_delivery("accepted", sent_minute=30, deferral_reason="quiet_hours"), "quiet_hours"),
        (build_delivery("accepted", sent_minute=1, deferral_reason="quiet_hours"), "quiet_hours"),
        (build_delivery("skipped", "already_over", deferral_reason="maintenance"), "maintenance"),
        (build_delivery("skipped", "already_over"), "resolved_before_send"),
        (build_delivery("skipped", "cap"), "plan_limit"),
        (build_delivery("waiting", "escalation"), "escalation"),
        (build_delivery("waiting"), "queued"),
        (build_delivery("sending", "timeout"), "retrying"),
        (build_delivery("saved", sent_minute=0), "no_mail_service"),
    ],
)
def test_classify_delivery_maps_status_and_reason_to_cause(delivery, cause):
    assert classify_delivery(delivery) == cause


def test_explanation_renders_in_every_language(app):
    deliveries = st.builds(
        build_delivery,
        st.sampled_from(DeliveryStatus),
        st.sampled_from(DeliveryReason),
        st.integers(0, 9),
    )
    gap_causes = st.sampled_from(list(DiagnosisCause)[1:8])

    @settings(max_examples=60, derandomize=True, deadline=None)
    @given(st.lists(st.builds(build_incident, deliveries), max_size=1), gap_causes)
    def check_explanation(incidents, gap_cause):
        for language in LANGUAGES:
            with override_locale(language):
                explanation = explain_missing_alert(
                    build_input(incidents=incidents, coverage_gaps=[build_gap(-1, 1, gap_cause)])
                )
            assert "%(" not in "".join(explanation.paragraphs)
            assert [step.passed for step in explanation.steps].count(False) <= 1

    check_explanation()
    assert set(ALERT_MESSAGES) == set(DiagnosisCause)
