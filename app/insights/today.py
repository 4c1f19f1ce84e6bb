"""Data of the Today page: open incidents, store health, shipping, sales and stock.

`TodayPage` loads each part lazily, so a part that the viewer may not see is never queried. No query
grows with the number of orders.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any, NamedTuple

from flask_babel import lazy_gettext as _l
from sqlalchemy import (
    ColumnElement,
    CompoundSelect,
    Integer,
    Row,
    Select,
    Subquery,
    case,
    cast,
    func,
    literal_column,
    select,
)

from app.accounts.models import Store
from app.accounts.permissions import get_current_account
from app.accounts.stores import select_stores
from app.core import formats
from app.core.charts import Point
from app.core.db import count_rows, db, match_any_id
from app.core.i18n import TranslatableText
from app.core.tenancy import get_current_account_id
from app.core.urls import build_path
from app.incidents import groups
from app.incidents.groups import IncidentGroup
from app.incidents.models import Incident, IncidentCategory, OutageScope, get_category
from app.incidents.services import select_open_incidents
from app.insights.models import InsightTopic
from app.insights.sales_anomalies.baseline_comparison import BaselineComparison, compare_today
from app.insights.services import get_evaluation_state
from app.insights.shipping import ShippingWorkload, query_workload, select_by_deadline
from app.insights.stock import (
    OVERSELL_INCIDENT,
    MonitorProposal,
    OversellRisk,
    StockCover,
    list_open_proposals,
)
from app.monitoring.history.store_uptime import select_deleted_failures, select_unwatched_failures
from app.monitoring.kinds.registry import list_kind_names
from app.monitoring.models import Monitor, MonitorState, Status
from app.monitoring.queries import (
    HEALTHY_RANK,
    PAUSED,
    STATUS_GROUPS,
    build_group_rank,
    build_not_healthy_filter,
)
from app.monitoring.results import DOWN
from app.monitoring.storefront.coverage import get_checkout_coverage
from app.orders.models import Order
from app.orders.queries.filters import OrderFilters, to_local_date
from app.orders.queries.sources import SourceFreshness, query_source_freshness
from app.orders.queries.totals import DailySales, OrderSummary, query_daily_sales, summarize_orders
from app.orders.sources import SourceDetails
from app.stock import incidents as stock_incidents

MAX_SHOWN_INCIDENTS = 5

_CATEGORY_SEVERITY_ORDER = (
    IncidentCategory.SELLING,
    IncidentCategory.ORDERS,
    IncidentCategory.LINKS,
    IncidentCategory.STOCK,
)
_TONE_BY_CATEGORY = {
    IncidentCategory.SELLING: "bad",
    IncidentCategory.ORDERS: "warn",
    IncidentCategory.LINKS: "warn",
}


class _IncidentAction(NamedTuple):
    label: TranslatableText
    icon: str
    requires_manage: bool = False  # whether the page at `Incident.path` does


# Incident kinds with a page where the user can act. Other kinds link to the incident's page.
_ACTIONS_BY_KIND = {
    "ship_by": _IncidentAction(_l("See what to ship"), "truck"),
    "oversell": _IncidentAction(_l("See the listing to pause"), "pause"),
    "running_out": _IncidentAction(_l("See what to restock"), "stock"),
    "stock": _IncidentAction(_l("See the products"), "stock"),
    "marketplace": _IncidentAction(_l("See why"), "store"),
    "listing": _IncidentAction(_l("See the listings"), "pause"),
    "price": _IncidentAction(_l("Check the price"), "tag"),
    "claim": _IncidentAction(_l("See the claim to answer"), "message"),
    "reputation": _IncidentAction(_l("See why"), "down"),
    "penalty": _IncidentAction(_l("See why"), "alert"),
    "connection": _IncidentAction(_l("See the connection"), "plug", requires_manage=True),
    "channel": _IncidentAction(_l("Mend the channel"), "bell", requires_manage=True),
}
_DEFAULT_ACTION = _IncidentAction(_l("See what happened"), "alert")

_CHARTED_DAYS = 14

_MAX_NEXT_ORDERS = 3

_MAX_NAMED_STORES = 3

# A monitor's bit in its store's mask is its status's rank times this, plus its depth: 0 if it does
# not verify the checkout, 1 if it does, and 2 if it also saw a payment method.
_DEPTH_COUNT = 3


@dataclass(frozen=True)
class IncidentItem:
    group: IncidentGroup
    action: _IncidentAction
    path: str
    tone: str

    @property
    def incident(self) -> Incident:
        return self.group.incident

    @property
    def title(self) -> str:
        return self.group.title


@dataclass(frozen=True)
class IncidentSummary:
    items: list[IncidentItem]
    total: int  # of open groups

    @property
    def omitted_count(self) -> int:
        return self.total - len(self.items)


def query_incident_summary(can_manage: bool = True) -> IncidentSummary:
    """Return the most severe groups of open incidents, unacknowledged first within a severity.

    A `stock` incident is omitted if the open `oversell` incident covers all of its SKUs.
    """
    kinds = db.session.scalars(select_open_incidents().with_only_columns(Incident.kind).distinct())
    ranks = {kind: _get_severity_rank(kind) for kind in kinds}
    if not ranks:
        return IncidentSummary([], 0)
    severity = case(
        (Incident.outage == OutageScope.FULL, -1), else_=case(ranks, value=Incident.kind)
    )
    query = groups.select_open_group_ids()
    if ranks.keys() >= {OVERSELL_INCIDENT.kind, stock_incidents.INCIDENT_KIND}:
        codes = set(get_evaluation_state(InsightTopic.STOCK).get(OVERSELL_INCIDENT.kind, ()))
        query = query.where(Incident.id.not_in(stock_incidents.list_covered_incident_ids(codes)))
    is_acknowledged = func.bool_and(Incident.acknowledged_at.is_not(None))
    ranked_ids = query.order_by(func.min(severity), is_acknowledged, groups.GROUP_ID)
    shown_ids = ranked_ids.limit(MAX_SHOWN_INCIDENTS)
    shown_groups = groups.load_groups(db.session.scalars(shown_ids).all())
    items = [_build_incident_item(group, can_manage) for group in shown_groups]
    return IncidentSummary(items, count_rows(query))


def _get_severity_rank(kind: str) -> int:
    return (*_CATEGORY_SEVERITY_ORDER, IncidentCategory.UPKEEP).index(get_category(kind))


def _build_incident_item(group: IncidentGroup, can_manage: bool) -> IncidentItem:
    incident = group.incident
    tone = _TONE_BY_CATEGORY.get(incident.category, "neutral")
    action = _ACTIONS_BY_KIND.get(incident.kind)
    if action and incident.path and (can_manage or not action.requires_manage):
        return IncidentItem(group, action, incident.path, tone)
    path = build_path("incidents.show_incident", incident_id=incident.id)
    return IncidentItem(group, _DEFAULT_ACTION, path, tone)


@dataclass(frozen=True, eq=False)
class StoreHealth:
    name: str
    tone: str
    label: TranslatableText
    description: TranslatableText


CANNOT_SELL = StoreHealth(
    "cannot_sell", "bad", _l("Cannot sell"), _l("Customers cannot buy right now.")
)
DEGRADED = StoreHealth(
    "degraded", "warn", _l("Needs attention"), _l("Part of the shop has a problem.")
)
UNKNOWN = StoreHealth("unknown", "unknown", _l("Unknown"), _l("We cannot see the shop right now."))
FAILURE_UNWATCHED = StoreHealth(
    "failure_unwatched",
    "unknown",
    _l("No longer watched"),
    _l(
        "A monitor was paused or deleted while it was failing. "
        "Resume it or add it again to see whether the shop is back."
    ),
)
UNMONITORED = StoreHealth(
    "unmonitored", "neutral", _l("Not watched"), _l("Choose what we should watch.")
)
ONLINE = StoreHealth("online", "ok", _l("Online"), _l("It opens. We are not testing its checkout."))
CHECKOUT_UNKNOWN = StoreHealth(
    "checkout_unknown", "unknown", _l("Online"), _l("It opens. We could not test its checkout.")
)
PAYMENT_UNTESTED = StoreHealth(
    "payment_untested",
    "ok",
    _l("Cart works"),
    _l("It opens and its cart works. Payment was not tested."),
)
SELLING = StoreHealth("selling", "ok", _l("Selling"), _l("It opens and its checkout works."))
_HEALTH_SEVERITY_ORDER = (
    CANNOT_SELL,
    DEGRADED,
    FAILURE_UNWATCHED,
    UNKNOWN,
    CHECKOUT_UNKNOWN,
    UNMONITORED,
    ONLINE,
    PAYMENT_UNTESTED,
    SELLING,
)


class Observation(NamedTuple):
    """The latest check among a store's active monitors with the same other fields."""

    status: str
    verifies_checkout: bool
    is_payment_tested: bool = False
    checked_at: datetime | None = None


