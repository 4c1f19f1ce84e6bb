"""Combines stock with sales: oversell risks, days of cover and monitor proposals.

`evaluate_stock` maintains the `oversell` and `running_out` incidents, and saves the previews that
the Today page shows. Only fresh stock sources are used.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import asdict, dataclass
from datetime import datetime, timedelta
from typing import Any

from flask_babel import gettext as _
from flask_babel import lazy_gettext as _l
from flask_babel import ngettext
from msgspec import Struct, json
from sqlalchemy import ColumnElement, any_, func, literal, select
from sqlalchemy.dialects.postgresql import JSONB
from sqlalchemy.orm import aliased

from app.accounts.models import Store
from app.accounts.stores import select_stores
from app.connections.models import Connection
from app.connections.services import select_connections
from app.core.db import db
from app.core.errors import ServiceError
from app.core.secrets import hash_token
from app.core.tenancy import get_current_account_id, get_for_account_or_404, select_for_account
from app.core.text import fold_text, to_single_line
from app.core.urls import normalize_url
from app.insights.aggregate_incidents import AggregateIncident, format_truncated_list
from app.insights.campaigns.demand import DemandForecast, build_forecast
from app.insights.models import InsightTopic
from app.insights.services import get_evaluation_state, get_preferences, lock_preferences
from app.monitoring.campaigns.queries import select_pending_campaigns
from app.monitoring.discovery.models import Discovery
from app.monitoring.discovery.services import get_findings
from app.monitoring.kinds.product import KIND as PRODUCT_KIND
from app.monitoring.models import Monitor
from app.monitoring.services import add_monitors, build_monitor
from app.orders.queries.filters import to_local_date
from app.orders.queries.products import query_top_products
from app.orders.queries.totals import query_daily_sales
from app.stock.kinds import STOREFRONT_KIND
from app.stock.models import SourceKind, StockItem, StockSource
from app.stock.source_list import build_source_names, load_sources
from app.stock.states import ABSENCES_UNTIL_MISSING, State
from app.stock.summary import query_source_ids

VELOCITY_WINDOW_DAYS = 28
MAX_PRODUCTS = 5000
_MIN_CACHED_VELOCITIES = 500
# The minimum divisor, so that one good first day does not inflate the velocity.
_MIN_VELOCITY_DAYS = 7

BEST_SELLER_COUNT = 20
# A velocity based on fewer units is too noisy for an alert.
_MIN_BEST_SELLER_UNITS = 4

MAX_PROPOSALS = 5
_MAX_STORES = 20

# A warning stays open until cover exceeds this multiple of `cover_warning_days`, to avoid flapping.
_HYSTERESIS_FACTOR = 1.5
_MAX_PREVIEW_PRODUCTS = 3
# No signal is sent when a source's freshness changes or sales leave the window, so poll.
_STOCK_RECHECK_INTERVAL = timedelta(hours=1)
_SALES_RECHECK_INTERVAL = timedelta(days=1)
_BACKFILL_RECHECK_INTERVAL = timedelta(minutes=1)


class SalesVelocity(Struct, array_like=True):
    code: str  # matches `StockItem.code`; empty if there is no SKU
    title: str
    days: int
    units: int = 0
    cents: int = 0

    @property
    def units_per_day(self) -> float:
        return self.units / self.days


def query_sales_velocities(now: datetime) -> list[SalesVelocity]:
    """Return each product's sales across all order sources, highest revenue first."""
    last = to_local_date(now)
    first = last - timedelta(days=VELOCITY_WINDOW_DAYS - 1)
    first_sale_day = next((day.day for day in query_daily_sales(first, last) if day.sales), None)
    if first_sale_day is None:
        return []
    days = max((last - first_sale_day).days + 1, _MIN_VELOCITY_DAYS)
    velocities_by_key: dict[tuple[str, str], SalesVelocity] = {}
    for product in query_top_products(first, last, limit=MAX_PRODUCTS):
        code = fold_text(product.sku)
        key = code, "" if code else product.title
        if velocity := velocities_by_key.get(key):
            velocity.units += product.units
            velocity.cents += product.cents
        else:
            velocities_by_key[key] = SalesVelocity(
                code, product.title, days, product.units, product.cents
            )
    return sorted(
        (velocity for velocity in velocities_by_key.values() if velocity.units > 0),
        key=lambda velocity: -velocity.cents,
    )


