"""Stock sources, their items and pictures, the per-SKU summary, and the account's thresholds."""

from datetime import datetime
from enum import StrEnum
from typing import Any

from sqlalchemy import (
    BigInteger,
    ColumnElement,
    Computed,
    Index,
    Integer,
    LargeBinary,
    SmallInteger,
    Text,
    UniqueConstraint,
    text,
)
from sqlalchemy.dialects.postgresql import ARRAY
from sqlalchemy.orm import Mapped, mapped_column, relationship

from app.connections.models import Connection
from app.core import clock
from app.core.db import Model, TenantRow, build_enum_type, build_tenant_foreign_key
from app.core.text import fold_text, to_single_line
from app.core.work.leases import LeasedRow
from app.monitoring.models import Monitor
from app.platforms.descriptor import PlatformKind
from app.platforms.health import HealthSupport
from app.platforms.types import StopReason
from app.stock.states import State

DEFAULT_THRESHOLD = 5
MAX_SKU_LENGTH = 200
# The `provider` of a monitor's source. A connection's source uses its platform name.
PUBLIC_PROVIDER = "public"
# The API lists items by this rank: watched first, then stopped, then in the order of `State`.
_SORT_RANK_SQL = """
CASE WHEN watched THEN 0 ELSE 10 END + CASE WHEN stopped_at IS NULL THEN 5 ELSE 0 END
+ CASE state WHEN 'out' THEN 0 WHEN 'missing' THEN 1 WHEN 'low' THEN 2 WHEN 'recovered' THEN 3
ELSE 4 END
"""
FIRST_UNWATCHED_SORT_RANK = 10
# A prefix, because folded text may exceed the size limit of an index entry.
ITEM_SORT_KEY = text('"left"(search, 250)')


def normalize_sku(sku: str) -> str:
    """Return the `StockItem.code` of `sku`."""
    return fold_text(to_single_line(sku, MAX_SKU_LENGTH))[:MAX_SKU_LENGTH]


class SourceKind(StrEnum):
    STOREFRONT = "shop"  # a storefront's public data
    FEED = "feed"  # a JSON endpoint, often an ERP's; not an order source
    CONNECTION = "connection"


class StockSource(LeasedRow, Model):
    """An origin of stock levels, owned by either a monitor or a connection."""

    __tablename__ = "stock_sources"
    __table_args__ = (
        UniqueConstraint("account_id", "id"),
        UniqueConstraint("monitor_id"),
        UniqueConstraint("connection_id"),
        build_tenant_foreign_key("monitors", "monitor_id"),
        build_tenant_foreign_key("connections", "connection_id"),
        Index(None, "provider", "due_at", postgresql_where=text("due_at IS NOT NULL")),
    )

    kind: Mapped[SourceKind] = mapped_column(build_enum_type(SourceKind))
    provider: Mapped[str]
    monitor_id: Mapped[int | None]
    connection_id: Mapped[int | None]
    fingerprint: Mapped[str | None]  # see `fetch.compute_fingerprint`
    replaced: Mapped[bool] = mapped_column(default=False)  # by the store's connection
    read_at: Mapped[datetime | None]  # time of the last complete fetch
    fresh_until: Mapped[datetime | None]
    failure: Mapped[dict[str, Any] | None]  # reason code and detail of the last failed fetch
    failures: Mapped[int] = mapped_column(Integer, default=0)  # consecutive, with no known cause
    failing_since: Mapped[datetime | None]
    changed_at: Mapped[datetime | None]  # when a level last changed
    changes: Mapped[int] = mapped_column(default=0)  # number of fetches with a level change
    max_unchanged_seconds: Mapped[int] = mapped_column(default=0)
    frozen: Mapped[bool] = mapped_column(default=False)
    health: Mapped[dict[str, Any] | None]  # a `health.state.HealthState`
    # Whether the last fetch had evidence of the list's end. See `paging.is_below_page_limit`.
    complete: Mapped[bool] = mapped_column(server_default="true")
    max_page_size: Mapped[int] = mapped_column(server_default="0")

    monitor: Mapped[Monitor | None] = relationship(viewonly=True)
    connection: Mapped[Connection | None] = relationship(viewonly=True)

    @property
    def owner(self) -> Monitor | Connection:
        owner = self.monitor or self.connection
        assert owner
        return owner

    @property
    def name(self) -> str:
        return self.owner.name

    @property
    def store_id(self) -> int | None:
        return self.owner.store_id

    @property
    def platform_name(self) -> str | None:
        return self.provider if self.connection_id else None

    @property
    def is_marketplace(self) -> bool:
        connection = self.connection
        return bool(connection and connection.adapter.platform.kind is PlatformKind.MARKETPLACE)

    @property
    def health_support(self) -> HealthSupport | None:
        load_health = self.connection.adapter.platform.load_health if self.connection else None
        return load_health() if load_health else None

    @property
    def fresh(self) -> bool:
        return not self.frozen and self.fresh_until is not None and self.fresh_until > clock.now()

    @classmethod
    def is_fresh(cls, now: datetime) -> ColumnElement[bool]:
        return ~cls.frozen & (cls.fresh_until > now)


