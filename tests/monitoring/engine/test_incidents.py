"""Checks of a loopback server, and the incidents that they open and resolve."""

import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from threading import Barrier

import pytest
from flask import current_app
from sqlalchemy import select

from app.accounts.stores import delete_store, update_store
from app.alerts.models import Delivery
from app.alerts.services.channels import add_channel
from app.core import clock
from app.core.db import count_rows, db
from app.core.tenancy import all_accounts
from app.monitoring import services
from app.monitoring.engine.evaluation import CompletedCheck, evaluate_check
from app.monitoring.engine.leases import HostQuotaCache, lease_due_monitors
from app.monitoring.engine.persistence import save_checks
from app.monitoring.models import Check
from app.monitoring.policy import compute_next_slot
from app.monitoring.reasons import common
from tests.monitoring.conftest import list_incident_events, list_incidents
from tests.support.monitors import check_monitor, make_monitor, run_due_checks


def lease_monitors():
    db.session.commit()
    with all_accounts():
        leases = lease_due_monitors(clock.now(), 1000, ["page"], HostQuotaCache())
        db.session.commit()
    return leases


def build_failed_check(leased):
    result = common.SERVER_ERROR(status=503)
    return evaluate_check(CompletedCheck(leased, result, clock.now(), clock.now()))


def test_it_records_the_timeline_of_an_outage(monitor, stub_storefront):
    assert check_monitor(monitor).status == "healthy"
    stub_storefront.start_outage()
    assert [check_monitor(monitor).status for _ in range(4)] == [
        "degraded",
        "degraded",
        "down",
        "down",
    ]
    stub_storefront.recover()
    assert [check_monitor(monitor).status for _ in range(2)] == ["down", "healthy"]

    (incident,) = list_incidents()
    events = list_incident_events(incident)
    assert [event.type for event in events] == [
        *["check_failed"] * 3,
        *["note", "opened", "check_failed", "check_passed", "check_passed", "resolved"],
    ]
    assert (incident.kind, incident.started_at) == ("down", events[0].at)
    assert incident.title == {"en": "Home is down", "pt_BR": "Home está fora do ar"}
    assert incident.cause["en"] == "The server answered with error 503."
    assert events[0].evidence["status"] == 503
    assert set(events[0].evidence["timings"]) == {"dns", "connect", "tls", "first_byte", "total"}
    assert monitor.state.alerted_at == monitor.state.changed_at == incident.resolved_at
    assert "Lojaviva" in stub_storefront.requests[0].user_agent.string


def test_one_failure_schedules_a_confirmation_and_no_alert(merchant, stub_storefront):
    monitor = make_monitor(merchant, stub_storefront.url, interval_seconds=300)
    stub_storefront.start_outage()
    state = check_monitor(monitor).state
    assert state.due_at - state.last_checked_at <= timedelta(seconds=15)
    stub_storefront.recover()
    assert check_monitor(monitor).status == "healthy"
    assert list_incidents() == []


def test_it_opens_one_incident_for_a_shop_that_alternates(monitor, stub_storefront):
    for _ in range(7):
        stub_storefront.start_outage()
        check_monitor(monitor)
        stub_storefront.recover()
        check_monitor(monitor)
    (incident,) = list_incidents()
    assert (incident.kind, incident.resolved_at, monitor.status) == ("unstable", None, "degraded")
    assert [event.type for event in list_incident_events(incident)][:5] == [
        *["check_failed"] * 4,
        "opened",
    ]

    stub_storefront.start_outage()
    assert check_monitor(monitor, 5).status == "down"
    assert [event.type for event in list_incident_events(incident)].count("updated") == 1
    stub_storefront.recover()
    assert check_monitor(monitor, 6).status == "healthy"
    assert [incident.resolved_at is not None for incident in list_incidents()] == [True]


@pytest.mark.parametrize("status", [200, 202, 403])
def test_it_says_once_that_we_are_blocked(monitor, stub_storefront, status):
    stub_storefront.set_response(
        status, "<title>Just a moment...</title><script>_cf_chl_opt={}</script>"
    )
    assert check_monitor(monitor, 4).status == "unknown"
    stub_storefront.recover()
    check_monitor(monitor)
    stub_storefront.set_response(status, "", cf_mitigated="challenge")
    check_monitor(monitor, 3)
    (incident,) = list_incidents()
    assert (incident.kind, incident.resolved_at) == ("blocked", None)
    assert "User-Agent contains “Lojaviva”" in incident.advice["en"]
    stub_storefront.recover()
    check_monitor(monitor, 3)
    assert list_incident_events(incident)[-1].evidence == {"recovered": False}


def test_a_private_ip_address_is_unknown(monitor, stub_storefront, configure):
    configure(LOJAVIVA_ALLOWED_NETWORKS="")
    assert (check_monitor(monitor).status, monitor.reason.name) == ("unknown", "address_refused")
    assert stub_storefront.requests == []


