"""Members, get_roles_by_email and invitations."""

from datetime import timedelta

import pytest
import time_machine

from app.accounts import team
from app.accounts.models import Role
from app.accounts.services import list_memberships
from app.core import clock
from tests.accounts.conftest import is_logged_in
from tests.accounts.email_helpers import get_latest_link_path
from tests.support.factories import PASSWORD


@pytest.fixture
def invite(merchant, mailbox):
    def send_invitation(email, role="packer"):
        merchant.client.post("/settings/team", data={"email": email, "role": role})
        return get_latest_link_path(mailbox)

    return send_invitation


def get_roles_by_email(merchant):
    return {row["email"]: row["role"] for row in merchant.api.get("/api/v1/members").json["data"]}


def get_membership_id(member):
    return list_memberships(member.user)[0].id


def test_invitation_creates_user_and_is_single_use(merchant, invite, client_factory):
    path, bia = invite("Bia@example.com"), client_factory()
    bia.post(path, data={"name": "Bia", "password": PASSWORD})
    assert get_roles_by_email(merchant)["bia@example.com"] == "packer"
    assert (is_logged_in(bia), bia.get("/stores").status_code) == (True, 403)
    assert "Team" not in bia.get("/settings").page_text
    assert client_factory().get(path).status_code == 410


def test_user_switches_between_accounts(merchant, other_tenant, invite):
    agency = other_tenant.client
    with other_tenant.enter_scope():
        own_account_id = other_tenant.account.id
    assert agency.post(f"/accounts/{merchant.account.id}/switch").status_code == 404
    agency.post(invite(other_tenant.user.email, "manager"))
    assert "merchant shop" in agency.get("/stores").page_text
    # A form left open on the other account no longer saves.
    assert agency.post("/settings/tokens", data={"name": "stale"}).status_code == 400
    agency.attach_csrf_token().post(f"/accounts/{own_account_id}/switch")
    assert "outsider shop" in agency.get("/stores").page_text
    agency.attach_csrf_token().post(f"/accounts/{merchant.account.id}/leave")
    assert list(get_roles_by_email(merchant)) == [merchant.user.email]
    assert is_logged_in(agency)


def test_invitation_is_restricted_to_its_email(merchant, other_tenant, invite, anonymous_client):
    path = invite("bia@example.com")
    rejected = other_tenant.client.post(path)
    assert rejected.status_code == 422
    log_out = rejected.page.css_first("main form").attributes["action"]
    assert other_tenant.client.post(log_out).location == path
    signup_form = {"name": "Other", "password": "a new password"}
    assert (
        anonymous_client.post(invite(other_tenant.user.email), data=signup_form).status_code == 422
    )
    assert list(get_roles_by_email(merchant)) == [merchant.user.email]


def test_expired_replaced_or_cancelled_invitation_is_rejected(merchant, invite, anonymous_client):
    replaced, path = invite("bia@example.com"), invite("bia@example.com")
    assert [anonymous_client.get(link_path).status_code for link_path in (replaced, path)] == [
        410,
        200,
    ]
    with time_machine.travel(clock.now() + timedelta(days=8)):
        assert anonymous_client.get(path).status_code == 410
    [pending] = merchant.api.get("/api/v1/invitations").json["data"]
    assert merchant.api.delete(f"/api/v1/invitations/{pending['id']}").status_code == 204
    assert anonymous_client.get(path).status_code == 410


def test_invitations_are_rate_limited_and_require_verified_email(merchant):
    body = {"email": "bia@example.com", "role": "packer"}
    responses = [merchant.api.post("/api/v1/invitations", json=body) for _ in range(4)]
    assert [response.status_code for response in responses] == [201, 201, 201, 429]
    assert int(responses[-1].headers["Retry-After"]) > 0
    merchant.user.email_verified_at = None
    rejected = merchant.api.post("/api/v1/invitations", json=body | {"email": "c@example.com"})
    assert rejected.json["message"] == "Confirm your email first."


def test_last_owner_cannot_be_removed_or_demoted(merchant):
    path = f"/api/v1/members/{get_membership_id(merchant)}"
    assert merchant.api.patch(path, json={"role": "packer"}).status_code == 422
    assert merchant.api.delete(path).status_code == 422
    merchant.add_member(Role.OWNER)
    assert merchant.api.patch(path, json={"role": "packer"}).json["role"] == "packer"


def test_removing_owner_revokes_sessions_tokens_and_invitations(
    merchant, anonymous_client, mailbox
):
    partner = merchant.add_member(Role.OWNER)
    page = partner.client.post("/settings/tokens", data={"name": "first"}).page
    bearer = {"Authorization": f"Bearer {page.css_first('#new-token code').text()}"}
    derived_token = anonymous_client.post(
        "/api/v1/tokens", json={"name": "derived_token"}, headers=bearer
    ).json["token"]
    partner.client.post("/settings/team", data={"email": "friend@example.com", "role": "owner"})

    merchant.client.post(f"/settings/team/{get_membership_id(partner)}/remove")
    assert not is_logged_in(partner.client)
    for headers in (bearer, {"Authorization": f"Bearer {derived_token}"}):
        assert anonymous_client.get("/api/v1/stores", headers=headers).status_code == 401
    assert anonymous_client.get(get_latest_link_path(mailbox)).status_code == 410


def test_user_without_membership_can_create_account(merchant, client_factory):
    packer = merchant.add_member(Role.PACKER)
    merchant.api.delete(f"/api/v1/members/{get_membership_id(packer)}")
    client = client_factory(packer.user.email)
    assert "You are in no account" in client.get("/", follow_redirects=True).page_text
    client.post("/accounts", data={"name": "My own"})
    assert "My own" in client.get("/stores").page_text


def test_removed_member_who_logs_in_from_an_old_page_sees_the_accounts_page(
    merchant, anonymous_client
):
    manager = merchant.add_member(Role.MANAGER)
    team.remove_member(list_memberships(manager.user)[0])
    manager.user.language = "en"
    form = {"email": manager.user.email, "password": PASSWORD}
    response = anonymous_client.post("/login?next=/incidents", data=form, follow_redirects=True)
    assert (response.status_code, response.request.path) == (200, "/accounts")
    assert "You are in no account" in response.page_text
    response = anonymous_client.attach_csrf_token().post("/channels/new", data={})
    assert response.status_code == 403
    assert "You are in no account" in response.page_text
