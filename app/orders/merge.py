"""Merges order versions into orders.

`group_versions` decides which versions describe the same order, `build_status_timeline` derives its
statuses, and `merge_versions` takes each field from the newest version that has it. All are pure
functions of a set of versions, so arrival order and duplicates have no effect.

Dated versions outrank files, and files outrank relayed versions. Files are ranked by `as_of`, then
by import.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import chain
from typing import NamedTuple

from msgspec import Struct, msgpack
from msgspec.structs import astuple, replace

from app.platforms.types import (
    STORE_SCOPED_PLATFORMS,
    Item,
    Marketplace,
    OrderStatus,
    OrderVersion,
    Shipment,
)

# A status moves forward to a higher rank. The rank also breaks ties between equal timestamps.
STATUS_RANKS = {
    OrderStatus.UNKNOWN: 0,
    OrderStatus.PENDING_PAYMENT: 1,
    OrderStatus.READY_TO_SHIP: 2,
    OrderStatus.WAITING_PICKUP: 3,
    OrderStatus.SHIPPED: 4,
    OrderStatus.DELIVERED: 5,
    OrderStatus.CANCELLED: 6,
    OrderStatus.RETURNED: 7,
}
_STATUSES_OVERRIDING_SHIPMENT = frozenset(
    {OrderStatus.UNKNOWN, OrderStatus.PENDING_PAYMENT, OrderStatus.CANCELLED, OrderStatus.RETURNED}
)
_FINAL_STATUSES = frozenset({OrderStatus.CANCELLED, OrderStatus.RETURNED})
# Above this many versions of an order, `compact_versions` drops redundant ones.
MAX_VERSIONS = 200
# The same limit for versions from files: each import adds one to every order in its file.
MAX_FILE_VERSIONS = 12
_UNDATED = datetime.min.replace(tzinfo=UTC)


@dataclass(slots=True)
class VersionGroup:
    """The versions of one order."""

    number: str
    own_versions: list[OrderVersion]
    # Versions whose order number is the id of a pack (a cart) that contains several orders.
    pack_versions: list[OrderVersion] = field(default_factory=list)

    @property
    def versions(self) -> list[OrderVersion]:
        return self.own_versions + self.pack_versions


def get_source(version: OrderVersion) -> str:
    """Return the key of the version's order source, such as `shopee` or `woocommerce:7`."""
    if version.source:
        return version.source
    if version.store_id and version.marketplace in STORE_SCOPED_PLATFORMS:
        return f"{version.marketplace}:{version.store_id}"
    return str(version.marketplace)


def get_namespace(version: OrderVersion) -> str:
    """Return the scope in which the order's number is unique.

    All sellers of a marketplace share one, so that an order is matched whichever source a file or
    an ERP assigns it to.
    """
    if version.marketplace in STORE_SCOPED_PLATFORMS:
        return get_source(version)
    return str(version.marketplace)


def parse_first_store_id(source_key: str) -> int | None:
    suffix = source_key.partition(":")[2]
    return int(suffix) if suffix.isdecimal() else None


def get_store_sources(store_id: int) -> list[str]:
    return [f"{marketplace}:{store_id}" for marketplace in STORE_SCOPED_PLATFORMS]


def collect_order_ids(versions: Iterable[OrderVersion]) -> set[str]:
    """Return every order number, pack id and alias in `versions`."""
    return {id_ for v in versions for id_ in (v.original_order_id, v.pack_id, *v.aliases) if id_}


def group_versions(versions: Iterable[OrderVersion]) -> list[VersionGroup]:
    """Group the versions of one namespace by order, resolving aliases and pack ids."""
    distinct = list(dict.fromkeys(versions))
    canonical_ids = _join_mutual_aliases([v for v in distinct if v.aliases])
    alias_owners: dict[str, str] = {}
    for alias, owner_id in sorted((a, v.original_order_id) for v in distinct for a in v.aliases):
        alias_owners.setdefault(alias, canonical_ids[owner_id])
    by_order = defaultdict(list)
    for version in distinct:
        id_ = version.original_order_id
        by_order[canonical_ids.get(id_) or alias_owners.get(id_, id_)].append(version)
    return _resolve_packs(
        [
            VersionGroup(_choose_order_number(order_versions), order_versions)
            for order_versions in by_order.values()
        ]
    )


