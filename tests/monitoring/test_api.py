from collections import Counter
from datetime import timedelta

import pytest
from sqlalchemy import select

from app.accounts.models import AuditEntry
from app.accounts.signals import plan_changed
from app.core import clock
from app.core.db import db
from app.monitoring import services
from app.monitoring.models import MonitorState
from tests.support.monitors import check_monitor, make_monitor, run_due_checks

URL = "/api/v1/monitors"


def build_body(merchant, **fields):
    return {"storeId": merchant.store.id, "kind": "page", "url": "shop.example"} | fields


def move_to_plan(merchant, plan):
    merchant.account.plan = plan
    plan_changed.send(merchant.account)
    db.session.commit()


def test_it_creates_reads_changes_and_deletes(merchant):
    made = merchant.api.post(
        URL, json=build_body(merchant, url=" Calçados.example ", keyword="Pix")
    )
    assert made.status_code == 201
    expected = {"url": "Calçados.example", "keyword": "Pix", "status": "unknown", "paused": False}
    assert made.json.items() >= (expected | {"failuresToOpen": 3, "lastCheckedAt": None}).items()
    assert (
        db.session.scalar(services.select_monitors()).target == "https://xn--calados-wxa.example/"
    )
    one = f"{URL}/{made.json['id']}"
    listed = merchant.api.get(URL).json
    assert listed == {"data": [made.json], "total": 1, "currentPage": 1, "totalPages": 1}

    changes = {"paused": True, "intervalSeconds": 5, "keyword": None}
    assert merchant.api.patch(one, json=changes).json.items() >= changes.items()
    entry = db.session.scalar(select(AuditEntry).order_by(AuditEntry.id.desc()))
    assert entry.settings.items() >= {"paused": True, "interval_seconds": 5}.items()
    assert merchant.api.post(f"{one}/check").status_code == 422
    assert merchant.api.delete(one).status_code == 204
    assert merchant.api.get(one).status_code == 404


@pytest.mark.parametrize(
    "bad",
    [
        {"url": "ftp://shop.example"},
        {"url": None},
        {"kind": "ping"},
        {"intervalSeconds": 0},
        {"timeoutMs": 10**30},
        {"failuresToOpen": "many"},
        {"keyword": "x" * 201},
    ],
)
def test_it_names_the_bad_field_and_creates_nothing(merchant, bad):
    (field,) = bad
    alone = merchant.api.post(URL, json=build_body(merchant, **bad))
    among = merchant.api.post(URL, json=[build_body(merchant), build_body(merchant, **bad)])
    assert (alone.status_code, alone.json["errors"][0]["field"]) == (422, field)
    assert (among.status_code, among.json["errors"][0]["field"]) == (422, f"1.{field}")
    assert merchant.api.get(URL).json["total"] == 0


def test_it_rejects_another_accounts_store_and_too_long_a_list(merchant, other_tenant):
    assert merchant.api.post(URL, json=build_body(other_tenant)).status_code == 404
    assert merchant.api.post(URL, json=[build_body(merchant)] * 1001).status_code == 422


def test_it_spreads_monitors_created_together(merchant):
    made = merchant.api.post(URL, json=[build_body(merchant, intervalSeconds=20)] * 300)
    assert len(made.json) == 300
    seconds = Counter(due.second % 20 for due in db.session.scalars(select(MonitorState.due_at)))
    assert max(seconds.values()) <= 1.5 * 300 / 20


def test_it_shows_an_overdue_monitor_as_stale(merchant, monitor, time_machine):
    assert check_monitor(monitor).status == "healthy"
    time_machine.move_to(clock.now() + timedelta(minutes=3))
    shown = merchant.api.get(f"{URL}/{monitor.id}").json
    assert (shown["status"], shown["reason"]) == ("unknown", "stale")


def test_it_keeps_new_monitors_within_the_plan(merchant):
    move_to_plan(merchant, "free")
    too_often = merchant.api.post(URL, json=build_body(merchant, intervalSeconds=30))
    assert (too_often.status_code, too_often.json["errors"][0]["field"]) == (403, "intervalSeconds")
    assert merchant.api.post(URL, json=[build_body(merchant)] * 31).status_code == 403
    assert merchant.api.post(URL, json=[build_body(merchant)] * 30).status_code == 201


def test_it_deactivates_the_newest_monitors_after_a_downgrade(merchant):
    ids = [item["id"] for item in merchant.api.post(URL, json=[build_body(merchant)] * 32).json]

    def list_inactive_ids():
        not_due = select(MonitorState.monitor_id).where(MonitorState.due_at.is_(None))
        return sorted(db.session.scalars(not_due))

    move_to_plan(merchant, "free")
    assert list_inactive_ids() == ids[30:]
    merchant.api.patch(f"{URL}/{ids[0]}", json={"paused": True})
    assert list_inactive_ids() == [ids[0], ids[31]]
    move_to_plan(merchant, "pro")
    assert list_inactive_ids() == [ids[0]]


def test_it_slows_down_after_a_downgrade(merchant, stub_storefront, time_machine):
    time_machine.move_to(clock.now(), tick=False)
    monitor = make_monitor(merchant, stub_storefront.url, interval_seconds=5)
    move_to_plan(merchant, "free")
    first = check_monitor(monitor).state.due_at
    time_machine.move_to(first)
    run_due_checks()
    assert (monitor.state.due_at - first).total_seconds() == pytest.approx(60)


def test_it_does_not_check_a_suspended_account(merchant, monitor, stub_storefront):
    merchant.account.suspended_at = clock.now()
    run_due_checks()
    assert stub_storefront.requests == []
