"""What the seller receives: its derivation, the fee rate, and agreement of every output."""

import io
from datetime import datetime, timedelta
from decimal import Decimal

import pytest
import time_machine
from hypothesis import given, settings
from hypothesis import strategies as st
from python_calamine import CalamineWorkbook

from app.accounts.services import update_account
from app.orders import rollups, sources
from app.orders.payouts import compute_payout
from app.orders.queries.filters import OrderFilters, get_period_start
from app.orders.queries.totals import query_release_schedule, summarize_orders
from app.orders.source_settings import apply_source_settings
from app.orders.statement import LINE_SPECS
from app.orders.worker import process_inbox
from app.platforms.types import Marketplace, OrderStatus
from tests.orders.test_order_independence import reset_orders
from tests.orders.test_pages import MARCH, download_csv_rows, get_texts
from tests.support.orders import NOON, build_order_version, save_orders


@pytest.mark.parametrize(
    ("fields", "fee_basis_points", "expected"),
    [
        ({}, None, (None, None, False)),
        ({"seller_freight_cents": 900}, None, (None, None, False)),
        ({"fees_cents": 600}, None, (600, 4400, True)),
        ({"fees_cents": 0, "seller_freight_cents": 0}, 500, (0, 5000, False)),
        (
            {"fees_cents": 600, "seller_freight_cents": 900, "refunded_cents": 1000},
            None,
            (600, 2500, False),
        ),
        ({"fees_cents": 600, "net_cents": 4000}, None, (600, 4000, False)),
        ({"net_cents": 4000}, 500, (None, 4000, False)),
        ({}, 499, (250, 4750, True)),
        ({"status": "cancelled", "fees_cents": 600}, None, (600, None, False)),
    ],
)
def test_payout_is_the_own_figure_or_derived_or_unknown(fields, fee_basis_points, expected):
    assert compute_payout(build_order_version(**fields), fee_basis_points)[:3] == expected


def to_cents(value):
    return None if value == "" else round(Decimal(str(value).replace(",", ".")) * 100)


def get_page_statement(client, path):
    """Return each line's cents, with deductions positive. An unknown amount is None."""
    lines = dict.fromkeys(LINE_SPECS, 0)
    for node in client.get(path).page.css("[data-line]"):
        name, text = node.attributes["data-line"], node.css_first("dd").text()
        sign = 1 if LINE_SPECS[name].is_subtotal else -1
        amount = text.replace("R$", "").replace(",", "")
        lines[name] = None if text == "Not known" else sign * to_cents(amount)
    return lines


def read_workbook(data):
    book = CalamineWorkbook.from_filelike(io.BytesIO(data))
    tables = (
        book.get_sheet_by_name(name, load_merged_cells=False).to_python()
        for name in ("Summary", "Orders")
    )
    return [[dict(zip(table[0], row, strict=True)) for row in table[1:]] for table in tables]


def sum_columns(rows):
    return {
        name: sum(to_cents(row[str(spec.label)]) or 0 for row in rows)
        for name, spec in LINE_SPECS.items()
    }


def test_statement_leads_from_gross_to_net(merchant):
    release_at = NOON.replace(year=2099)
    saved = save_orders(
        build_order_version(
            "1", fees_cents=600, seller_freight_cents=900, net_cents=3400, release_at=release_at
        ),
        build_order_version("2", fees_cents=500, refunded_cents=1000),
        build_order_version("3", seller_freight_cents=300),
        build_order_version("4", "cancelled", fees_cents=600),
        build_order_version("5", "pending_payment", total_cents=700),
        build_order_version("6", net_cents=4100, release_at=NOON),
    )
    assert get_page_statement(merchant.client, f"/orders/sales?{MARCH}") == {
        "gross": 25_700,
        "cancelled": 5000,
        "returned": 0,
        "unpaid": 700,
        "unknown": 0,
        "refunded": 1000,
        "revenue": 19_000,
        "fees": 1100,
        "seller_freight": 1200,
        "other": 1000,
        "net_unknown": 4700,
        "net": 11_000,
    }
    response = merchant.client.get(f"/orders/sales?{MARCH}")
    assert get_texts(response, "#releases div") == [
        "Released so far R$41.00",
        "Mar 5, 2099 R$34.00",
        "No date given R$35.00",
    ]
    assert "You receive Estimated Unknown for 1 order" in response.page_text
    unknown = get_page_statement(merchant.client, f"/orders/{saved[2].order_id}")
    assert (unknown["revenue"], unknown["fees"], unknown["net"]) == (5000, None, None)


