"""Permanently erases a buyer's personal data (LGPD). Orders and totals are retained."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from flask_babel import ngettext
from sqlalchemy.orm import undefer

from app.accounts import audit
from app.accounts.permissions import get_current_account
from app.core import clock
from app.core.db import db
from app.core.tenancy import select_for_account
from app.core.text import extract_digits, fold_text
from app.orders import inbox, payloads, rollups, storage
from app.orders.erasure_filter import (
    ERASED_PAYLOAD,
    ErasedBuyerFilter,
    get_buyer_identifiers,
    get_erasure_identifiers,
    get_name_identifiers,
    hash_identifiers,
    save_erased_digests,
    strip_buyer,
)
from app.orders.merge import collect_order_ids, get_namespace, is_masked
from app.orders.models import InboxEntry, Order
from app.orders.queries.filters import MAX_SEARCH_MATCHES, OrderFilters, search_orders
from app.orders.signals import buyer_erased
from app.orders.upsert import upsert_orders
from app.platforms.types import OrderVersion


class BuyerOrders(NamedTuple):
    confirmed: list[Order]
    name_matches: list[Order]  # only the user can confirm that these are the same buyer


def find_buyer_orders(order: Order) -> BuyerOrders:
    """Return the orders linked to `order`, transitively, by a shared buyer identifier.

    Orders that share only the buyer's name are returned separately.
    """
    confirmed, candidates = {order.id: order}, {order.id: order}
    searched_terms: set[str] = set()
    identifiers: set[str] = set()
    while True:
        identifiers |= {
            identifier for match in confirmed.values() for identifier in _get_all_identifiers(match)
        }
        terms = {
            term for match in confirmed.values() for term in _get_search_terms(match)
        } - searched_terms
        searched_terms |= terms
        ids = {
            row.id
            for term in terms
            for row in search_orders(OrderFilters(search=term), 10 * MAX_SEARCH_MATCHES)
        }
        candidates |= {match.id: match for match in _load_orders(ids - candidates.keys())}
        new_matches = {
            id_: candidate
            for id_, candidate in candidates.items()
            if id_ not in confirmed and _get_all_identifiers(candidate) & identifiers
        }
        if not new_matches:
            break
        confirmed |= new_matches
    names = {
        identifier for match in confirmed.values() for identifier in get_name_identifiers(match)
    }
    name_matches = [
        candidate
        for id_, candidate in candidates.items()
        if id_ not in confirmed and get_name_identifiers(candidate) & names
    ]
    return BuyerOrders(list(confirmed.values()), name_matches)


def erase_buyer(order: Order, name_match_ids: Collection[int] = ()) -> int:
    """Erase the buyer of `order` from all their orders, and return how many there were.

    `name_match_ids` are the name-only matches that the user confirmed.
    """
    rollups.lock_orders()
    buyer_orders = find_buyer_orders(order)
    orders = buyer_orders.confirmed + [
        other for other in buyer_orders.name_matches if other.id in name_match_ids
    ]
    orders += _load_orders(_find_pack_order_ids(orders) - {match.id for match in orders})
    versions = [version for match in orders for version in payloads.decode_versions(match.versions)]
    save_erased_digests(
        hash_identifiers(get_erasure_identifiers([*orders, *versions])), clock.now()
    )
    erase_buyer_from_orders(orders)
    _audit_erasure(order, len(orders))
    return len(orders)


def erase_buyer_from_orders(orders: Sequence[Order]) -> None:
    """Erase buyer data from exactly `orders`. The caller must hold `rollups.lock_orders`."""
    versions = [version for order in orders for version in payloads.decode_versions(order.versions)]
    search_terms = {term for order in orders for term in _get_search_terms(order)}
    for order in orders:
        order.erased_at = clock.now()
    db.session.flush()
    # The upsert strips buyer data once `erased_at` is set.
    upsert_orders(versions, None, inbox.generate_correlation_id())
    _scrub_inbox(versions, search_terms)
    buyer_erased.send(get_current_account(), order_numbers=sorted(collect_order_ids(versions)))


def _load_orders(ids: Collection[int]) -> list[Order]:
    query = select_for_account(Order).where(Order.id.in_(ids)).options(undefer(Order.versions))
    return list(db.session.scalars(query.order_by(Order.placed_at.desc())))


def _get_all_identifiers(order: Order) -> set[str]:
    return get_buyer_identifiers(order).union(
        *map(get_buyer_identifiers, payloads.decode_versions(order.versions))
    )


def _get_search_terms(order: Order) -> set[str]:
    buyer = order.buyer
    texts = {text for text in (buyer.name, buyer.nickname, buyer.email) if text}
    if buyer.document and not is_masked(buyer.document):
        texts.add(extract_digits(buyer.document))
    return {fold_text(text) for text in texts if text.strip() and not is_masked(text)}


def _find_pack_order_ids(orders: list[Order]) -> set[int]:
    packs = {(order.namespace, order.pack_id) for order in orders if order.pack_id}
    return {
        stored.id for namespace, pack in packs for stored in storage.find_orders(namespace, {pack})
    }


def _scrub_inbox(versions: list[OrderVersion], search_terms: set[str]) -> None:
    """Remove the buyer's data from the payloads of inbox entries."""
    keys, erased_buyers = set(map(_get_order_key, versions)), ErasedBuyerFilter()
    # First collect the buyer's orders that were never saved: a processed entry of the same batch
    # also contains them.
    for entry in db.session.scalars(
        select_for_account(InboxEntry).filter_by(processed_at=None)
    ).all():
        if entry.raw:
            _scrub_raw_entry(entry, collect_order_ids(versions), search_terms)
        else:
            entry_versions, is_dead_letter = (
                payloads.decode_versions(entry.payload),
                entry.dead_at is not None,
            )
            keys |= {
                _get_order_key(v)
                for v in entry_versions
                if erased_buyers.get_erased_at(v, by_name=is_dead_letter)
            }
            # a backfill's payloads would not all fit in memory
            db.session.expire(entry, ["payload"])
    contains_order = InboxEntry.order_numbers.bool_op("&&")([number for _, number in keys])
    for entry in db.session.scalars(
        select_for_account(InboxEntry).where(contains_order, ~InboxEntry.raw)
    ).all():
        entry_versions = payloads.decode_versions(entry.payload)
        entry.payload = payloads.encode_versions(
            [strip_buyer(v) if _get_order_key(v) in keys else v for v in entry_versions]
        )
        db.session.flush()
        db.session.expire(entry, ["payload"])


def _scrub_raw_entry(entry: InboxEntry, numbers: set[str], search_terms: set[str]) -> None:
    text = fold_text(entry.payload.decode(errors="replace"))
    if numbers.intersection(entry.order_numbers) or any(term in text for term in search_terms):
        entry.payload = ERASED_PAYLOAD


def _get_order_key(version: OrderVersion) -> tuple[str, str]:
    return get_namespace(version), version.original_order_id


def _audit_erasure(order: Order, count: int) -> None:
    audit.record_action(
        "buyer.erased",
        lambda: ngettext(
            "Erased a buyer's data from %(num)d order",
            "Erased a buyer's data from %(num)d orders",
            count,
        ),
        order.id,
    )
