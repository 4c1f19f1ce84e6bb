"""From real checks of a loopback storefront to the owner's mailbox."""

import pytest
from flask import Flask

from tests.alerts.helpers import get_text_body, list_subjects
from tests.support.monitors import check_monitor, make_monitor, run_due_checks
from tests.support.stock import fetch_due_stock

PAGE = f"<h1>Loja</h1><p>{'Café especial. ' * 50}</p>"


@pytest.fixture
def shop(serve):
    shop = Flask("shop")
    shop.status = 200
    shop.before_request(lambda: (PAGE, shop.status))
    shop.url = serve(shop)
    return shop


def advance_minutes(day, minutes):
    for _ in range(minutes * 4):
        run_due_checks()
        fetch_due_stock()
        day.advance_time(seconds=15)


@pytest.fixture
def running_monitors(alert_timeline, merchant, woocommerce_storefront):
    """Every monitor has just run a check, and its next scheduled check is far off."""
    product_url = f"{woocommerce_storefront.url}/produto/cafe-especial/"
    kinds = {
        "product": product_url,
        "page": woocommerce_storefront.url,
        "checkout": woocommerce_storefront.url,
        "stock": woocommerce_storefront.url,
    }
    monitors = {
        kind: make_monitor(merchant, url, kind, interval_seconds=86400)
        for kind, url in kinds.items()
    }
    run_due_checks()
    fetch_due_stock()
    run_due_checks()
    assert [m.reason.name for m in monitors.values() if m.status != "healthy"] == []
    alert_timeline.advance_time(minutes=1)
    return monitors


def test_full_outage_sends_one_alert_whichever_monitor_detects_it_first(
    alert_timeline, woocommerce_storefront, running_monitors, mailbox
):
    woocommerce_storefront.faults.add("down")
    check_monitor(running_monitors["product"])
    advance_minutes(alert_timeline, 1)
    for _ in range(4):
        check_monitor(running_monitors["stock"])
        fetch_due_stock()
        alert_timeline.advance_time(minutes=30)
    assert list_subjects(mailbox) == ["merchant shop: The whole shop seems to be down"]
    assert running_monitors["checkout"].status == "down"

    woocommerce_storefront.faults.clear()
    check_monitor(running_monitors["page"])
    advance_minutes(alert_timeline, 1)
    assert [subject.partition(".")[0] for subject in list_subjects(mailbox)[1:]] == ["Resolved"]
    assert "Still open" not in get_text_body(mailbox.messages[1])


def test_it_reports_a_full_outage_before_the_home_page_is_confirmed(
    alert_timeline, merchant, shop, mailbox
):
    home, part = make_monitor(merchant, shop.url), make_monitor(merchant, f"{shop.url}/a")
    shop.status = 503
    check_monitor(part, 3)
    alert_timeline.advance_time(seconds=3)
    check_monitor(home, 2)
    alert_timeline.advance_time(minutes=1)
    assert list_subjects(mailbox) == ["merchant shop: The whole shop seems to be down"]
    assert part.name in get_text_body(mailbox.messages[0])


def test_flapping_store_sends_one_alert(alert_timeline, merchant, shop, mailbox):
    monitor = make_monitor(merchant, shop.url)
    for shop.status in (200, 503) * 8:
        check_monitor(monitor)
        alert_timeline.advance_time(seconds=10)
    (subject,) = list_subjects(mailbox)
    assert "unstable" in subject


def test_it_separates_accounts_that_fail_in_one_check_run(
    alert_timeline, merchant, other_tenant, shop, mailbox
):
    shop.status = 503
    for who in (merchant, other_tenant) * 3:
        make_monitor(who, shop.url, failures_to_open=1)
    run_due_checks()
    alert_timeline.advance_time(seconds=1)
    assert sorted((m["To"], m["Subject"].partition(":")[0]) for m in mailbox.messages) == [
        ("merchant@example.com", "merchant shop"),
        ("outsider@example.com", "outsider shop"),
    ]
