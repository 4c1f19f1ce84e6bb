"""Any order and any repetition of the same events gives the same orders, history and KPIs."""

from collections import Counter
from datetime import timedelta

from hypothesis import given, settings
from hypothesis import strategies as st
from sqlalchemy import delete, select

from app.core.db import db, get_driver_connection
from app.orders import inbox, rollups
from app.orders.merge import group_versions, merge_versions
from app.orders.models import (
    HourTotal,
    Order,
    OrderAlias,
    OrderTotal,
    Origin,
    ProductBound,
    ProductTotal,
    ReleaseTotal,
)
from app.orders.queries.filters import OrderFilters
from app.orders.queries.products import query_top_products
from app.orders.queries.totals import query_daily_sales, summarize_orders
from app.orders.upsert import remove_versions
from app.platforms.types import Buyer, Item, OrderStatus, Shipment
from tests.support.orders import NOON, build_order_version, save_orders

ROLLUP_MODELS = OrderTotal, ProductTotal, ProductBound, HourTotal, ReleaseTotal

one_of = st.sampled_from
statuses = one_of(list(OrderStatus))
times = one_of([NOON + timedelta(minutes=n) for n in range(3)])
# Few enough that they collide: packs of one and of several, aliases, and a number that is both.
IDENTITIES = [
    {"number": "1"},
    {"number": "1", "pack_id": "9"},
    {"number": "2", "pack_id": "9"},
    {"number": "9"},
    {"number": "2", "aliases": ("3",)},
    {"number": "3"},
    {"number": "3", "aliases": ("2",)},
    {"number": "3", "aliases": ("4",)},
    {"number": "4"},
]
ITEMS = [Item(title=f"P{n}", sku=f"S{n % 2}", quantity=n, unit_price_cents=100) for n in (1, 2, 3)]

versions = st.builds(
    lambda identity, **fields: build_order_version(**identity, **fields),
    identity=one_of(IDENTITIES),
    status=statuses,
    original_status=one_of("ab"),
    minute=one_of([None, 0, 1, 2]),
    placed_at=one_of([NOON, NOON + timedelta(hours=13)]),
    total_cents=one_of([None, 1000, 2500]),
    refunded_cents=one_of([None, 0, 1500]),
    net_cents=one_of([None, 800]),
    release_at=one_of([None, NOON + timedelta(days=7), NOON + timedelta(days=14)]),
    currency=one_of(["BRL", "BRL", "USD", None]),
    buyer=one_of([Buyer(), Buyer(name="Ana"), Buyer(name="A**a", email="b@example.com")]),
    items=one_of([None, (ITEMS[0],), tuple(ITEMS[1:])]),
    shipment=st.just(Shipment())
    | st.builds(Shipment, occurred_at=times, status=statuses, tracking_code=one_of("XY")),
)


@st.composite
def draw_events_and_permutation(draw):
    events = draw(st.lists(versions, min_size=3, max_size=7))
    return events, draw(st.permutations(events + draw(st.lists(one_of(events), max_size=3))))


def get_column_values(row, *excluded):
    names = {column.name for column in row.__table__.columns} - {"id", "order_id", *excluded}
    return {name: getattr(row, name) for name in names}


def query_kpis():
    counts, day = summarize_orders(OrderFilters()), NOON.date()
    days = query_daily_sales(day, day + timedelta(days=1))
    assert sum(counts.by_status.values()) == counts.total == sum(counts.by_marketplace.values())
    assert sum(daily_sales.cents for daily_sales in days) == counts.revenue_cents
    hours = select(HourTotal.__table__).where(HourTotal.orders != 0)
    releases = select(ReleaseTotal.__table__).where(ReleaseTotal.cents != 0)
    bounds = select(ProductBound.__table__).where(ProductBound.cents != 0)
    rollup_rows = [sorted(db.session.execute(query)) for query in (hours, releases, bounds)]
    return sorted(counts.rows), days, query_top_products(None, None), rollup_rows


def capture_orders():
    orders = db.session.scalars(select(Order).order_by(Order.original_order_id)).all()
    counts = summarize_orders(OrderFilters())
    assert counts.by_status == Counter(order.status for order in orders)
    assert counts.revenue_cents == sum(
        max((order.total_cents or 0) - order.refunded_cents, 0)
        for order in orders
        if order.status in rollups.SOLD_STATUSES and order.currency == "BRL"
    )
    aliases = select(Order.original_order_id, OrderAlias.alias).join(OrderAlias)
    rows = [
        (
            get_column_values(order, "confirmed_at", "correlation_id", "import_ids", "versions"),
            [get_column_values(part) for part in (*order.items, *order.history)],
        )
        for order in orders
    ]
    return rows, sorted(db.session.execute(aliases)), query_kpis()


def reset_orders():
    for model in (Order, *ROLLUP_MODELS):
        db.session.execute(delete(model))


def rebuild_rollups(merchant):
    for model in ROLLUP_MODELS:
        db.session.execute(delete(model))
    get_driver_connection().execute(*rollups.build_update_statement(merchant.account.id))


@settings(max_examples=250)
@given(draw_events_and_permutation())
def test_the_merge_depends_only_on_the_set_of_events(arrivals):
    one, other = (
        {g.number: merge_versions(g) for g in group_versions(events)} for events in arrivals
    )
    assert one == other


@settings(max_examples=25)
@given(arrivals=draw_events_and_permutation())
def test_one_at_a_time_in_any_order_equals_all_at_once(merchant, arrivals):
    events, shuffled = arrivals
    reset_orders()
    save_orders(*events)
    expected = capture_orders()
    reset_orders()
    for event in shuffled:
        save_orders(event)
    assert capture_orders() == expected
    assert {outcome.result for outcome in save_orders(*events)} == {"unchanged"}
    rebuild_rollups(merchant)
    assert capture_orders() == expected
    reset_orders()
    save_orders(shuffled[0])
    inbox.process_entries([inbox.build_entry([event], Origin.API, None, "1") for event in shuffled])
    db.session.expire_all()
    assert capture_orders() == expected


@settings(max_examples=15)
@given(arrivals=draw_events_and_permutation(), cut=st.integers(0, 6))
def test_removing_versions_restores_the_previous_state(merchant, arrivals, cut):
    events = list(dict.fromkeys(arrivals[0]))
    reset_orders()
    save_orders(*events[:cut])
    expected = capture_orders()
    save_orders(*events[cut:])
    remove_versions(events[cut:], "undone")
    db.session.expire_all()
    assert capture_orders() == expected
