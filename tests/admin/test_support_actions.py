"""Staff actions and their audit entries."""

from datetime import timedelta

import pytest
from sqlalchemy import event, select

from app.accounts import email_queue
from app.accounts.models import AuditEntry, QueuedEmail, Role, StaffRole
from app.accounts.services import add_member, list_memberships
from app.alerts.models import Delivery
from app.alerts.outbox.deliveries import prune_deliveries, prune_incidents
from app.connections.services import connect_seller
from app.core import clock
from app.core.db import count_rows, db
from app.core.tenancy import all_accounts
from app.incidents.queries import select_incidents
from app.monitoring.history.retention import prune_roll_ups
from app.monitoring.models import CheckGap
from app.platforms.base import Seller
from app.platforms.registry import ADAPTERS
from tests.admin.helpers import build_account_path, list_staff_audit_entries
from tests.alerts.helpers import get_owner_email_channel, list_subjects
from tests.support.alerts import send_due_deliveries
from tests.support.monitors import make_monitor
from tests.support.orders import build_order_version, save_orders
from tests.support.routes import make_staff

STAFF_EMAIL = "support@example.com"


def post_action(client, merchant, path, **data):
    return client.post(build_account_path(merchant, path), data=data, follow_redirects=True)


@pytest.fixture
def break_audit_log():
    def raise_write_error(*_arguments):
        raise OSError("the log cannot be written")

    yield lambda: event.listen(AuditEntry, "before_insert", raise_write_error)
    event.remove(AuditEntry, "before_insert", raise_write_error)


def test_every_account_page_view_is_audited(support_client, merchant, routes):
    pages = [
        route
        for route in routes
        if route.method == "GET" and route.path.startswith(build_account_path(merchant))
    ]
    assert len(pages) >= 7
    for view_count, route in enumerate(pages, 1):
        assert route.send_request(support_client).status_code == 200
        assert list_staff_audit_entries() == [(STAFF_EMAIL, "support.looked")] * view_count
    assert f"Lojaviva staff: {STAFF_EMAIL}" in merchant.client.get("/settings/log").page_text


def test_audit_failure_blocks_pages_and_actions(support_client, merchant, break_audit_log):
    break_audit_log()
    for attempt in (
        lambda: support_client.get(build_account_path(merchant)),
        lambda: post_action(support_client, merchant, "/plan", plan="free"),
        lambda: post_action(support_client, merchant, "/suspend", reason="Unpaid"),
        lambda: post_action(support_client, merchant, "/view", reason="A ticket"),
    ):
        with pytest.raises(OSError, match="cannot be written"):
            attempt()
    db.session.expire_all()
    assert (merchant.account.plan, merchant.account.suspended_at) == ("unlimited", None)
    assert support_client.get("/stores").status_code == 403


def test_note_text_is_hidden_from_account(support_client, merchant):
    assert (
        "<b>Call</b> her"
        in post_action(support_client, merchant, "/notes", text="<b>Call</b> her").page_text
    )
    log = merchant.client.get("/settings/log").page_text
    assert "Wrote an internal note" in log and "Call" not in log
    assert "up to 4000" in post_action(support_client, merchant, "/notes", text=" ").page_text


def test_downgrade_deactivates_monitors_over_plan(support_client, merchant):
    monitors = [make_monitor(merchant) for _ in range(31)]
    assert "Choose one of" in post_action(support_client, merchant, "/plan", plan="gold").page_text
    post_action(support_client, merchant, "/plan", plan="free")
    assert [monitor for monitor in monitors if monitor.over_plan] == monitors[-1:]
    assert (STAFF_EMAIL, "account.plan_changed") in list_staff_audit_entries()


def test_suspension_requires_reason_and_is_reversible(support_client, merchant):
    assert "Say why" in post_action(support_client, merchant, "/suspend").page_text
    post_action(support_client, merchant, "/suspend", reason="Unpaid")
    assert "Suspended the account: Unpaid" in merchant.client.get("/settings/log").page_text
    assert merchant.api.post("/api/v1/stores", json={"url": "a.example"}).status_code == 403
    post_action(support_client, merchant, "/restore")
    assert merchant.account.suspended_at is None


def test_impersonation_requires_reason_and_masks_buyers(support_client, merchant):
    (saved,) = save_orders(build_order_version())
    assert "Say why you need to look" in post_action(support_client, merchant, "/view").page_text
    post_action(support_client, merchant, "/view", reason="Ticket 7")
    order = support_client.get(f"/orders/{saved.order_id}").page_text
    assert "as support" in order and "Conceição" not in order
    assert support_client.get("/settings/data/export.zip").status_code == 403
    assert (STAFF_EMAIL, "support.view_started") in list_staff_audit_entries()


def test_staff_can_resync_and_send_reset_and_test_messages(support_client, merchant, mailbox):
    connection = connect_seller(ADAPTERS["shopee"], Seller("1", {}))
    connection.backfill_percent = None
    post_action(support_client, merchant, f"/connections/{connection.id}/resync")
    post_action(support_client, merchant, f"/members/{list_memberships(merchant.user)[0].id}/reset")
    post_action(support_client, merchant, f"/channels/{get_owner_email_channel().id}/test")
    email_queue.send_due_emails()
    send_due_deliveries()
    assert connection.backfill_percent == 0
    assert len(list_subjects(mailbox)) == 2 and "password" in list_subjects(mailbox)[0]
    actions = {action for _actor, action in list_staff_audit_entries()}
    assert actions >= {"connection.resynced", "support.reset_sent", "support.test_sent"}


@pytest.mark.parametrize("member_kind", ["self", "colleague"])
def test_support_cannot_act_on_account_with_staff_member(app, merchant, member_kind):
    support, operator = make_staff(StaffRole.SUPPORT), make_staff(StaffRole.OPERATOR)
    member = add_member(support if member_kind == "self" else operator, Role.PACKER)
    client = app.test_client().log_in(support).attach_csrf_token()
    for path in ("/plan", "/suspend", "/view", f"/members/{member.id}/reset"):
        assert post_action(client, merchant, path, plan="free", reason="x").page.css(
            "[role=alert].notice"
        )
    assert {action for _actor, action in list_staff_audit_entries()} == {"support.looked"}
    assert (merchant.account.plan, merchant.account.suspended_at) == ("unlimited", None)
    with all_accounts():
        assert not db.session.scalar(select(QueuedEmail))


def test_downgrade_deletes_no_history(alert_timeline, support_client, merchant, mailbox):
    def create_history(title):
        alert_timeline.resolve_incidents(alert_timeline.open_incident(title))
        alert_timeline.advance_time(minutes=5)

    def prune_history(days_later):
        now = clock.now() + timedelta(days=days_later)
        prune_deliveries(now), prune_incidents(now), prune_roll_ups(now)
        titles = [incident.title["en"] for incident in db.session.scalars(select_incidents())]
        return titles, count_rows(select(Delivery)), count_rows(select(CheckGap))

    create_history("Before")
    monitor = make_monitor(merchant)
    times = {"started_at": clock.now(), "ended_at": clock.now()}
    db.session.add(CheckGap(account_id=monitor.account_id, monitor_id=monitor.id, **times))
    for plan in ("pro", "free"):
        support_client.post(build_account_path(merchant, "/plan"), data={"plan": plan})
    alert_timeline.advance_time(minutes=5)
    create_history("After")
    titles, delivery_count, gap_count = prune_history(500)
    assert (titles, delivery_count > 0, gap_count) == (["Before"], True, 1)
    assert prune_history(1101) == ([], 0, 0)
