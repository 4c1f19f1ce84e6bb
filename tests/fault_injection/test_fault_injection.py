from contextlib import ExitStack
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from tests.fault_injection import invariants, plans, runner
from tests.fault_injection.faults import Fault, FaultInjector
from tests.fault_injection.mutations import MUTATIONS
from tests.fault_injection.providers import Arrival, FaultHook
from tests.fault_injection.scenarios import ClockAhead
from tests.support.translations import PROJECT_ROOT


@pytest.mark.timeout(600)
def test_invariants_hold_through_the_short_plan(tmp_path):
    report = runner.run_plan(plans.SHORT, 1, tmp_path, PROJECT_ROOT)
    assert report.violations == {}
    assert all(report.figures[name] for name in ("faults", "outages", "webhooks", "orders"))


@pytest.mark.parametrize("name", MUTATIONS)
def test_each_mutation_matches_the_source_once(name):
    path, text, _ = MUTATIONS[name]
    assert (PROJECT_ROOT / path).read_text().count(text) == 1


def test_duplicate_is_allowed_only_after_its_sender_crashed():
    sent = [Arrival(at, 7, "msg_1", 1, "incident.opened") for at in (100, 130)]
    assert (
        list(invariants.check_duplicates_follow_crashes(sent, [Fault(100, "kill", (7,))], 10)) == []
    )
    assert list(invariants.check_duplicates_follow_crashes(sent, [Fault(100, "kill", (8,))], 10))


def test_it_notices_a_webhook_that_is_lost_or_late():
    def count_violations(*events):
        sent = [Arrival(0, 7, "msg_1", 1, f"incident.{event}") for event in events]
        return len(list(invariants.check_webhook_order([{"id": 1}], sent)))

    assert count_violations("opened", "opened", "resolved") == 0
    assert count_violations("resolved") == count_violations("opened", "resolved", "opened") == 1


def audit_five_outages(*emails):
    """Incident N lasts from N*100 s to N*100+50 s. An email is (time, id, incident, subject)."""
    store = SimpleNamespace(name="store", owner="owner", monitor_id=1)
    incidents = [
        {
            "id": number,
            "monitorId": 1,
            "openedAt": datetime.fromtimestamp(number * 100, UTC).isoformat(),
            "resolvedAt": datetime.fromtimestamp(number * 100 + 50, UTC).isoformat(),
        }
        for number in range(1, 6)
    ]
    arrivals = [Arrival(at, 7, *fields, "owner@example.com") for at, *fields in emails]
    return list(invariants.check_email_order([store], incidents, arrivals))


@pytest.mark.parametrize(("extra_count", "lost_count"), [(1, 3), (3, 1), (4, 0)])
def test_grouped_email_accounts_for_at_most_its_extra_count(extra_count, lost_count):
    findings = audit_five_outages(
        (510, "alert", 5, "Down"), (560, "recovery", 5, f"Resolved. Down (+{extra_count})")
    )
    assert len(findings) == lost_count
    assert all(finding.startswith("no email reported incident") for finding in findings)


def test_duplicate_email_accounts_for_no_further_incidents():
    duplicates = [(at, "recovery", 5, "Resolved. Down (+1)") for at in (560, 590)]
    assert len(audit_five_outages(*duplicates)) == 3


def test_grouped_email_does_not_account_for_incidents_opened_after_it():
    findings = audit_five_outages((360, "recovery", 3, "Resolved. Down (+4)"))
    assert findings == ["no email reported incident 4", "no email reported incident 5"]


def test_incidents_are_divided_between_grouped_emails():
    findings = audit_five_outages(
        (260, "first", 2, "Resolved. Down (+1)"), (560, "second", 5, "Resolved. Down (+2)")
    )
    assert findings == []


def test_overlapping_database_outages_are_subtracted_from_a_gap_once():
    store = SimpleNamespace(request_times=[0, 60, 65])
    assert invariants.compute_max_gap(store, 70, [(10, 30), (20, 25), (28, 35)]) == 35
    assert invariants.compute_max_gap(store, 70, [], since=52) == 8


def test_provider_fault_counts_once_and_only_if_a_call_reaches_it():
    hook = FaultHook("sync")
    injector = FaultInjector(None, {"bling": hook}, SimpleNamespace(uniform=lambda *bounds: 600))
    injector.degrade_provider(hook, "fail")
    assert injector.log == []
    assert [hook.admit(0, lambda caller: "processed") for _ in range(2)] == [None, None]
    assert [fault.kind for fault in injector.log] == ["provider fails: bling"]


def test_scenario_without_its_tool_is_reported_as_skipped(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with ExitStack() as stack:
        run = runner.FaultInjectionRun(plans.PLANS["clock"], 1, tmp_path, stack)
    assert run.scenarios == {}
    assert "C compiler" in run.skip_reasons[ClockAhead.invariant]
