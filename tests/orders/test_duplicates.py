"""A sale counts once by Bling, a connection and an export, in any order. The sales are invented."""

import random
from collections import defaultdict
from datetime import datetime, timedelta
from itertools import batched, permutations
from zoneinfo import ZoneInfo

import pytest
from msgspec.structs import replace

from app.core.db import db
from app.orders.imports.worker import run_due_imports
from app.orders.merge import VersionGroup, merge_versions
from app.platforms.bling import classification
from app.platforms.bling.orders import parse_order
from app.platforms.types import Buyer, Marketplace
from tests.orders.imports.helpers import import_file, query_revenue
from tests.support.marketplaces import get_orders_by_number
from tests.support.orders import build_order_version, save_orders

SOLD_AT = datetime(2026, 3, 20, 15, tzinfo=ZoneInfo("America/Sao_Paulo"))


def build_bling_version(serial, channel_type, number, total_cents, minute=0, **changes):
    order = {
        "id": serial,
        "numero": serial,
        "numeroLoja": number,
        "data": SOLD_AT.date().isoformat(),
        "loja": {"id": len(channel_type)},
        "situacao": {"id": 6},
        "contato": {"nome": f"Cliente {serial}"},
        "itens": [{"descricao": "Caneca", "quantidade": 1, "valor": total_cents / 100}],
    }
    return parse_order(
        {
            "order": order | changes,
            "company_id": "1",
            "fetched_at": (SOLD_AT + timedelta(minutes=minute)).isoformat(),
            "channel": {"tipo": channel_type, "descricao": f"Canal {len(channel_type)}"},
            "status": None,
        }
    )


def build_bling_row(serial, number, total_cents):
    """Build a row of Bling's export, with a channel name that identifies no marketplace."""
    version = build_order_version(
        str(serial),
        minute=None,
        marketplace=Marketplace.OTHER,
        channel="Loja 2",
        placed_at=SOLD_AT.replace(hour=0),
        total_cents=total_cents,
        buyer=Buyer(name=f"Cliente {serial}"),
    )
    return classification.assign_identity(version, str(serial), None, number)


def generate_sale(rng, serial, store_id):
    """Return a sale's total, and its versions by producer."""
    total_cents, is_store_sale = 1000 + serial * 10, rng.random() < 0.4
    number = str(serial + 1000) if is_store_sale else f"2000010000000{serial:03}"
    pack_id = f"2000000000000{serial:03}" if not is_store_sale and rng.random() < 0.6 else None
    direct = build_order_version(
        number,
        marketplace=Marketplace.WOOCOMMERCE if is_store_sale else Marketplace.MERCADOLIVRE,
        store_id=store_id if is_store_sale else None,
        pack_id=pack_id,
        placed_at=SOLD_AT,
        total_cents=total_cents,
        buyer=Buyer(name=f"Apelido {serial}" if is_store_sale else f"CLIENTE {serial}"),
    )
    exported = replace(direct, original_order_id=pack_id or number, pack_id=None, occurred_at=None)
    producers = rng.choice([[], ["connection"], ["export"], ["connection", "export"]])
    versions = [(name, direct if name == "connection" else exported) for name in producers]
    channel_type = "WooCommerce" if is_store_sale else "MercadoLivre"
    relayed_cents = total_cents + 7 if is_store_sale and producers else total_cents
    relayed_number = rng.choice([number, pack_id or number])
    # The number may have been missing or mistyped, and the order is fetched again later.
    numbers = [rng.choice(["", f"9{relayed_number}", relayed_number]), *[relayed_number] * 2]
    versions += [
        ("bling", build_bling_version(serial, channel_type, text, relayed_cents, minute))
        for minute, text in enumerate(numbers)
    ]
    if rng.random() < 0.5:
        versions.append(("bling export", build_bling_row(serial, relayed_number, relayed_cents)))
    return total_cents, versions


