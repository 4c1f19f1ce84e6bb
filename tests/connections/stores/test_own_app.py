"""Connections that use a merchant's own app keys, with Shopify as the platform."""

import pytest
from sqlalchemy import text

from app.connections.services import delete_connection
from app.core.db import db
from app.demo.simulators.store_apis.shopify import ShopifyApiSimulator
from app.platforms.shopify.own_app import parse_store_domain
from tests.connections.stores.helpers import (
    connect_store,
    create_sale,
    list_connections,
    submit_connect_form,
)
from tests.support.marketplaces import get_orders_by_number


def submit_app_keys(merchant, simulator, **changes):
    keys = {"address": simulator.seller_id, "client_id": simulator.app_id}
    keys |= {"client_secret": simulator.app_secret} | changes
    return merchant.client.post(f"/connections/shopify/app?store_id={merchant.store.id}", data=keys)


@pytest.mark.parametrize(
    "raw_value",
    ["Loja", "https://loja.myshopify.com/products/x", "admin.shopify.com/store/loja/orders?x=1"],
)
def test_it_parses_a_shopify_domain_from_a_name_or_url(raw_value):
    assert parse_store_domain(raw_value) == "loja.myshopify.com"


def test_own_keys_authorize_refresh_and_verify_webhooks_with_no_operator_app(
    merchant, shopify, configure, anonymous_client, sync, short_backfill
):
    configure(LOJAVIVA_SHOPIFY_CLIENT_ID="", LOJAVIVA_SHOPIFY_CLIENT_SECRET="")
    shopify.app_id, shopify.app_secret = "own-app", "own-secret"
    assert "Dev Dashboard" in merchant.client.get(submit_connect_form(merchant, shopify)).page_text
    submit_app_keys(merchant, shopify)
    sync()
    [connection] = list_connections()
    assert b"own-secret" not in db.session.scalar(text("SELECT app_keys FROM connections"))

    shopify.expire_tokens()
    sale = create_sale(shopify)
    assert shopify.deliver_webhooks() == [200]
    sync()
    assert [order.total_cents for order in get_orders_by_number().values()] == [sale.total]

    shopify.app_secret = ""
    unsigned_webhook = shopify.build_webhook("order", sale)
    assert anonymous_client.post("/webhooks/shopify", **unsigned_webhook).status_code == 404
    assert anonymous_client.post(connection.webhook_url, **unsigned_webhook).status_code == 401
    shopify.expire_tokens()
    sync(minutes=6)
    assert connection.status == "needs_reconnect"
    assert "/connections/shopify/app?store_id=" in merchant.client.get("/connections").text


def test_rejected_keys_are_explained_and_the_secret_is_not_rendered(merchant, shopify):
    responses = {
        "ends in .myshopify.com": submit_app_keys(merchant, shopify, address="a.example"),
        "no spaces": submit_app_keys(merchant, shopify, client_id="id: ação"),
        "did not accept these keys": submit_app_keys(merchant, shopify, client_id="other"),
    }
    shopify.scope = "read_orders"
    responses["lacks a permission"] = submit_app_keys(merchant, shopify)
    shopify.is_same_organization = False
    responses["another Shopify organization"] = submit_app_keys(merchant, shopify)

    for message, response in responses.items():
        assert message in response.page_text
        assert shopify.app_secret not in response.text
    assert not list_connections()


def test_an_own_app_webhook_cannot_erase_another_sellers_buyers(
    merchant, shopify, anonymous_client, sync, short_backfill
):
    create_sale(shopify)
    connection = connect_store(merchant, shopify)
    sync()
    delete_connection(connection)
    db.session.commit()
    shopify.app_id, shopify.app_secret = "own-app", "own-secret"
    submit_app_keys(merchant, shopify)
    [connection] = list_connections()
    connection.seller_id = "outra.myshopify.com"
    db.session.commit()

    event = shopify.build_event("shop/redact", shop_domain=ShopifyApiSimulator.seller_id)
    assert anonymous_client.post(connection.webhook_url, **event).status_code == 200

    db.session.expire_all()
    assert [order.buyer.name for order in get_orders_by_number().values()] == ["Conceição Exemplo"]


def test_the_operators_app_falls_back_to_own_keys_if_no_domain_is_found(merchant, shopify):
    merchant.store.url = shopify.url
    db.session.commit()
    page = submit_connect_form(merchant, shopify)
    assert not merchant.client.get(page).page.css("[name=address]")
    shopify.failures.append(404)
    assert "could not find" in merchant.client.post(page, follow_redirects=True).page_text
