"""Public status pages and badges."""

from datetime import timedelta
from urllib.parse import urlsplit

import pytest
from flask import Flask

from app.core import clock
from app.core.db import db
from app.monitoring.models import StoreUptimeHour
from app.monitoring.services import delete_monitor, pause_monitor, resume_monitor
from tests.monitoring.conftest import StubStorefront
from tests.support.monitors import check_monitor, make_monitor


def publish_status_page(merchant, published=True):
    path = f"/api/v1/stores/{merchant.store.id}/status-page"
    return urlsplit(merchant.api.patch(path, json={"published": published}).json["url"] or "").path


def test_it_is_unpublished_by_default(merchant, anonymous_client):
    shown = merchant.api.get(f"/api/v1/stores/{merchant.store.id}/status-page").json
    assert (shown["published"], shown["url"]) == (False, None)
    path = publish_status_page(merchant)
    assert "no recent information" in anonymous_client.get(path).page_text

    publish_status_page(merchant, False)
    assert [anonymous_client.get(p).status_code for p in (path, f"{path}/badge.svg")] == [404, 404]
    assert publish_status_page(merchant) == path
    merchant.account.suspended_at = clock.now()
    assert anonymous_client.get(path).status_code == 404


def test_it_shows_an_outage_without_private_details(
    merchant, anonymous_client, alert_timeline, serve
):
    storefront, status = Flask("shop"), [200]
    storefront.get("/")(
        lambda: ("<title>Shop</title><p>Welcome to our shop" + " of mugs" * 50, status[0])
    )
    home_monitor = make_monitor(merchant, serve(storefront), name="Secret name", failures_to_open=1)
    alert_timeline.open_incident(
        "Secret product sold out", kind="product", monitor_id=home_monitor.id, send=False
    )
    path = publish_status_page(merchant)
    check_monitor(home_monitor)
    assert "The website is online" in anonymous_client.get(path).page_text

    status[0] = 503
    check_monitor(home_monitor, check_count=3)
    page = anonymous_client.get(path)
    assert "The shop is having a problem" in page.page_text and "Website: Down" in page.page_text
    assert (
        "Secret" not in page.text
        and "503" not in page.page_text
        and home_monitor.url not in page.text
    )
    badge = anonymous_client.get(f"{path}/badge.svg")
    assert badge.mimetype == "image/svg+xml" and "Shop: Down" in badge.text


def add_uptime_hour(merchant, hour, up_seconds, down_seconds, monitor_id=1):
    owner_ids = {"account_id": merchant.account.id, "store_id": merchant.store.id}
    seconds = {"up_seconds": up_seconds, "down_seconds": down_seconds}
    db.session.add(
        StoreUptimeHour(
            component="website", hour=hour, monitor_id=monitor_id, **owner_ids, **seconds
        )
    )


def test_it_counts_ninety_days_in_the_account_time_zone(merchant, anonymous_client, alert_timeline):
    late_evening = clock.now() + timedelta(hours=11)  # the next day in UTC
    for days_ago, down in ((1, 0), (89, 10), (90, 500)):
        add_uptime_hour(merchant, late_evening - timedelta(days=days_ago), 500 - down, down)
    page = anonymous_client.get(publish_status_page(merchant))
    assert "99% online since Dec 13, 2030" in page.page_text
    assert len(page.page.css(".strip rect")) == 90


@pytest.mark.parametrize(
    ("seconds_by_monitor", "expected"),
    [([(3600, 0), (1800, 1800)], "50%"), ([(600, 600), (0, 1200)], "25%")],
    ids=["concurrent", "consecutive"],
)
def test_it_merges_the_monitors_of_a_component(
    merchant, anonymous_client, alert_timeline, seconds_by_monitor, expected
):
    for monitor_id, seconds in enumerate(seconds_by_monitor):
        add_uptime_hour(merchant, clock.now() - timedelta(hours=2), *seconds, monitor_id)
    assert f"{expected} online" in anonymous_client.get(publish_status_page(merchant)).page_text