@pytest.mark.parametrize("seed", range(2))
def test_each_sale_counts_once_in_any_arrival_order(merchant, seed):
    rng, by_producer = random.Random(seed), defaultdict(list)
    sales = [generate_sale(rng, serial, merchant.store.id) for serial in range(1, 81)]
    for _total_cents, versions in sales:
        for producer, version in versions:
            by_producer[producer].append(version)
    batches = []
    for versions in by_producer.values():
        rng.shuffle(versions)
        batches += batched(versions, len(versions) // 3 + 1)
    rng.shuffle(batches)

    for batch in batches:
        save_orders(*batch)

    totals = sorted(order.total_cents for order in get_orders_by_number().values())
    assert totals == [total_cents for total_cents, _versions in sales]
    assert query_revenue() == sum(totals)


def test_a_buyers_two_equal_purchases_stay_two(merchant):
    for index, arrival_order in enumerate(permutations(range(3))):
        buyer, total_cents = {"nome": f"Cliente fiel {index}"}, 5000 + index
        numbers = [f"20000100000000{index}{digit}" for digit in (1, 2)]
        versions = [
            build_bling_version(int(number), "MercadoLivre", number, total_cents, contato=buyer)
            for number in numbers
        ]
        exported = {"placed_at": SOLD_AT, "total_cents": total_cents, "minute": None}
        versions.append(
            build_order_version(numbers[0], buyer=Buyer(name=buyer["nome"]), **exported)
        )

        for position in arrival_order:
            save_orders(versions[position])

        assert set(numbers) <= get_orders_by_number().keys()
    assert len(get_orders_by_number()) == 12


def test_a_cancelled_attempt_is_not_paired_with_the_buyers_paid_order(merchant):
    contact, exported = {"nome": "Conceição Araújo"}, {"minute": None, "placed_at": SOLD_AT}
    save_orders(
        build_order_version("11", "cancelled", **exported), build_order_version("12", **exported)
    )
    save_orders(build_bling_version(2, "MercadoLivre", "22", 5000, contato=contact))
    save_orders(
        build_bling_version(1, "MercadoLivre", "21", 5000, contato=contact, situacao={"id": 12})
    )

    statuses = {number: order.status for number, order in get_orders_by_number().items()}
    assert statuses == {"11": "cancelled", "12": "ready_to_ship"}


def test_a_short_number_alone_joins_no_order_of_another_platform(merchant):
    store_order = {"marketplace": Marketplace.WOOCOMMERCE, "store_id": merchant.store.id}
    save_orders(build_order_version("1001", placed_at=SOLD_AT, total_cents=5000, **store_order))
    save_orders(build_bling_version(1, "Shopify", "1001", 700))

    assert query_revenue() == 5700


def test_pages_show_no_time_for_a_sale_with_only_a_date(merchant):
    [outcome] = save_orders(build_bling_version(1, "Shopee", "A", 900))

    for path in ("/orders", f"/orders/{outcome.order_id}"):
        text = merchant.client.get(path).page_text
        assert "Mar 20, 2026" in text
        assert "Mar 20, 2026 00:00" not in text


@pytest.mark.parametrize(
    ("second_status_id", "expected_status"), [(6, "ready_to_ship"), (12, "cancelled")]
)
def test_an_order_imported_into_bling_again_outranks_the_cancelled_one(
    second_status_id, expected_status
):
    versions = [
        build_bling_version(1, "Shopee", "A", 900),
        build_bling_version(2, "Shopee", "A", 900, 1, situacao={"id": second_status_id}),
        build_bling_version(1, "Shopee", "A", 900, 2, situacao={"id": 12}),
    ]

    assert merge_versions(VersionGroup("A", versions)).order.status == expected_status


def test_import_cancels_the_copies_of_its_days_until_it_is_undone(merchant):
    copy = build_order_version(
        "1",
        "shipped",
        marketplace=Marketplace.NUVEMSHOP,
        store_id=merchant.store.id,
        copy_of=Marketplace.MERCADOLIVRE,
        placed_at=datetime.fromisoformat("2026-03-20T10:05-03:00"),
    )
    uncovered_copies = [
        replace(copy, original_order_id=str(days), placed_at=copy.placed_at + timedelta(days=days))
        for days in (-30, 2)
    ]
    export = (
        "N.º de venda;Data da venda;Estado;Unidades;Receita por produtos (BRL)\n"
        "2000000000000001;20/03/2026 10:00;Entregue;1;49,00\n"
    ).encode()
    save_orders(copy, *uncovered_copies)

    def get_state():
        order = get_orders_by_number()["1"]
        return order.status, order.original_status, query_revenue()

    job = import_file(merchant, export)
    assert get_state() == ("cancelled", "copy", 14900)
    merchant.api.post(f"/api/v1/imports/{job['id']}/undo")
    run_due_imports()
    db.session.expire_all()
    assert get_state() == ("shipped", "shipped", 15000)
    import_file(merchant, export)
    assert get_state() == ("cancelled", "copy", 14900)


def test_copy_counts_again_when_its_days_only_order_is_moved_to_another_month(merchant):
    copy_fields = {"marketplace": Marketplace.NUVEMSHOP, "copy_of": Marketplace.MERCADOLIVRE}
    later = SOLD_AT + timedelta(days=40)
    save_orders(
        build_order_version("first", placed_at=SOLD_AT, **copy_fields),
        build_order_version("second", placed_at=later, **copy_fields),
    )
    for minute, placed_at, expected in ((0, SOLD_AT, ["first"]), (1, later, ["second"])):
        save_orders(build_order_version("original", minute=minute, placed_at=placed_at))
        orders = get_orders_by_number()
        assert [number for number in orders if orders[number].status == "cancelled"] == expected
