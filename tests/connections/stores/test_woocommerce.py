"""WooCommerce: keys, webhooks, order parsing and pagination."""

from types import SimpleNamespace

import pytest
from werkzeug.utils import redirect

from app.connections import views
from app.core.http.errors import TransientError
from app.core.secrets import generate_token
from app.demo.simulators.store_apis import woocommerce as store_apis_woocommerce
from app.platforms.woocommerce import client, orders, stock
from tests.connections.stores.helpers import (
    connect_store,
    create_sale,
    get_path_and_query,
    list_connections,
    submit_connect_form,
)
from tests.support.marketplaces import get_orders_by_number


def get_statuses():
    return {number: order.status for number, order in get_orders_by_number().items()}


@pytest.mark.parametrize("choice", ["allow", "deny"])
def test_one_click_grants_a_read_only_key(
    merchant, woocommerce, anonymous_client, configure, choice
):
    configure(LOJAVIVA_BASE_URL="https://127.0.0.1:1")
    posted = []
    woocommerce.post_keys = lambda url, keys: (
        posted.append((get_path_and_query(url), keys))
        or anonymous_client.post(get_path_and_query(url), json=keys).status_code
    )
    page = submit_connect_form(merchant, woocommerce)
    assert "Approve in my shop" in merchant.client.get(page).page_text

    return_url = woocommerce.submit_authorization(
        merchant.client.post(f"{page}/authorize").location, choice
    )
    page_text = merchant.client.get(get_path_and_query(return_url), follow_redirects=True).page_text

    assert ("You did not allow access" in page_text) == (choice == "deny")
    stored_keys = {c.credentials["key"]: c.credentials["secret"] for c in list_connections()}
    assert (stored_keys, len(stored_keys)) == (woocommerce.keys, int(choice == "allow"))
    for path, keys in posted:
        assert keys["key_permissions"] == "read"
        assert anonymous_client.post(path, json=keys).status_code == 422
        assert (
            anonymous_client.post(path, json=keys | {"user_id": generate_token()}).status_code
            == 422
        )


def test_without_https_a_pasted_key_is_validated(merchant, woocommerce):
    page, (key, secret) = submit_connect_form(merchant, woocommerce), woocommerce.create_key()
    assert "Approve in my shop" not in merchant.client.get(page).page_text

    response = merchant.client.post(page, data={"key": secret, "secret": secret[:-1]})
    assert "starts with ck_" in response.page_text
    assert "starts with cs_" in response.page_text
    assert not list_connections()

    merchant.client.post(page, data={"key": f" {key.capitalize()}\n", "secret": secret})
    assert list_connections()[0].credentials["key"] == key


@pytest.mark.parametrize("by_webhook", [True, False])
def test_it_skips_drafts_and_cancels_trashed_orders(
    merchant, woocommerce, sync, short_backfill, by_webhook
):
    def sync_and_get_statuses():
        woocommerce.deliver_webhooks(drop=not by_webhook)
        sync(minutes=0 if by_webhook else 6)
        return get_statuses()

    connect_store(merchant, woocommerce)
    sync()
    draft, trashed = (
        create_sale(woocommerce, status_override="checkout-draft"),
        create_sale(woocommerce),
    )
    assert sync_and_get_statuses() == {trashed.id: "ready_to_ship"}

    woocommerce.set_status(draft, None)
    woocommerce.set_status(trashed, "trash")
    assert sync_and_get_statuses() == {draft.id: "ready_to_ship", trashed.id: "cancelled"}

    woocommerce.set_status(draft, "em-producao")
    woocommerce.set_status(trashed, None)
    assert sync_and_get_statuses() == {draft.id: "unknown", trashed.id: "ready_to_ship"}


def test_it_accepts_the_unsigned_ping(merchant, woocommerce, anonymous_client):
    connect_store(merchant, woocommerce)

    assert (
        anonymous_client.post(
            get_path_and_query(woocommerce.webhook_url), data="webhook_id=3"
        ).status_code
        == 200
    )
    assert anonymous_client.post("/webhooks/woocommerce", data="webhook_id=3").status_code == 403


def test_support_does_not_see_the_webhook_secret(merchant, woocommerce, monkeypatch):
    connection = connect_store(merchant, woocommerce)
    monkeypatch.setattr(views, "get_viewer", lambda: SimpleNamespace(is_support=True))

    page = merchant.client.get(f"/connections/{connection.id}/webhooks")

    assert "Only the merchant can see this" in page.page_text
    assert woocommerce.webhook_secret not in page.text
    assert connection.webhook_key not in page.text


def test_it_tolerates_dropped_headers_php_warnings_and_challenges(
    merchant, woocommerce, woocommerce_storefront, sync, short_backfill
):
    woocommerce.drops_authorization = True
    woocommerce.warning = "<br /><b>Warning</b>: Undefined array key [0] in plugin.php<br />"
    woocommerce_storefront.faults.add("challenge")
    sale, connection = create_sale(woocommerce), connect_store(merchant, woocommerce)
    sync()
    assert (connection.auth_failed_at, connection.last_error) == (None, "http_403")

    woocommerce_storefront.faults.clear()
    sync(minutes=1)
    assert get_statuses() == {sale.id: "ready_to_ship"}


def test_it_reads_taxes_fees_weights_and_renumbered_orders(woocommerce):
    order = store_apis_woocommerce.serialize_order(create_sale(woocommerce, voucher=500))
    order["line_items"][0] |= {"quantity": 0.5, "subtotal_tax": "8.00", "total_tax": "8.00"}
    order["fee_lines"].append({"name": "Embrulho", "total": "3.00"})
    order |= {"prices_include_tax": True, "number": "WEB-7", "date_paid_gmt": None}

    version = orders.parse_order(order)

    assert (version.original_order_id, version.aliases) == ("WEB-7", (str(order["id"]),))
    assert (version.total_cents, version.status, version.paid_at) == (
        7980 + 800 - 500,
        "ready_to_ship",
        None,
    )
    assert [(item.quantity, item.unit_price_cents) for item in version.items] == [(1, 8780)]


@pytest.mark.parametrize(
    ("url", "root"),
    [
        ("http://loja.example/", "https://loja.example"),
        ("https://loja.example/loja/index.php?utm=1", "https://loja.example/loja"),
        ("http://127.0.0.1:81/", "http://127.0.0.1:81"),
    ],
)
def test_it_sends_no_key_in_the_clear_over_the_internet(url, root):
    assert client.get_site_root(url) == root


def test_it_counts_stock_that_variations_share_once(merchant, woocommerce, monkeypatch):
    serialize_variation = store_apis_woocommerce.serialize_variation
    shared = {"manage_stock": "parent", "stock_quantity": 7, "stock_status": "instock"}
    monkeypatch.setattr(
        store_apis_woocommerce,
        "serialize_variation",
        lambda *args: serialize_variation(*args) | shared,
    )

    levels = stock.fetch_stock(connect_store(merchant, woocommerce).seller)

    shirts = [(level.quantity, level.in_stock) for level in levels if "Camiseta" in level.title]
    assert shirts == [(7, True), (None, True), (None, True)]


def test_it_follows_no_cross_host_redirect_with_the_key(serve, woocommerce_storefront):
    moved = serve(redirect(f"{woocommerce_storefront.url}/wp-json/wc/v3/orders"))

    with pytest.raises(TransientError, match="http_302"):
        client.get_resource(client.build_seller(moved, "ck_", "cs_"), "/orders")
    assert woocommerce_storefront.requests_served == 0
