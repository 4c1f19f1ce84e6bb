"""Erasure of a buyer's personal data."""

from datetime import timedelta

import pytest
from sqlalchemy import select, text

from app.core import clock
from app.core.db import Model, db
from app.orders import inbox
from app.orders.models import Order, Origin
from app.orders.queries.filters import OrderFilters
from app.orders.queries.totals import summarize_orders
from app.orders.worker import process_inbox
from app.platforms.types import Address, Buyer, Marketplace
from tests.support.orders import build_order_version, save_orders

BUYER_DETAILS = {
    "buyer": Buyer(name="Zuleica Prado", document="390.533.447-05"),
    "address": Address(street="Rua Zuleica, 1"),
}
SAME_NAME_BUYER = Buyer(name="Zuleica Prado", document="111.444.777-35")


def find_tables_containing(word):
    def contains_word(name):
        expression = "encode(payload, 'escape')" if name == "order_inbox" else "t::text"
        query = text(f"SELECT count(*) FROM {name} t WHERE {expression} ILIKE :word")
        return db.session.scalar(query, {"word": f"%{word}%"})

    names = [
        name for name in Model.metadata.tables if name.startswith(("order", "erased", "audit"))
    ]
    return [name for name in names if contains_word(name)]


def get_buyers():
    return {
        order.original_order_id: order.buyer.name for order in db.session.scalars(select(Order))
    }


@pytest.fixture
def submit_erasure(merchant):
    def erase(outcome, **fields):
        path = f"/orders/{outcome.order_id}/erase-buyer"
        return merchant.client.post(path, data={"understood": "y"} | fields).status_code

    return erase


def test_it_erases_the_buyer_from_every_table_and_retains_totals(submit_erasure):
    elsewhere = Buyer(name="Zuleica P.", document="39053344705")
    first, *_ = save_orders(
        build_order_version("1", **BUYER_DETAILS),
        build_order_version("1", "shipped", 5, buyer=Buyer()),
        build_order_version("2", marketplace=Marketplace.SHOPEE, buyer=elsewhere),
        build_order_version("3"),
    )
    save_orders(build_order_version("4", total_cents=-1, **BUYER_DETAILS), build_order_version("3"))
    inbox.enqueue_orders([build_order_version("5", **BUYER_DETAILS)], Origin.POLL)
    raw = b'{"name": "Zuleica Prado"}'
    inbox.save_unreadable_payload(Marketplace.SHOPEE, Origin.POLL, raw, "unreadable")
    before = sorted(summarize_orders(OrderFilters()).rows)
    assert find_tables_containing("zuleica") == ["orders", "order_inbox"]

    assert submit_erasure(first) == 302
    assert find_tables_containing("zuleica") == find_tables_containing("533.447") == []
    assert get_buyers() == {"1": None, "2": None, "3": "Conceição Araújo"}
    assert sorted(summarize_orders(OrderFilters()).rows) == before


def test_a_later_sync_or_import_does_not_restore_the_buyer(submit_erasure):
    submit_erasure(*save_orders(build_order_version("1", pack_id="9", **BUYER_DETAILS)))
    outcomes = save_orders(
        build_order_version("1", pack_id="9", **BUYER_DETAILS),
        build_order_version("2", minute=None, **BUYER_DETAILS),
        build_order_version("3", buyer=Buyer(name="ZULEICA PRADO")),
        build_order_version("4", currency="?", **BUYER_DETAILS),
    )
    assert [outcome.result for outcome in outcomes] == ["unchanged", "new", "new", "refused"]
    inbox.enqueue_orders(
        [build_order_version("9", "delivered", None, buyer=Buyer(name="Zuleica"))], Origin.POLL
    )
    raw = Marketplace.MERCADOLIVRE, Origin.POLL, b'"Zuleica"', "unreadable"
    inbox.save_unreadable_payload(*raw, order_number="1")
    db.session.commit()
    process_inbox()
    assert find_tables_containing("zuleica") == []
    assert summarize_orders(OrderFilters()).by_status == {"ready_to_ship": 2, "delivered": 1}


def test_a_purchase_made_afterwards_can_be_shipped(submit_erasure):
    submit_erasure(*save_orders(build_order_version("1", **BUYER_DETAILS)))
    save_orders(
        build_order_version("2", placed_at=clock.now() + timedelta(minutes=1), **BUYER_DETAILS)
    )
    assert get_buyers() == {"1": None, "2": "Zuleica Prado"}


def test_a_name_match_is_erased_only_if_selected(submit_erasure):
    name_only = Buyer(name="Zuleica Prado")
    original, selected, *_ = save_orders(
        build_order_version("1", **BUYER_DETAILS),
        build_order_version("2", buyer=name_only),
        build_order_version("3", buyer=name_only),
        build_order_version("4", buyer=SAME_NAME_BUYER),
    )
    assert submit_erasure(original, namesakes=selected.order_id) == 302
    save_orders(
        build_order_version("3", "shipped", 9, buyer=name_only),
        build_order_version("5", buyer=SAME_NAME_BUYER),
    )
    assert get_buyers() == {"1": None, "2": None} | dict.fromkeys("345", "Zuleica Prado")


def test_it_erases_nothing_without_confirmation(submit_erasure):
    assert (
        submit_erasure(*save_orders(build_order_version("1", **BUYER_DETAILS)), understood="")
        == 422
    )
    assert get_buyers() == {"1": "Zuleica Prado"}


@pytest.mark.parametrize("older_name", ["Zuleica Prado", "Z. Prado"])
def test_a_buyer_known_by_name_stays_erased_when_a_file_adds_a_document(submit_erasure, older_name):
    submit_erasure(*save_orders(build_order_version("1", buyer=Buyer(name="Zuleica Prado"))))
    older_buyer = Buyer(name=older_name, document="39053344705")
    save_orders(
        build_order_version("0", minute=None, buyer=older_buyer),
        build_order_version("1", minute=None, **BUYER_DETAILS),
    )
    assert get_buyers() == {"0": None, "1": None}
    assert find_tables_containing("zuleica") == find_tables_containing("z. prado") == []


def test_a_buyer_known_by_name_stays_erased_in_an_order_that_arrives_alone(submit_erasure):
    submit_erasure(*save_orders(build_order_version("1", buyer=Buyer(name="Zuleica Prado"))))
    save_orders(build_order_version("0", minute=None, **BUYER_DETAILS))
    assert get_buyers() == {"0": None, "1": None}
