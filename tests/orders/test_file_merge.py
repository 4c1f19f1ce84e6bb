"""The ranking of files and relayed versions, and the independence of their arrival order."""

from datetime import timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from app.core.db import db
from app.orders import upsert
from app.orders.merge import MAX_FILE_VERSIONS, compact_versions, group_versions, merge_versions
from app.platforms.types import Address, Marketplace, OrderStatus, Shipment
from tests.orders.test_merge import merge_all
from tests.orders.test_order_independence import capture_orders, reset_orders, versions
from tests.support.orders import NOON, build_order_version, save_orders


def build_file_version(status="ready_to_ship", hour=0, import_id=1, number="1001", **fields):
    as_of = NOON + timedelta(hours=hour)
    return build_order_version(number, status, None, as_of=as_of, import_id=import_id, **fields)


def merge_one(*order_versions):
    [(order, _)] = merge_all(*order_versions)
    return order


@pytest.mark.parametrize("status", ["cancelled", "returned"])
def test_marketplace_cancellation_holds_whatever_its_files_as_of(status):
    order = merge_one(build_file_version(hour=5), build_file_version(status, 0, 2))
    assert order.status == status


def test_newer_sheet_wins_even_with_smaller_values_and_an_earlier_status():
    own_sheet = {"marketplace": Marketplace.OTHER}
    order = merge_one(
        build_file_version("cancelled", 0, 1, total_cents=245_000, refunded_cents=900, **own_sheet),
        build_file_version("ready_to_ship", 1, 2, total_cents=2450, **own_sheet),
    )
    assert (order.status, order.total_cents, order.refunded_cents) == ("ready_to_ship", 2450, None)


def test_older_export_uploaded_later_changes_nothing():
    newer = build_file_version(
        hour=5, address=Address(city="Assis"), shipment=Shipment(ship_by=NOON), total_cents=50_000
    )
    older = build_file_version(
        "shipped",
        import_id=2,
        address=Address(city="Recife"),
        shipment=Shipment(ship_by=NOON + timedelta(days=1)),
        total_cents=70_000,
        refunded_cents=20_000,
    )
    assert merge_one(newer, older) == merge_one(newer)


def test_later_upload_wins_a_tie_but_moves_no_status_back():
    order = merge_one(
        build_file_version("delivered", 0, 1, total_cents=900),
        build_file_version("shipped", 0, 2, total_cents=100),
    )
    assert (order.status, order.total_cents) == ("delivered", 100)


@pytest.mark.parametrize(
    ("marketplace", "expected"), [("shopee", ("delivered", 900)), ("other", ("shipped", None))]
)
def test_stored_row_without_as_of_is_moved_back_only_by_an_own_sheet(marketplace, expected):
    stored = build_order_version(
        status="delivered", minute=None, marketplace=marketplace, refunded_cents=900
    )
    order = merge_one(stored, build_file_version("shipped", marketplace=marketplace))
    assert (order.status, order.refunded_cents) == expected


def test_superseded_file_does_not_move_a_dated_status_forward():
    order = merge_one(
        build_order_version(),
        build_file_version("delivered", 1, 1),
        build_file_version("shipped", 2, 2),
    )
    assert order.status == "shipped"


@pytest.mark.parametrize(
    ("direct", "relayed_status", "expected_status"),
    [
        (build_order_version(status="shipped"), "cancelled", "shipped"),
        (build_file_version("shipped"), "ready_to_ship", "shipped"),
        (build_file_version("shipped"), "cancelled", "cancelled"),
    ],
)
def test_relayed_version_only_fills_gaps(direct, relayed_status, expected_status):
    relayed = build_order_version(
        status=relayed_status, minute=600, relayed=True, total_cents=1, freight_cents=700
    )
    order = merge_one(direct, relayed)
    assert (order.status, order.total_cents, order.freight_cents) == (expected_status, 5000, 700)


def test_deleted_order_is_cancelled_until_a_newer_version_restores_it():
    original = build_order_version()
    deletion = build_order_version(minute=1, deleted=True, total_cents=None)
    assert merge_one(original, deletion).status == "cancelled"
    assert merge_one(original, deletion, build_order_version(minute=2)).status == "ready_to_ship"


def test_net_from_a_file_is_reduced_by_a_later_refund():
    order = merge_one(build_order_version(refunded_cents=1000), build_file_version(net_cents=4200))
    assert (order.net_cents, order.net_estimated) == (3200, True)


def test_repeated_imports_are_compacted():
    repeats = [build_file_version(hour=n, import_id=n + 1) for n in range(MAX_FILE_VERSIONS + 1)]
    kept = compact_versions(repeats)
    assert kept == [repeats[0], repeats[-1]]
    assert merge_versions(group_versions(kept)[0]) == merge_versions(group_versions(repeats)[0])


amounts = st.sampled_from([None, 300, 2000])
rows = st.fixed_dictionaries(
    {
        "number": st.sampled_from("1239"),
        "status": st.sampled_from(list(OrderStatus)),
        "total_cents": st.sampled_from([1000, 2500]),
        "refunded_cents": amounts,
        "fees_cents": amounts,
        "seller_freight_cents": amounts,
        "net_cents": amounts,
        "source": st.sampled_from([None, "mercadolivre:seller-2"]),
    }
)
files = st.lists(rows, min_size=1, max_size=3, unique_by=lambda row: row["number"])


@st.composite
def draw_two_arrival_sequences(draw):
    """Draw dated versions and (as-of hour, rows) files, then a permutation with repetitions."""
    arrivals = [*enumerate(draw(st.lists(files, min_size=2, max_size=3)))]
    arrivals += draw(st.lists(versions.filter(lambda version: version.occurred_at), max_size=3))
    repeats = draw(st.lists(st.sampled_from(arrivals), max_size=2))
    return arrivals, draw(st.permutations(arrivals + repeats))


def build_batches(arrivals):
    """Give each upload its own import id, in arrival order."""
    return [
        [build_file_version(hour=arrival[0], import_id=import_id, **row) for row in arrival[1]]
        if isinstance(arrival, tuple)
        else [arrival]
        for import_id, arrival in enumerate(arrivals, start=1)
    ]


def save_batches(batches):
    reset_orders()
    for batch in batches:
        save_orders(*batch)
    return capture_orders()


@settings(max_examples=20)
@given(sequences=draw_two_arrival_sequences())
def test_any_order_and_repetition_gives_the_same_orders_and_totals(merchant, sequences):
    first, second = (save_batches(build_batches(arrivals)) for arrivals in sequences)
    assert first == second


@settings(max_examples=10)
@given(sequences=draw_two_arrival_sequences())
def test_removing_an_import_equals_never_importing_it(merchant, sequences):
    batches = build_batches(sequences[0])
    expected = save_batches([batches[0], *batches[2:]])
    save_batches(batches)
    upsert.remove_import_versions(2, upsert.list_imported_order_ids(2), "undone")
    db.session.expire_all()
    assert capture_orders() == expected
    assert upsert.list_imported_order_ids(2) == []