def get_sales_velocities(now: datetime) -> list[SalesVelocity]:
    """Return the velocities that today's last stock evaluation cached, or else query them."""
    cached = get_evaluation_state(InsightTopic.STOCK).get("velocities")
    if cached and cached["day"] == to_local_date(now).isoformat():
        return json.decode(cached["json"], type=list[SalesVelocity])
    return query_sales_velocities(now)


def _serialize_velocities(velocities: list[SalesVelocity], now: datetime) -> dict[str, str] | None:
    """Return the cache entry, or None if there are so few `velocities` that the query is cheap."""
    if len(velocities) < _MIN_CACHED_VELOCITIES:
        return None
    # A string, so that other readers of the state do not decode it.
    return {"day": to_local_date(now).isoformat(), "json": json.encode(velocities).decode()}


@dataclass(frozen=True)
class OversellRisk:
    code: str
    sku: str
    title: str
    out_at: list[str]
    on_sale_at: list[str]
    units_sold: int


@dataclass(slots=True)
class StockCover:
    code: str
    sku: str
    title: str
    quantity: int
    units_per_day: float
    best_seller: bool
    campaign_days: float | None = None  # set if a campaign's demand shortens the cover

    @property
    def days(self) -> float:
        return self.campaign_days or self.quantity / self.units_per_day


def query_forecast(velocities: Sequence[SalesVelocity], now: datetime) -> DemandForecast:
    window_days = velocities[0].days if velocities else VELOCITY_WINDOW_DAYS
    return build_forecast(db.session.scalars(select_pending_campaigns(now)), now, window_days)


class Inventory:
    """The account's watched, on-sale items at fresh stock sources."""

    def __init__(self, now: datetime) -> None:
        self.now = now
        is_fresh = StockSource.is_fresh(now)
        fresh = select_for_account(StockSource).where(is_fresh)
        self._source_id_query = fresh.with_only_columns(StockSource.id)
        self.source_ids, feed_ids = query_source_ids(is_fresh, StockSource.kind == SourceKind.FEED)
        self.feed_ids = set(feed_ids)

    def find_oversell_risks(self, velocities: Sequence[SalesVelocity]) -> list[OversellRisk]:
        """Return SKUs sold out at one source and on sale at another, by units sold descending."""
        if len(self.source_ids) < 2:
            return []
        units_by_code = {velocity.code: velocity.units for velocity in velocities}
        other = aliased(StockItem)
        # A scalar subquery uses the index. For EXISTS, Postgres would hash every item.
        available_id = select(other.id).where(
            other.account_id == StockItem.account_id, other.code == StockItem.code, other.in_stock
        )
        sold_out_codes = (
            select(StockItem.code)
            .where(*self.build_listing_filters(), ~StockItem.in_stock)
            .where(available_id.limit(1).scalar_subquery().is_not(None))
            .distinct()
        )
        if not (codes := db.session.scalars(sold_out_codes).all()):
            return []
        availability_query = (
            select(StockItem.code, StockItem.source_id, func.bool_or(StockItem.in_stock))
            .add_columns(func.min(StockItem.sku), func.min(StockItem.title))
            .where(
                *self.build_listing_filters(codes),
                StockItem.sku.is_not(None),
            )
            .group_by(StockItem.code, StockItem.source_id)
            .order_by(StockItem.source_id)
        )
        risks_by_code: dict[str, OversellRisk] = {}
        rows = db.session.execute(availability_query).all()
        names = build_source_names(load_sources({row.source_id for row in rows}))
        for code, source_id, in_stock, sku, title in rows:
            risk = risks_by_code.setdefault(
                code, OversellRisk(code, sku, title, [], [], units_by_code.get(code, 0))
            )
            if not in_stock:
                risk.out_at.append(names[source_id])
            elif source_id not in self.feed_ids:
                risk.on_sale_at.append(names[source_id])
        risks = (risk for risk in risks_by_code.values() if risk.out_at and risk.on_sale_at)
        return sorted(risks, key=lambda risk: (-risk.units_sold, risk.code))

    def compute_stock_covers(self, velocities: Sequence[SalesVelocity]) -> list[StockCover]:
        """Return each product's days of cover, ascending.

        Sources usually mirror one inventory, so quantities are not summed: a feed's quantity is
        preferred, and otherwise the maximum is used.
        """
        query = select(StockItem.code, StockItem.source_id, StockItem.quantity, StockItem.sku)
        query = query.where(
            *self.build_listing_filters([velocity.code for velocity in velocities if velocity.code])
        )
        counts = defaultdict(list)
        for code, source_id, quantity, sku in db.session.execute(query).all():
            if quantity is not None:
                counts[code].append((source_id in self.feed_ids, max(quantity, 0), sku or code))
        covers, forecast = [], query_forecast(velocities, self.now)
        for rank, velocity in enumerate(velocities):
            if velocity.code in counts:
                _, quantity, sku = max(counts[velocity.code])
                is_best_seller = (
                    rank < BEST_SELLER_COUNT and velocity.units >= _MIN_BEST_SELLER_UNITS
                )
                normal_days = quantity / velocity.units_per_day
                days = forecast.compute_cover_days(normal_days)
                covers.append(
                    StockCover(
                        velocity.code,
                        sku,
                        velocity.title,
                        quantity,
                        velocity.units_per_day,
                        is_best_seller,
                        None if math.isclose(days, normal_days) else days,
                    )
                )
        return sorted(covers, key=lambda cover: cover.days)

    def build_listing_filters(
        self, codes: Collection[str] | None = None
    ) -> list[ColumnElement[bool]]:
        conditions = [
            StockItem.account_id == get_current_account_id(),
            StockItem.source_id.in_(self._source_id_query),
            (StockItem.state != State.MISSING) & StockItem.watched & StockItem.on_sale,
            StockItem.absences < ABSENCES_UNTIL_MISSING,  # else it left a partial feed
        ]
        if codes is not None:
            # One JSON parameter: encoding and planning an array of thousands takes longer.
            code_rows = func.jsonb_array_elements_text(literal(list(codes), JSONB))
            conditions.append(
                StockItem.code == any_(func.array(select(code_rows).scalar_subquery()))
            )
        return conditions