def _join_mutual_aliases(versions: list[OrderVersion]) -> dict[str, str]:
    """Map each order number that has aliases to a canonical number.

    Two numbers are joined only if each is an alias of the other: in a store, one order's number can
    equal another order's API id.
    """
    pairs = {(v.original_order_id, alias) for v in versions for alias in v.aliases}
    joined = {id_: {id_} for id_, _ in pairs}
    for first_id, second_id in pairs:
        if (second_id, first_id) in pairs:
            union = joined[first_id] | joined[second_id]
            joined.update(dict.fromkeys(union, union))
    return {id_: min(ids) for id_, ids in joined.items()}


def _choose_order_number(versions: list[OrderVersion]) -> str:
    """Prefer the number of a direct version, a dated one, one with aliases, then the lowest."""
    if len(versions) == 1:
        return versions[0].original_order_id
    return min(
        (v.relayed, not v.occurred_at, not v.aliases, v.original_order_id) for v in versions
    )[-1]


def _resolve_packs(groups: list[VersionGroup]) -> list[VersionGroup]:
    """Dissolve groups whose number is a pack id into the orders of that pack.

    If the pack has one order they become its `own_versions`, otherwise its orders' `pack_versions`.
    """
    members = defaultdict(list)
    for member in groups:
        for pack_id in {v.pack_id for v in member.own_versions if v.pack_id}:
            members[pack_id].append(member)
    orders = []
    for candidate in groups:
        pack_members = members.get(candidate.number)
        if not pack_members or any(v.pack_id for v in candidate.own_versions):
            orders.append(candidate)
        elif len(pack_members) == 1:
            pack_members[0].own_versions += candidate.own_versions
        else:
            for member in pack_members:
                member.pack_versions += candidate.own_versions
    return orders


class StatusEvent(NamedTuple):
    at: datetime | None
    status: OrderStatus
    original_status: str


def build_status_timeline(versions: Sequence[OrderVersion]) -> list[StatusEvent]:
    """Return all status events, oldest first. The last one is the order's status."""
    if len(versions) == 1 and not versions[0].shipment.status:
        return [_build_order_event(versions[0])]
    direct = [version for version in versions if not version.relayed]
    if not direct:
        return _build_timeline(versions)
    events = _build_timeline(direct)
    # Deleting an order in a relay does not cancel the sale.
    relayed = [version for version in versions if version.relayed and not version.deleted]
    if relayed and not any(version.occurred_at for version in direct):
        # A file may be older than a relayed version, which can therefore move its status forward.
        relayed_event = _build_timeline(relayed)[-1]
        if STATUS_RANKS[relayed_event.status] > STATUS_RANKS[events[-1].status]:
            events.append(relayed_event)
    return events


def _build_timeline(versions: Sequence[OrderVersion]) -> list[StatusEvent]:
    dated = list(_iter_dated_events(_drop_superseded_versions(versions)))
    undated = _build_undated_events(versions)
    if not dated:
        return undated
    # An undated status that a dated event already had comes from an outdated spreadsheet.
    seen_statuses = {event.status for event in dated} | {OrderStatus.UNKNOWN}
    unseen_events = [event for event in undated if event.status not in seen_statuses]
    first_rank, reached_rank = STATUS_RANKS[dated[0].status], _get_reached_rank(dated)
    before = [
        event
        for event in unseen_events
        if STATUS_RANKS[event.status] < min(first_rank, reached_rank)
    ]
    return (
        before
        + dated
        + [event for event in unseen_events if STATUS_RANKS[event.status] > reached_rank]
    )


def deduplicate_timeline(events: list[StatusEvent]) -> tuple[StatusEvent, ...]:
    """Keep one event per status change. `UNKNOWN` events are compared by `original_status`."""
    changes = events[:1]
    for event in events[1:]:
        last = changes[-1]
        has_new_original_status = event.original_status != last.original_status
        if event.status != last.status or (
            event.status is OrderStatus.UNKNOWN and has_new_original_status
        ):
            changes.append(event)
    return tuple(changes)


def _drop_superseded_versions(versions: Sequence[OrderVersion]) -> list[OrderVersion]:
    """Keep only the latest fetch among versions with the same order and shipment timestamps."""
    fetch_times = {
        (v.occurred_at, v.shipment.occurred_at): v.fetched_at
        for v in sorted(versions, key=lambda v: v.fetched_at or _UNDATED)
    }
    return [
        v for v in versions if v.fetched_at == fetch_times[v.occurred_at, v.shipment.occurred_at]
    ]


