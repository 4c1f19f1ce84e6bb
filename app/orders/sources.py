"""Creates order sources, assigns versions to them, and lists them with their display names."""

import hashlib
import secrets
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from flask_babel import gettext as _
from msgspec.structs import replace
from sqlalchemy import bindparam, exists, select

from app.accounts.models import Store
from app.connections.models import Connection
from app.connections.services import select_connections
from app.core.db import count_rows, db
from app.core.errors import ServiceError
from app.core.tenancy import get_current_account_id, lock_account, select_for_account
from app.core.text import fold_text, to_single_line
from app.orders import rollups, store_identity
from app.orders.labels import MARKETPLACE_LABELS
from app.orders.merge import get_source, parse_first_store_id
from app.orders.models import OrderSource, OrderTotal
from app.platforms.descriptor import PlatformKind
from app.platforms.types import (
    STORE_PLATFORMS,
    STORE_SCOPED_PLATFORMS,
    Marketplace,
    OrderVersion,
)

MAX_NAME_LENGTH = 60
MAX_SOURCES = 100  # above it, the user cannot create another

_HAS_ORDERS = exists().where(
    OrderTotal.account_id == OrderSource.account_id,
    OrderTotal.span == rollups.SPAN_DAYS[0],
    OrderTotal.source == OrderSource.key,
    OrderTotal.orders > 0,
)
_SOURCES_QUERY = (
    select(OrderSource, _HAS_ORDERS)
    .where(OrderSource.account_id == bindparam("account"))
    .order_by(OrderSource.id)
)


@dataclass
class SourceDetails:
    """An order source with the store and the connections that feed it."""

    record: OrderSource
    store: Store | None
    connections: list[Connection]
    has_orders: bool
    qualifier: str | None = None  # distinguishes it from the platform's other sources

    @property
    def name(self) -> str:
        """The custom name, or else the platform's in the current locale."""
        record, platform = self.record, str(MARKETPLACE_LABELS[self.marketplace])
        if record.name:
            return record.name
        if record.label and self.marketplace is Marketplace.OTHER:
            return record.label
        return f"{platform} ({self.qualifier})" if self.qualifier else platform

    @property
    def id(self) -> int:
        return self.record.id

    @property
    def key(self) -> str:
        return self.record.key

    @property
    def marketplace(self) -> Marketplace:
        return self.record.marketplace


def list_sources(connections: Sequence[Connection] | None = None) -> list[SourceDetails]:
    """Return the sources that have orders, a direct connection or a custom name, by platform.

    Passing `connections`, the rows of `select_connections`, saves a query.
    """
    rollups.flush_deferred_orders()
    rows = db.session.execute(_SOURCES_QUERY, {"account": get_current_account_id()}).all()
    if connections is None:
        connections = db.session.scalars(select_connections()).all() if rows else []
    connection_index = _ConnectionIndex(connections)
    has_stores = any(parse_first_store_id(record.key) for record, _has_orders in rows)
    stores = store_identity.get_stores_by_first_id() if has_stores else {}
    visible = []
    for record, is_used in rows:
        store = stores.get(parse_first_store_id(record.key) or 0)
        feeding_connections = connection_index.list_for_source(record, store)
        has_direct_connection = any(c.id != record.relay_connection_id for c in feeding_connections)
        if is_used or has_direct_connection or record.name:
            visible.append(SourceDetails(record, store, feeding_connections, is_used))
    _assign_qualifiers(visible)
    return sorted(visible, key=lambda source: list(Marketplace).index(source.marketplace))


def _assign_qualifiers(sources: list[SourceDetails]) -> None:
    """Qualify the sources of a platform that has several, by store, seller or else id."""
    counts = Counter(source.marketplace for source in sources if not source.record.name)
    names: set[str] = set()
    for source in sources:
        if counts[source.marketplace] > 1:
            source.qualifier = source.store.name if source.store else source.record.label
        if source.name in names:
            source.qualifier = f"#{source.id}"
        names.add(source.name)


def get_source_names() -> dict[str, str]:
    """Return the display names by `OrderSource.key`."""
    return {source.key: source.name for source in list_sources()}


class _ConnectionIndex:
    def __init__(self, connections: Sequence[Connection]) -> None:
        self._by_id = {connection.id: connection for connection in connections}
        self._by_platform: dict[tuple[str, object], list[Connection]] = defaultdict(list)
        for connection in connections:
            for key in ("store", connection.store_id), ("seller", connection.seller_id):
                self._by_platform[connection.marketplace, key].append(connection)

    def list_for_source(self, record: OrderSource, store: Store | None) -> list[Connection]:
        """Return the direct connections of `record`, or else the one that relays its orders."""
        key = ("store", store.id) if store else ("seller", record.seller_id)
        relay = self._by_id.get(record.relay_connection_id or 0)
        return list(self._by_platform[record.marketplace, key]) or ([relay] if relay else [])