@dataclass(frozen=True)
class MonitorProposal:
    kind: str  # the name of a monitor kind
    store_id: int
    url: str
    name: str  # of the product or the store
    units_sold: int | None = None

    @property
    def is_store_wide(self) -> bool:
        return self.units_sold is None

    @property
    def key(self) -> str:
        return hash_token(f"{self.kind} {self.store_id} {self.url}")[:16]


def propose_product_monitors(
    velocities: Sequence[SalesVelocity], inventory: Inventory
) -> list[MonitorProposal]:
    """Propose monitors for the best sellers' storefront pages, matched by SKU or by title."""
    best_sellers = velocities[:BEST_SELLER_COUNT]
    stores = {
        source.id: source.store_id
        for source in load_sources({*inventory.source_ids} - inventory.feed_ids)
    }
    listings = select(StockItem.code, StockItem.source_id, StockItem.url).order_by(StockItem.id)
    listings = listings.where(
        *inventory.build_listing_filters(
            [velocity.code for velocity in best_sellers if velocity.code]
        )
    )
    by_code = [
        (item_code, stores.get(source), url)
        for item_code, source, url in db.session.execute(listings)
    ]
    by_name = [
        (fold_text(product.title), discovery.store_id, product.url)
        for discovery in db.session.scalars(select_for_account(Discovery).limit(_MAX_STORES))
        if (findings := get_findings(discovery))
        for product in findings.products
    ]
    proposals_by_url: dict[str, MonitorProposal] = {}
    for velocity in best_sellers:
        candidates = [(store, url) for code, store, url in by_code if code == velocity.code]
        candidates += [
            (store, url) for name, store, url in by_name if name == fold_text(velocity.title)
        ]
        for store_id, url in candidates:
            if store_id and (page_url := _normalize_url(url)):
                name = to_single_line(velocity.title, 100)
                proposals_by_url.setdefault(
                    page_url,
                    MonitorProposal(PRODUCT_KIND.name, store_id, page_url, name, velocity.units),
                )
                break
    return list(proposals_by_url.values())[:MAX_PROPOSALS]


