"""Account settings, API tokens, suspension and impersonation."""

from datetime import timedelta

import pytest
import time_machine
from flask import session

from app.accounts import sessions
from app.accounts.models import StaffRole
from app.accounts.services import create_user
from app.accounts.signals import time_zone_changed
from app.core import clock
from app.core.db import db
from tests.support.application import record_queries
from tests.support.factories import PASSWORD


def list_audit_entries(merchant):
    return merchant.api.get("/api/v1/audit-log").json["data"]


def test_account_update_is_saved_and_audited(merchant):
    received_accounts = []
    form = {
        "name": "Pés\0 & <b>",
        "time_zone": "America/Manaus",
        "language": "en",
        "currency": "BRL",
    }
    with time_zone_changed.connected_to(received_accounts.append):
        merchant.client.post("/settings/account", data=form)
        merchant.api.patch("/api/v1/account", json={"timeZone": "America/Manaus"})
    assert len(received_accounts) == 1
    assert merchant.api.get("/api/v1/account").json["name"] == "Pés & <b>"
    newest = list_audit_entries(merchant)[0]
    assert (newest["action"], newest["actor"]) == ("account.changed", merchant.user.email)
    assert "Changed the account's settings" in merchant.client.get("/settings/log").page_text


def test_invalid_setting_error_names_field(merchant):
    for field in ("timeZone", "language", "currency"):
        errors = merchant.api.patch("/api/v1/account", json={field: "../x"}).json["errors"]
        assert [error["field"] for error in errors] == [field]


def test_saved_language_overrides_browser_language(merchant):
    merchant.client.post("/settings/profile", data={"name": "Ana", "language": "pt_BR"})
    assert (
        "Ajustes" in merchant.client.get("/settings", headers={"Accept-Language": "en"}).page_text
    )


def test_plan_page_and_api_show_usage(merchant):
    merchant.account.plan = "free"
    assert "Shops 1 of 3" in merchant.client.get("/settings/plan").page_text
    assert merchant.api.get("/api/v1/plan").json["usage"]["stores"] == {"used": 1, "limit": 3}


def test_token_is_shown_once_and_can_be_revoked(merchant, anonymous_client):
    created = merchant.api.post("/api/v1/tokens", json={"name": "ERP"}).json
    bearer = {"Authorization": f"Bearer {created['token']}"}
    assert anonymous_client.get("/api/v1/account", headers=bearer).json["id"] == merchant.account.id
    for path in ("/api/v1/tokens", "/api/v1/audit-log"):
        assert created["token"] not in merchant.api.get(path).text
    merchant.client.post(f"/settings/tokens/{created['id']}/revoke")
    assert anonymous_client.get("/api/v1/account", headers=bearer).status_code == 401


def test_suspended_account_shows_notice_and_rejects_writes(merchant):
    merchant.account.suspended_at = clock.now()
    assert "This account is suspended" in merchant.client.get("/stores").page_text
    response = merchant.api.post("/api/v1/stores", json={"url": "new.example"})
    assert (response.status_code, "suspended" in response.json["message"]) == (403, True)


def test_list_pages_use_constant_query_count(merchant):
    def count_queries():
        with record_queries() as statements:
            for path in ("/stores", "/settings/team", "/settings/log"):
                merchant.client.get(path)
        return len(statements)

    count_queries()
    initial_count = count_queries()
    merchant.add_member("packer")
    merchant.api.post("/api/v1/stores", json={"url": "second.example"})
    assert count_queries() == initial_count


@pytest.fixture
def support_client(app, merchant):
    user = create_user("Sam", "sam@example.com", PASSWORD, verified=True)
    user.staff_role = StaffRole.SUPPORT
    db.session.commit()
    return app.test_client().log_in(user).attach_csrf_token()


def test_staff_without_account_is_redirected_to_console(support_client):
    assert support_client.get("/", follow_redirects=True).request.path == "/admin/"


def test_impersonation_is_read_only_audited_and_expires(app, merchant, support_client):
    with app.test_request_context():
        sessions.start_impersonation(merchant.account.id, "Ticket 12")
        session_data = dict(session)
    with support_client.session_transaction() as cookie:
        cookie.update(session_data)

    assert "You are viewing merchant account as support" in support_client.get("/stores").page_text
    assert support_client.post(f"/stores/{merchant.store.id}/delete").status_code == 403
    view_entry, start_entry = list_audit_entries(merchant)[:2]
    assert (view_entry["actor"], view_entry["byStaff"]) == ("sam@example.com", True)
    assert (view_entry["settings"], start_entry["settings"]) == (
        {"path": "/stores"},
        {"reason": "Ticket 12"},
    )
    with time_machine.travel(clock.now() + timedelta(minutes=31)):
        assert support_client.get("/stores").status_code == 403
    support_client.post("/support-view/stop")
    assert support_client.get("/stores").status_code == 403
