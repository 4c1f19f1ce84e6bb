"""Incident cost estimates and order timeline rows."""

import pytest

from app.accounts.permissions import ROLE_PERMISSIONS, Permission
from app.core.db import db
from app.incidents import services
from app.incidents.models import OutageScope
from app.insights.cost import CostEstimate, estimate_cost, list_affected_sources
from app.orders.models import Origin
from tests.insights.sales_anomalies.factories import (
    NOW,
    ONE_HOUR,
    create_connection,
    create_outage,
    generate_order_times,
    record_sales,
)

START, END = NOW - 24 * ONE_HOUR, NOW - 4 * ONE_HOUR


def get_cost(incident):
    estimate = estimate_cost(incident, list_affected_sources(incident))
    return estimate if isinstance(estimate, CostEstimate) else None


@pytest.fixture
def record_store_sales(merchant):
    def record_store_sales(times, origin=Origin.POLL, **fields):
        return record_sales(times, "woocommerce", origin, store_id=merchant.store.id, **fields)

    return record_store_sales


@pytest.fixture
def outage(merchant, record_store_sales):
    """A 20-hour outage whose baseline is ten orders of R$ 50."""
    create_connection("woocommerce", merchant.store.id)
    record_store_sales(generate_order_times(START - ONE_HOUR))
    return create_outage(merchant, START, END)


def fetch_incident_page(merchant, incident):
    return merchant.client.get(f"/incidents/{incident.id}").page_text


def test_the_range_is_baseline_sales_less_actual_sales(outage, record_store_sales):
    before = get_cost(outage)
    assert 20_000 < before.low_cents < 50_000 < before.high_cents < 90_000

    record_store_sales([START + ONE_HOUR], total_cents=12_000, refunded_cents=2000)
    record_store_sales([START + 2 * ONE_HOUR], status="pending_payment")
    record_store_sales([START + 3 * ONE_HOUR], currency="USD")
    record_sales([START + ONE_HOUR], origin=Origin.POLL)
    after = get_cost(outage)
    assert before.low_cents - after.low_cents == before.high_cents - after.high_cents == 10_000


def test_it_reports_no_loss_if_sales_exceed_the_baseline(merchant, outage, record_store_sales):
    record_store_sales([START + n * ONE_HOUR for n in range(1, 20)])
    page_text = fetch_incident_page(merchant, outage)
    assert "No loss that we can measure" in page_text
    assert page_text.count("Order paid during the incident") == 10
    assert "More orders were paid" in page_text


def test_it_puts_paid_orders_and_the_first_after_on_the_timeline(
    merchant, outage, record_store_sales
):
    record_store_sales([START - 2 * ONE_HOUR], paid_at=START + ONE_HOUR, total_cents=7700)
    record_store_sales([START + 2 * ONE_HOUR], status="pending_payment")
    record_store_sales([END + ONE_HOUR, END + 2 * ONE_HOUR], total_cents=8800)
    page_text = fetch_incident_page(merchant, outage)
    assert page_text.count("Order paid during the incident") == page_text.count("R$77.00") == 1
    assert page_text.index("Incident ended") < page_text.index("Order 0820150000 · R$88.00")
    assert page_text.count("R$88.00") == 1


def test_a_share_link_omits_amounts_and_orders(
    merchant, anonymous_client, outage, record_store_sales
):
    record_store_sales([START + ONE_HOUR])
    services.create_share_link(outage)
    db.session.commit()
    assert "Sales probably missed" in fetch_incident_page(merchant, outage)
    shared = anonymous_client.get(f"/shared/{outage.share_token}").page_text
    assert "The shop is down" in shared
    assert "R$" not in shared
    assert "Order" not in shared


def test_it_hides_money_from_a_role_without_revenue(
    merchant, outage, record_store_sales, monkeypatch
):
    monkeypatch.setitem(ROLE_PERMISSIONS, "packer", {Permission.VIEW_ORDERS, Permission.VIEW_STORE})
    record_store_sales([START + ONE_HOUR])
    page_text = fetch_incident_page(merchant.add_member("packer"), outage)
    assert "Order paid during the incident" in page_text
    assert "R$" not in page_text


def test_it_waits_for_a_spreadsheet_that_covers_the_incident(merchant, record_store_sales):
    outage = create_outage(merchant, START, END)
    assert "Bring in this shop's orders" in fetch_incident_page(merchant, outage)
    record_store_sales(generate_order_times(START - ONE_HOUR, days=3), Origin.SPREADSHEET)
    assert "too few orders before it" in fetch_incident_page(merchant, outage)
    record_store_sales(generate_order_times(START - ONE_HOUR), Origin.SPREADSHEET)
    assert "We do not have the orders of that period yet" in fetch_incident_page(merchant, outage)
    record_store_sales([NOW], Origin.SPREADSHEET)
    assert get_cost(outage).low_cents > 0


def test_a_partial_outage_has_no_estimate(merchant, outage):
    assert get_cost(create_outage(merchant, START, END, outage=OutageScope.PARTIAL)) is None
