"""The only writer of orders: adds or removes versions, and merges the result again."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum

from sqlalchemy import any_, select

from app.accounts.permissions import get_current_account
from app.core.db import db
from app.core.tenancy import select_for_account
from app.orders import payloads, rollups, sources, storage, store_identity
from app.orders.deadlines import HandlingTime
from app.orders.erasure_filter import ErasedBuyerFilter, strip_buyer
from app.orders.merge import (
    MergedOrder,
    VersionGroup,
    collect_order_ids,
    compact_versions,
    get_namespace,
    get_removal_key,
    get_source,
    group_versions,
    has_same_content,
    merge_versions,
    parse_first_store_id,
)
from app.orders.models import Order, OrderSource
from app.orders.queries.filters import OrderFilters
from app.orders.storage import ChildRow, OrderRow, StoredOrder
from app.platforms.types import OrderVersion


class UpsertStatus(StrEnum):
    NEW = "new"
    UPDATED = "updated"
    UNCHANGED = "unchanged"
    REJECTED = "refused"


@dataclass(slots=True)
class UpsertOutcome:
    result: UpsertStatus
    order_id: int | None = None
    cause: str | None = None  # if rejected: a key of `payloads.ERROR_MESSAGES`
    erased: bool = False
    # If updated: the merged order before and after.
    change: tuple[OrderVersion, OrderVersion] | None = None

    @property
    def reason(self) -> str | None:
        """The rejection message, in the current locale."""
        return str(payloads.ERROR_MESSAGES[self.cause]) if self.cause else None


@dataclass(slots=True)
class _OrderPlan:
    """The changes to write for one order."""

    group: VersionGroup
    stored: StoredOrder | None
    id: int = 0
    erased_at: datetime | None = None
    confirmed_at: datetime | None = None
    merged: MergedOrder | None = None  # None if the stored versions are unchanged
    before: tuple[MergedOrder, VersionGroup] | None = None


def upsert_orders(
    versions: Sequence[OrderVersion], received_at: datetime | None, correlation_id: str
) -> list[UpsertOutcome]:
    """Save `versions` and return an outcome for each.

    All must pass `payloads.get_validation_error`. `received_at` is None if no source has just sent
    them, so that neither the orders nor their source appear fresh.
    """
    rollups.lock_orders()
    outcomes = {
        namespace: iter(_Upsert(namespace, received_at, correlation_id).apply_versions(batch))
        for namespace, batch in _group_by_namespace(versions).items()
    }
    return [next(outcomes[get_namespace(version)]) for version in versions]


def remove_versions(versions: Sequence[OrderVersion], correlation_id: str) -> None:
    """Merge orders again without `versions`. An order with no version left is deleted."""
    rollups.lock_orders()
    for namespace, batch in _group_by_namespace(versions).items():
        _Upsert(namespace, None, correlation_id).apply_versions([], removed=set(batch))


def replace_versions(
    replacements: Mapping[OrderVersion, OrderVersion], received_at: datetime, correlation_id: str
) -> None:
    """Add before removing, so that an order that keeps its number keeps its id."""
    if replacements:
        upsert_orders(list(replacements.values()), received_at, correlation_id)
        remove_versions(list(replacements.keys() - replacements.values()), correlation_id)


def list_imported_order_ids(import_id: int) -> list[int]:
    """Return the orders that have a version from `import_id`. It scans the account's orders."""
    query = select(Order.id).where(
        OrderFilters().to_condition(), any_(Order.import_ids) == import_id
    )
    return list(db.session.scalars(query.order_by(Order.id)))


def remove_import_versions(import_id: int, order_ids: Collection[int], correlation_id: str) -> None:
    """Merge the orders with `order_ids` again without the versions from `import_id`."""
    rollups.lock_orders()
    versions = [version for version in _load_versions(order_ids) if version.import_id == import_id]
    remove_versions(versions, correlation_id)


def recompute_orders(order_ids: Collection[int], correlation_id: str) -> None:
    """Derive the orders with `order_ids` again from their stored versions."""
    rollups.lock_orders()
    for namespace, batch in _group_by_namespace(_load_versions(order_ids)).items():
        _Upsert(namespace, None, correlation_id, force=True).apply_versions(batch)


def _load_versions(order_ids: Collection[int]) -> list[OrderVersion]:
    query = select_for_account(Order).with_only_columns(Order.versions)
    rows = db.session.scalars(query.where(Order.id.in_(order_ids)).order_by(Order.id))
    return [version for payload in rows for version in payloads.decode_versions(payload)]


def _group_by_namespace(versions: Sequence[OrderVersion]) -> dict[str, list[OrderVersion]]:
    by_namespace = defaultdict(list)
    for version in versions:
        by_namespace[get_namespace(version)].append(version)
    return by_namespace