@dataclass(frozen=True)
class StoreSummary:
    store: Store
    health: StoreHealth
    checked_at: datetime | None  # of the check that is the evidence for `health`
    can_check_now: bool  # it has an active monitor of its home page or checkout


def list_store_summaries(now: datetime) -> list[StoreSummary]:
    return query_store_summaries([get_current_account_id()], now)


def query_store_summaries(account_ids: Collection[int], now: datetime) -> list[StoreSummary]:
    """Return the health of each store of `account_ids`, worst first."""
    observations_by_store: dict[int, list[Observation]] = defaultdict(list)
    checkable_store_ids = set()
    checkout_kinds = list_kind_names(lambda kind: kind.verifies_checkout)
    for row in _query_monitor_statuses(account_ids, checkout_kinds, now):
        if (status := STATUS_GROUPS[row.rank]) != PAUSED:
            is_payment_tested = get_checkout_coverage(row.detail or {}).is_payment_tested
            observations_by_store[row.store_id].append(
                Observation(status, row.kind in checkout_kinds, is_payment_tested, row.checked_at)
            )
            if row.has_component:
                checkable_store_ids.add(row.store_id)
    full_outages = select(Incident.store_id).where(
        Incident.account_id.in_(account_ids),
        Incident.resolved_at.is_(None),
        Incident.outage == OutageScope.FULL,
    )
    down_store_ids = set(db.session.scalars(full_outages))
    store_query = select(Store).where(Store.account_id.in_(account_ids)).order_by(Store.id)
    unwatched_store_ids = set(db.session.scalars(_select_unwatched_store_ids(account_ids, now)))
    summaries = [
        StoreSummary(
            store,
            *get_store_health(
                observations_by_store[store.id],
                store.id in down_store_ids,
                store.id in unwatched_store_ids,
            ),
            store.id in checkable_store_ids,
        )
        for store in db.session.scalars(store_query)
    ]
    return sorted(summaries, key=lambda summary: _HEALTH_SEVERITY_ORDER.index(summary.health))


