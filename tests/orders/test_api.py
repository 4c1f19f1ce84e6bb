"""The orders API: ingestion, filters, search, totals and pagination."""

from datetime import date, timedelta
from itertools import pairwise
from unittest.mock import ANY

import pytest
from hypothesis import given
from hypothesis import strategies as st
from sqlalchemy import select

from app.accounts.services import update_account
from app.core.db import db
from app.orders import rollups
from app.orders.models import HourTotal
from app.orders.queries import totals
from app.orders.queries.products import query_top_products
from app.orders.queries.totals import query_daily_sales
from app.orders.worker import process_inbox
from app.platforms.types import Address, Buyer, Item, Marketplace, Shipment
from tests.support.orders import NOON, build_order_version, save_orders

ORDER = {
    "marketplace": "shopee",
    "originalOrderId": "2603A1",
    "status": "ready_to_ship",
    "occurredAt": "2026-03-05T15:01:00Z",
    "placedAt": "2026-03-05T15:00:00Z",
    "totalCents": 5990,
    "currency": "BRL",
    "refundedCents": 990,
    "shipBy": "2026-03-06T15:00:00Z",
    "items": [{"sku": None, "title": "Caneca", "quantity": 1, "unitPriceCents": 5990}],
}


def get_orders_json(merchant, path="", **query):
    response = merchant.api.get(f"/api/v1/orders{path}", query_string=query)
    assert response.status_code == 200, response.text
    return response.json


def search_order_numbers(merchant, **query):
    listing = get_orders_json(merchant, **query)
    assert (
        listing["total"]
        == get_orders_json(merchant, "/stats", **query)["total"]
        == len(listing["data"])
    )
    return sorted(order["originalOrderId"] for order in listing["data"])


def test_an_order_reads_back_as_it_was_posted(other_tenant, merchant):
    posted = ORDER | {"buyer": {"name": "Zé"}}
    response = merchant.api.post("/api/v1/orders", json=[posted, posted])
    assert (response.status_code, get_orders_json(merchant)["total"]) == (202, 0)
    process_inbox()
    [row] = get_orders_json(merchant)["data"]
    assert row.items() >= ORDER.items() and row["buyer"]["name"] == "Zé"
    detail = get_orders_json(merchant, f"/{row['id']}")
    assert [change["status"] for change in detail["history"]] == ["ready_to_ship"]
    assert detail["correlationId"] == response.json["correlationId"]
    assert other_tenant.api.get(f"/api/v1/orders/{row['id']}").status_code == 404
    assert (
        search_order_numbers(other_tenant)
        == search_order_numbers(other_tenant, search="caneca")
        == []
    )


def test_a_status_that_we_have_never_seen_is_kept(merchant):
    merchant.api.post("/api/v1/orders", json=[ORDER | {"status": "in_customs"}])
    process_inbox()
    [row] = get_orders_json(merchant)["data"]
    assert (row["status"], row["originalStatus"]) == ("unknown", "in_customs")


@pytest.mark.parametrize(
    "invalid_fields",
    [
        {"marketplace": "ebay"},
        {"originalOrderId": " "},
        {"totalCents": 59.9},
        {"totalCents": -1},
        {"placedAt": "2026-03-05T15:00:00"},
        {"occurredAt": "0001-01-01T00:00:00Z"},
        {"currency": "R$"},
        {"items": [{"title": "x", "quantity": 10**6, "unitPriceCents": 10**13}]},
        {"storeId": 2**62},
    ],
)
def test_bad_input_names_its_field_and_stores_nothing(merchant, invalid_fields):
    response = merchant.api.post("/api/v1/orders", json=[ORDER, ORDER | invalid_fields])
    assert response.status_code in (404, 422)
    assert next(iter(invalid_fields)) in response.json["errors"][0]["field"]
    assert process_inbox() == 0


def test_it_rejects_what_is_not_a_list_of_at_most_1000(merchant):
    for body in ([ORDER] * 1001, ORDER, "x"):
        assert merchant.api.post("/api/v1/orders", json=body).status_code == 422