class _Upsert:
    """Applies one batch of versions to the orders of one namespace.

    With `force`, it also rewrites orders whose versions are unchanged.
    """

    def __init__(
        self, namespace: str, received_at: datetime | None, correlation_id: str, force: bool = False
    ) -> None:
        self.namespace = namespace
        self.received_at = received_at
        self.correlation_id = correlation_id
        self.force = force
        account = get_current_account()
        self.account_id, self.currency, self.zone = account.id, account.currency, account.zone
        self.erased_buyer_filter = ErasedBuyerFilter()

    def apply_versions(
        self, incoming: list[OrderVersion], removed: Collection[OrderVersion] = ()
    ) -> list[UpsertOutcome]:
        stored = storage.find_orders(self.namespace, collect_order_ids([*incoming, *removed]))
        orders_by_version: dict[OrderVersion, list[StoredOrder]] = defaultdict(list)
        for order in stored:
            for version in order.versions:
                orders_by_version[version].append(order)
        previous_groups = {g.number: g for g in group_versions(orders_by_version)}
        removed_keys = set(map(get_removal_key, removed))
        retained = (v for v in orders_by_version if get_removal_key(v) not in removed_keys)
        groups = group_versions([*retained, *incoming])
        plans, obsolete_ids = _match_stored_orders(groups, stored, orders_by_version)
        arrived = set(incoming)
        plans_by_version = {version: plan for plan in plans for version in plan.group.versions}
        for version in incoming:
            # Before any plan, so that the buyer's other orders in this batch match too.
            if (match := plans_by_version[version].stored) and match.erased_at:
                self.erased_buyer_filter.add_identifiers(version, match.erased_at)
        for plan in plans:
            self._prepare_plan(plan, arrived, orders_by_version, previous_groups)
        self._write_plans(plans, obsolete_ids, self._record_sources(plans))
        outcomes = {plan.id: _build_outcome(plan) for plan in plans}
        return [outcomes[plans_by_version[version].id] for version in incoming]

    def _record_sources(self, plans: list[_OrderPlan]) -> dict[str, OrderSource]:
        """Return the sources of `plans` by key, and record `received_at` on them."""
        if not plans:
            return {}
        keys = {get_source(plan.merged.order) for plan in plans if plan.merged}
        keys.update(plan.stored.source for plan in plans if plan.stored and not plan.merged)
        marketplace = plans[0].group.own_versions[0].marketplace
        by_key = {key: sources.get_or_create_source(marketplace, key) for key in sorted(keys)}
        if self.received_at:
            for source in by_key.values():
                source.received_at = max(self.received_at, source.received_at or self.received_at)
        return by_key

    def _prepare_plan(
        self,
        plan: _OrderPlan,
        arrived: set[OrderVersion],
        orders_by_version: dict[OrderVersion, list[StoredOrder]],
        previous_groups: dict[str, VersionGroup],
    ) -> None:
        own, stored = plan.group.own_versions, plan.stored
        previous_orders = (
            [order for version in own for order in orders_by_version.get(version, ())]
            if orders_by_version
            else []
        )
        plan.erased_at = max((o.erased_at for o in previous_orders if o.erased_at), default=None)
        plan.confirmed_at = stored.confirmed_at if stored else None
        if self.received_at and _is_confirmed(own, arrived, self.received_at):
            plan.confirmed_at = max(self.received_at, plan.confirmed_at or self.received_at)
        if plan.erased_at:
            plan.group = _anonymize_group(plan.group)
        previous_group = previous_groups.get(stored.number) if stored else None
        if (
            previous_group
            and not self.force
            and set(previous_group.own_versions) == set(plan.group.own_versions)
            and set(previous_group.pack_versions) == set(plan.group.pack_versions)
        ):
            return
        plan.before = (merge_versions(previous_group), previous_group) if previous_group else None
        plan.group.own_versions = compact_versions(plan.group.own_versions)
        plan.merged = merge_versions(plan.group)
        # A same-name order that the user excluded from an erasure must keep its buyer on later
        # syncs.
        by_name = not (plan.before and plan.before[0].order.buyer.name)
        if erased_at := self.erased_buyer_filter.get_erased_at(plan.merged.order, by_name):
            plan.erased_at, plan.group = erased_at, _anonymize_group(plan.group)
            plan.merged = merge_versions(plan.group)

    def _write_plans(
        self,
        plans: list[_OrderPlan],
        obsolete_ids: list[int],
        sources_by_key: dict[str, OrderSource],
    ) -> None:
        changed = [plan for plan in plans if plan.merged]
        updated = [plan for plan in changed if plan.stored]
        new = [plan for plan in changed if not plan.stored]
        stores = store_identity.lock_current_store_ids() if changed else {}
        rollups.subtract_orders([plan.id for plan in updated] + obsolete_ids)
        storage.delete_orders(obsolete_ids)
        storage.update_orders([self._build_row(plan, stores, sources_by_key) for plan in updated])
        ids = storage.insert_orders([self._build_row(plan, stores, sources_by_key) for plan in new])
        for plan in new:
            plan.id = ids[plan.group.number]
        for table in storage.CHILD_ROW_BUILDERS:
            self._write_child_rows(table, changed)
        rollups.register_new_orders(ids.values())
        rollups.add_orders([plan.id for plan in changed])
        reconfirmed = [p for p in plans if p.stored and p.confirmed_at != p.stored.confirmed_at]
        if self.received_at:
            storage.confirm_orders([p.id for p in reconfirmed if not p.merged], self.received_at)

    def _write_child_rows(self, table: str, plans: list[_OrderPlan]) -> None:
        """Rewrite the rows of `table`, only for orders whose rows have changed."""
        build_rows = storage.CHILD_ROW_BUILDERS[table]
        stale_order_ids: list[int] = []
        new_rows: list[ChildRow] = []
        for plan in plans:
            assert plan.merged
            rows = build_rows(self.account_id, plan.id, plan.merged, plan.group)
            if plan.before and rows == build_rows(self.account_id, plan.id, *plan.before):
                continue
            if plan.stored:
                stale_order_ids.append(plan.id)
            new_rows += rows
        storage.replace_child_rows(table, stale_order_ids, new_rows)

    def _build_row(
        self,
        plan: _OrderPlan,
        stores: dict[int | None, int],
        sources_by_key: dict[str, OrderSource],
    ) -> OrderRow:
        assert plan.merged
        order = plan.merged.order
        source_key = get_source(order)
        handling_days = sources_by_key[source_key].handling_days
        return storage.build_order_row(
            plan.merged,
            plan.group,
            order_id=plan.id,
            account_id=self.account_id,
            namespace=self.namespace,
            store_id=stores.get(parse_first_store_id(source_key) or order.store_id),
            fee_basis_points=sources_by_key[source_key].fee_basis_points,
            handling_time=HandlingTime(handling_days, self.zone, self.currency == "BRL")
            if handling_days
            else None,
            default_currency=self.currency,
            confirmed_at=plan.confirmed_at,
            erased_at=plan.erased_at,
            correlation_id=self.correlation_id,
        )