def _iter_dated_events(versions: Sequence[OrderVersion]) -> Iterator[StatusEvent]:
    """Merge the order's and the shipment's events chronologically."""
    orders, shipments = defaultdict(list), defaultdict(list)
    for version in versions:
        if version.occurred_at:
            orders[version.occurred_at].append(_build_order_event(version))
        if (event := _build_shipment_event(version)) and event.at:
            shipments[event.at].append(event)
    first = min(orders[min(orders)], key=_get_event_sort_key) if orders else None
    # An order whose first event is unpaid was also unpaid during earlier shipment events.
    order = first if first and first.status is OrderStatus.PENDING_PAYMENT else None
    shipment = None
    for at in sorted(orders.keys() | shipments.keys()):
        shipment = max(shipments[at], key=_get_event_sort_key, default=shipment)
        for order in sorted(orders[at], key=_get_event_sort_key):
            yield _combine_events(order, shipment)._replace(at=at)
        if shipment and not orders[at]:
            yield (_combine_events(order, shipment) if order else shipment)._replace(at=at)


def _build_undated_events(versions: Sequence[OrderVersion]) -> list[StatusEvent]:
    """Return the files' events by rank, without those that the newest file contradicts.

    Among the files with the latest `as_of`, the highest rank is the last event.
    """
    events = {v: _build_undated_event(v) for v in versions if not v.occurred_at}
    if not events:
        return []
    last_key = max(_get_event_sort_key(events[v]) for v in _drop_outdated_files(list(events)))
    return sorted(
        (event for event in events.values() if _get_event_sort_key(event) <= last_key),
        key=_get_event_sort_key,
    )


def _drop_outdated_files(versions: list[OrderVersion]) -> list[OrderVersion]:
    """Drop the files' versions whose `as_of` is not the latest.

    A version without `import_id` has an estimated `as_of`, or none. From a platform's export it is
    retained, since it may be the newest. A version without a status outdates none that has one.

    A marketplace never reverses a cancellation or a return, and the export that shows one may have
    an earlier `as_of` (a file of cancelled orders has no recent sale), so it is retained too.
    """
    ranked = ((_has_status(v), v.as_of) for v in versions if v.as_of)
    _, latest = max(ranked, default=(False, _UNDATED))
    return [
        v
        for v in versions
        if v.occurred_at
        or (v.as_of or _UNDATED) >= latest
        or (v.import_id is None and v.marketplace != Marketplace.OTHER)
        or (v.status in _FINAL_STATUSES and v.marketplace not in STORE_SCOPED_PLATFORMS)
    ]


def _has_status(version: OrderVersion) -> bool:
    """Return False for a row of a report that has no status column, or a blank one."""
    return version.status is not OrderStatus.UNKNOWN or bool(version.original_status)


def _build_undated_event(version: OrderVersion) -> StatusEvent:
    return _combine_events(_build_order_event(version), _build_shipment_event(version))._replace(
        at=None
    )


def _combine_events(order: StatusEvent, shipment: StatusEvent | None) -> StatusEvent:
    if not shipment or order.status in _STATUSES_OVERRIDING_SHIPMENT:
        return order
    # `READY_TO_SHIP` only means paid, so even an unknown shipment status is more specific.
    if order.status is OrderStatus.READY_TO_SHIP and shipment.status is OrderStatus.UNKNOWN:
        return shipment
    return shipment if STATUS_RANKS[shipment.status] >= STATUS_RANKS[order.status] else order


def _get_reached_rank(dated: list[StatusEvent]) -> int:
    """Return the rank that an undated status must exceed to follow the `dated` events."""
    known = next((STATUS_RANKS[s.status] for s in reversed(dated) if STATUS_RANKS[s.status]), 0)
    if dated[-1].status is OrderStatus.UNKNOWN:
        # An undated pre-shipment status may be older than the unknown one.
        return max(known, STATUS_RANKS[OrderStatus.WAITING_PICKUP])
    return known


def _build_order_event(version: OrderVersion) -> StatusEvent:
    if version.deleted:
        original_status = "copy" if version.copy_of else version.original_status
        return StatusEvent(version.occurred_at, OrderStatus.CANCELLED, original_status)
    return StatusEvent(version.occurred_at, version.status, version.original_status)


