"""Links, grants and secrets after the right to them has ended."""

from urllib.parse import urlsplit

import pytest
from sqlalchemy import select, text

from app.accounts import credentials, team
from app.accounts.models import Membership, Role, StaffRole
from app.alerts.models import Channel, Delivery
from app.alerts.services.channels import add_channel, select_channels
from app.alerts.signed_links import build_alert_link
from app.connections import authorization
from app.connections.services import select_connections
from app.core import clock
from app.core.db import count_rows, db
from app.core.tenancy import all_accounts, select_for_account
from app.incidents import services
from app.incidents.models import Incident
from app.incidents.services import open_incident
from app.orders.sync.models import PendingFetch
from app.platforms.registry import ADAPTERS
from tests.accounts.email_helpers import get_latest_link_path
from tests.support.alerts import build_incident_details
from tests.support.factories import PASSWORD
from tests.support.marketplaces import connect_marketplace, get_authorization_return_path
from tests.support.monitors import check_monitor, make_monitor
from tests.support.routes import make_staff_client


def build_incident_links(merchant):
    """Return the paths of an incident's share link and of the link in the owner's email."""
    incident = open_incident(build_incident_details(merchant.store), clock.now())
    services.create_share_link(incident)
    own_delivery = select(Delivery).filter_by(incident_id=incident.id, label=merchant.user.email)
    links = (
        services.get_share_link(incident),
        build_alert_link(db.session.scalars(own_delivery).first()),
    )
    return [urlsplit(link).path for link in links]


def get_membership(person):
    return db.session.scalar(select_for_account(Membership).filter_by(user_id=person.user.id))


def test_it_leaves_a_stranger_no_channel_or_link_after_a_reset(
    merchant, anonymous_client, mailbox, receiver
):
    merchant.user.email_verified_at = None
    add_channel("webhook", receiver.url)
    links = build_incident_links(merchant)
    assert [anonymous_client.get(link).status_code for link in links] == [200, 200]

    anonymous_client.post("/forgot-password", data={"email": merchant.user.email})
    chosen = {"password": "her own password"}
    page = anonymous_client.post(get_latest_link_path(mailbox), data=chosen, follow_redirects=True)

    assert "we removed any other alert channels" in page.page_text
    assert [anonymous_client.get(link).status_code for link in links] == [404, 404]
    left = [(item.label, item.status) for item in db.session.scalars(select_channels())]
    assert left == [(merchant.user.email, "active")]


def test_it_keeps_the_channels_of_a_confirmed_owner_after_a_reset(
    merchant, anonymous_client, mailbox, receiver
):
    add_channel("webhook", receiver.url)
    anonymous_client.post("/forgot-password", data={"email": merchant.user.email})
    assert (
        anonymous_client.post(
            get_latest_link_path(mailbox), data={"password": "a new one"}
        ).status_code
        == 302
    )
    assert count_rows(select_for_account(Channel)) == 2


def test_it_still_hashes_once_after_an_address_is_corrected(merchant, other_tenant, monkeypatch):
    other_tenant.user.email_verified_at = None
    taken = {"email": merchant.user.email}
    assert other_tenant.client.post("/settings/email", data=taken).status_code == 422
    assert credentials.list_users_by_email(merchant.user.email) == [merchant.user]
    other_tenant.client.post("/settings/email", data=taken | {"current_password": PASSWORD})
    assert len(credentials.list_users_by_email(merchant.user.email)) == 2
    assert other_tenant.client.get("/settings").status_code == 200

    hashed, real = [], credentials._hash_password
    monkeypatch.setattr(
        credentials, "_hash_password", lambda *args: hashed.append(1) or real(*args)
    )
    merchant.client.post("/login", data=taken | {"password": "wrong password"})
    assert len(hashed) == 1


def test_it_closes_the_links_of_a_suspended_account_until_it_is_restored(
    merchant, anonymous_client
):
    shared, alert_link = build_incident_links(merchant)
    merchant.account.suspended_at = clock.now()
    assert anonymous_client.get(shared).status_code == 404
    assert anonymous_client.post(alert_link, data={"acknowledge": "1"}).status_code == 404
    merchant.account.suspended_at = None
    assert [anonymous_client.get(link).status_code for link in (shared, alert_link)] == [200, 200]