def _match_stored_orders(
    groups: list[VersionGroup],
    stored: list[StoredOrder],
    orders_by_version: dict[OrderVersion, list[StoredOrder]],
) -> tuple[list[_OrderPlan], list[int]]:
    """Pair each group with its existing row, so that order ids and URLs are stable.

    Also returns the ids of unmatched rows, which must be deleted.
    """
    unmatched = {order.number: order for order in stored}
    plans = [_OrderPlan(g, unmatched.pop(g.number, None)) for g in groups]
    for plan in plans:
        if unmatched and not plan.stored:
            candidates = (
                o
                for v in plan.group.own_versions
                for o in orders_by_version.get(v, ())
                if o.number in unmatched
            )
            if renamed := next(candidates, None):
                plan.stored = unmatched.pop(renamed.number)
        plan.id = plan.stored.id if plan.stored else 0
    return plans, [order.id for order in unmatched.values()]


def _is_confirmed(versions: list[OrderVersion], arrived: set[OrderVersion], now: datetime) -> bool:
    """Return whether `arrived` includes the newest version, or the newest file's if recent."""
    newest = max(((not v.relayed, v.occurred_at) for v in versions if v.occurred_at), default=None)
    as_of = max((v.as_of for v in versions if v.as_of), default=None)
    return any(
        (not v.relayed, v.occurred_at) == newest
        if v.occurred_at
        else v.as_of == as_of and _is_recent(v, now)
        for v in versions
        if v in arrived
    )


def _is_recent(undated: OrderVersion, now: datetime) -> bool:
    """Estimate recency from `ship_by`: a row may be older than its file's `as_of`."""
    return undated.shipment.ship_by is not None and undated.shipment.ship_by > now


def _anonymize_group(group: VersionGroup) -> VersionGroup:
    own_versions, pack_versions = (
        list(dict.fromkeys(map(strip_buyer, versions)))
        for versions in (group.own_versions, group.pack_versions)
    )
    return VersionGroup(group.number, own_versions, pack_versions)


def _build_outcome(plan: _OrderPlan) -> UpsertOutcome:
    change = None
    if not plan.stored:
        result = UpsertStatus.NEW
    elif plan.merged and not (
        plan.before and has_same_content(plan.before[0].order, plan.merged.order)
    ):
        result = UpsertStatus.UPDATED
        change = (plan.before[0].order, plan.merged.order) if plan.before else None
    else:
        result = UpsertStatus.UNCHANGED
    return UpsertOutcome(result, plan.id, erased=plan.erased_at is not None, change=change)