def _build_shipment_event(version: OrderVersion) -> StatusEvent | None:
    shipment = version.shipment
    if not shipment.status:
        return None
    at = shipment.occurred_at or version.occurred_at
    return StatusEvent(at, shipment.status, shipment.original_status or version.original_status)


def _get_event_sort_key(event: StatusEvent) -> tuple[int, str]:
    return STATUS_RANKS[event.status], event.original_status


class MergedOrder(NamedTuple):
    order: OrderVersion
    history: tuple[StatusEvent, ...]


def merge_versions(group: VersionGroup) -> MergedOrder:
    """Return the merged order and its status history."""
    if len(group.own_versions) > 1:
        own_versions = _drop_cancelled_relay_orders(group.own_versions)
        group = VersionGroup(group.number, own_versions, group.pack_versions)
    events = build_status_timeline(group.own_versions)
    order = (
        group.own_versions[0]
        if len(group.own_versions) == 1 and not group.pack_versions
        else _merge_fields(group)
    )
    order = replace(
        order,
        original_order_id=group.number,
        source=get_source(order),
        status=events[-1].status,
        original_status=events[-1].original_status,
        placed_at=order.placed_at or order.paid_at or _get_earliest_time(group.own_versions),
    )
    return MergedOrder(order, deduplicate_timeline(events))


def _drop_cancelled_relay_orders(versions: list[OrderVersion]) -> list[OrderVersion]:
    """Drop the versions of a relay's cancelled orders if it has an active one for the same sale.

    A merchant cancels or deletes an order in an ERP in order to import it again, under a new id.
    """
    by_relay_id = defaultdict(list)
    for version in versions:
        if version.relay_id:
            by_relay_id[version.relay_id].append(version)
    if len(by_relay_id) < 2:
        return versions
    cancelled_ids = {
        relay_id
        for relay_id, relayed in by_relay_id.items()
        if _build_timeline(relayed)[-1].status is OrderStatus.CANCELLED
    }
    if len(cancelled_ids) == len(by_relay_id):
        return versions
    return [version for version in versions if version.relay_id not in cancelled_ids]


def has_same_content(first: OrderVersion, second: OrderVersion) -> bool:
    """Return whether two versions are equal apart from their timestamps and import."""
    return _strip_timestamps(first) == _strip_timestamps(second)


def get_removal_key(version: OrderVersion) -> OrderVersion:
    """Return a value that `version` shares with its stored copies.

    The stored copies of a file's row without `import_id` may have gained `as_of` and `source`.
    """
    if version.occurred_at or version.import_id:
        return version
    return replace(version, as_of=None, source=None)


def is_masked(text: str) -> bool:
    """Return whether a platform redacted `text`, as in `A****a`."""
    return "*" in text


def compact_versions(versions: list[OrderVersion]) -> list[OrderVersion]:
    """Above `MAX_VERSIONS`, drop versions with the same content as the previous and next.

    This bounds an order whose source sends every duplicate with a new timestamp. Versions from
    files are compacted above `MAX_FILE_VERSIONS`.
    """
    if len(versions) <= MAX_FILE_VERSIONS:
        return versions
    has_excess_dated = len(versions) > MAX_VERSIONS
    has_excess_files = sum(not v.occurred_at for v in versions) > MAX_FILE_VERSIONS
    if not (has_excess_dated or has_excess_files):
        return versions
    ranked = sorted(versions, key=_get_version_sort_key)
    repeats = {
        middle
        for before, middle, after in zip(ranked, ranked[1:], ranked[2:], strict=False)
        if (has_excess_dated if before.occurred_at else has_excess_files and not after.occurred_at)
        and has_same_content(before, middle)
        and has_same_content(middle, after)
    }
    return [version for version in ranked if version not in repeats]