@pytest.mark.parametrize("stop_monitor", [pause_monitor, delete_monitor])
def test_history_outlives_the_monitor(
    merchant, anonymous_client, serve, time_machine, stop_monitor
):
    storefront, path = StubStorefront(), publish_status_page(merchant)
    url = serve(storefront)
    make_monitor(merchant, f"{serve(StubStorefront())}/about")
    home = make_monitor(merchant, url, interval_seconds=86_400, failures_to_open=1)
    storefront.start_outage()
    check_monitor(home)
    home.state.fresh_until = None
    time_machine.move_to(clock.now() + timedelta(minutes=91))
    stop_monitor(check_monitor(home))
    page_text = anonymous_client.get(path).page_text
    assert "No longer watched" in page_text and "is working" not in page_text
    assert "We stopped watching after 1 h 31 min" in page_text

    storefront.recover()
    check_monitor(make_monitor(merchant, url))
    page_text = anonymous_client.get(path).page_text
    assert "The website is online" in page_text and "Website: Down" in page_text
    assert " 0% online" in page_text or " 0.0" in page_text


def test_a_paused_checkout_is_not_operational(merchant, anonymous_client, start_storefront):
    url, path = start_storefront("woocommerce").url, publish_status_page(merchant)
    make_monitor(merchant, url)
    checkouts = [check_monitor(make_monitor(merchant, url, "checkout")) for _ in range(2)]
    pause_monitor(checkouts[0])
    assert "The shop is working" in anonymous_client.get(path).page_text
    pause_monitor(checkouts[1])
    assert "Part of the shop is no longer watched" in anonymous_client.get(path).page_text


def test_it_reports_that_payment_was_not_tested(merchant, anonymous_client, start_storefront):
    storefront, path = start_storefront("nuvemshop"), publish_status_page(merchant)
    check_monitor(make_monitor(merchant, storefront.url, "checkout"))
    page_text = anonymous_client.get(path).page_text
    assert "Payment was not tested" in page_text and "Working" not in page_text
    assert "Shop: Cart works" in anonymous_client.get(f"{path}/badge.svg").text


def test_a_passing_checkout_does_not_hide_a_paused_failure(
    merchant, anonymous_client, start_storefront
):
    broken, path = start_storefront("opencart"), publish_status_page(merchant)
    check_monitor(make_monitor(merchant, start_storefront("woocommerce").url, "checkout"))
    failing = check_monitor(make_monitor(merchant, broken.url, "checkout"))
    broken.faults = {"cart_fatal"}
    assert check_monitor(failing, check_count=2).status == "down"
    pause_monitor(failing)
    assert "Part of the shop is no longer watched" in anonymous_client.get(path).page_text
    assert "while it was failing" in merchant.client.get("/today").page_text

    broken.faults = set()
    resume_monitor(failing)
    pause_monitor(check_monitor(failing))
    assert "The shop is working" in anonymous_client.get(path).page_text


def test_a_passing_checkout_does_not_hide_a_deleted_failure(
    merchant, anonymous_client, start_storefront, time_machine
):
    broken, path = start_storefront("opencart"), publish_status_page(merchant)
    passing = check_monitor(make_monitor(merchant, start_storefront("vtex").url, "checkout"))
    failing = check_monitor(make_monitor(merchant, broken.url, "checkout"))
    broken.faults = {"cart_fatal"}
    delete_monitor(check_monitor(failing, check_count=2))
    assert "Part of the shop is no longer watched" in anonymous_client.get(path).page_text
    assert "while it was failing" in merchant.client.get("/today").page_text
    time_machine.move_to(clock.now() + timedelta(hours=25))
    check_monitor(passing)
    assert "The shop is working" in anonymous_client.get(path).page_text


def test_it_escapes_notes(merchant, anonymous_client):
    path, notes = publish_status_page(merchant), f"/api/v1/stores/{merchant.store.id}/status-notes"
    assert merchant.api.post(notes, json={"text": " "}).status_code == 422
    note = merchant.api.post(notes, json={"kind": "problem", "text": "<b>Pix</b> & cards"}).json
    assert "<b>Pix</b> & cards" in anonymous_client.get(path).page_text
    merchant.api.delete(f"/api/v1/status-notes/{note['id']}")
    assert "Pix" not in anonymous_client.get(path).page_text