def test_it_rejects_bad_filters(merchant):
    for name, value in {"from": "soon", "status": "x", "cursor": "x", "limit": 101}.items():
        response = merchant.api.get("/api/v1/orders", query_string={name: value})
        assert (response.status_code, response.json["errors"][0]["field"]) == (422, name)


def test_revenue_excludes_unsold_orders_and_other_currencies(merchant):
    save_orders(
        build_order_version("1", "delivered", refunded_cents=999),
        build_order_version("2", "shipped", marketplace=Marketplace.SHEIN),
        build_order_version("3", "cancelled"),
        build_order_version("4", "pending_payment"),
        build_order_version("5", "returned"),
        build_order_version("6", "unknown"),
        build_order_version("7", "shipped", currency="USD"),
    )
    stats = get_orders_json(merchant, "/stats")
    assert (stats["total"], stats["revenueCents"], stats["averageTicketCents"]) == (7, 9001, 4501)
    assert stats["byMarketplace"] == {"mercadolivre": 6, "shein": 1}
    assert (stats["otherRevenueCents"], stats["unknownCents"]) == ({"USD": 5000}, {"BRL": 5000})
    assert get_orders_json(merchant, "/stats", search="caneca") == stats
    assert search_order_numbers(merchant, marketplace="mercadolivre", status="shipped") == ["7"]


def test_days_are_the_accounts_and_so_are_times_with_no_offset(merchant):
    save_orders(
        *(build_order_version(str(h), placed_at=NOON + timedelta(hours=h)) for h in (0, 11, 12, 40))
    )
    fifth = {"from": "2026-03-05", "to": "2026-03-05"}
    assert search_order_numbers(merchant, **fifth) == ["0", "11"]
    instants = {"from": "2026-03-05T12:00:01-03:00", "to": "2026-03-07T07:00:00Z"}
    assert search_order_numbers(merchant, **instants) == ["11", "12", "40"]
    assert search_order_numbers(
        merchant, **{"from": "0001-01-01", "to": "9999-12-31"}
    ) == search_order_numbers(merchant)
    assert search_order_numbers(merchant, **{"from": "2026-03-07", "to": "2026-03-05"}) == []
    assert search_order_numbers(
        merchant, **{"from": "2026-03-05 23:00", "to": "2026-03-06T03:00:00 00:00"}
    ) == [
        "11",
        "12",
    ]


def test_a_new_time_zone_counts_at_once_and_a_job_moves_the_sums(merchant):
    def query_sale_counts():
        return [day.sales for day in query_daily_sales(date(2026, 3, 5), date(2026, 3, 6))]

    late = {"placed_at": NOON + timedelta(hours=11)}
    save_orders(
        build_order_version("1"), build_order_version("2", **late), build_order_version("3", **late)
    )
    update_account(time_zone="Asia/Tokyo")
    update_account(time_zone="Europe/Lisbon")
    save_orders(build_order_version("3", "cancelled", 1, **late), build_order_version("4", **late))
    for moved, expected in ((1, [3, 0]), (0, [1, 2])):
        assert search_order_numbers(merchant, **{"from": "2026-03-06", "to": "2026-03-06"}) == [
            "2",
            "3",
            "4",
        ]
        assert (query_sale_counts(), rollups.update_time_zones()) == (expected, moved)
    assert [product.units for product in query_top_products(date(2026, 3, 6), None)] == [4]
    hours = db.session.execute(select(HourTotal.day, HourTotal.hour, HourTotal.orders))
    assert sorted(hours) == [(date(2026, 3, 5), 15, 1), (date(2026, 3, 6), 2, 3)]


def test_it_accepts_integral_floats_nulls_blank_filters_and_its_own_output(merchant):
    optional_fields = {
        "originalStatus": "PAID",
        "feesCents": 700,
        "freightCents": 900,
        "carrier": "Sedex",
    }
    posted = ORDER | optional_fields | {"totalCents": 5990.0, "items": None, "buyer": None}
    merchant.api.post("/api/v1/orders", json=[posted])
    process_inbox()
    blanks = dict.fromkeys(("marketplace", "status", "search", "from", "to", "page"), "")
    [row] = get_orders_json(merchant, **blanks)["data"]
    assert row.items() >= (optional_fields | {"totalCents": 5990}).items()
    merchant.api.post("/api/v1/orders", json=[row])
    process_inbox()
    assert get_orders_json(merchant)["data"] == [row | {"confirmedAt": ANY}]