def _merge_fields(group: VersionGroup) -> OrderVersion:
    newest_first = sorted(group.own_versions, key=_get_version_sort_key, reverse=True)
    # A pack's amounts and status cover several orders, so only its buyer, address and shipment
    # apply.
    all_versions = newest_first + sorted(
        group.pack_versions, key=_get_version_sort_key, reverse=True
    )
    by_shipment = (
        sorted(newest_first, key=lambda v: (not v.relayed, _get_shipment_time(v)), reverse=True)
        + all_versions[len(newest_first) :]
    )
    order = _coalesce_structs(newest_first)
    refunded_cents = _merge_refunds(newest_first)
    net_cents, is_estimated = _merge_net(newest_first, refunded_cents)
    return replace(
        order,
        refunded_cents=refunded_cents,
        net_cents=net_cents,
        net_estimated=is_estimated,
        items=_merge_items(newest_first),
        buyer=_coalesce_structs([version.buyer for version in all_versions]),
        address=_coalesce_structs([version.address for version in all_versions]),
        shipment=_coalesce_structs([version.shipment for version in by_shipment]),
    )


def _merge_refunds(newest_first: list[OrderVersion]) -> int | None:
    """Return the newest refund. A file without one supersedes files with an earlier `as_of`."""
    current = _drop_outdated_files(newest_first)
    return next((v.refunded_cents for v in current if v.refunded_cents is not None), None)


def _merge_net(
    newest_first: list[OrderVersion], refunded_cents: int | None
) -> tuple[int | None, bool]:
    """Return (the source's own net, whether the payout amounts are estimated).

    A net from an outranked version, or one without a status, is reduced by the refunds which that
    version lacks.
    """
    for index, version in enumerate(newest_first):
        if version.net_cents is not None:
            later_refund = (refunded_cents or 0) - (version.refunded_cents or 0)
            is_outdated = any(v.refunded_cents for v in newest_first[:index])
            if later_refund > 0 and (is_outdated or not _has_status(version)):
                return version.net_cents - later_refund, True
            return version.net_cents, version.net_estimated
    return None, next((v.net_estimated for v in newest_first if v.fees_cents is not None), False)


def _merge_items(newest_first: list[OrderVersion]) -> tuple[Item, ...] | None:
    """Return the newest item list, with missing SKUs and titles filled in from older ones."""
    item_lists = [version.items for version in newest_first if version.items]
    skus: dict[str, str | None] = {}
    titles: dict[str | None, str] = {}
    for item in chain.from_iterable(item_lists):
        if item.sku and item.title not in ("", item.sku):
            titles.setdefault(item.sku, item.title)
            # A title that several variations share does not determine a SKU.
            skus[item.title] = item.sku if skus.get(item.title, item.sku) == item.sku else None

    def fill_item(item: Item) -> Item:
        title = titles.get(item.sku, item.title) if item.title in ("", item.sku) else item.title
        return replace(item, title=title, sku=item.sku or skus.get(title))

    return tuple(map(fill_item, item_lists[0])) if item_lists else None


def _get_version_sort_key(
    version: OrderVersion,
) -> tuple[bool, datetime, datetime, datetime, int, int, int, datetime, bytes]:
    """Sort by origin and times, then status rank, then refund, since refunds only increase.

    The MessagePack encoding breaks remaining ties, independently of time zones.
    """
    return (
        not version.relayed,
        version.occurred_at or _UNDATED,
        version.fetched_at or _UNDATED,
        version.as_of or _UNDATED,
        version.import_id or 0,
        STATUS_RANKS[version.status],
        version.refunded_cents or 0,
        _get_shipment_time(version),
        msgpack.encode(version),
    )


def _get_shipment_time(version: OrderVersion) -> datetime:
    return version.shipment.occurred_at or version.occurred_at or _UNDATED


def _get_earliest_time(versions: list[OrderVersion]) -> datetime | None:
    return min((v.occurred_at for v in versions if v.occurred_at), default=None)


def _coalesce_structs[Part: Struct](newest_first: Sequence[Part]) -> Part:
    """Build a struct from each field's first value that is neither empty nor masked."""
    newest = newest_first[0]
    values = map(_coalesce_values, zip(*map(astuple, newest_first), strict=True))
    return type(newest)(**dict(zip(newest.__struct_fields__, values, strict=True)))


def _coalesce_values(values: tuple[object, ...]) -> object:
    masked: str | None = None
    for value in values:
        if type(value) is str and is_masked(value):
            masked = masked or value
        elif value is not None and value != "" and value != ():
            return value
    return masked or values[0]


def _strip_timestamps(version: OrderVersion) -> OrderVersion:
    shipment: Shipment = replace(version.shipment, occurred_at=None)
    return replace(
        version, occurred_at=None, fetched_at=None, as_of=None, import_id=None, shipment=shipment
    )