def create_source(name: str, marketplace: Marketplace = Marketplace.OTHER) -> OrderSource:
    """Create a named source. Unless `marketplace` numbers its orders, it has its own numbering."""
    lock_account("order_sources")
    if count_rows(select_for_account(OrderSource)) >= MAX_SOURCES:
        raise ServiceError(_("An account can have up to %(count)d sources.", count=MAX_SOURCES))
    name = validate_name(name)
    source = get_or_create_source(marketplace, f"{marketplace}:file-{secrets.token_hex(6)}")
    source.name = name
    return source


def validate_name(name: str, source_id: int | None = None) -> str:
    """Return `name` normalized. Raise `ServiceError` if it is blank or another source has it."""
    name = to_single_line(name, MAX_NAME_LENGTH).strip()
    if not name:
        raise ServiceError(_("Give this source a name."), "name")
    other_names = {fold_text(other.name) for other in list_sources() if other.id != source_id}
    if fold_text(name) in other_names:
        raise ServiceError(_("Another source already has this name."), "name")
    return name


def load_source_records() -> Sequence[OrderSource]:
    query = select_for_account(OrderSource).execution_options(populate_existing=True)
    return db.session.scalars(query).all()


def get_or_create_source(marketplace: Marketplace, key: str) -> OrderSource:
    query = select_for_account(OrderSource).filter_by(key=key)
    query = query.execution_options(populate_existing=True)
    if source := db.session.scalar(query):
        return source
    lock_account("order_sources")
    if source := db.session.scalar(query):
        return source
    source = OrderSource(account_id=get_current_account_id(), key=key, marketplace=marketplace)
    db.session.add(source)
    db.session.flush()
    return source


def register_unless_relay(connection: Connection) -> None:
    """Receive `connection_established`. A relay's sources are created by their first orders."""
    if connection.adapter.platform.kind is not PlatformKind.RELAY:
        register_connection(connection)


def register_connection(connection: Connection) -> OrderSource:
    """Return the source of `connection`'s own orders, creating it if necessary.

    A marketplace's first seller takes the default source, so that orders imported from that
    seller's exports before it was connected stay in the same source.
    """
    marketplace, store_id = connection.marketplace, connection.store_id
    if store_id and marketplace in STORE_SCOPED_PLATFORMS:
        first_id = store_identity.get_first_store_ids().get(store_id, store_id)
        return get_or_create_source(marketplace, f"{marketplace}:{first_id}")
    sellers = select_for_account(OrderSource).filter_by(marketplace=marketplace)
    own_query = sellers.filter_by(seller_id=connection.seller_id)
    if not (source := db.session.scalar(own_query)):
        lock_account("order_sources")
        has_seller = db.session.scalar(
            select(sellers.where(OrderSource.seller_id.is_not(None)).exists())
        )
        key = f"{marketplace}:seller-{connection.seller_id}" if has_seller else str(marketplace)
        source = db.session.scalar(own_query) or get_or_create_source(marketplace, key)
    source.seller_id, source.label = connection.seller_id, connection.seller_name
    return source


def assign_source(version: OrderVersion, source: OrderSource) -> OrderVersion:
    """Return `version` assigned to `source`, or unchanged if their marketplaces differ."""
    if version.marketplace != source.marketplace:
        return version
    return replace(version, source=source.key)


def assign_connection_sources(
    versions: list[OrderVersion], connection_id: int
) -> list[OrderVersion]:
    """Assign a connection's versions to its seller's source, or record it as their relay."""
    connection = db.session.scalar(select_for_account(Connection).filter_by(id=connection_id))
    if connection is None:
        return versions
    for key, version in {get_source(v): v for v in versions if v.relayed}.items():
        get_or_create_source(version.marketplace, key).relay_connection_id = connection.id
    if connection.marketplace in STORE_SCOPED_PLATFORMS or all(v.relayed for v in versions):
        return versions
    seller_source = register_connection(connection)
    return [v if v.relayed else assign_source(v, seller_source) for v in versions]


def is_channel_source(key: str) -> bool:
    return key.partition(":")[2].startswith("channel-")


def assign_channel_source(
    version: OrderVersion, channel_sources: Sequence[OrderSource]
) -> OrderVersion:
    """Give a relayed channel its own source and numbering if nothing else identifies its orders.

    It is the first of `channel_sources` with the channel's name as its label, or else a new one.
    """
    has_store = version.store_id and version.marketplace in STORE_PLATFORMS
    is_identified = version.source or has_store or version.marketplace not in STORE_SCOPED_PLATFORMS
    if not (version.relayed and version.channel) or is_identified:
        return version
    label = _build_channel_label(version)
    keys = (
        s.key for s in channel_sources if (s.marketplace, s.label) == (version.marketplace, label)
    )
    return replace(version, source=min(keys, default=_build_channel_key(version)), store_id=None)


def save_channel_labels(versions: Iterable[OrderVersion]) -> None:
    for key, version in {get_source(version): version for version in versions}.items():
        get_or_create_source(version.marketplace, key).label = _build_channel_label(version)


def _build_channel_label(version: OrderVersion) -> str:
    return to_single_line(version.channel or "", MAX_NAME_LENGTH)


def _build_channel_key(version: OrderVersion) -> str:
    digest = hashlib.sha256(fold_text(version.channel or "").encode()).hexdigest()
    return f"{version.marketplace}:channel-{digest[:12]}"