amounts = st.none() | st.integers(0, 9999)
order_fields = st.fixed_dictionaries(
    {
        "marketplace": st.sampled_from([Marketplace.SHOPEE, Marketplace.OTHER]),
        "status": st.sampled_from([OrderStatus.SHIPPED] * 6 + list(OrderStatus)),
        "currency": st.sampled_from(["BRL"] * 4 + ["USD"]),
        # Noon, and an instant on each side of the local month's end.
        "placed_at": st.sampled_from([NOON + timedelta(hours=n) for n in (0, 635.99, 636)]),
        "total_cents": st.integers(0, 999_999),
        "refunded_cents": amounts,
        "fees_cents": amounts,
        "seller_freight_cents": amounts,
        "net_cents": st.none() | st.integers(-999, 999_999),
    }
)


@settings(max_examples=8)
@given(orders=st.lists(order_fields, min_size=8, max_size=20))
def test_page_api_csv_and_workbook_agree_to_the_cent(merchant, orders):
    reset_orders()
    save_orders(*(build_order_version(str(n), **fields) for n, fields in enumerate(orders)))
    statement = get_page_statement(merchant.client, f"/orders/sales?{MARCH}")
    page = {name: cents or 0 for name, cents in statement.items()}
    values = list(page.values())
    revenue_index = list(page).index("revenue")
    assert page["gross"] - sum(values[1:revenue_index]) == page["revenue"]
    assert page["revenue"] - sum(values[revenue_index + 1 : -1]) == page["net"]

    stats = merchant.api.get(f"/api/v1/orders/stats?{MARCH}").json
    listed = merchant.api.get(f"/api/v1/orders?{MARCH}&limit=100").json["data"]
    sold_statuses = LINE_SPECS["revenue"].statuses
    sold = [o for o in listed if o["status"] in sold_statuses and o["currency"] == "BRL"]
    assert stats["revenueCents"] == page["revenue"]
    assert stats["netUnknownCount"] == sum(order["netCents"] is None for order in sold)
    for key, name in (
        ("feesCents", "fees"),
        ("sellerFreightCents", "seller_freight"),
        ("netCents", "net"),
    ):
        assert stats[key] == sum(order[key] or 0 for order in sold) == page[name]

    assert sum_columns(download_csv_rows(merchant.client, MARCH)) == page
    summary, order_rows = read_workbook(
        merchant.client.get("/orders/closing.xlsx?month=2026-03").data
    )
    total_index = [row["Order source"] for row in summary].index("Total")
    assert sum_columns(order_rows) == sum_columns([summary[total_index]]) == page
    for source_row in summary[:total_index]:
        own_rows = [row for row in order_rows if row["Order source"] == source_row["Order source"]]
        assert sum_columns(own_rows) == sum_columns([source_row])


def test_closing_defaults_to_the_previous_month_and_rejects_a_bad_one(merchant):
    with time_machine.travel(NOON + timedelta(days=30)):
        save_orders(build_order_version())
        link = merchant.client.get("/orders/sales").page.css_first("#close-month")
        default = merchant.client.get("/orders/closing.xlsx")
        assert merchant.client.get("/orders/closing.xlsx?month=2026-13").status_code == 422
    assert (link.text().strip(), link.attributes["href"]) == (
        "Download March 2026",
        "/orders/closing.xlsx?month=2026-03",
    )
    assert "closing-2026-03.xlsx" in default.headers["Content-Disposition"]
    assert read_workbook(default.data)[0][0]["You receive"] == ""


