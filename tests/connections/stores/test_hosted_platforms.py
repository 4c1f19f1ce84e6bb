"""Nuvemshop and Shopify: authorization, suspended stores and privacy requests."""

import pytest
from msgspec.structs import replace

from app.accounts.models import Store
from app.accounts.stores import delete_store
from app.connections.services import delete_connection
from app.core.db import db
from app.demo.simulators.marketplaces.base import Customer, Line
from app.orders import payloads
from app.platforms.types import Marketplace
from tests.connections.stores.helpers import (
    connect_store,
    create_sale,
    get_authorization_url,
    get_order_number,
    get_path_and_query,
    list_connections,
)
from tests.support.alerts import send_due_deliveries
from tests.support.marketplaces import get_orders_by_number
from tests.support.orders import build_order_version, save_orders


def post_webhook(client, simulator, topic, **body):
    if simulator.slug == "shopify":
        options = simulator.build_event(topic, shop_domain=simulator.seller_id, **body)
    else:
        options = simulator.build_event(
            **body | ({"event": topic} if topic.startswith("app/") else {})
        )
    assert client.post(f"/webhooks/{simulator.slug}", **options).status_code == 200


def get_buyers():
    return {number: order.buyer.name for number, order in get_orders_by_number().items()}


def test_it_erases_a_buyer_only_from_the_orders_named(
    merchant, hosted_store_api, anonymous_client, sync, short_backfill
):
    requested, other = (
        create_sale(hosted_store_api),
        create_sale(hosted_store_api, customer=Customer("Zoé", "Inventada")),
    )
    connect_store(merchant, hosted_store_api)
    sync()
    [version] = payloads.decode_versions(
        get_orders_by_number()[get_order_number(hosted_store_api, requested)].versions
    )
    save_orders(replace(version, marketplace=Marketplace.SHOPEE, original_order_id="S1"))

    post_webhook(
        anonymous_client, hosted_store_api, "customers/redact", orders_to_redact=[int(requested.id)]
    )
    hosted_store_api.advance_sale(requested, "shipped")
    sync(minutes=6)

    assert get_buyers() == {
        get_order_number(hosted_store_api, requested): None,
        get_order_number(hosted_store_api, other): "Zoé Inventada",
        "S1": "Conceição Exemplo",
    }
    assert get_orders_by_number()[get_order_number(hosted_store_api, requested)].status == "shipped"


def test_it_emails_a_data_request_to_the_account_once(
    merchant, hosted_store_api, anonymous_client, sync, short_backfill, mailbox
):
    sale = create_sale(hosted_store_api)
    connect_store(merchant, hosted_store_api)
    sync()

    for _ in range(2):
        post_webhook(
            anonymous_client,
            hosted_store_api,
            "customers/data_request",
            orders_requested=[int(sale.id)],
        )
    send_due_deliveries()

    [message] = mailbox.messages
    assert "asked for their data" in message["Subject"]
    assert get_order_number(hosted_store_api, sale) in message.get_body("plain").get_content()


def test_it_erases_the_buyers_of_a_store_that_uninstalled(
    merchant, hosted_store_api, anonymous_client, sync, short_backfill
):
    sale, connection = create_sale(hosted_store_api), connect_store(merchant, hosted_store_api)
    sync()
    post_webhook(anonymous_client, hosted_store_api, "shop/redact")
    assert get_buyers() == {get_order_number(hosted_store_api, sale): "Conceição Exemplo"}

    hosted_store_api.revoke_access()
    post_webhook(anonymous_client, hosted_store_api, "app/uninstalled", id=1)
    sync()
    assert connection.status == "needs_reconnect"
    post_webhook(anonymous_client, hosted_store_api, "shop/redact")

    assert (get_buyers(), list_connections()) == (
        {get_order_number(hosted_store_api, sale): None},
        [],
    )
    assert (
        get_orders_by_number()[get_order_number(hosted_store_api, sale)].total_cents == sale.total
    )