def list_open_proposals(state: dict[str, Any] | None = None) -> list[MonitorProposal]:
    """Return the last stock evaluation's proposals that are neither monitored nor declined."""
    state = get_evaluation_state(InsightTopic.STOCK) if state is None else state
    if not state.get("has_sales"):
        return []
    pages = [MonitorProposal(**page) for page in state["product_pages"]]
    store_query = (
        select_for_account(Store)
        .with_only_columns(Store.id)
        .where(Store.id.in_([page.store_id for page in pages]))
    )
    monitor_query = (
        select_for_account(Monitor)
        .with_only_columns(Monitor.target)
        .where(Monitor.kind.in_({page.kind for page in pages}))
    )
    monitored_urls = set(
        db.session.scalars(monitor_query.where(Monitor.target.in_([page.url for page in pages])))
    )
    stores, declined = set(db.session.scalars(store_query)), get_preferences().declined_proposals
    pages = [page for page in pages if page.url not in monitored_urls and page.store_id in stores]
    return [
        proposal
        for proposal in (*pages, *_propose_stock_monitors())
        if proposal.key not in declined
    ]


def accept_proposals(keys: Collection[str]) -> Sequence[Monitor]:
    lock_preferences()  # prevents a double submit from creating duplicates
    drafts = [
        build_monitor(
            get_for_account_or_404(Store, proposal.store_id),
            proposal.kind,
            _build_monitor_settings(proposal),
        )
        for proposal in list_open_proposals()
        if proposal.key in keys
    ]
    return add_monitors(drafts) if drafts else []


def decline_proposals(keys: Collection[str]) -> None:
    preferences = lock_preferences()
    declined_keys = [proposal.key for proposal in list_open_proposals() if proposal.key in keys]
    preferences.declined_proposals = [*preferences.declined_proposals, *declined_keys]


def _build_monitor_settings(proposal: MonitorProposal) -> dict[str, Any]:
    return {"url": proposal.url, "name": _("Stock") if proposal.is_store_wide else proposal.name}


def _propose_stock_monitors() -> Iterator[MonitorProposal]:
    """Propose one for each store on a known platform with no stock monitor or connection."""
    monitored = (
        select_for_account(Monitor)
        .with_only_columns(Monitor.store_id)
        .where(Monitor.kind == STOREFRONT_KIND.name)
    )
    connected = select_connections().with_only_columns(Connection.store_id).order_by(None)
    unmonitored = select_stores().where(
        Store.platform.is_not(None),
        Store.id.not_in(monitored),
        Store.id.not_in(connected.where(Connection.store_id.is_not(None))),
    )
    for store in db.session.scalars(unmonitored.limit(MAX_PROPOSALS)):
        yield MonitorProposal(STOREFRONT_KIND.name, store.id, store.url, store.name)


def _normalize_url(url: str | None) -> str | None:
    try:
        return normalize_url(url) if url else None
    except ServiceError:
        return None


def format_oversell_sources(risk: OversellRisk) -> str:
    out, on_sale = ", ".join(risk.out_at), ", ".join(risk.on_sale_at)
    return _("sold out at %(out)s, still on sale at %(on_sale)s", out=out, on_sale=on_sale)


def format_cover_duration(cover: StockCover) -> str:
    if not cover.quantity:
        return _("none left")
    duration = _("less than a day")
    if cover.days >= 1:
        duration = ngettext("about %(num)d day", "about %(num)d days", math.floor(cover.days))
    return (
        _("%(duration)s, with the campaign", duration=duration) if cover.campaign_days else duration
    )


def _format_product_name(product: OversellRisk | StockCover) -> str:
    return f"{to_single_line(product.title, 60)} ({to_single_line(product.sku, 40)})"


def _format_oversell_cause(risks: Sequence[OversellRisk]) -> str:
    return format_truncated_list(
        risks, lambda risk: f"{_format_product_name(risk)}: {format_oversell_sources(risk)}"
    )


