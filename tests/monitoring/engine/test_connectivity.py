"""An unreachable server is a real connect timeout: a loopback listener with a full backlog."""

import errno
import socket
from contextlib import ExitStack, closing
from datetime import timedelta
from types import SimpleNamespace

import pytest
from sqlalchemy import update

from app.core import clock
from app.core.curl import errors
from app.core.db import db
from app.core.http.probe_types import NetworkErrorCode
from app.core.tenancy import all_accounts
from app.monitoring.engine import connectivity
from app.monitoring.engine.connectivity import NetworkFaultFilter
from app.monitoring.models import MonitorState, NetworkFault
from app.monitoring.queries import list_network_faults
from app.monitoring.services import update_monitor
from tests.monitoring.conftest import list_incidents
from tests.support.monitors import check_monitor, make_monitor, run_due_checks
from tests.support.servers import find_free_port, wait_until

FAST_POLICY = {"failures_to_open": 1, "timeout_ms": 200}


@pytest.fixture
def start_unreachable_server(monkeypatch):
    monkeypatch.setattr(connectivity, "CONNECTIVITY_TIMEOUT_SECONDS", 1.0)
    with ExitStack() as stack:

        def start_listener(host="127.0.0.1"):
            server = stack.enter_context(socket.create_server((host, 0), backlog=0))
            stack.enter_context(socket.create_connection(server.getsockname()))
            return f"http://{host}:{server.getsockname()[1]}"

        yield start_listener


def list_fault_evidence():
    with all_accounts():
        return [fault.evidence for fault in list_network_faults(clock.now(), clock.now())]


def make_healthy_monitors(merchant, urls):
    monitors = [make_monitor(merchant, url, **FAST_POLICY) for url in urls]
    db.session.execute(update(MonitorState).values(successes=9, status="healthy"))
    return monitors


def test_a_single_unreachable_site_is_down(merchant, start_unreachable_server):
    monitor = check_monitor(make_monitor(merchant, start_unreachable_server(), **FAST_POLICY))
    assert (monitor.status, monitor.reason.name, list_fault_evidence()) == (
        "down",
        "connect_timeout",
        [],
    )


def test_many_unreachable_hosts_are_a_local_fault(merchant, start_unreachable_server):
    monitors = make_healthy_monitors(
        merchant, [start_unreachable_server(f"127.0.0.{n}") for n in range(2, 7)]
    )
    run_due_checks()
    assert {(monitor.status, monitor.reason.name) for monitor in monitors} == {
        ("unknown", "our_network")
    }
    assert (list_incidents(), list_fault_evidence()) == ([], ["many_hosts_silent"])


def test_it_alerts_of_a_platform_outage_while_another_host_answers(
    merchant, start_unreachable_server, stub_storefront
):
    *_, healthy = make_healthy_monitors(
        merchant,
        [*(start_unreachable_server(f"127.0.0.{n}") for n in range(2, 7)), stub_storefront.url],
    )
    healthy.state.due_at = clock.now().replace(year=2100)
    run_due_checks()
    assert (len(list_incidents()), list_fault_evidence()) == (5, [])


def test_it_follows_the_operators_references(
    merchant, start_unreachable_server, stub_storefront, configure
):
    configure(LOJAVIVA_REFERENCE_URLS=start_unreachable_server())
    unreachable = make_monitor(merchant, start_unreachable_server(), **FAST_POLICY)
    closed_port = make_monitor(merchant, f"http://127.0.0.1:{find_free_port()}", failures_to_open=1)
    run_due_checks()
    assert (unreachable.status, closed_port.status, list_fault_evidence()) == (
        "unknown",
        "down",
        ["references_silent"],
    )

    configure(LOJAVIVA_REFERENCE_URLS=f"{start_unreachable_server()},{stub_storefront.url}")
    assert (check_monitor(unreachable, 2).status, list_fault_evidence()) == ("down", [])


@pytest.mark.parametrize(
    ("error_code", "evidence"), [(socket.EAI_AGAIN, "no_resolver"), (socket.EAI_NONAME, None)]
)
def test_it_distinguishes_a_failed_resolver_from_a_missing_domain(
    monkeypatch, error_code, evidence
):
    def resolve(*args):
        raise socket.gaierror(error_code, "")

    monkeypatch.setattr(socket, "getaddrinfo", resolve)
    assert connectivity.detect_network_fault({NetworkErrorCode.DNS}, (), None) == evidence


@pytest.fixture
def no_route(monkeypatch):
    """Loopback always has a route, so the system's answer about closed ports is replaced."""
    real = errors._classify_connect_error
    monkeypatch.setattr(errors, "_has_route", lambda start_listener: False)
    monkeypatch.setattr(
        errors, "_classify_connect_error", lambda _, tried: real(errno.ENETUNREACH, tried)
    )
    return f"http://127.0.0.1:{find_free_port()}"


def test_it_records_a_fault_when_no_host_has_a_route(merchant, no_route, stub_storefront):
    (unroutable,) = make_healthy_monitors(merchant, [no_route])
    run_due_checks()
    assert (unroutable.status, unroutable.reason.name) == ("unknown", "our_network")
    assert (list_incidents(), list_fault_evidence()) == ([], ["no_route"])

    update_monitor(unroutable, url=stub_storefront.url, timeout_ms=60_000)
    assert check_monitor(unroutable).status == "healthy"
    with closing(NetworkFaultFilter()) as fault_filter:
        wait_until(lambda: fault_filter.collect_completed(clock.now()) or not list_fault_evidence())


def test_a_missing_route_to_one_site_does_not_affect_others(
    merchant, no_route, start_unreachable_server, stub_storefront
):
    unroutable, unreachable, healthy = make_healthy_monitors(
        merchant, [no_route, start_unreachable_server("127.0.0.2"), stub_storefront.url]
    )
    healthy.host = "well.example"
    healthy.state.due_at = clock.now().replace(year=2100)
    run_due_checks()
    assert (unroutable.status, unreachable.status, list_fault_evidence()) == ("unknown", "down", [])


def test_a_missing_route_is_ignored_if_another_ip_address_has_one():
    loopback = SimpleNamespace(family=socket.AF_INET, addr=("127.0.0.1", find_free_port()))
    assert errors._classify_connect_error(errno.ENETUNREACH, []) is NetworkErrorCode.NO_ROUTE
    error = errors._classify_connect_error(errno.ENETUNREACH, [loopback])
    assert error is NetworkErrorCode.CONNECTION_REFUSED


def test_a_blocked_reference_url_is_ignored(merchant, start_unreachable_server, configure):
    references = f"{start_unreachable_server()},{start_unreachable_server('127.0.0.2')}"
    configure(LOJAVIVA_REFERENCE_URLS=references, LOJAVIVA_ALLOWED_NETWORKS="127.0.0.1/32")
    assert (
        check_monitor(make_monitor(merchant, start_unreachable_server(), **FAST_POLICY)).status
        == "unknown"
    )


def test_it_ends_the_fault_of_a_machine_that_is_gone(merchant):
    then = clock.now() - timedelta(minutes=6)
    with all_accounts():
        fault = NetworkFault(machine="old", evidence="no_route", started_at=then, confirmed_at=then)
        db.session.add(fault)
    assert list_fault_evidence() == ["no_route"]
    run_due_checks()
    assert list_fault_evidence() == []
