"""Sales anomaly detection from saved orders to incidents."""

from datetime import timedelta

import pytest
from sqlalchemy import select

from app.connections.health import check_stale_connections
from app.connections.models import Connection
from app.core import clock
from app.core.db import db
from app.core.tenancy import select_for_account
from app.incidents.models import Incident
from app.incidents.queries import list_event_rows
from app.insights.models import SalesAnomalyState
from app.monitoring.models import MonitorState
from app.orders.inbox import enqueue_orders
from app.orders.models import Origin
from jobs.tasks.insights import detect_sales_anomalies
from tests.insights.sales_anomalies.factories import (
    NOW,
    ONE_HOUR,
    create_connection,
    create_outage,
    generate_order_times,
    record_sales,
)
from tests.support.alerts import send_due_deliveries
from tests.support.monitors import check_monitor, make_monitor
from tests.support.orders import build_order_version

POLL = Origin.POLL


@pytest.fixture
def detect_after(frozen_clock):
    """Advance the clock, mark connections synced, run detection, and return the open incidents."""

    def detect_after(hours, synced=True):
        frozen_clock.shift(ONE_HOUR * hours)
        for connection in db.session.scalars(select_for_account(Connection)) if synced else ():
            connection.synced_at = clock.now()
        db.session.commit()
        detect_sales_anomalies()
        db.session.expire_all()
        return [incident for incident in list_anomaly_incidents() if not incident.resolved_at]

    return detect_after


@pytest.fixture
def shopee(merchant):
    connection = create_connection()
    record_sales(generate_order_times(NOW), origin=POLL)
    return connection


@pytest.fixture
def connected_store(merchant):
    create_connection("woocommerce", merchant.store.id)
    record_sales(generate_order_times(NOW), "woocommerce", POLL, store_id=merchant.store.id)


def list_anomaly_incidents():
    return db.session.scalars(select_for_account(Incident).filter_by(kind="silence")).all()


def get_due_time():
    return db.session.scalar(select(SalesAnomalyState.due_at))


def test_it_notifies_once_of_a_gap_and_resolves_it(shopee, detect_after, mailbox):
    assert detect_after(8) == []
    [incident] = detect_after(20)
    assert (incident.title["en"], incident.started_at) == ("Shopee has gone quiet", NOW)
    send_due_deliveries()
    assert len(mailbox.messages) == 1

    assert detect_after(72) == [incident]
    assert [line.type for line in list_event_rows(incident)] == ["note", "opened"]

    record_sales([clock.now()], origin=POLL)
    assert detect_after(1 / 60) == []
    assert list_event_rows(incident)[-1].text == "Orders are arriving again."


def test_a_store_gap_triggers_a_checkout_check(
    merchant, connected_store, shopee, detect_after, woocommerce_storefront
):
    merchant.store.postcode = "01310100"
    monitor = make_monitor(merchant, woocommerce_storefront.url, kind="checkout")
    monitor.state.due_at = NOW + 99 * ONE_HOUR
    record_sales([NOW + 29 * ONE_HOUR], origin=POLL)
    [incident] = detect_after(30)
    assert incident.title["en"] == "Your shop is quiet while your other channels sell"
    assert "orders kept coming from Shopee. We are checking the checkout" in incident.cause["en"]
    assert db.session.scalar(select(MonitorState.due_at)) == clock.now()

    check_monitor(monitor)
    detect_after(1 / 60)
    assert "Our checkout check passed" in incident.cause["en"]


def test_a_shared_gap_opens_one_incident(connected_store, shopee, detect_after):
    [incident] = detect_after(16)
    assert (incident.title["en"], incident.store_id) == ("All your channels are quiet", None)
    assert detect_after(48) == [incident]


def test_it_reports_a_stale_sync(shopee, detect_after):
    [incident] = detect_after(30, synced=False)
    assert incident.title["en"] == "We cannot see whether Shopee is selling"

    record_sales([NOW + 29 * ONE_HOUR], origin=POLL)
    assert detect_after(1 / 60) == []
    assert list_event_rows(incident)[-1].text == "We can see this channel's orders again."


