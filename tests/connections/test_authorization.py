"""The authorization flow, disconnection and the connections API."""

from sqlalchemy import select, text

from app.accounts.models import Role
from app.accounts.stores import create_store, delete_store
from app.connections import health
from app.connections.health import report_auth_failure
from app.connections.models import Connection
from app.connections.services import select_connections
from app.core import clock
from app.core.db import db
from app.core.tenancy import all_accounts
from app.incidents.models import Incident
from app.platforms.registry import ADAPTERS
from tests.support.marketplaces import (
    connect_marketplace,
    get_authorization_return_path,
    get_orders_by_number,
)


def list_connections():
    with all_accounts():
        return db.session.scalars(select(Connection)).all()


def follow_return_url(merchant, path):
    return merchant.client.get(path, follow_redirects=True).page_text


def test_it_connects_and_encrypts_the_credentials(merchant, marketplace_simulator):
    page_text = follow_return_url(
        merchant, get_authorization_return_path(merchant, marketplace_simulator)
    )

    [connection] = list_connections()
    assert (
        f"Connected: {marketplace_simulator.name}" in page_text
        and "Reading the last 90 days" in page_text
    )
    assert connection.seller_id == marketplace_simulator.seller_id
    raw = db.session.scalar(text("SELECT credentials FROM connections"))
    for secret in connection.credentials.values():
        assert secret.encode() not in raw and secret not in page_text


def test_it_reports_a_declined_authorization(merchant, marketplace_simulator):
    assert "You did not allow" in follow_return_url(
        merchant, get_authorization_return_path(merchant, marketplace_simulator, "deny")
    )
    assert not list_connections()


def test_it_reports_a_failed_token_exchange(merchant, shopee):
    path = get_authorization_return_path(merchant, shopee)
    shopee.failures.append(500)

    assert "Try again in a few minutes" in follow_return_url(merchant, path)
    assert not list_connections()


def test_a_state_works_once(merchant, shopee):
    path = get_authorization_return_path(merchant, shopee)
    follow_return_url(merchant, path)

    assert "already used" in follow_return_url(merchant, path)
    assert shopee.calls["token"] == 1


def test_a_state_works_only_for_its_user_account_and_marketplace(merchant, other_tenant, shopee):
    path = get_authorization_return_path(merchant, shopee)

    assert "Start again" in follow_return_url(other_tenant, path)
    assert "Start again" in follow_return_url(merchant.add_member(Role.MANAGER), path)
    assert "Start again" in follow_return_url(merchant, path.replace("shopee", "shein"))
    assert "Start again" in follow_return_url(merchant, path.split("&state")[0])
    assert other_tenant.client.post(path.replace("return", "grant")).status_code == 404
    assert not shopee.calls
    assert "Connected" in follow_return_url(merchant, path)


def test_a_state_expires(merchant, shopee, sync):
    path = get_authorization_return_path(merchant, shopee)
    sync.skip(minutes=31)

    assert "expired" in follow_return_url(merchant, path)


def test_posted_keys_connect_the_store_that_requested_them(
    merchant, shopee, anonymous_client, monkeypatch
):
    monkeypatch.setattr(ADAPTERS["shopee"], "needs_store", True)
    monkeypatch.setattr(ADAPTERS["shopee"], "grants_by_callback", True)
    assert merchant.client.post("/connections/shopee/connect").status_code == 422
    begun = merchant.client.post(
        "/connections/shopee/connect", data={"store_id": merchant.store.id}
    )
    grant = (
        "/connections/shopee/grant?" + shopee.submit_authorization(begun.location).partition("?")[2]
    )

    assert [anonymous_client.post(grant).status_code for _ in range(2)] == [200, 422]
    [connection] = list_connections()
    assert (connection.account_id, connection.store_id) == (merchant.account.id, merchant.store.id)


def test_it_offers_the_import_when_the_operator_has_set_no_keys(merchant, shopee):
    page = merchant.client.get("/connections").page

    assert "has not set up Shein" in page.css_first("#add-shein").text()
    assert page.css_first("#add-shein a").attrs["href"] == "/imports"
    assert page.css_first("#add-shopee button").text(strip=True) == "Connect"
    assert merchant.client.post("/connections/shein/connect").status_code == 422


def test_store_platforms_require_a_store(merchant):
    assert merchant.client.get("/connections").page.css_first("#add-shop") is None
    delete_store(merchant.store)
    row = merchant.client.get("/connections").page.css_first("#add-shop")
    assert "WooCommerce" in row.text() and row.css_first("a").attrs["href"] == "/shops/new"


def test_many_stores_share_one_row_per_platform(merchant):
    stores = [create_store(None, f"shop{number}.example") for number in range(4)]
    stores[0].platform = "shopify"
    page = merchant.client.get("/connections").page
    store_ids = [int(option.attrs["value"]) for option in page.css("#add-woocommerce option")]
    assert store_ids == [store.id for store in (merchant.store, *stores[1:])]
    path = page.css_first("#add-woocommerce form").attrs["action"]
    response = merchant.client.post(path, data={"store_id": store_ids[-1]})
    assert response.location.endswith(f"/woocommerce/{store_ids[-1]}")


def test_disconnecting_retains_orders_and_stops_the_sync(merchant, shopee, sync, short_backfill):
    sale = shopee.create_sale()
    connection = connect_marketplace(merchant, shopee)
    sync()
    health.report_auth_failure(connection, clock.now())

    merchant.client.post(f"/connections/{connection.id}/disconnect")
    shopee.create_sale()
    assert shopee.deliver_webhooks() == [200, 200]
    sync(minutes=6)

    assert not list_connections()
    assert list(get_orders_by_number()) == [sale.id]
    assert db.session.scalars(select(Incident)).one().resolved_at


def test_deleting_a_store_ends_its_connections_incident(merchant, shopee):
    connection = connect_marketplace(merchant, shopee)
    connection.store_id = merchant.store.id
    health.report_auth_failure(connection, clock.now())

    delete_store(merchant.store)

    assert not list_connections()
    assert db.session.scalars(select(Incident)).one().resolved_at


def test_the_api_lists_and_deletes_only_the_accounts_connections(merchant, other_tenant, shopee):
    url = f"/api/v1/connections/{connect_marketplace(merchant, shopee).id}"

    [row] = merchant.api.get("/api/v1/connections").json["data"]
    assert (row["name"], row["status"]) == ("Shopee (Ateliê Exemplo)", "starting")
    assert merchant.api.get(url).json == row and "credentials" not in row
    assert other_tenant.api.get("/api/v1/connections").json["total"] == 0
    assert other_tenant.api.delete(url).status_code == 404
    assert merchant.api.delete(url).status_code == 204
    assert not list_connections()


def test_a_rejected_first_key_is_not_called_revoked(merchant):
    fields = {"key": "ck_" + "0" * 40, "secret": "cs_" + "0" * 40}
    merchant.client.post(f"/connections/woocommerce/{merchant.store.id}", data=fields)
    report_auth_failure(db.session.scalars(select_connections()).one(), clock.now())
    text = merchant.client.get("/connections").page_text
    assert "check it for mistakes" in text and "no longer accepts" not in text