def test_one_or_two_characters_alone_must_begin_a_word(merchant):
    save_orders(
        build_order_version("42", buyer=Buyer(name="Zé Li")),
        build_order_version("142", buyer=Buyer(name="Azevedo")),
    )
    for search in ("zé", "42", "#4", "z li", "z -"):
        assert search_order_numbers(merchant, search=search) == ["42"], search
    assert (
        search_order_numbers(merchant, search="1")
        == search_order_numbers(merchant, search="caneca ze")
        == ["142", "42"]
    )
    assert (
        search_order_numbers(merchant, search="z.")
        == search_order_numbers(merchant, search="z ( [ \\")
        == []
    )


def test_symbols_alone_are_sought_in_the_newest_orders_and_it_says_so(merchant, monkeypatch):
    monkeypatch.setattr("app.orders.queries.filters.MAX_SCANNED_ORDERS", 1)
    save_orders(
        *(build_order_version(str(n), placed_at=NOON + timedelta(hours=n)) for n in range(3))
    )
    assert (
        search_order_numbers(merchant, search="-"),
        get_orders_json(merchant, search="-")["totalCapped"],
    ) == (
        ["1", "2"],
        True,
    )


@given(st.integers(0, 3000), st.integers(0, 3000))
def test_the_roll_ups_of_a_period_hold_each_day_once(start, length):
    pieces = rollups._split_into_spans(start, start + length, rollups.SPAN_DAYS)
    assert [day for _, low, high in pieces for day in range(low, high)] == [
        *range(start, start + length)
    ]
    assert all(low % span == high % span == 0 for span, low, high in pieces)


def test_a_long_period_adds_up(merchant):
    save_orders(
        *(build_order_version(str(n), placed_at=NOON - timedelta(days=n * 7)) for n in range(200))
    )
    period = {"from": date(2023, 1, 2), "to": date(2026, 2, 26)}
    assert get_orders_json(merchant, "/stats", **period)["total"] == 165


def test_one_search_covers_everything_whatever_the_case_and_accents(merchant):
    matching_order = build_order_version(
        "#2000123",
        pack_id="2000999",
        buyer=Buyer(name="JOÃO D'Ávila", document="39053344705", phone="11 91234-5678"),
        address=Address(street="Rua das Acácias, 12", postcode="01310-100"),
        items=(Item(title="Tênis 100% lã", sku="TN_42", quantity=1, unit_price_cents=1),),
        shipment=Shipment(tracking_code="BR123456789BR"),
    )
    save_orders(matching_order, build_order_version("1"))
    searches = "2000123|#2000999|joao d'avila|ávila JOÃO|acacias|tenis|tn_42|br1234|%|_|lã"
    for search in (*searches.split("|"), "390.533.447-05", "(11) 91234-5678", "01310100"):
        assert search_order_numbers(merchant, search=search) == ["#2000123"], search
    for search in ("tn%42", "can_1", "\\", "joao caneca", "'; --"):
        assert search_order_numbers(merchant, search=search) == [], search
    assert len(search_order_numbers(merchant, search=" \x00")) == 2


@pytest.mark.parametrize("search", ["", "caneca"])
def test_pages_and_cursors_show_each_order_once(merchant, monkeypatch, search):
    monkeypatch.setattr(totals, "MAX_SEARCH_MATCHES", 4)
    save_orders(
        *(build_order_version(str(n), placed_at=NOON + timedelta(hours=n // 3)) for n in range(7))
    )
    pages = [get_orders_json(merchant, search=search, limit=2, page=n) for n in range(1, 6)]
    assert [o["originalOrderId"] for page in pages for o in page["data"]] == list("6543210")
    assert (pages[0]["total"], pages[0]["totalCapped"]) == ((4, True) if search else (7, False))
    for page, following in pairwise(pages[:4]):
        by_cursor = get_orders_json(merchant, search=search, limit=2, cursor=page["nextCursor"])
        assert by_cursor["data"] == following["data"]
    assert pages[3]["nextCursor"] is None
