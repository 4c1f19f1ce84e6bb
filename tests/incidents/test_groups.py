"""The incidents of one outage are one entry on every page, and stay separate in the API."""

from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

from app.alerts.models import Delivery
from app.alerts.outbox.deliveries import prune_incidents
from app.alerts.timeline import build_timeline
from app.core import clock
from app.core.db import db
from app.core.tenancy import account_scope, select_for_account
from app.incidents.models import Incident, OutageScope, StoreComponent
from app.incidents.services import open_incident
from app.monitoring.services import delete_monitor, pause_monitor, update_monitor
from tests.monitoring import conftest
from tests.monitoring.conftest import list_incidents
from tests.support.alerts import build_incident_details
from tests.support.monitors import check_monitor, make_monitor

monitor, stub_storefront = conftest.monitor, conftest.stub_storefront


def list_entries(merchant, query=""):
    rows = merchant.client.get(f"/incidents{query}").page.css("#incidents .row")
    return [" ".join(row.text().split()) for row in rows]


def test_a_stopped_server_is_one_entry(merchant, stub_storefront):
    monitors = [
        make_monitor(merchant, stub_storefront.url + path, kind, failures_to_open=1)
        for path, kind in (("/a", "product"), ("/", "page"), ("/", "checkout"), ("/b", "page"))
    ]
    stub_storefront.start_outage()
    check_monitor(monitors[0])
    [entry] = list_entries(merchant)
    assert "The whole shop seems to be down" in entry and "4 monitors" in entry
    [card] = merchant.client.get("/today").page.css("#open-incidents .incident a")
    assert len(merchant.client.get(card.attrs["href"]).page.css("#members .row")) == 4
    listed = merchant.api.get("/api/v1/incidents").json["data"]
    assert (len(listed), len({incident["groupId"] for incident in listed})) == (4, 1)


def test_a_group_is_open_until_its_last_incident_resolves(merchant, alert_timeline):
    home = alert_timeline.open_incident(monitor_id=1)
    product = alert_timeline.open_incident("Mug is down", outage=OutageScope.PARTIAL, monitor_id=2)
    alert_timeline.advance_time(minutes=60)
    alert_timeline.resolve_incidents(home)
    assert list_entries(merchant, "?status=resolved") == []
    assert "Mug is down" in list_entries(merchant, "?status=open")[0]

    alert_timeline.advance_time(minutes=31)
    alert_timeline.resolve_incidents(product)
    [entry] = list_entries(merchant, "?status=resolved")
    assert "The whole shop was down" in entry and "1 h 31 min" in entry
    assert alert_timeline.open_incident().group_id != home.group_id


def test_it_keeps_unrelated_incidents_apart(merchant, alert_timeline):
    alert_timeline.open_incident("Mug is down", outage=OutageScope.PARTIAL)
    alert_timeline.open_incident("Pix is gone", "checkout", OutageScope.NONE)
    alert_timeline.advance_time(minutes=10)
    alert_timeline.open_incident()
    assert len(list_entries(merchant)) == 3


def test_it_groups_the_monitors_of_one_checkout(merchant, alert_timeline):
    for title in ("No way to pay", "No way to pay in a browser"):
        alert_timeline.open_incident(
            title, outage=OutageScope.NONE, component=StoreComponent.CHECKOUT
        )
        alert_timeline.advance_time(minutes=10)
    assert len(list_entries(merchant)) == 1


def test_a_group_outlives_its_first_incident(merchant, alert_timeline):
    home = alert_timeline.open_incident()
    alert_timeline.open_incident("Mug is down", outage=OutageScope.PARTIAL)
    alert_timeline.resolve_incidents(home, notify=False)
    assert prune_incidents(clock.now().replace(year=2040)) == 1
    [entry] = list_entries(merchant)
    assert "Mug is down" in entry


def test_each_incident_shows_the_message_of_its_group(merchant, alert_timeline, mailbox):
    home = alert_timeline.open_incident()
    product = alert_timeline.open_incident("Mug is down", outage=OutageScope.PARTIAL)
    deliveries = select_for_account(Delivery).filter_by(incident_id=product.id, event="opened")
    assert [delivery.status for delivery in db.session.scalars(deliveries)] == ["grouped"]
    [sent_row] = [row for row in build_timeline(home) if row.status == "accepted"]
    page = merchant.client.get(f"/incidents/{product.id}").page
    assert len(mailbox.messages) == 1 and sent_row.text in page.css_first(f"#{sent_row.key}").text()


def test_concurrent_transactions_form_one_group(app, merchant):
    account_id, barrier = merchant.account.id, Barrier(4)
    all_details = [build_incident_details(merchant.store, f"Page {n}") for n in range(4)]
    db.session.commit()

    def open_in_own_session(details):
        with app.app_context(), account_scope(account_id):
            barrier.wait(10)
            open_incident(details, clock.now())
            db.session.commit()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(open_in_own_session, all_details))
    incidents = db.session.scalars(select_for_account(Incident)).all()
    assert (len(incidents), len({incident.group_id for incident in incidents})) == (4, 1)


def test_a_paused_failing_monitor_is_no_longer_watched(merchant, monitor, stub_storefront):
    stub_storefront.start_outage()
    pause_monitor(check_monitor(monitor, 3))
    page = merchant.client.get(f"/incidents/{list_incidents()[0].id}")
    assert "No longer watched" in page.page_text and "Lasted at least" in page.page_text
    assert not page.page.css("#incident-timeline .tone-ok")


def test_it_follows_a_renamed_and_deleted_monitor(merchant, monitor, stub_storefront):
    stub_storefront.start_outage()
    check_monitor(monitor, 3)
    stub_storefront.recover()
    update_monitor(check_monitor(monitor, 2), name="Front page")
    path = f"/incidents/{list_incidents()[0].id}"
    page_text = merchant.client.get(path).page_text
    assert "Front page is down" in page_text and "See the monitor" in page_text

    delete_monitor(monitor)
    assert "See the monitor" not in merchant.client.get(path).page_text


def test_it_requests_a_check_from_the_incident(merchant, monitor, stub_storefront):
    stub_storefront.start_outage()
    check_monitor(monitor, 3)
    page = merchant.client.get(f"/incidents/{list_incidents()[0].id}").page
    merchant.client.post(page.css_first("form[action$='/check']").attrs["action"])
    db.session.expire_all()
    assert monitor.state.due_at <= clock.now()
