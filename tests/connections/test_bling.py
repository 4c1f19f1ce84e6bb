"""Bling: authorization, convergence, and counting a sale once across Bling, files and platforms."""

import random
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from app.connections import throttling
from app.connections.adapter_calls import call_adapter
from app.connections.services import select_connections
from app.core import clock
from app.core.db import db
from app.core.http.errors import RateLimitedError
from app.core.tenancy import select_for_account
from app.demo.simulators.marketplaces.base import CATALOG, Customer, Line
from app.demo.simulators.marketplaces.bling import CHANNEL_IDS, BlingSimulator, Origin
from app.insights.sales_anomalies import sources as sales_sources
from app.orders import payloads, sources
from app.orders.models import Order
from app.platforms.bling import classification, orders
from app.platforms.registry import ADAPTERS
from app.platforms.spreadsheets.parser import ParseOptions, parse_upload
from tests.connections.stores.conftest import shopify  # noqa: F401
from tests.connections.stores.helpers import connect_store, create_sale, get_path_and_query
from tests.orders.imports.helpers import import_file, query_revenue
from tests.orders.sync.test_convergence import (
    EXPECTED_STATUSES,
    STATE_TRANSITIONS,
    create_random_sale,
)
from tests.support.marketplaces import connect_marketplace, get_orders_by_number

CHANNEL_NUMBERS = {
    "MercadoLivre": ("mercadolivre", "2000000000000{:03}"),
    "Amazon": ("amazon", "701-0000000-0000{:03}"),
    "IntegraCommerce": ("magalu", "LU-1000000000000{:03}"),
    "TikTok": ("tiktokshop", "580000000000000{:03}"),
    "LojaIntegrada": ("other", "9{:03}"),
}


@pytest.fixture
def bling(start_marketplace, site_url):
    simulator = start_marketplace(BlingSimulator())
    simulator.return_url = f"{site_url}/connections/bling/return"
    return simulator


def submit_private_app(merchant, bling):
    keys = {"client_id": bling.app_id, "client_secret": bling.app_secret}
    authorization_url = merchant.client.post("/connections/bling/app", data=keys).location
    return_path = get_path_and_query(bling.submit_authorization(authorization_url))
    return merchant.client.get(return_path, follow_redirects=True)


def connect_bling(merchant, bling):
    submit_private_app(merchant, bling)
    connection = db.session.scalars(select_connections().filter_by(marketplace="bling")).one()
    page = merchant.client.get(f"/connections/{connection.id}/app-webhooks").page
    bling.webhook_url = page.css_first(".copy code").text()
    return connection


def list_orders():
    db.session.expire_all()
    return db.session.scalars(select_for_account(Order)).all()


def build_payload(**changes):
    simulator = BlingSimulator()
    order = simulator.handle_order(simulator.create_sale(Line(CATALOG[1], 3)).id)["data"]
    payload = {
        "company_id": "1",
        "fetched_at": clock.now().isoformat(),
        "channel": None,
        "status": None,
    }
    return payload | {"order": order | changes}


