from datetime import timedelta

from msgspec.structs import asdict

from app.accounts.stores import create_store
from app.core import clock
from app.core.db import db
from app.monitoring import services
from app.monitoring.history.counters import UptimeCounters
from app.monitoring.models import CheckHour
from tests.support.application import record_queries
from tests.support.monitors import check_monitor, make_monitor, run_due_checks

HTMX = {"HX-Request": "true"}


def build_form_data(page, **changes):
    """What the browser would send for the monitor's form."""
    fields = {
        node.attributes["name"]: node.attributes.get("value") or ""
        for node in page.css("#monitor-form input")
        if node.attributes["type"] not in ("radio", "checkbox") or "checked" in node.attributes
    }
    return fields | changes


def test_it_adds_a_monitor_from_a_preset(merchant):
    form = merchant.client.get("/monitors/new").page
    rejected = merchant.client.post("/monitors/new", data=build_form_data(form, url="my shop"))
    assert rejected.status_code == 422
    assert "does not look like a web address" in rejected.page.css_first("#url-error").text()

    data = build_form_data(form, url="Shop.example/Sale", keyword="Pix", preset="calm")
    merchant.client.post("/monitors/new", data=data)
    monitor = db.session.scalar(services.select_monitors())
    assert (monitor.name, monitor.interval_seconds) == ("Shop.example/Sale", 300)
    assert monitor.config == {"keyword": "Pix", "detect_broken_pages": True}


def test_it_takes_numbers_typed_under_advanced(merchant):
    monitor = make_monitor(merchant, keyword="Pix")
    url = f"/monitors/{monitor.id}/edit"
    data = build_form_data(merchant.client.get(url).page, interval_seconds="45", keyword="")
    assert merchant.client.post(url, data=data).status_code in (302, 303)
    assert (monitor.interval_seconds, monitor.config["keyword"]) == (45, None)
    assert (
        merchant.client.get(url).page.css_first("[name=preset][checked]").attrs["value"] == "custom"
    )


def test_the_dashboard_leads_with_what_is_wrong(merchant, stub_storefront):
    stub_storefront.set_response(body="<p>Comprar")
    make_monitor(merchant, stub_storefront.url, name="Well")
    services.pause_monitor(make_monitor(merchant, stub_storefront.url, name="Resting"))
    make_monitor(merchant, stub_storefront.url, name="50% <b>", keyword="Pix", failures_to_open=1)
    run_due_checks()

    def list_names(query=""):
        page = merchant.client.get(f"/monitors{query}").page
        return [link.text() for link in page.css(".row-title")]

    assert list_names() == ["50% <b>", "Well", "Resting"]
    assert list_names("?q=%25") == list_names("?status=down") == ["50% <b>"]
    words = merchant.client.get("/monitors").page_text
    assert "1 monitor is down" in words
    assert "“Pix” is not on it" in words


def test_the_dashboard_groups_by_store_and_searches_store_names(merchant, stub_storefront):
    stub_storefront.set_response(body="<p>Comprar")
    url, other_store = stub_storefront.url, create_store("Empório", "https://emporio.example")
    services.pause_monitor(services.create_monitor(other_store, "page", url, name="Paused"))
    make_monitor(merchant, url, name="Healthy")
    services.create_monitor(
        other_store, "page", url, name="Down", keyword="Pix", failures_to_open=1
    )
    run_due_checks()

    def list_titles(query=""):
        page = merchant.client.get(f"/monitors{query}").page
        return [node.text() for node in page.css("#monitors :is(h2, .row-title)")]

    assert list_titles() == ["Empório", "Down", "Paused", "merchant shop", "Healthy"]
    assert list_titles("?q=EMPORIO") == ["Empório", "Down", "Paused"]
    assert list_titles("?status=healthy") == ["merchant shop", "Healthy"]


def test_the_dashboard_draws_one_uptime_bar_per_hour(merchant, alert_timeline):
    monitor = make_monitor(merchant)
    for hours_ago, down_seconds in ((1, 0), (2, 1800), (30, 3600)):
        counters = UptimeCounters(up_seconds=3600 - down_seconds, down_seconds=down_seconds)
        hour = clock.now() - timedelta(hours=hours_ago)
        keys = {"account_id": monitor.account_id, "monitor_id": monitor.id, "hour": hour}
        db.session.add(CheckHour(**keys, **asdict(counters)))
    bars = merchant.client.get("/monitors").page.css_first(".uptime-bars")
    assert bars.attrs["aria-label"] == "75% online in 24 hours"
    bar_counts = {path.attrs["class"]: path.attrs["d"].count("M") for path in bars.css("path")}
    assert bar_counts == {"tone-ok": 1, "tone-bad": 1, "tone-neutral": 23}


def test_an_uptime_states_how_little_of_its_period_was_monitored(merchant, alert_timeline):
    monitor = make_monitor(merchant)
    monitor.state.last_checked_at = clock.now()
    keys = {"account_id": monitor.account_id, "monitor_id": monitor.id, "up_seconds": 3600}
    db.session.add_all(
        CheckHour(hour=clock.now() - timedelta(hours=n), **keys) for n in range(1, 31)
    )
    day, month = merchant.client.get(f"/monitors/{monitor.id}").page.css("#uptime .stat")[:2]
    assert "Watched" not in day.text() and "Watched for only 30 hours" in month.text()


def test_the_dashboard_asks_as_much_for_many_monitors_as_for_one(merchant):
    def count_queries():
        with record_queries() as statements:
            merchant.client.get("/monitors")
        return len(statements)

    make_monitor(merchant)
    count_queries()
    for_one = count_queries()
    for _ in range(5):
        make_monitor(merchant)
    count_queries()
    assert count_queries() == for_one


def test_the_monitor_page_shows_history_and_acts_in_place(merchant, monitor, stub_storefront):
    check_monitor(monitor, 2)
    stub_storefront.start_outage()
    url = f"/monitors/{check_monitor(monitor, 3).id}"
    shown = merchant.client.get(url)
    assert "The server answered with error 503." in shown.page_text
    assert len(shown.page.css("#charts .strip")[0].css("rect")) == 5
    assert shown.page.css_first("#latency path.line")

    assert "Checking now" in merchant.client.post(f"{url}/check", headers=HTMX).page_text
    paused = merchant.client.post(f"{url}/pause", headers=HTMX)
    assert "Resume" in paused.page_text
    assert not paused.page.css_first("h1")
    merchant.client.post(f"{url}/delete")
    assert merchant.client.get(url).status_code == 404
