"""Amazon and TikTok Shop, from their simulators through the sync. The sales are invented."""

from datetime import timedelta

import pytest
from sqlalchemy import text

from app.connections.adapter_calls import call_adapter
from app.connections.services import select_connections
from app.core import clock
from app.core.db import db
from app.core.http.errors import (
    PermanentError,
    RateLimitedError,
    TransientError,
    UnauthorizedError,
)
from app.demo.scenarios.amazon_and_tiktokshop import build_health_buttons
from app.demo.simulators.marketplaces import amazon as amazon_api
from app.demo.simulators.marketplaces import tiktokshop as tiktokshop_api
from app.demo.simulators.marketplaces.base import CATALOG, Line
from app.platforms.amazon import stock as amazon_stock
from app.platforms.amazon.orders import INCLUDED_DATA
from app.platforms.registry import ADAPTERS
from app.platforms.tiktokshop.client import compute_signature
from tests.orders.imports.helpers import import_file
from tests.orders.imports.test_api_parity import get_order_stats
from tests.stock.conftest import list_incidents
from tests.stock.test_health import list_open_kinds
from tests.support.marketplaces import connect_marketplace, get_orders_by_number
from tests.support.stock import fetch_due_stock

SHIRT, MUG, BAG = CATALOG[:3]
FEES = {"amazon": 4990 * 2 * 12 // 100 + 150, "tiktokshop": 4990 * 2 * 6 // 100 + 200}
OPTIONAL_ENDPOINTS = {"transactions", "returns", "settlement", "estimates", "warehouse"}


@pytest.fixture(params=["amazon", "tiktokshop"])
def simulator(request, short_backfill):
    return request.getfixturevalue(request.param)


def get_hours_ago(hours):
    return clock.now() - timedelta(hours=hours)


def fetch_levels(connection):
    levels = call_adapter(connection.id, lambda adapter, seller: adapter.fetch_stock(seller))
    return {level.sku: level for level in levels}


def render_amazon_export(sales):
    statuses = {"unpaid": "Pending", "paid": "Unshipped", "cancelled": "Cancelled"}
    rows = [
        "amazon-order-id|purchase-date|order-status|sku|quantity|item-price"
        "|item-promotion-discount|shipping-price|ship-promotion-discount"
    ]
    for sale in sales:
        for index, line in enumerate(sale.lines):
            discount = line.discount * line.quantity + (0 if index else sale.voucher)
            freight = (0, 0) if index else (sale.freight + 200, 200)
            amounts = (
                f"{c / 100:.2f}" for c in (line.product.price * line.quantity, discount, *freight)
            )
            cells = sale.id, sale.placed_at.isoformat(), statuses.get(sale.stage, "Shipped")
            rows.append("|".join(map(str, (*cells, line.sku, line.quantity, *amounts))))
    return "\n".join(rows).replace("|", "\t").encode()


def render_tiktokshop_export(sales):
    statuses = {"unpaid": "Unpaid", "paid": "To ship", "cancelled": "Canceled"}
    rows = [
        "Order ID;Order Status;Created Time;Seller SKU;Quantity;Sku Quantity of return;"
        "SKU Platform Discount;SKU Subtotal After Discount;Order Refund Amount;"
        "Shipping Fee After Discount"
    ]
    for sale in sales:
        refund = tiktokshop_api.serialize_refund(sale)["refund_amount"]["refund_total"]
        for line in sale.lines:
            discount = tiktokshop_api.PLATFORM_DISCOUNT_CENTS * line.quantity
            voucher = sale.voucher if line is sale.lines[-1] else 0
            amounts = discount / 100, (line.price * line.quantity - discount - voucher) / 100
            cells = sale.id, statuses.get(sale.stage, "Completed"), sale.placed_at.isoformat()
            counts = line.quantity, line.refunded
            rows.append(
                ";".join(
                    map(str, (*cells, line.sku, *counts, *amounts, refund, sale.freight / 100))
                )
            )
    return "\n".join(rows).encode()


def test_connection_and_export_count_once_with_equal_amounts(
    merchant, other_tenant, simulator, sync
):
    details = {"at": get_hours_ago(5), "voucher": 777}
    for stage in ("unpaid", "paid", "delivered", "cancelled"):
        simulator.create_sale(Line(MUG, 3, discount=333), Line(BAG), stage=stage, **details)
    if simulator.slug == "tiktokshop":  # Amazon's export has no refunds
        simulator.create_sale(Line(SHIRT, 3, 1499, 1), Line(BAG), stage="delivered", **details)
        simulator.create_sale(Line(BAG, 2), stage="returned", **details)
    sales, simulator.max_page_size = simulator.list_sales(), 3
    render_export = render_amazon_export if simulator.slug == "amazon" else render_tiktokshop_export
    connect_marketplace(merchant, simulator)
    sync()

    api_stats = get_order_stats(merchant)
    revenue = sum(s.total - s.refunded for s in sales if s.stage in ("paid", "delivered"))
    assert api_stats == (revenue, len(sales), {sale.id: sale.total for sale in sales})
    import_file(other_tenant, render_export(sales))
    assert get_order_stats(other_tenant) == api_stats
    job = import_file(merchant, render_export(sales))
    assert (job["new"], job["refused"], get_order_stats(merchant)) == (0, 0, api_stats)
    for tenant in (merchant, other_tenant):
        orders = tenant.api.get("/api/v1/orders").json["data"]
        assert {order["freightCents"] for order in orders} == {1890}


def test_payouts_and_refunds_arrive_without_an_order_update(merchant, simulator, sync):
    sale = simulator.create_sale(
        Line(MUG, 2), at=get_hours_ago(30), stage="delivered", seller_freight=700
    )
    connect_marketplace(merchant, simulator)
    sync()
    order, net = get_orders_by_number()[sale.id], 9980 - FEES[simulator.slug] - 700
    amounts = order.fees_cents, order.seller_freight_cents, order.net_cents
    assert (*amounts, order.net_estimated) == (FEES[simulator.slug], 700, net, True)
    release_at = order.release_at
    assert timedelta(days=7) <= release_at - sale.updated_at <= timedelta(days=8)
    assert (order.buyer.name, order.address.street) == ("Conceição Exemplo", "Rua Inventada, 10")

    simulator.refund_unit(sale)
    sync.skip(minutes=6)
    sync()
    assert (order.refunded_cents, order.net_cents) == (4990, net - 4990)

    sync.skip(days=10)
    sync()
    assert (order.net_cents, order.net_estimated) == (net - 4990, False)
    assert (order.release_at, simulator.refresh_count) == (release_at, 1)


def test_missing_optional_permissions_leave_the_net_unknown(merchant, simulator, sync):
    simulator.denied_endpoints = set(OPTIONAL_ENDPOINTS)
    sale = simulator.create_sale(at=get_hours_ago(5), stage="delivered")
    connection = connect_marketplace(merchant, simulator)
    sync()
    order = get_orders_by_number()[sale.id]
    assert (connection.status, order.total_cents, order.net_cents) == ("active", 4990, None)

    simulator.denied_endpoints.add("search")
    sync(minutes=6)
    assert connection.status == "needs_reconnect"


def test_each_demo_warning_opens_once_and_resolves(
    merchant, amazon, tiktokshop, short_backfill, sync
):
    def fetch_after(minutes):
        db.session.commit()
        sync()
        sync.skip(minutes=minutes)
        fetch_due_stock("amazon", "tiktokshop")

    tiktokshop.create_sale()
    for simulator in (amazon, tiktokshop):
        connect_marketplace(merchant, simulator)
    fetch_due_stock("amazon", "tiktokshop")
    *buttons, reset = build_health_buttons(amazon, tiktokshop)
    tiktokshop.moderations["BOL-PALHA"] = "Marca sem autorização"
    fetch_after(15)
    assert "“Marca sem autorização”" in list_incidents("listing")[0].cause["en"]
    tiktokshop.moderations.clear()
    fetch_after(15)
    for button in buttons:
        button.action()
    fetch_after(60)
    expected = ["claim", "connection", "listing", "marketplace", "penalty", "price", "reputation"]
    assert list_open_kinds() == expected
    assert "texto sobreposto" in list_incidents("listing")[1].cause["en"]
    assert "3.6%, and the limit is 4%" in list_incidents("reputation")[0].cause["en"]
    reset.action()
    fetch_after(60)
    assert (list_open_kinds(), amazon.calls["report_request"]) == ([], 1)
    assert [len(list_incidents(kind)) for kind in expected] == [1, 1, 2, 1, 1, 1, 1]


class TestAmazon:
    def test_a_throttled_backfill_delays_neither_new_orders_nor_stock(
        self, merchant, amazon, sync, monkeypatch
    ):
        monkeypatch.setitem(amazon_api.USAGE_PLANS, "search", (0.0056, 6))  # 7 are needed
        old_sale = amazon.create_sale(at=get_hours_ago(24 * 89), stage="cancelled")
        connection = connect_marketplace(merchant, amazon)
        sync()
        assert amazon.throttled_count == 1 and 0 < connection.backfill_percent < 99
        assert len(fetch_levels(connection)) == 11
        sale = amazon.create_sale()
        sync(minutes=6)
        assert list(get_orders_by_number()) == [sale.id]

        sync(minutes=5)
        assert old_sale.id in get_orders_by_number()
        assert (connection.backfill_percent, amazon.throttled_count) == (None, 1)

    def test_throttled_fetches_wait_for_their_quota(
        self, merchant, amazon, short_backfill, sync, monkeypatch
    ):
        monkeypatch.setitem(amazon_api.USAGE_PLANS, "order", (0.5, 2))
        for _ in range(5):
            amazon.create_sale(at=get_hours_ago(30), stage="cancelled")
        connection = connect_marketplace(merchant, amazon)
        sync()
        assert (connection.cooldown_until, amazon.throttled_count) == (None, 1)
        sync(seconds=41)
        assert (len(get_orders_by_number()), amazon.throttled_count) == (5, 2)

    def test_stock_is_read_past_the_search_cap_and_from_the_warehouse(
        self, merchant, amazon, monkeypatch
    ):
        monkeypatch.setattr(amazon_stock, "MAX_SEARCH_RESULTS", 6)
        amazon.max_listing_results, amazon.warehouse_skus = 6, {"CAN-CER"}
        amazon.stock["CAN-CER"], connection = 7, connect_marketplace(merchant, amazon)
        levels = fetch_levels(connection)
        assert (len(levels), levels["CAN-CER"].quantity) == (11, 7)
        assert levels["CAM-LINHO-M"].listing_id == "CAM-LINHO"

        amazon.denied_endpoints.add("warehouse")
        level = fetch_levels(connection)["CAN-CER"]
        assert (level.quantity, level.in_stock) == (None, True)
        monkeypatch.setattr(amazon_stock, "MAX_SEARCH_RESULTS", 3)
        amazon.max_listing_results, amazon.has_rate_limits = 3, False
        with pytest.raises(PermanentError, match="listing_too_long"):
            fetch_levels(connection)

    def test_an_own_app_is_checked_and_must_replace_its_secret(
        self, merchant, amazon, configure, short_backfill, sync
    ):
        def submit(**changes):
            response = merchant.client.post("/connections/amazon/app", data=keys | changes)
            return response.page_text if response.status_code == 422 else None

        configure(LOJAVIVA_AMAZON_CLIENT_ID="", LOJAVIVA_AMAZON_CLIENT_SECRET="")
        keys = {"client_id": amazon.app_id, "client_secret": amazon.app_secret} | {
            "refresh_token": amazon.create_tokens()["refresh_token"],
            "seller_id": amazon.seller_id.lower(),
        }
        assert "did not accept these keys" in submit(client_secret="wrong")
        assert "did not accept the refresh token" in submit(refresh_token="wrong")
        assert "is not that of the account" in submit(seller_id="A2OTHERSELLER")
        amazon.denied_endpoints.add("search")
        assert "lacks a role" in submit()
        amazon.denied_endpoints.clear()
        assert submit() is None
        connection = db.session.scalars(select_connections()).one()
        stored = db.session.scalar(text("SELECT credentials || app_keys FROM connections"))
        assert keys["refresh_token"].encode() not in stored

        sync.skip(days=174)
        sync()
        assert (connection.name, connection.status) == ("Amazon (Ateliê Exemplo)", "active")
        assert "before access ends" in list_incidents("connection")[0].title["en"]
        amazon.is_secret_expired = True
        sync(minutes=6)
        assert connection.status == "needs_reconnect"

    def test_the_operators_expired_secret_needs_no_reconnection(self, merchant, amazon):
        connection, amazon.is_secret_expired = connect_marketplace(merchant, amazon), True
        with pytest.raises(TransientError, match="client_secret_expired"):
            fetch_levels(connection)

    def test_it_parses_unpriced_cancelled_and_foreign_lines(self):
        def parse_order():
            return ADAPTERS["amazon"].parse_order({"order": order, "transactions": []})

        sale = amazon_api.AmazonSimulator().create_sale(Line(MUG, 2, discount=90), Line(BAG))
        order = amazon_api.serialize_order(sale, INCLUDED_DATA)
        mug, bag = order["orderItems"]
        bag["cancellation"] = {"cancellationRequest": {"requester": "BUYER"}}
        assert (parse_order().total_cents, parse_order().shipment.ship_by) == (22700, sale.ship_by)
        bag["cancellation"] = {"cancellationExecution": {"cancelledBy": "MERCHANT"}}
        discount = {"type": "DISCOUNT", "subtotal": {"amount": "1.80"}}  # unsigned, no details
        mug["proceeds"]["breakdowns"][-1] = discount
        assert parse_order().total_cents == 9800
        bag["fulfillment"] = {"quantityFulfilled": 1}
        assert parse_order().total_cents == 22700
        del mug["proceeds"]
        with pytest.raises(KeyError):
            parse_order()
        order["fulfillment"]["fulfillmentStatus"] = "PENDING"
        assert (parse_order().status, parse_order().total_cents) == ("pending_payment", None)
        order["salesChannel"]["channelName"] = "NON_AMAZON"
        assert parse_order() is None


class TestTikTokShop:
    def test_it_signs_the_documented_example(self):
        query = {"timestamp": 1623812664, "app_key": "29a39d"}
        assert compute_signature("e59af819cc", "/authorization/202309/shops", query, b"") == (
            "b596b73e0cc6de07ac26f036364178ab16b0a907af13d43f0a0cd2345f582dc8"
        )

    def test_it_classifies_errors_sent_with_http_200(self, merchant, tiktokshop):
        seller = connect_marketplace(merchant, tiktokshop).seller
        for tiktokshop.forced_error, error_class in {
            (36009002, "Too many requests."): RateLimitedError,
            (10002014, "Failed to get orders."): TransientError,
            (36009033, "The IP address is not allowed."): TransientError,
            (36009004, "Invalid app_key."): TransientError,
            (36009004, "Invalid x-tts-access-token."): UnauthorizedError,
            (36009004, "Invalid page_size."): PermanentError,
        }.items():
            with pytest.raises(error_class) as raised:
                ADAPTERS["tiktokshop"].fetch_stock(seller)
            assert raised.type is error_class

    def test_an_own_app_receives_signed_webhooks(
        self, merchant, tiktokshop, configure, short_backfill, sync, anonymous_client
    ):
        configure(LOJAVIVA_TIKTOKSHOP_APP_KEY="", LOJAVIVA_TIKTOKSHOP_APP_SECRET="")
        keys = {"app_key": tiktokshop.app_id, "app_secret": tiktokshop.app_secret}
        keys["service_id"] = tiktokshop.service_id
        consent_url = merchant.client.post("/connections/tiktokshop/app", data=keys).location
        query = tiktokshop.submit_authorization(consent_url).partition("?")[2]
        merchant.client.get(f"/connections/tiktokshop/return?{query}")
        connection = db.session.scalars(select_connections()).one()
        sync()
        assert tiktokshop.webhook_url.endswith(connection.webhook_key)

        sale, path = tiktokshop.create_sale(), f"/webhooks/tiktokshop/{connection.webhook_key}"
        webhook = tiktokshop.build_webhook("order", sale)
        assert anonymous_client.post(path, **webhook | {"data": "{}"}).status_code == 403
        assert anonymous_client.post(path, **webhook).status_code == 200
        sync()
        assert get_orders_by_number()[sale.id].ship_by == sale.ship_by

        tiktokshop.revoke_access()
        anonymous_client.post(path, **tiktokshop.build_event(6))
        sync()
        assert (connection.status, len(tiktokshop.subscriptions)) == ("needs_reconnect", 6)