def test_an_unpaid_shop_needs_no_reconnection(merchant, hosted_store_api, sync, short_backfill):
    sale, connection = create_sale(hosted_store_api), connect_store(merchant, hosted_store_api)
    hosted_store_api.unpaid = hosted_store_api.frozen = True
    sync()
    assert connection.last_error.startswith("shop_un")

    hosted_store_api.unpaid = hosted_store_api.frozen = False
    sync(minutes=1)
    assert (connection.status, list(get_buyers())) == (
        "active",
        [get_order_number(hosted_store_api, sale)],
    )


@pytest.mark.parametrize("change", [("read_orders%2C", ""), ("shop=emporio", "shop=outra")])
def test_shopify_needs_its_signature_and_every_scope(merchant, shopify, change):
    return_url = shopify.submit_authorization(
        get_authorization_url(merchant, shopify).replace(*change)
    ).replace(*change)

    assert (
        "refused"
        in merchant.client.get(get_path_and_query(return_url), follow_redirects=True).page_text
    )
    assert not list_connections()


def test_shopify_orders_arrive_whole_without_buyers_or_tests(
    merchant, shopify, sync, short_backfill
):
    shopify.withholds_buyers = True
    sale = shopify.create_sale(*[Line(shopify.products[0])] * 115)
    create_sale(shopify, status_override="test")
    connect_store(merchant, shopify)
    sync()

    assert get_buyers() == {get_order_number(shopify, sale): None}
    assert len(get_orders_by_number()[get_order_number(shopify, sale)].items) == 115


def test_edits_and_partial_refunds_count_once(merchant, hosted_store_api, sync, short_backfill):
    removed_lines = [Line(hosted_store_api.products[2])]
    edited, refunded = (
        create_sale(hosted_store_api, removed=removed_lines),
        create_sale(hosted_store_api, removed=removed_lines),
    )
    hosted_store_api.refund_sale(refunded)
    connect_store(merchant, hosted_store_api)
    sync()

    edited, refunded = (
        get_orders_by_number()[get_order_number(hosted_store_api, s)] for s in (edited, refunded)
    )
    assert (edited.total_cents, edited.refunded_cents, len(edited.items)) == (7980, 0, 1)
    assert (refunded.total_cents, refunded.refunded_cents) == (7980, 3990)


def test_a_shopify_order_with_nothing_to_send_is_not_waiting(
    merchant, shopify, sync, short_backfill
):
    kept, emptied = (
        create_sale(shopify, status_override="FULFILLMENT_NOT_REQUIRED"),
        create_sale(shopify),
    )
    shopify.refund_sale(emptied, 2)
    connect_store(merchant, shopify)
    sync()

    statuses = [
        get_orders_by_number()[get_order_number(shopify, sale)].status for sale in (kept, emptied)
    ]
    assert statuses == ["delivered", "cancelled"]


@pytest.mark.parametrize("is_store_deleted", [False, True])
def test_it_erases_buyers_after_the_connection_was_removed(
    merchant, hosted_store_api, anonymous_client, sync, short_backfill, is_store_deleted
):
    requested = create_sale(hosted_store_api)
    other = create_sale(hosted_store_api, customer=Customer("Zoé", "Inventada"))
    connection = connect_store(merchant, hosted_store_api)
    sync()
    numbers = [get_order_number(hosted_store_api, sale) for sale in (requested, other)]
    save_orders(build_order_version("S1"))
    if is_store_deleted:
        delete_store(db.session.get(Store, connection.store_id))
    else:
        delete_connection(connection)
    assert list_connections() == []

    post_webhook(
        anonymous_client, hosted_store_api, "customers/redact", orders_to_redact=[int(requested.id)]
    )
    assert [get_buyers()[number] for number in numbers] == [None, "Zoé Inventada"]

    post_webhook(anonymous_client, hosted_store_api, "shop/redact")
    assert [number for number, name in get_buyers().items() if name] == ["S1"]


def test_it_ignores_a_store_erasure_after_a_reconnection(
    merchant, hosted_store_api, anonymous_client, sync, short_backfill
):
    create_sale(hosted_store_api)
    delete_connection(connect_store(merchant, hosted_store_api))
    connect_store(merchant, hosted_store_api)
    sync()
    post_webhook(anonymous_client, hosted_store_api, "shop/redact")
    assert list(get_buyers().values()) == ["Conceição Exemplo"]
