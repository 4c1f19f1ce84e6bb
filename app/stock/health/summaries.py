"""Whether each marketplace account is selling, and the contents of a source's page."""

from dataclasses import dataclass
from datetime import datetime

from flask_babel import gettext as _
from flask_babel import lazy_gettext as _l
from flask_babel import ngettext

from app.connections.models import Connection
from app.connections.services import select_connections
from app.core import clock
from app.core.db import db
from app.core.formats import format_number
from app.core.tenancy import select_for_account
from app.core.urls import build_path
from app.platforms.descriptor import PlatformKind
from app.platforms.health import HealthSupport
from app.stock import bulk_items
from app.stock.bulk_items import ItemRow
from app.stock.health import messages, rules
from app.stock.health.listings import StoppedListing, group_stopped_listings
from app.stock.health.state import HealthState, load_state
from app.stock.incidents import HealthKind
from app.stock.models import StockItem, StockSource
from app.stock.states import State

MAX_SHOWN_ITEMS = 50
_MAX_LOADED_ROWS = 1000
# Each status's label and tone.
_STATUS_LABELS = {
    "selling": (_l("Selling"), "ok"),
    "degraded": (_l("Needs attention"), "warn"),
    "cannot_sell": (_l("Cannot sell"), "bad"),
    "not_selling": (_l("Not selling"), "warn"),
    "unknown": (_l("Unknown"), "unknown"),
}
_WARNING_DESCRIPTIONS = {
    HealthKind.PRICE: _l("A price fell sharply."),
    HealthKind.CLAIM: _l("A claim needs your answer."),
    HealthKind.PENALTY: _l("You have a penalty."),
    HealthKind.REPUTATION: _l("Your reputation is at risk."),
}


@dataclass(frozen=True)
class MarketplaceSummary:
    connection_id: int
    name: str
    path: str | None
    status: str  # a key of `_STATUS_LABELS`
    description: str
    checked_at: datetime | None  # the time of the evidence

    @property
    def label(self) -> str:
        return str(_STATUS_LABELS[self.status][0])

    @property
    def tone(self) -> str:
        return _STATUS_LABELS[self.status][1]


def list_marketplace_summaries() -> list[MarketplaceSummary]:
    connections = [
        connection
        for connection in db.session.scalars(select_connections())
        if connection.adapter.platform.kind is PlatformKind.MARKETPLACE
    ]
    if not connections:
        return []
    query = select_for_account(StockSource).where(StockSource.connection_id.is_not(None))
    sources = {source.connection_id: source for source in db.session.scalars(query)}
    return [build_summary(connection, sources.get(connection.id)) for connection in connections]


def build_summary(connection: Connection, source: StockSource | None) -> MarketplaceSummary:
    path = build_path("stock.show_source", stock_source_id=source.id) if source else None
    return MarketplaceSummary(
        connection.id, connection.name, path, *_classify_account(connection, source)
    )


def _classify_account(
    connection: Connection, source: StockSource | None
) -> tuple[str, str, datetime | None]:
    state = load_state(source) if source else HealthState()
    read_at = source.read_at if source else None
    if suspended_at := state.report.get_suspension_time():
        return "cannot_sell", _("The marketplace has suspended your account."), suspended_at
    if connection.auth_failed_at:
        return "unknown", _("It is disconnected, so we cannot see your listings."), read_at
    if not (source and source.fresh_until) or state.buyable_count is None:
        return "unknown", _("We have not read your listings yet."), None
    if source.fresh_until <= clock.now():
        return "unknown", _("We cannot read your listings right now."), read_at
    if rules.is_mostly_stopped(state.buyable_count, state.stopped_count):
        share = messages.format_stopped_share(state.buyable_count, state.stopped_count)
        return "cannot_sell", share, read_at
    if not state.buyable_count:
        return "not_selling", _("No listing is on sale with stock."), read_at
    warnings = [
        str(text) for kind, text in _WARNING_DESCRIPTIONS.items() if state.alerted_keys.get(kind)
    ]
    if state.alerted_keys.get(HealthKind.LISTING):
        share = messages.format_stopped_share(state.buyable_count, state.stopped_count)
        return "degraded", " ".join([share, *warnings]), read_at
    on_sale = ngettext(
        "%(count)s listing is on sale.",
        "%(count)s listings are on sale.",
        state.buyable_count,
        count=format_number(state.buyable_count),
    )
    return "degraded" if warnings else "selling", " ".join([on_sale, *warnings]), read_at


def get_source_warning(source: StockSource) -> tuple[str, str] | None:
    """Return the text and tone of the stock page's notice about `source`, if it needs one."""
    if source.connection and source.is_marketplace:
        summary = build_summary(source.connection, source)
        is_warning = summary.status not in ("selling", "unknown")
        return (summary.description, summary.tone) if is_warning else None
    has_price_drop = load_state(source).alerted_keys.get(HealthKind.PRICE)
    return (str(_WARNING_DESCRIPTIONS[HealthKind.PRICE]), "warn") if has_price_drop else None


@dataclass(frozen=True)
class SourceHealth:
    summary: MarketplaceSummary | None  # None unless the source is a marketplace
    support: HealthSupport
    state: HealthState
    listings: list[StoppedListing]
    price_drops: list[ItemRow]


def query_source_health(source: StockSource) -> SourceHealth:
    in_source = StockItem.source_id == source.id
    stopped_rows = bulk_items.load_rows(
        in_source, StockItem.stopped_at.is_not(None), limit=_MAX_LOADED_ROWS
    )
    has_price_drop = StockItem.price_dropped_at.is_not(None) & (StockItem.state != State.MISSING)
    connection = source.connection if source.is_marketplace else None
    return SourceHealth(
        build_summary(connection, source) if connection else None,
        source.health_support or HealthSupport(),
        load_state(source),
        group_stopped_listings(source, stopped_rows)[:MAX_SHOWN_ITEMS],
        bulk_items.load_rows(in_source, has_price_drop & StockItem.watched, limit=MAX_SHOWN_ITEMS),
    )