class StockItem(TenantRow, Model):
    """One product or variation at one source, as last read. Written only when it changes."""

    __tablename__ = "stock_items"
    __table_args__ = (
        UniqueConstraint("source_id", "key"),
        build_tenant_foreign_key("stock_sources", "source_id"),
        Index(None, "account_id", "code"),
        Index("stock_items_sold_out_idx", "account_id", postgresql_where=text("NOT in_stock")),
        Index("stock_items_sort_idx", "account_id", "sort_rank", ITEM_SORT_KEY, "id"),
    )

    source_id: Mapped[int]
    key: Mapped[str]  # the source's own id
    sku: Mapped[str | None]
    code: Mapped[str]  # the folded SKU, shared across sources; unique if there is no SKU
    title: Mapped[str]
    search: Mapped[str] = mapped_column(Text(collation="C"))  # folded title and SKU
    url: Mapped[str | None]
    quantity: Mapped[int | None]  # None when untracked or not shown, which is not zero
    in_stock: Mapped[bool]
    on_sale: Mapped[bool]
    # Copies of its `StockRule`.
    threshold: Mapped[int | None] = mapped_column(Integer)
    watched: Mapped[bool]
    # The fields of `states.ItemState`.
    state: Mapped[State] = mapped_column(build_enum_type(State))
    since: Mapped[datetime]
    alerted: Mapped[bool]
    absences: Mapped[int] = mapped_column(SmallInteger)
    listing_id: Mapped[str | None]
    stop_reason: Mapped[StopReason | None] = mapped_column(build_enum_type(StopReason))
    stop_detail: Mapped[str | None]
    stopped_at: Mapped[datetime | None]  # set while its listing's stop is unacknowledged
    # The fields of `prices.PriceState`.
    price_cents: Mapped[int | None]
    baseline_price_cents: Mapped[int | None]
    price_dropped_at: Mapped[datetime | None]
    picture_url: Mapped[str | None]  # the platform's; never sent to a browser
    sort_rank: Mapped[int] = mapped_column(SmallInteger, Computed(_SORT_RANK_SQL, persisted=True))

    source: Mapped[StockSource] = relationship(viewonly=True)


class StockProduct(TenantRow, Model):
    """The aggregate of the items with one `code`, at one source or at all. See `summary`."""

    __tablename__ = "stock_products"
    __table_args__ = (
        UniqueConstraint("account_id", "scope_id", "code"),
        *(
            Index(f"stock_products_{name}_idx", "account_id", "scope_id", *columns, "code")
            for name, columns in (
                ("status", ["status_rank", "sort_key"]),
                ("name", ["sort_key"]),
                ("quantity", ["quantity", "sort_key"]),
            )
        ),
    )

    scope_id: Mapped[int]  # a source's id, or `summary.ALL_SOURCES`
    code: Mapped[str]
    status_rank: Mapped[int] = mapped_column(SmallInteger)  # an index in `summary.STATUSES`
    quantity: Mapped[int | None]  # the lowest that is current and on sale
    sort_key: Mapped[str] = mapped_column(Text(collation="C"))
    search: Mapped[str] = mapped_column(Text(collation="C"))


class StockSummary(TenantRow, Model):
    """The account's row counts, and the sources for which they and its products are valid."""

    __tablename__ = "stock_summaries"
    __table_args__ = (UniqueConstraint("account_id"),)

    source_ids: Mapped[list[int]] = mapped_column(ARRAY(BigInteger))
    fresh_source_ids: Mapped[list[int]] = mapped_column(ARRAY(BigInteger))
    product_counts: Mapped[dict[str, Any]]  # by `scope_id`, then by `status_rank`
    item_counts: Mapped[dict[str, Any]]  # by `source_id`, then by `sort_rank`


class StockPicture(LeasedRow, Model):
    """The thumbnail of one `StockItem.picture_url`."""

    __tablename__ = "stock_pictures"
    __table_args__ = (
        UniqueConstraint("account_id", "url"),
        Index(None, "due_at", postgresql_where=text("due_at IS NOT NULL")),
        Index(None, "account_id", postgresql_where=text("lease IS NOT NULL")),
    )

    url: Mapped[str]
    thumbnail: Mapped[bytes | None] = mapped_column(LargeBinary)  # WebP; None until fetched


class StockRule(TenantRow, Model):
    """The threshold and watch flag of one SKU, applied at every current and future source."""

    __tablename__ = "stock_rules"
    __table_args__ = (UniqueConstraint("account_id", "code"),)

    code: Mapped[str]
    sku: Mapped[str | None]
    threshold: Mapped[int | None] = mapped_column(Integer)  # None: the account's default
    watched: Mapped[bool] = mapped_column(default=True)


class StockSettings(TenantRow, Model):
    __tablename__ = "stock_settings"
    __table_args__ = (UniqueConstraint("account_id"),)

    default_threshold: Mapped[int] = mapped_column(Integer)
