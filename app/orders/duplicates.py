"""Counts a relayed sale once when it arrives under two identities, in either order.

The merge joins versions that share a number within one namespace. This module handles the rest:

- A relayed order in a channel source, which may be an order of any other source. Its first alias
  is the relay's own id (`OrderVersion.relay_id`), and any other is the channel's order number.
- A relayed order whose number or channel was edited. All versions of a relay id stay in one order.
- A relayed order that an export shows under its pack id, which is matched by content.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from datetime import datetime, time, timedelta

from msgspec.structs import replace
from sqlalchemy import Select, or_, select, union
from sqlalchemy.orm import undefer

from app.accounts.permissions import get_current_account
from app.core.db import db
from app.core.tenancy import get_current_account_id, select_for_account
from app.core.text import extract_digits, fold_text
from app.orders import payloads, sources, upsert
from app.orders.merge import collect_order_ids, get_namespace, is_masked
from app.orders.models import InboxEntry, Order, OrderAlias, OrderSource
from app.platforms.installed import PLATFORMS
from app.platforms.types import (
    Buyer,
    OrderStatus,
    OrderVersion,
)

# A shorter number may be from any store's sequence, so other evidence must agree with it.
MIN_DISTINCTIVE_ID_LENGTH = 10
# A relay may date an order by the day on which it imported it, such as the day of payment.
MAX_DATE_DIFFERENCE = timedelta(days=7)
# The same limit for a match by content, or by a short number and the channel's platform alone.
MAX_CLOSE_DATE_DIFFERENCE = timedelta(days=1)
# Prefixes the relay's number in the aliases of a version that was matched by content. The number
# itself is no alias, so that a wrong match cannot absorb the direct order with that number.
_CONTENT_MATCH_PREFIX = "relayed-as-"

type Replacements = dict[OrderVersion, OrderVersion]


class DuplicateResolver:
    """Resolves the duplicates of one inbox entry. The caller must hold the order lock."""

    def __init__(self, entry: InboxEntry, all_sources: Sequence[OrderSource]) -> None:
        self._provenance = entry.received_at, entry.correlation_id
        self._channel_sources = [s for s in all_sources if sources.is_channel_source(s.key)]
        self._unmatched_again: list[OrderVersion] = []

    def resolve_incoming(self, versions: list[OrderVersion]) -> list[OrderVersion]:
        """Return `versions`, each with the identity of the stored order that it duplicates."""
        versions = [
            sources.assign_channel_source(version, self._channel_sources) for version in versions
        ]
        relayed = [v for v in versions if v.relayed and not payloads.get_validation_error(v)]
        if not relayed:
            return versions
        targets = _find_targets([version for version in relayed if _is_unmatched(version)])
        matched = {v: _assign_identity(v, targets[v]) if v in targets else v for v in relayed}
        joined = self._join_by_relay_id([v for v in matched.values() if v.relay_id])
        resolved = {old: joined.get(new, new) for old, new in matched.items()}
        sources.save_channel_labels(v for v in relayed if _is_unmatched(v) and resolved[v] is v)
        return [resolved.get(version, version) for version in versions]

    def resolve_stored(self, versions: Sequence[OrderVersion]) -> None:
        """Resolve the stored duplicates of `versions`, which just created or changed orders."""
        identified = [version for version in versions if not _is_unmatched(version)]
        if self._channel_sources and identified:
            upsert.replace_versions(self._match_channel_orders(identified), *self._provenance)
        upsert.replace_versions(
            _match_by_content([*versions, *self._unmatched_again]), *self._provenance
        )

    def _join_by_relay_id(self, incoming: Sequence[OrderVersion]) -> Replacements:
        """Give all versions of a relay id one identity. Return the changes to `incoming`.

        A match by content is reverted if the relay has another order with the matched number.
        """
        if not incoming:
            return {}
        numbers = {v.original_order_id for v in incoming if _has_pack_id_exports(v)}
        orders_by_id = _query_orders_by_id(numbers.union(v.aliases[0] for v in incoming))
        orders = {order for matches in orders_by_id.values() for order in matches}
        stored = {v for o in orders for v in payloads.decode_versions(o.versions) if v.relay_id}
        claimed = {_get_identity(v) for v in incoming if not _get_relayed_number(v)}
        reverted = {
            version: replace(version, original_order_id=number, aliases=version.aliases[:1])
            for version in stored
            if (number := _get_relayed_number(version)) and _get_identity(version) in claimed
        }
        self._unmatched_again = list(reverted.values())
        current = {version: reverted.get(version, version) for version in [*stored, *incoming]}
        groups: dict[str | None, list[OrderVersion]] = defaultdict(list)
        for version in current.values():
            groups[version.relay_id].append(version)
        references = {id_: _choose_reference_version(group) for id_, group in groups.items()}
        joined = {old: _copy_identity(v, references[v.relay_id]) for old, v in current.items()}
        upsert.replace_versions({v: joined[v] for v in stored if joined[v] != v}, *self._provenance)
        return {version: joined[version] for version in incoming if joined[version] != version}

    def _match_channel_orders(self, versions: Sequence[OrderVersion]) -> Replacements:
        ids = {id_.removeprefix("#") for id_ in collect_order_ids(versions)}
        query = (
            select_for_account(Order)
            .with_only_columns(Order.versions)
            .where(
                Order.id.in_(_select_aliased_order_ids(ids)),
                Order.source.in_([record.key for record in self._channel_sources]),
            )
        )
        orders = [payloads.decode_versions(payload) for payload in db.session.scalars(query)]
        targets = _find_targets([v for stored in orders for v in stored if _is_unmatched(v)])
        replacements: Replacements = {}
        for stored in orders:
            if target := next((targets[v] for v in stored if v in targets), None):
                replacements |= {v: _assign_identity(v, target) for v in stored}
        return replacements


def find_relayed_version(relay_id: str) -> OrderVersion | None:
    """Return the last stored version with `relay_id`, whichever source holds it."""
    versions = [
        version
        for order in _query_orders_by_id([relay_id])[relay_id]
        for version in payloads.decode_versions(order.versions)
        if version.relay_id == relay_id
    ]
    return max(versions, key=lambda v: v.occurred_at or payloads.MIN_TIMESTAMP, default=None)


def _query_orders_by_id(ids: Collection[str]) -> dict[str, list[Order]]:
    """Return the orders of all sources that have each of `ids` as their number or an alias."""
    numbered = (
        select_for_account(Order)
        .with_only_columns(Order.id)
        .where(Order.original_order_id.in_(ids))
    )
    query = select_for_account(Order).where(
        Order.id.in_(union(numbered, _select_aliased_order_ids(ids)))
    )
    query = query.options(undefer(Order.versions)).execution_options(populate_existing=True)
    orders_by_id = defaultdict(list)
    for order in db.session.scalars(query):
        for id_ in collect_order_ids(payloads.decode_versions(order.versions)):
            orders_by_id[id_].append(order)
    return orders_by_id


def _select_aliased_order_ids(ids: Collection[str]) -> Select[int]:
    return select(OrderAlias.order_id).where(
        OrderAlias.account_id == get_current_account_id(), OrderAlias.alias.in_(ids)
    )


def _is_unmatched(version: OrderVersion) -> bool:
    return version.relayed and sources.is_channel_source(version.source or "")


def _find_targets(versions: Sequence[OrderVersion]) -> dict[OrderVersion, Order]:
    """Return, for each version that belongs in another source, the order that it duplicates."""
    if not (ids := {id_ for version in versions for id_ in _list_candidate_ids(version)}):
        return {}
    orders_by_id, targets = _query_orders_by_id(ids), {}
    for version in versions:
        matches = [
            order
            for id_ in _list_candidate_ids(version)
            for order in orders_by_id[id_]
            if id_ == version.aliases[0] or _is_same_sale(version, order, id_)
        ]
        target = min(matches, key=lambda order: (_get_rank(order), order.id), default=None)
        if (
            target
            and target.namespace != get_namespace(version)
            and _get_rank(target) <= (True, not version.occurred_at)
        ):
            targets[version] = target
    return targets


def _list_candidate_ids(version: OrderVersion) -> Iterable[str]:
    """Shopify's order numbers start with `#`, which a relay may omit."""
    return [*version.aliases, *(f"#{alias}" for alias in version.aliases[1:])]