def _format_running_out_cause(covers: Sequence[StockCover]) -> str:
    product_list = format_truncated_list(
        covers, lambda cover: f"{_format_product_name(cover)}: {format_cover_duration(cover)}"
    )
    return _("Here is how long the stock should last. %(products)s", products=product_list)


OVERSELL_INCIDENT = AggregateIncident(
    kind="oversell",
    endpoint="stock_risks.list_stock_risks",
    format_title=lambda count: ngettext(
        "%(num)d product is sold out in one place and on sale in another",
        "%(num)d products are sold out in one place and on sale in another",
        count,
    ),
    format_cause=_format_oversell_cause,
    advice=_l("Pause the listing that is still on sale, or correct the stock that shows zero."),
    recovery_message=_l("Your channels agree again on what is in stock."),
    closed_message=_l("Closed, because we can no longer compare all of your stock."),
)
RUNNING_OUT_INCIDENT = AggregateIncident(
    kind="running_out",
    endpoint="stock_risks.list_stock_risks",
    format_title=lambda count: ngettext(
        "%(num)d best seller is about to run out",
        "%(num)d best sellers are about to run out",
        count,
    ),
    format_cause=_format_running_out_cause,
    advice=_l("Order more now, or correct the stock if you have more than it shows."),
    recovery_message=_l("Your best sellers have enough stock again."),
    closed_message=_l(
        "Closed, because they sold out, stopped selling or can no longer be counted."
    ),
)


def evaluate_stock(state: dict[str, Any], now: datetime) -> datetime | None:
    """Reconcile both incidents, save Today's previews in `state`, and return the next due time."""
    inventory, velocities = Inventory(now), query_sales_velocities(now)
    count_query = (
        select_for_account(StockSource).with_only_columns(func.count()).where(~StockSource.replaced)
    )
    source_count = db.session.execute(count_query).scalar_one()
    risks = {risk.code: risk for risk in inventory.find_oversell_risks(velocities)}
    OVERSELL_INCIDENT.reconcile_items(
        risks, state, now, lambda codes: len(inventory.source_ids) >= source_count
    )

    covers, warning_days = (
        inventory.compute_stock_covers(velocities),
        get_preferences().cover_warning_days,
    )
    warned_codes = set(state.get(RUNNING_OUT_INCIDENT.kind, ()))
    running_out = {
        cover.code: cover
        for cover in covers
        if cover.best_seller
        and 0
        < cover.days
        <= warning_days * (_HYSTERESIS_FACTOR if cover.code in warned_codes else 1)
    }
    sufficient_codes = {cover.code for cover in covers if cover.days > warning_days}
    # During a backfill, every batch could raise another product's velocity and send another alert.
    if not (is_backfilling := _is_backfill_running()):
        RUNNING_OUT_INCIDENT.reconcile_items(running_out, state, now, sufficient_codes.issuperset)

    others = [
        cover for cover in covers if cover.days <= warning_days and cover.code not in running_out
    ]
    others.sort(key=lambda cover: not cover.best_seller)
    state |= {
        "counted": len(covers),
        "oversells": _serialize_preview(list(risks.values())),
        "best_sellers": _serialize_preview(list(running_out.values())),
        "others": _serialize_preview(others),
        "has_sales": bool(velocities),
        "velocities": _serialize_velocities(velocities, now) if inventory.source_ids else None,
        "product_pages": [asdict(page) for page in propose_product_monitors(velocities, inventory)],
    }
    if is_backfilling:
        return now + _BACKFILL_RECHECK_INTERVAL
    if source_count:
        return now + _STOCK_RECHECK_INTERVAL
    return now + _SALES_RECHECK_INTERVAL if velocities else None


def _serialize_preview(products: Sequence[OversellRisk | StockCover]) -> dict[str, Any]:
    return {
        "total": len(products),
        "first": [asdict(product) for product in products[:_MAX_PREVIEW_PRODUCTS]],
    }


def _is_backfill_running() -> bool:
    backfilling = db.session.scalars(
        select_connections().where(Connection.backfill_percent.is_not(None))
    )
    return any(connection.status in ("starting", "active") for connection in backfilling)