def test_a_slow_body_times_out(merchant, stub_storefront):
    stub_storefront.set_response(body=lambda: (time.sleep(0.1) or b"x" for _ in range(100)))
    monitor = make_monitor(merchant, stub_storefront.url, timeout_ms=400, interval_seconds=5)
    state = check_monitor(monitor).state
    assert monitor.reason.name == "timeout"
    assert state.due_at - state.last_checked_at < timedelta(seconds=5)


def test_it_marks_a_slow_page_without_an_incident(merchant, stub_storefront):
    stub_storefront.set_response(body=lambda: time.sleep(0.15) or "<p>Comprar")
    monitor = make_monitor(merchant, stub_storefront.url, slow_ms=100, failures_to_open=1)
    assert (check_monitor(monitor).status, monitor.reason.name, list_incidents()) == (
        "degraded",
        "slow",
        [],
    )


@pytest.mark.parametrize("end", [services.pause_monitor, services.delete_monitor])
def test_it_closes_the_incident_with_no_recovery(monitor, stub_storefront, end):
    stub_storefront.start_outage()
    end(check_monitor(monitor, 3))
    assert run_due_checks().startswith("0 checks")
    (incident,) = list_incidents()
    assert list_incident_events(incident)[-1].evidence == {"recovered": False}


def test_it_closes_the_incidents_of_a_deleted_shop(merchant, monitor, stub_storefront):
    stub_storefront.start_outage()
    check_monitor(monitor, 3)
    delete_store(merchant.store)
    assert [list_incident_events(incident)[-1].evidence for incident in list_incidents()] == [
        {"recovered": False}
    ]


def test_it_moves_monitors_with_their_shop(merchant):
    urls = "merchant.example", "merchant.example/sale?a=1", "merchant.example.org"
    monitors = [make_monitor(merchant, url) for url in urls]
    update_store(merchant.store, "Shop", "new.example", None)
    assert [monitor.target.removeprefix("https://") for monitor in monitors] == [
        *("new.example/", "new.example/sale?a=1", "merchant.example.org/")
    ]


def test_it_declines_a_page_nested_without_end(merchant, stub_storefront):
    # Only a parse shows that the keyword is in an attribute, and not in the text.
    stub_storefront.set_response(body="<div>" * 200_000 + '<a title="Pix">' + "</div>" * 200_000)
    monitor = check_monitor(make_monitor(merchant, stub_storefront.url, keyword="Pix"))
    assert (monitor.status, monitor.reason.name) == ("unknown", "too_nested")
    due_at = check_monitor(monitor, check_count=2).state.due_at
    assert due_at == compute_next_slot(monitor.id, 900, monitor.state.last_checked_at)


def test_it_discards_a_check_that_was_under_way_when_paused(monitor):
    (leased,) = lease_monitors()
    services.pause_monitor(monitor)
    db.session.commit()
    assert save_checks([build_failed_check(leased)]) == 0


def test_it_takes_over_from_a_worker_that_froze(monitor, time_machine):
    (frozen,) = lease_monitors()
    assert lease_monitors() == []
    time_machine.move_to(clock.now() + timedelta(seconds=31))
    assert run_due_checks().startswith("1 checks: 1 pass")
    assert save_checks([build_failed_check(frozen)]) == 0


def test_it_stores_the_rest_of_a_batch_with_one_bad_check(merchant, stub_storefront):
    for _ in range(3):
        make_monitor(merchant, stub_storefront.url)
    run_due_checks()
    for monitor in db.session.scalars(services.select_monitors()).all():
        services.request_check(monitor)
    batch = [build_failed_check(leased) for leased in lease_monitors()]
    batch[1].row["ms"] = 2**40
    assert save_checks(batch) == 2


def test_eight_connections_racing_one_transition_make_one_incident(
    monitor, stub_storefront, receiver
):
    add_channel("webhook", receiver.url)
    stub_storefront.start_outage()
    services.request_check(check_monitor(monitor, 2))
    db.session.commit()
    app, barrier, leases = current_app._get_current_object(), Barrier(8), []

    def save_concurrently(_):
        with app.app_context():
            barrier.wait()
            leases.extend(lease_monitors())
            barrier.wait()
            return save_checks([build_failed_check(leases[0])])

    with ThreadPoolExecutor(8) as pool:
        assert sum(pool.map(save_concurrently, range(8))) == 1
    (incident,) = list_incidents()
    channel_kinds = select(Delivery.channel_kind).where(Delivery.incident_id == incident.id)
    assert sorted(db.session.scalars(channel_kinds)) == ["email", "webhook"]
    assert len(leases) == 1
    assert count_rows(select(Check)) == 3
    assert [event.type for event in list_incident_events(incident)].count("opened") == 1
