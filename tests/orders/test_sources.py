"""Order sources: seller accounts, spreadsheet series and relayed channels."""

import pytest

from app.connections.models import Connection
from app.core import clock
from app.core.db import db
from app.core.errors import ServiceError
from app.insights.sales_anomalies import sources as anomaly_sources
from app.insights.shipping import select_unshipped_orders
from app.orders import inbox, sources
from app.orders.models import Origin
from app.orders.worker import process_inbox
from app.platforms.types import Marketplace
from tests.orders.test_pages import download_csv_rows, get_texts
from tests.support.orders import NOON, build_order_version, save_orders


def connect_seller(merchant, seller_id, name, marketplace=Marketplace.MERCADOLIVRE):
    connection = Connection(
        account_id=merchant.account.id,
        marketplace=marketplace,
        seller_id=seller_id,
        seller_name=name,
        credentials={},
        synced_at=clock.now(),
    )
    db.session.add(connection)
    sources.register_connection(connection)
    db.session.commit()
    return connection


def sync_orders(connection, *versions):
    inbox.ingest_orders(versions, Origin.POLL, f"connection:{connection.id}")
    db.session.commit()


def get_totals_by_name(merchant):
    """Return each source's (order count, revenue), as the API reports them."""
    totals = {}
    for source in merchant.api.get("/api/v1/order-sources").json["data"]:
        stats = merchant.api.get(f"/api/v1/orders/stats?sourceId={source['id']}").json
        orders = merchant.api.get(f"/api/v1/orders?sourceId={source['id']}").json["data"]
        assert [order["sourceId"] for order in orders] == [source["id"]] * stats["total"]
        totals[source["name"]] = stats["total"], stats["revenueCents"]
    return totals


def test_each_seller_has_its_own_tab_filter_and_sales_watch(merchant):
    first, second = connect_seller(merchant, "1", "ANA"), connect_seller(merchant, "2", "OUTLET")
    sync_orders(first, build_order_version("1"), build_order_version("2"))
    sync_orders(second, build_order_version("3", total_cents=700))
    second.auth_failed_at = clock.now()

    assert get_totals_by_name(merchant) == {
        "Mercado Livre (ANA)": (2, 10_000),
        "Mercado Livre (OUTLET)": (1, 700),
    }
    tabs = merchant.client.get("/orders").page.css("#order-list .tabs a")
    first_url, second_url = (tab.attributes["href"] for tab in tabs[1:])
    assert "not receiving" not in merchant.client.get(first_url).page_text
    for query in ("", "&search=conceicao"):
        response = merchant.client.get(second_url + query)
        assert get_texts(response, ".order-who span") == ["3"]
        assert get_texts(response, "#orders .source-label span") == ["Mercado Livre (OUTLET)"]
        assert "not receiving orders from Mercado Livre (OUTLET)" in response.page_text
        rows = download_csv_rows(merchant.client, second_url.partition("?")[2] + query)
        assert [row["Order number"] for row in rows] == ["3"]
    assert {s.name: s.availability for s in anomaly_sources.list_sources(clock.now())} == {
        "Mercado Livre (ANA)": "live",
        "Mercado Livre (OUTLET)": "stale",
    }


def test_first_seller_takes_over_imported_orders_and_second_claims_its_own(merchant):
    save_orders(*(build_order_version(number, minute=None, as_of=NOON) for number in "12"))
    connect_seller(merchant, "1", "ANA")
    assert get_totals_by_name(merchant) == {"Mercado Livre": (2, 10_000)}
    sync_orders(connect_seller(merchant, "2", "OUTLET"), build_order_version("2", total_cents=7))
    assert get_totals_by_name(merchant) == {
        "Mercado Livre (ANA)": (1, 5000),
        "Mercado Livre (OUTLET)": (1, 7),
    }


def test_each_spreadsheet_series_has_its_own_numbering(merchant):
    row = build_order_version("1", minute=None, marketplace=Marketplace.OTHER)
    for name in ("Feira", "Instagram"):
        save_orders(sources.assign_source(row, sources.create_source(name)))
    assert get_totals_by_name(merchant) == {"Feira": (1, 5000), "Instagram": (1, 5000)}
    with pytest.raises(ServiceError, match="already has this name"):
        sources.create_source(" FEIRA ")


@pytest.mark.parametrize("relay_first", [True, False])
def test_relayed_order_counts_once_with_the_direct_data(merchant, relay_first):
    relay = connect_seller(merchant, "9", "ERP", Marketplace.SHEIN)
    connect_seller(merchant, "1", "ANA")
    seller = connect_seller(merchant, "2", "OUTLET")
    relayed_fields = {"relayed": True, "minute": 90, "total_cents": 1}
    arrivals = [
        (relay, build_order_version("77", channel="ML", **relayed_fields)),
        (seller, build_order_version("5", pack_id="77")),
    ]
    for connection, version in arrivals if relay_first else reversed(arrivals):
        sync_orders(connection, version)
    for channel in ("Balcão", "WhatsApp"):
        other_fields = {"marketplace": Marketplace.OTHER, "channel": channel}
        sync_orders(relay, build_order_version("1", **other_fields, **relayed_fields))

    assert {name: totals for name, totals in get_totals_by_name(merchant).items() if totals[0]} == {
        "Mercado Livre (OUTLET)": (1, 5000),
        "Balcão": (1, 1),
        "WhatsApp": (1, 1),
    }
    assert sources.list_sources()[-1].connections == [relay]


def test_api_accepts_only_the_accounts_own_source(merchant, other_tenant):
    with other_tenant.enter_scope():
        foreign_id = sources.create_source("Feira").id
        db.session.commit()
    own_id = sources.create_source("Balcão").id
    db.session.commit()
    order = {"marketplace": "other", "originalOrderId": "1", "status": "shipped", "totalCents": 9}
    order |= {"occurredAt": NOON.isoformat(), "placedAt": NOON.isoformat(), "currency": "BRL"}
    for fields, expected_status in (
        ({"sourceId": foreign_id}, 404),
        ({"sourceId": own_id, "marketplace": "shopee"}, 404),
        ({"sourceId": own_id}, 202),
    ):
        assert (
            merchant.api.post("/api/v1/orders", json=[order | fields]).status_code
            == expected_status
        )
    process_inbox()
    assert get_totals_by_name(merchant) == {"Balcão": (1, 9)}
    assert merchant.api.get(f"/api/v1/orders?sourceId={foreign_id}").status_code == 404
    assert merchant.client.get(f"/orders/export.csv?source={foreign_id}").status_code == 422


def test_order_on_hold_is_not_listed_to_ship(merchant):
    [saved] = save_orders(build_order_version(do_not_ship=True))
    assert not db.session.scalars(select_unshipped_orders()).all()
    assert "on hold" in merchant.client.get(f"/orders/{saved.order_id}").page_text