def _get_rank(order: Order) -> tuple[bool, bool]:
    """Rank direct sources first, then a connection's channels, then a file's."""
    is_channel = sources.is_channel_source(order.source)
    return is_channel, is_channel and not order.occurred_at


def _is_same_sale(version: OrderVersion, order: Order, shared_id: str) -> bool:
    if sources.is_channel_source(order.source) or not version.placed_at:
        return False
    zone = get_current_account().zone
    date_difference = abs(
        order.placed_at.astimezone(zone).date() - version.placed_at.astimezone(zone).date()
    )
    return date_difference <= MAX_DATE_DIFFERENCE and (
        len(shared_id) >= MIN_DISTINCTIVE_ID_LENGTH
        or order.total_cents == version.total_cents
        or _is_same_buyer(order.buyer, version.buyer)
        or (
            version.channel_platform == order.marketplace
            and date_difference <= MAX_CLOSE_DATE_DIFFERENCE
        )
    )


def _is_same_buyer(first: Buyer, second: Buyer) -> bool:
    return not _list_buyer_keys(first).isdisjoint(_list_buyer_keys(second))


def _list_buyer_keys(buyer: Buyer) -> set[str]:
    texts = ((buyer.name, fold_text), (buyer.document, extract_digits))
    return {normalize(text) for text, normalize in texts if text and not is_masked(text)} - {""}