def test_fee_rate_applies_to_past_and_future_orders_without_fees(merchant):
    def save_order(number, **fields):
        store_fields = {"marketplace": Marketplace.WOOCOMMERCE, "store_id": merchant.store.id}
        save_orders(build_order_version(number, **store_fields, **fields))

    def submit_rate(rate):
        response = merchant.client.post(url, data={"name": "Minha loja", "fee_basis_points": rate})
        apply_source_settings()
        return response

    def get_totals():
        stats = merchant.api.get("/api/v1/orders/stats").json
        return stats["feesCents"], stats["netCents"], stats["netUnknownCount"]

    save_order("1")
    save_order("2", fees_cents=100)
    url = f"/orders/sources/{sources.list_sources()[0].id}"
    assert merchant.client.get(f"/orders/sales?{MARCH}").page.css(f"a[href='{url}']")
    assert get_totals() == (100, 4900, 1)
    for invalid_rate in ("100", "-1", "4,999", "abc"):
        assert "Type a percentage below 100" in submit_rate(invalid_rate).page_text
    submit_rate("4,99%")
    save_order("3")
    assert get_totals() == (600, 14_400, 0)
    submit_rate("0")
    assert get_totals() == (100, 14_900, 0)
    submit_rate("")
    assert get_totals() == (100, 4900, 2)
    assert get_texts(merchant.client.get("/orders"), "#order-list .tabs a")[1] == "Minha loja 3"


def test_release_schedule_follows_the_clock_updates_and_the_time_zone(merchant):
    def query_schedule():
        filters = OrderFilters(since=get_period_start(NOON.date()))
        return query_release_schedule(filters, summarize_orders(filters), NOON)[:2]

    def build_payout(number, hours, status="shipped", **fields):
        release_at = NOON + timedelta(hours=hours)
        return build_order_version(number, status, net_cents=100, release_at=release_at, **fields)

    today, tomorrow = NOON.date(), NOON.date() + timedelta(days=1)
    save_orders(
        *(build_payout(str(hours), hours) for hours in (-1, 1, 30, 35)),
        build_payout("earlier", 30, placed_at=NOON - timedelta(days=1)),
        build_payout("foreign", 30, currency="USD"),
    )
    assert query_schedule() == (100, [(today, 100), (tomorrow, 200)])
    save_orders(build_payout("30", 30, "cancelled", minute=1))
    update_account(time_zone="Europe/Lisbon")
    rollups.update_time_zones()
    assert query_schedule() == (100, [(today, 100), (tomorrow + timedelta(days=1), 100)])


def test_derived_amounts_that_are_posted_back_stay_derived(merchant):
    def post_output(**changes):
        [order] = merchant.api.get("/api/v1/orders").json["data"]
        occurred_at = datetime.fromisoformat(order["occurredAt"]) + timedelta(minutes=1)
        order |= changes | {"occurredAt": occurred_at.isoformat()}
        assert merchant.api.post("/api/v1/orders", json=[order]).status_code == 202
        process_inbox()
        [order] = merchant.api.get("/api/v1/orders").json["data"]
        return order["feesCents"], order["netCents"], order["netEstimated"]

    sources.get_or_create_source(Marketplace.OTHER, "other").fee_basis_points = 1000
    save_orders(build_order_version(marketplace=Marketplace.OTHER))
    assert post_output(refundedCents=1000) == (400, 3600, True)
    assert post_output(feesCents=700) == (700, 3300, True)
    assert post_output(sellerFreightCents=300, netEstimated=False) == (700, 3000, False)
    assert post_output(netCents=2900) == (700, 2900, False)
    assert post_output(feesCents=600) == (600, 2900, False)