def test_it_closes_the_alert_links_of_someone_who_is_now_a_packer(merchant, anonymous_client):
    manager = merchant.add_member(Role.MANAGER)
    _shared, alert_link = build_incident_links(manager)
    assert anonymous_client.get(alert_link).status_code == 200
    team.change_role(get_membership(manager), Role.PACKER)
    assert anonymous_client.get(alert_link).status_code == 404
    assert anonymous_client.post(alert_link, data={"minutes": "1440"}).status_code == 404


@pytest.mark.parametrize(("role", "status"), [(Role.MANAGER, 200), (Role.PACKER, 422), (None, 422)])
def test_it_accepts_a_grant_only_while_the_user_may_connect(
    merchant, anonymous_client, monkeypatch, role, status
):
    manager = merchant.add_member(Role.MANAGER)
    monkeypatch.setattr(authorization, "generate_token", lambda: "state")
    authorization.begin_authorization(ADAPTERS["woocommerce"], manager.user, merchant.store)
    if role:
        team.change_role(get_membership(manager), role)
    else:
        team.remove_member(get_membership(manager))
    keys = {"consumer_key": "ck_" + "a" * 40, "consumer_secret": "cs_" + "b" * 40}
    grant = keys | {"user_id": "state", "key_permissions": "read"}
    assert anonymous_client.post("/connections/woocommerce/grant", json=grant).status_code == status
    assert count_rows(select_connections()) == (status == 200)


def test_it_connects_nothing_to_an_account_suspended_meanwhile(merchant, mercadolivre):
    back = get_authorization_return_path(merchant, mercadolivre)
    merchant.account.suspended_at = clock.now()
    merchant.client.get(back)
    assert count_rows(select_connections()) == 0


def test_it_stores_no_webhook_for_a_suspended_account(merchant, mercadolivre):
    connect_marketplace(merchant, mercadolivre)
    merchant.account.suspended_at = clock.now()
    db.session.commit()
    mercadolivre.create_sale()
    assert set(mercadolivre.deliver_webhooks()) == {200}
    assert count_rows(select_for_account(PendingFetch)) == 0


@pytest.mark.parametrize("kind", ["api", "stock_feed"])
def test_it_sends_saved_headers_to_no_other_server(merchant, kind):
    monitor = make_monitor(merchant, kind=kind, headers={"Authorization": "Bearer hers"})

    def move(url, **more):
        return merchant.api.patch(f"/api/v1/monitors/{monitor.id}", json={"url": url} | more)

    for elsewhere in ("https://outsider.example/", "http://merchant.example/"):
        assert move(elsewhere).json["errors"][0]["field"] == "url"
    assert move("https://merchant.example/v2").status_code == 200
    assert move("https://outsider.example/", headers={"X-Key": "new"}).status_code == 200
    assert monitor.secrets == {"headers": {"X-Key": "new"}}


def test_it_shows_staff_no_key_in_a_monitors_address(merchant, woocommerce_storefront):
    monitor = check_monitor(
        make_monitor(
            merchant, f"{woocommerce_storefront.url}/missing?key=s3cret", failures_to_open=1
        )
    )
    incident = db.session.scalars(select_for_account(Incident)).one()
    pages = f"/monitors/{monitor.id}", f"/monitors/{monitor.id}/edit"
    assert all("s3cret" in merchant.client.get(page).text for page in pages)

    agent, console = make_staff_client(StaffRole.SUPPORT), f"/admin/accounts/{merchant.account.id}"
    agent.post(f"{console}/view", data={"reason": "she asked"})
    incident_path = f"/incidents/{incident.id}"
    for page in (*pages, incident_path, "/settings/log", console, console + incident_path):
        response = agent.get(page)
        assert (response.status_code, "s3cret" in response.text) == (200, False), page


def test_it_lets_no_other_database_role_run_a_function_as_the_owner(app):
    open_to_all = """
        SELECT proname, has_function_privilege('public', oid, 'EXECUTE')
        FROM pg_proc WHERE prosecdef AND pronamespace = 'public'::regnamespace
    """
    with all_accounts():
        assert db.session.execute(text(open_to_all)).all() == [("search_orders", False)]