def select_health_keys(now: datetime) -> Select[int, bool, bool]:
    """Select the arguments of `decode_health` for each of the account's stores.

    Postgres reduces a store's monitors to a bit mask, so stores in one state have equal keys.
    """
    account_id = get_current_account_id()
    masks = _select_store_masks(now)
    outages = select_open_incidents().where(Incident.outage == OutageScope.FULL)
    unwatched_store_ids = _select_unwatched_store_ids([account_id], now)
    query = select(
        func.coalesce(masks.c.mask, 0).label("store_mask"),
        Store.id.in_(outages.with_only_columns(Incident.store_id)).label("has_full_outage"),
        Store.id.in_(unwatched_store_ids).label("has_unwatched_failure"),
    )
    query = query.select_from(Store).outerjoin(masks, masks.c.store_id == Store.id)
    return query.where(Store.account_id == account_id)


def decode_health(mask: int, has_full_outage: bool, has_unwatched_failure: bool) -> StoreHealth:
    return get_store_health(_decode_mask(mask), has_full_outage, has_unwatched_failure)[0]


def group_store_ids_by_health(now: datetime) -> dict[StoreHealth, list[int]]:
    """Return the account's store ids by health, worst first, as `list_store_summaries` would."""
    keys = select_health_keys(now)
    query = keys.add_columns(func.array_agg(Store.id)).group_by(*keys.selected_columns)
    ids_by_health: dict[StoreHealth, list[int]] = {health: [] for health in _HEALTH_SEVERITY_ORDER}
    for *health_key, store_ids in db.session.execute(query):
        ids_by_health[decode_health(*health_key)] += store_ids
    return {health: sorted(ids) for health, ids in ids_by_health.items() if ids}


def _select_unwatched_store_ids(account_ids: Collection[int], now: datetime) -> CompoundSelect[Any]:
    # Starting from the incidents avoids a scan of every monitor.
    monitor_ids = select(Incident.monitor_id).where(
        Incident.account_id.in_(account_ids), Incident.unwatched
    )
    paused = select_unwatched_failures(account_ids).where(
        Monitor.paused, match_any_id(Monitor.id, monitor_ids)
    )
    deleted = select_deleted_failures(account_ids, now).with_only_columns(Incident.store_id)
    return paused.with_only_columns(Monitor.store_id).union(deleted)