def test_it_adds_no_second_alert_to_a_known_stale_connection(shopee, detect_after):
    for _ in range(2):
        detect_after(1, synced=False)
        check_stale_connections(clock.now())
    assert detect_after(30, synced=False) == detect_after(2, synced=False) == []
    [connection_incident] = db.session.scalars(select_for_account(Incident))
    assert (
        sum("the blind spot is ours" in line.text for line in list_event_rows(connection_incident))
        == 1
    )


def test_an_inbox_backlog_is_stale_data(shopee, detect_after):
    enqueue_orders([build_order_version(placed_at=NOW)], Origin.WEBHOOK)
    [incident] = detect_after(30)
    assert incident.subject == "blind:shopee"


def test_it_does_not_count_the_hours_of_a_known_outage(merchant, connected_store, detect_after):
    outage = create_outage(merchant, NOW)
    assert detect_after(40) == []
    outage.resolved_at = clock.now()
    assert detect_after(2) == []
    assert len(detect_after(30)) == 1


def test_a_spreadsheet_source_is_not_evaluated_or_rescheduled(merchant, detect_after):
    record_sales(generate_order_times(NOW), origin=Origin.SPREADSHEET)
    assert detect_after(100) == []
    assert get_due_time() is None
    assert "a spreadsheet that has not come" in merchant.client.get("/orders/watch").page_text


def test_it_skips_a_disconnected_source(shopee, detect_after):
    [incident] = detect_after(30)
    db.session.delete(shopee)
    assert detect_after(2) == []
    assert not incident.recovered


def test_the_page_reports_too_few_orders(merchant, detect_after):
    create_connection()
    record_sales(generate_order_times(NOW, every=24 * ONE_HOUR, days=30), origin=POLL)
    assert detect_after(200) == []
    assert "Too few orders" in merchant.client.get("/orders/watch").page_text


def test_it_evaluates_an_api_source_only_with_a_short_delay(merchant, detect_after):
    record_sales(generate_order_times(NOW))
    assert detect_after(30) == []
    assert "hours after the sale" in merchant.client.get("/orders/watch").page_text

    record_sales([clock.now()])
    [incident] = detect_after(40)
    assert "the system which sends us these orders" in incident.advice["en"]


def test_a_source_is_dormant_after_two_weeks(shopee, detect_after):
    [incident] = detect_after(30)
    assert detect_after(14 * 24) == []
    assert not incident.recovered


def test_it_skips_a_suspended_account(merchant, shopee, detect_after):
    merchant.account.suspended_at = NOW
    assert detect_after(30) == []


def test_new_orders_do_not_advance_the_due_time(shopee, detect_after):
    detect_after(1)
    record_sales([clock.now()], origin=POLL)
    assert get_due_time() == clock.now() + ONE_HOUR
    assert detect_sales_anomalies() == "0 accounts evaluated"


def test_an_unpaid_surge_stays_open_until_orders_are_paid(shopee, detect_after):
    times = [NOW + timedelta(minutes=5 * n) for n in range(1, 9)]
    record_sales(times, origin=POLL, status="pending_payment")
    assert detect_after(0.7) == []  # they have not had time to be paid
    [incident] = detect_after(1)
    assert incident.title["en"] == "Many orders on Shopee are going unpaid"
    assert "8 were not paid" in incident.cause["en"]
    assert detect_after(2) == [incident]

    record_sales(times, origin=POLL, occurred_at=clock.now())
    assert detect_after(1 / 60) == []


def test_late_payments_count_towards_the_unpaid_baseline(merchant, detect_after):
    create_connection()
    record_sales(generate_order_times(NOW), origin=POLL, status="pending_payment")
    record_sales(generate_order_times(NOW - 20 * ONE_HOUR), origin=POLL, occurred_at=NOW)
    assert detect_after(1) == []


def test_the_page_shows_only_the_accounts_sources(merchant, other_tenant, shopee):
    page_text = merchant.add_member("packer").client.get("/orders/watch").page_text
    assert "Shopee Watching" in page_text
    assert "Orders on a usual day 12" in page_text
    assert "No sales to watch yet" in other_tenant.client.get("/orders/watch").page_text
