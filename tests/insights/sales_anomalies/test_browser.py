"""The sales anomaly page in a browser."""

from playwright.sync_api import expect

from app.orders.models import Origin
from jobs.tasks.insights import detect_sales_anomalies
from tests.insights.sales_anomalies.factories import (
    NOW,
    ONE_HOUR,
    create_connection,
    generate_order_times,
    record_sales,
)


def test_it_links_a_sales_gap_to_its_cost_estimate(frozen_clock, merchant, merchant_page, site_url):
    connection = create_connection()
    record_sales(generate_order_times(NOW - 30 * ONE_HOUR), origin=Origin.POLL)
    frozen_clock.move_to(NOW + ONE_HOUR / 60, tick=True)
    detect_sales_anomalies()

    page = merchant_page
    page.goto(f"{site_url}/orders/watch")
    page.get_by_role("link", name=f"{connection.name} has gone quiet").click()
    expect(page.get_by_text("Sales probably missed")).to_be_visible()
    expect(page.get_by_text("Less what did sell")).to_be_hidden()
    page.get_by_text("How we worked it out").click()
    expect(page.get_by_text("Less what did sell")).to_be_visible()