def test_it_converges_through_every_fault(merchant, bling, sync):
    rng, identities = random.Random(7), {}

    def create_channel_sale(**details):
        sale = create_random_sale(bling, rng, **details)
        channel_type = list(CHANNEL_NUMBERS)[len(identities) % len(CHANNEL_NUMBERS)]
        marketplace, template = CHANNEL_NUMBERS[channel_type]
        number = template.format(sale.serial)
        bling.origins[sale.id] = Origin(CHANNEL_IDS[channel_type], number)
        identities[sale.id] = (
            marketplace,
            str(sale.serial // 10) if marketplace == "other" else number,
        )

    for days, stage in [(89, "delivered"), (45, "cancelled"), (14, "returned"), (1, "paid")]:
        create_channel_sale(stage=stage, at=clock.now() - timedelta(days=days))
    bling.outbox.clear()
    connection = connect_bling(merchant, bling)
    assert (connection.backfill_percent, sources.list_sources()) == (0, [])
    bling.failure_rate = 0.15
    for _ in range(3):
        for sale in bling.list_sales():
            if sale.stage in STATE_TRANSITIONS and rng.random() < 0.7:
                bling.advance_sale(sale, rng.choice(STATE_TRANSITIONS[sale.stage]))
        for stage in ("unpaid", "paid"):
            create_channel_sale(stage=stage)
        assert set(bling.deliver_webhooks(drop=0.4, repeat=0.4, reorder=True)) == {200}
        sync(seconds=20)
        bling.expire_tokens()
    bling.failure_rate = 0
    sync.skip(hours=7)
    sync()

    statuses = EXPECTED_STATUSES | {"packed": "ready_to_ship"}
    assert {
        (o.marketplace, o.original_order_id): (o.status, o.total_cents) for o in list_orders()
    } == {identities[sale.id]: (statuses[sale.stage], sale.total) for sale in bling.list_sales()}
    assert (connection.status, connection.backfill_percent) == ("active", None)
    assert bling.refresh_count >= 3
    assert [source.name for source in sources.list_sources()] == [
        "Mercado Livre",
        "Amazon",
        "Magalu",
        "TikTok Shop",
        "Loja do atacado",
    ]
    # Orders have no time of day, so an hourly model would report a gap every night.
    assert {source.availability for source in sales_sources.list_sources(clock.now())} == {
        "dates_only"
    }


@pytest.mark.usefixtures("short_backfill")
@pytest.mark.parametrize(
    "arrival_order",
    ["bling export direct", "export direct bling", "direct bling export"],
)
def test_the_same_sales_count_once_with_the_direct_data(
    merchant,
    bling,
    shopee,
    shopify,  # noqa: F811
    sync,
    arrival_order,
):
    bling.channels[CHANNEL_IDS["Shopee"]] = ("Loja laranja", "Shopee")  # a name that proves nothing
    direct_sales = [
        shopee.create_sale(Line(CATALOG[0], 2, 333), voucher=500),
        create_sale(shopify),
        create_sale(shopify),
    ]
    copies = [
        bling.import_sale(direct_sales[0], "Shopee"),
        bling.import_sale(direct_sales[1], "Shopify"),
        bling.import_sale(
            direct_sales[2], "Shopify", str(shopify.get_order_number(direct_sales[2]))
        ),
    ]
    for copy in copies:
        copy.voucher += 7  # Bling's total can differ from the channel's
    # The second has the number of a Shopify order, but another buyer and total.
    bling_only_sales = [
        bling.create_sale(),
        bling.create_sale(customer=Customer("Zoé", "Inventada")),
        bling.create_sale(),
    ]
    bling.origins[bling_only_sales[1].id] = Origin(CHANNEL_IDS["LojaIntegrada"], "1001")
    bling.origins[bling_only_sales[2].id] = Origin(
        CHANNEL_IDS["IntegraCommerce"], "LU-1000000000000001", 800
    )
    steps = {
        "bling": lambda: connect_bling(merchant, bling),
        "export": lambda: import_file(merchant, bling.render_export()),
        "direct": lambda: (
            connect_store(merchant, shopify),
            connect_marketplace(merchant, shopee),
        ),
    }

    for name in arrival_order.split():
        steps[name]()
        sync()
        assert len(list_orders()) == (
            3 if arrival_order.startswith(name) and name == "direct" else 6
        )
    for copy in copies:
        bling.advance_sale(copy, "cancelled")
    bling.deliver_webhooks()
    sync()

    expected_cents = sum(sale.total for sale in direct_sales + bling_only_sales)
    assert (len(list_orders()), query_revenue()) == (6, expected_cents)
    stats = merchant.api.get("/api/v1/orders/stats").json
    assert stats["revenueCents"] == expected_cents
    assert sorted(source.name for source in sources.list_sources()) == [
        "Bling",
        "Loja do atacado",
        "Magalu",
        "Shopee",
        "Shopify",
    ]
    magalu_order = get_orders_by_number()["LU-1000000000000001"]
    assert (magalu_order.fees_cents, magalu_order.net_cents, magalu_order.net_estimated) == (
        800,
        4190,
        True,
    )


def test_refetches_reversals_and_deletions(merchant, bling, sync):
    """A sale is dated at midnight, so by evening `short_backfill` would ignore its deletion."""
    reverted, deleted, unchanged = (bling.create_sale() for _ in range(3))
    bling.create_sale(status_override="21")  # a draft
    bling.origins[deleted.id] = Origin(CHANNEL_IDS["Amazon"], "701-0000000-0000001")
    connect_bling(merchant, bling)
    sync(minutes=6)

    bling.advance_sale(reverted, "cancelled")
    bling.delete_sale(deleted)
    bling.deliver_webhooks()
    sync(minutes=2)
    assert [order.status for order in list_orders()].count("cancelled") == 2
    bling.advance_sale(reverted, "paid")  # with no webhook
    sync(minutes=6)

    stored = get_orders_by_number()
    assert {number: order.status for number, order in stored.items()} == {
        "1": "ready_to_ship",
        "701-0000000-0000001": "cancelled",
        "3": "ready_to_ship",
    }
    assert len(payloads.decode_versions(stored[str(unchanged.serial // 10)].versions)) == 1


def test_a_change_after_the_clock_is_set_back_outranks_earlier_fetches(
    merchant, bling, sync, short_backfill
):
    connect_bling(merchant, bling)
    sync()
    sale = bling.create_sale()
    for stage, hours in (("shipped", 3), ("cancelled", -3)):
        bling.advance_sale(sale, stage)
        sync.skip(hours=hours)
        bling.deliver_webhooks()
        sync()
        assert [order.status for order in list_orders()] == [stage]


def test_the_operators_app_connects_and_reads_sold_out_stock(
    merchant, bling, configure, sync, short_backfill
):
    configure(LOJAVIVA_BLING_CLIENT_ID=bling.app_id, LOJAVIVA_BLING_CLIENT_SECRET=bling.app_secret)
    bling.stock |= {"CAN-CER": 0, "CAM-LINHO-P": -2}
    connection = connect_marketplace(merchant, bling)
    bling.create_sale()
    assert bling.deliver_webhooks() == [200]
    bling.app_secret = "another"
    bling.create_sale()
    assert bling.deliver_webhooks() == [403]

    levels = call_adapter(connection.id, lambda adapter, seller: adapter.fetch_stock(seller))

    assert len(levels) == sum(len(product.list_variants()) for product in CATALOG)
    assert {level.sku for level in levels if not level.in_stock} == {"CAN-CER", "CAM-LINHO-P"}


def test_a_missing_scope_is_reported_on_connecting(merchant, bling):
    bling.denied_endpoints.add("products")
    assert "lacks a permission" in submit_private_app(merchant, bling).page_text
    assert not db.session.scalars(select_connections()).all()


def test_concurrent_calls_share_one_request_interval(app, merchant, bling, configure):
    connection = connect_bling(merchant, bling)
    configure(LOJAVIVA_BLING_REQUEST_INTERVAL_MS="150")
    adapter, seller_id, started_at = connection.adapter, connection.seller_id, time.monotonic()

    def wait_for_slot(_index):
        with app.app_context():
            throttling.wait_for_request_slot(adapter, seller_id)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(wait_for_slot, range(3)))
    call_adapter(connection.id, lambda adapter, seller: adapter.fetch_orders(seller, ["1"]))

    assert time.monotonic() - started_at >= 3 * 0.15


def test_token_requests_are_limited_over_the_installation_and_per_account(app):
    for account_id, allowed_count in [(1, 3), (2, 3), (None, 3)]:
        for _ in range(allowed_count):
            throttling.consume_token_request(ADAPTERS["bling"], account_id)
        with pytest.raises(RateLimitedError):
            throttling.consume_token_request(ADAPTERS["bling"], account_id)


@pytest.mark.parametrize(
    ("name", "parent_id", "expected_status"),
    [
        ("Extraviado", 9, "unknown"),
        ("Aguardando boleto", 6, "unknown"),
        ("Cancelamento solicitado", 6, "unknown"),
        ("Fraude", 12, "cancelled"),
        ("Entregue", 9, "delivered"),
    ],
)
def test_a_custom_status_is_not_guessed(name, parent_id, expected_status):
    payload = build_payload(situacao={"id": 900}) | {
        "status": {"nome": name, "idHerdado": parent_id}
    }
    version = orders.parse_order(payload)
    assert (version.status, version.original_status) == (expected_status, name)


def test_amounts_with_a_percentage_discount_and_a_fractional_quantity():
    items = [
        {"descricao": "Café", "quantidade": 1.5, "valor": 39.99},
        {"descricao": "Filtro", "quantidade": 3, "valor": 3.3333},
    ]
    version = orders.parse_order(
        build_payload(itens=items, desconto={"valor": 10, "unidade": "PERCENTUAL"})
    )
    assert (version.total_cents, version.fees_cents, version.seller_freight_cents) == (
        6299,
        None,
        None,
    )
    assert [(item.quantity, item.unit_price_cents) for item in version.items] == [
        (1, 5999),
        (3, 333),
    ]


@pytest.mark.parametrize(
    ("name", "number", "expected_marketplace"),
    [
        ("ML Clássico", "2000000000000001", "mercadolivre"),
        ("Loja 2", "2000000000000001", None),
        ("Amazonas Café", "1234", None),
        ("Shopee", "", None),
    ],
)
def test_an_exported_channel_needs_both_its_name_and_its_number_format(
    name, number, expected_marketplace
):
    assert classification.find_marketplace_by_name(name, number) == expected_marketplace


def test_an_exported_order_with_a_rounded_channel_number_is_rejected():
    simulator = BlingSimulator()
    damaged, _intact = (
        simulator.create_sale(),
        simulator.create_sale(*map(Line, CATALOG[:2]), voucher=100),
    )
    simulator.create_sale(status_override="21")
    simulator.origins[damaged.id] = Origin(CHANNEL_IDS["MercadoLivre"], "2,00001E+15")

    result = parse_upload(simulator.render_export(), ParseOptions())

    assert [parsed.order.total_cents for parsed in result.orders] == [14990 + 4990 - 100]
    assert [details.column for details in result.rejected_rows] == ["N° do Pedido na Loja Virtual"]
