from datetime import UTC, date, datetime, timedelta
from urllib.parse import urlsplit

import time_machine
from sqlalchemy import delete

from app.core.db import db
from app.incidents.models import OutageScope, StoreComponent
from app.monitoring.models import CheckDay, CheckHour, StoreUptimeHour
from tests.insights.stores.factories import add_outage, add_uptime
from tests.support.monitors import make_monitor

# Midnight in São Paulo.
FEBRUARY, MARCH = datetime(2031, 2, 1, 3, tzinfo=UTC), datetime(2031, 3, 1, 3, tzinfo=UTC)
HOUR = timedelta(hours=1)


def test_a_report_covers_only_its_month_and_its_link_outlives_the_history(
    merchant, alert_timeline, anonymous_client
):
    store, client, monitor = merchant.store, merchant.client, make_monitor(merchant)
    add_uptime(store, FEBRUARY - HOUR, 1, down_seconds=3600)
    add_uptime(store, MARCH - 336 * HOUR, 335)
    add_uptime(store, MARCH - HOUR, 3, down_seconds=3600)
    first = add_outage(store, MARCH - HOUR, MARCH + 2 * HOUR)
    fields = {"component": StoreComponent.CHECKOUT, "first_incident_id": first.id}
    add_outage(store, MARCH - HOUR / 2, MARCH, "A symptom.", outage=OutageScope.PARTIAL, **fields)
    add_outage(store, FEBRUARY, MARCH, "Sales fell by R$900.", kind="silence", component=None)
    keys = {"account_id": store.account_id, "monitor_id": monitor.id, "checks": 1, "passes": 1}
    db.session.add(CheckDay(day=date(2031, 2, 20), passes_ms=200, **keys))
    db.session.add(CheckHour(hour=MARCH - HOUR, passes_ms=400, **keys))
    db.session.add(CheckHour(hour=MARCH, passes_ms=9000, **keys))
    path = f"/shops/{store.id}/report"

    page = client.post(f"{path}/share", data={"month": "2031-02"}, follow_redirects=True).page
    link = urlsplit(page.css_first("#report-link code").text()).path
    shared = anonymous_client.get(link)
    for text in ("99.7%", "Watched for 50%", "300 ms", "2 checks on record", "answered 503"):
        assert text in shared.page_text
    [outage] = shared.page.css("#report-outages .row")
    assert all(text in outage.text() for text in ("Feb 28, 2031 23:00", "Checkout", "1 hour"))
    assert "Cart and checkout" in shared.page.css_first("#report-untested").text()
    assert "R$" not in shared.text

    for month in ("2031-04", "2030-11", "2031-13", "x"):
        assert client.get(f"{path}?month={month}").status_code == 404
    assert "history from before Dec 13, 2030" in client.get(f"{path}?month=2030-12").page_text
    assert "No uptime recorded" in client.get(f"{path}?month=2030-12").page_text

    db.session.execute(delete(StoreUptimeHour))
    with time_machine.travel(MARCH + timedelta(days=200)):
        assert anonymous_client.get(link).page_text == shared.page_text
    client.post(f"{path}/unshare", data={"month": "2031-02"})
    assert anonymous_client.get(link).status_code == 404