def _build_health_rank(now: datetime) -> ColumnElement[int]:
    """Return the monitor's rank, which an unknown or stale result cannot clear of its incident.

    Otherwise another monitor's pass would count, though it cannot see the same fault.
    """
    incident_kind = MonitorState.open_incident_kind
    is_down = (incident_kind == DOWN) | (MonitorState.escalated & (MonitorState.failures > 1))
    return case(
        (incident_kind.is_(None) | MonitorState.due_at.is_(None), build_group_rank(now)),
        (is_down, STATUS_GROUPS.index(Status.DOWN)),
        else_=func.least(build_group_rank(now), STATUS_GROUPS.index(Status.DEGRADED)),
    )


def _select_store_masks(now: datetime) -> Subquery:
    """Select the mask of each store with an active monitor on the purchase path.

    Most monitors are healthy, so only the other states are ranked and joined.
    """
    account_id = get_current_account_id()
    # The SQL form of `CheckoutCoverage.is_payment_tested`.
    has_payments = MonitorState.detail["payments"].astext.not_in(("[]", ""))
    has_incident = MonitorState.open_incident_kind.is_not(None)
    states = (
        select(MonitorState.monitor_id, _build_health_rank(now).label("rank"))
        .add_columns(case((has_payments, 2), else_=1).label("checkout_depth"))
        .where(MonitorState.account_id == account_id)
        .where(build_not_healthy_filter(now) | has_incident | has_payments)
        .subquery()
    )
    checkout_kinds = list_kind_names(lambda kind: kind.verifies_checkout)
    depth = case(
        (Monitor.kind.in_(checkout_kinds), func.coalesce(states.c.checkout_depth, 1)), else_=0
    )
    rank = func.coalesce(states.c.rank, HEALTHY_RANK)
    bit = literal_column("1", Integer).bitwise_lshift(cast(rank * _DEPTH_COUNT + depth, Integer))
    return (
        select(Monitor.store_id, func.bit_or(bit).label("mask"))
        .outerjoin(states, states.c.monitor_id == Monitor.id)
        .where(Monitor.account_id == account_id, rank != STATUS_GROUPS.index(PAUSED))
        .where(Monitor.kind.in_(list_kind_names(lambda kind: kind.is_on_purchase_path)))
        .group_by(Monitor.store_id)
        .subquery()
    )


def _decode_mask(mask: int) -> list[Observation]:
    pairs = (divmod(index, _DEPTH_COUNT) for index in range(mask.bit_length()) if mask >> index & 1)
    return [Observation(STATUS_GROUPS[rank], depth > 0, depth > 1) for rank, depth in pairs]


class StoreGroup(NamedTuple):
    health: StoreHealth
    stores: list[Store]  # the oldest few
    store_count: int


def list_store_groups(now: datetime) -> list[StoreGroup]:
    """Group the account's stores by health, worst first."""
    ids_by_health = group_store_ids_by_health(now)
    named_ids = [id_ for ids in ids_by_health.values() for id_ in ids[:_MAX_NAMED_STORES]]
    stores = db.session.scalars(select_stores().where(Store.id.in_(named_ids))).all()
    return [
        StoreGroup(health, [store for store in stores if store.id in ids], len(ids))
        for health, ids in ids_by_health.items()
    ]


def get_store_health(
    observations: Sequence[Observation],
    has_full_outage: bool = False,
    has_unwatched_failure: bool = False,
) -> tuple[StoreHealth, datetime | None]:
    """Return the store's health, and the time of the latest check that shows it."""

    def filter_by_status(*statuses: Status) -> list[Observation]:
        return [observation for observation in observations if observation.status in statuses]

    def filter_checkouts(candidates: Sequence[Observation]) -> list[Observation]:
        return [observation for observation in candidates if observation.verifies_checkout]

    down, healthy = filter_by_status(Status.DOWN), filter_by_status(Status.HEALTHY)
    if has_full_outage:
        return CANNOT_SELL, _get_latest_check_time(down)
    checkouts = filter_checkouts(healthy)
    evidence_by_health = (
        (CANNOT_SELL, filter_checkouts(down)),
        (DEGRADED, filter_by_status(Status.DOWN, Status.DEGRADED)),
        (FAILURE_UNWATCHED, observations if has_unwatched_failure else []),
        (SELLING, [observation for observation in checkouts if observation.is_payment_tested]),
        (PAYMENT_UNTESTED, checkouts),
        (CHECKOUT_UNKNOWN if filter_checkouts(observations) else ONLINE, healthy),
        (UNKNOWN, observations),
    )
    for health, evidence in evidence_by_health:
        if evidence:
            return health, _get_latest_check_time(evidence)
    return UNMONITORED, None