def _assign_identity(version: OrderVersion, order: Order) -> OrderVersion:
    """Return `version` as a version of `order`, or of its pack if it has the pack's number."""
    is_pack = order.pack_id in version.aliases
    return replace(
        version,
        marketplace=order.marketplace,
        source=order.source,
        original_order_id=order.pack_id if order.pack_id and is_pack else order.original_order_id,
        # In a direct source, the channel's number could be another order's.
        aliases=version.aliases if sources.is_channel_source(order.source) else version.aliases[:1],
    )


def _get_identity(version: OrderVersion) -> tuple[str, str]:
    return get_namespace(version), version.original_order_id


def _copy_identity(version: OrderVersion, reference: OrderVersion) -> OrderVersion:
    if _get_identity(version) == _get_identity(reference):
        return version
    return replace(
        version,
        marketplace=reference.marketplace,
        source=reference.source,
        original_order_id=reference.original_order_id,
        aliases=reference.aliases,
    )


def _choose_reference_version(versions: Sequence[OrderVersion]) -> OrderVersion:
    """Return the version whose identity all `versions` of one relay id must have.

    It is the newest outside a channel source, unless its number was matched by content.
    """
    newest = max(
        versions,
        key=lambda version: (
            not _is_unmatched(version),
            version.occurred_at or payloads.MIN_TIMESTAMP,
            version.as_of or payloads.MIN_TIMESTAMP,
            version.import_id or 0,
            _get_identity(version),
        ),
    )
    return next((v for v in versions if _get_relayed_number(v) == newest.original_order_id), newest)


def _get_relayed_number(version: OrderVersion) -> str | None:
    """Return the number that the relay gave `version`, if it was matched by content."""
    alias = version.aliases[-1]
    is_marked = alias.startswith(_CONTENT_MATCH_PREFIX) and not _is_unmatched(version)
    return alias.removeprefix(_CONTENT_MATCH_PREFIX) if is_marked else None


def _has_pack_id_exports(version: OrderVersion) -> bool:
    return PLATFORMS[version.marketplace].exports_pack_ids


def _match_by_content(versions: Sequence[OrderVersion]) -> Replacements:
    """Pair orders known only to a relay with orders known only to an export, one to one.

    A pair has the same buyer and total, and the relay's date is the sale's or the next day.
    """
    zone = get_current_account().zone
    replacements: Replacements = {}
    orders = _query_content_candidates(versions)
    stored = {order: payloads.decode_versions(order.versions) for order in orders}
    exported = defaultdict(list)
    for order in orders:
        if not any(v.relayed or v.occurred_at or v.pack_id for v in stored[order]):
            exported[_get_content_key(order)].append(order)
    for order in orders:
        if not all(v.relay_id and not _get_relayed_number(v) for v in stored[order]):
            continue
        day = order.placed_at.astimezone(zone).date()
        candidates = exported[_get_content_key(order)]
        matches = (
            other
            for other in candidates
            if day - MAX_CLOSE_DATE_DIFFERENCE <= other.placed_at.astimezone(zone).date() <= day
            and _is_same_buyer(order.buyer, other.buyer)
        )
        if match := next(matches, None):
            candidates.remove(match)
            marker = _CONTENT_MATCH_PREFIX + order.original_order_id
            replacements |= {
                v: replace(
                    v, original_order_id=match.original_order_id, aliases=(v.aliases[0], marker)
                )
                for v in stored[order]
            }
    return replacements


def _get_content_key(order: Order) -> tuple[str, int | None, bool]:
    """Include cancellation, since a buyer whose payment fails buys the same goods again."""
    return order.namespace, order.total_cents, order.status is OrderStatus.CANCELLED


def _query_content_candidates(versions: Sequence[OrderVersion]) -> Sequence[Order]:
    """Return the orders with a total and a date near those of `versions`, by id.

    A relayed order is dated at local midnight, so one index lookup shows an account without a
    relay that it has none.
    """
    versions = [v for v in versions if _has_pack_id_exports(v) and (v.relayed or not v.occurred_at)]
    zone = get_current_account().zone
    days = {v.placed_at.astimezone(zone).date() for v in versions if v.placed_at}
    if not days:
        return []
    days |= {day + MAX_CLOSE_DATE_DIFFERENCE for day in days}
    query = select_for_account(Order).where(
        Order.marketplace.in_({version.marketplace for version in versions}),
        Order.total_cents.in_({version.total_cents for version in versions}),
    )
    relayed_times = query.with_only_columns(Order.placed_at).where(
        Order.placed_at.in_([datetime.combine(day, time(), zone) for day in days]),
        Order.versions.contains('"relayed":true'),
    )
    periods = [
        Order.placed_at.between(midnight - MAX_CLOSE_DATE_DIFFERENCE, midnight + timedelta(days=1))
        for midnight in db.session.scalars(relayed_times.distinct())
    ]
    if not periods:
        return []
    query = query.where(or_(*periods)).options(undefer(Order.versions)).order_by(Order.id)
    return db.session.scalars(query.execution_options(populate_existing=True)).all()