def _get_latest_check_time(observations: Sequence[Observation]) -> datetime | None:
    return max(filter(None, (observation.checked_at for observation in observations)), default=None)


def _query_monitor_statuses(
    account_ids: Collection[int], checkout_kinds: Sequence[str], now: datetime
) -> Sequence[Row[*tuple[Any, ...]]]:
    """Return one row per store, kind and status, and for `checkout_kinds` per result detail."""
    detail = case((Monitor.kind.in_(checkout_kinds), MonitorState.detail)).label("detail")
    keys = Monitor.store_id, Monitor.kind, _build_health_rank(now).label("rank"), detail
    query = (
        select(*keys, func.max(MonitorState.last_checked_at).label("checked_at"))
        .add_columns(func.bool_or(Monitor.component.is_not(None)).label("has_component"))
        .join(Monitor.state)
        .where(Monitor.account_id.in_(account_ids), MonitorState.account_id.in_(account_ids))
        .where(Monitor.kind.in_(list_kind_names(lambda kind: kind.is_on_purchase_path)))
    )
    return db.session.execute(query.group_by(*keys)).all()


class ComparisonStyle(NamedTuple):
    label: TranslatableText
    tone: str
    icon: str


COMPARISON_STYLES = {
    "below": ComparisonStyle(_l("Slower than usual"), "warn", "down"),
    "usual": ComparisonStyle(_l("About as usual"), "neutral", "check"),
    "above": ComparisonStyle(_l("Better than usual"), "ok", "up"),
}


@dataclass(frozen=True)
class SalesSummary:
    days: list[DailySales]  # ending today
    comparison: BaselineComparison | None

    @property
    def comparison_style(self) -> ComparisonStyle | None:
        return COMPARISON_STYLES[self.comparison.classification] if self.comparison else None

    @property
    def points(self) -> list[Point]:
        currency = get_current_account().currency
        return [
            (
                formats.format_weekday_date(day.day),
                day.cents,
                formats.format_money(day.cents, currency),
                formats.format_short_date(day.day),
            )
            for day in self.days
        ]


def query_sales_summary(now: datetime, sources: Sequence[SourceDetails]) -> SalesSummary:
    today = to_local_date(now)
    return SalesSummary(
        query_daily_sales(today - timedelta(days=_CHARTED_DAYS - 1), today),
        compare_today(now, sources),
    )


@dataclass(frozen=True)
class ProductPreview:
    total: int
    first: list[OversellRisk | StockCover]


@dataclass
class TodayPage:
    now: datetime
    can_manage: bool

    @cached_property
    def incident_summary(self) -> IncidentSummary:
        return query_incident_summary(self.can_manage)

    @cached_property
    def store_groups(self) -> list[StoreGroup]:
        return list_store_groups(self.now)

    @cached_property
    def store_summaries(self) -> list[StoreSummary]:
        return list_store_summaries(self.now)

    @cached_property
    def all_time_totals(self) -> OrderSummary:
        return summarize_orders(OrderFilters())

    @cached_property
    def sources(self) -> SourceFreshness:
        return query_source_freshness(self.all_time_totals.by_marketplace)

    @cached_property
    def workload(self) -> ShippingWorkload:
        return query_workload(self.now)

    @cached_property
    def next_orders(self) -> Sequence[Order]:
        first, due = self.workload.first_deadline, self.workload.due
        if first is None:
            return []
        query = select_by_deadline(self.now).where(Order.ship_by >= first)
        return db.session.scalars(query.limit(min(due, _MAX_NEXT_ORDERS))).all()

    @cached_property
    def sales(self) -> SalesSummary:
        return query_sales_summary(self.now, self.sources.all_sources)

    @cached_property
    def stock(self) -> dict[str, Any]:
        return get_evaluation_state(InsightTopic.STOCK)

    @property
    def oversold(self) -> ProductPreview:
        return self._load_product_preview("oversells", OversellRisk)

    @property
    def running_out(self) -> ProductPreview:
        return self._load_product_preview("best_sellers", StockCover)

    @property
    def other_low_stock(self) -> ProductPreview:
        return self._load_product_preview("others", StockCover)

    @cached_property
    def proposals(self) -> list[MonitorProposal]:
        return list_open_proposals(self.stock)

    def _load_product_preview(
        self, name: str, product_type: type[OversellRisk | StockCover]
    ) -> ProductPreview:
        preview = self.stock.get(name, {})
        return ProductPreview(
            preview.get("total", 0), [product_type(**fields) for fields in preview.get("first", ())]
        )
