"""JSON API for stock items, sources, per-SKU rules and the default threshold."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from app.accounts.permissions import Permission, require_permission
from app.core.api import Id, PageQuery, PaginatedList, Schema, Text, create_api_blueprint
from app.core.db import db
from app.core.pagination import Page, paginate_query
from app.core.tenancy import get_for_account_or_404
from app.platforms.types import StopReason
from app.stock import queries, services
from app.stock.labels import get_source_status
from app.stock.models import MAX_SKU_LENGTH, SourceKind, StockItem, StockRule, StockSource
from app.stock.states import State

blueprint = create_api_blueprint("stock", __name__)


class StockQuery(PageQuery):
    search: Text = Field("", max_length=200)
    source_id: Id | None = None
    state: Literal["out", "missing", "low", "recovered", "normal", "unwatched"] | None = None


class StockItemOut(Schema):
    id: int
    source_id: int
    sku: str | None
    title: str
    url: str | None
    quantity: int | None = Field(description="Null when it is not counted, which is not zero.")
    in_stock: bool
    on_sale: bool
    stop_reason: StopReason | None = Field(description="Why a marketplace listing is not on sale.")
    state: State
    since: datetime
    threshold: int | None = Field(description="Null when the account's default applies.")
    watched: bool


class StockItemList(PaginatedList[StockItemOut]):
    pass


class StockItemUpdate(Schema):
    threshold: int | None = None
    watched: bool = True


class StockRuleBody(StockItemUpdate):
    sku: Text = Field(max_length=MAX_SKU_LENGTH)


class StockRuleOut(StockItemUpdate):
    sku: str | None


class StockRuleList(PaginatedList[StockRuleOut]):
    pass


class StockSettingsBody(Schema):
    default_threshold: int


class StockSourceOut(Schema):
    id: int
    name: str
    kind: SourceKind
    store_id: int | None
    monitor_id: int | None
    connection_id: int | None
    read_at: datetime | None
    fresh: bool
    status: str = ""
    status_text: str = ""


class StockSourceList(PaginatedList[StockSourceOut]):
    pass


@blueprint.get("/stock")
@require_permission(Permission.VIEW_ORDERS)
@blueprint.input(StockQuery, "query")
@blueprint.output(StockItemList)
def list_stock_items(query_data: StockQuery) -> Page[StockItem]:
    filters = queries.StockFilters(query_data.search, query_data.source_id, query_data.state)
    return queries.paginate_items(filters, query_data.page, query_data.limit)


@blueprint.get("/stock/<int:stock_item_id>")
@require_permission(Permission.VIEW_ORDERS)
@blueprint.output(StockItemOut)
def get_stock_item(stock_item_id: int) -> StockItem:
    return get_for_account_or_404(StockItem, stock_item_id)


@blueprint.patch("/stock/<int:stock_item_id>")
@require_permission(Permission.MANAGE)
@blueprint.input(StockItemUpdate)
@blueprint.output(StockItemOut)
def update_stock_item(stock_item_id: int, json_data: StockItemUpdate) -> StockItem:
    """Applies to the item's SKU at every source."""
    item, updated_fields = (
        get_for_account_or_404(StockItem, stock_item_id),
        json_data.model_fields_set,
    )
    services.set_rule_for_item(
        item,
        json_data.threshold if "threshold" in updated_fields else item.threshold,
        json_data.watched if "watched" in updated_fields else item.watched,
    )
    db.session.commit()
    return item


@blueprint.get("/stock/sources")
@require_permission(Permission.VIEW_ORDERS)
@blueprint.input(PageQuery, "query")
@blueprint.output(StockSourceList)
def list_stock_sources(query_data: PageQuery) -> Page[StockSourceOut]:
    page = paginate_query(queries.select_sources(), query_data.page, query_data.limit)
    return Page(list(map(_serialize_source, page.data)), page.total, page.current_page, page.limit)


@blueprint.get("/stock/thresholds")
@require_permission(Permission.VIEW_ORDERS)
@blueprint.input(PageQuery, "query")
@blueprint.output(StockRuleList)
def list_thresholds(query_data: PageQuery) -> Page[StockRule]:
    return paginate_query(queries.select_rules(), query_data.page, query_data.limit)


@blueprint.put("/stock/thresholds")
@require_permission(Permission.MANAGE)
@blueprint.input(StockRuleBody)
@blueprint.output(StockRuleOut)
def set_threshold(json_data: StockRuleBody) -> StockRule:
    """Replaces one SKU's rule. A body with only `sku` resets it to the default."""
    rule = services.set_rule_for_sku(json_data.sku, json_data.threshold, json_data.watched)
    db.session.commit()
    return rule


@blueprint.get("/stock/settings")
@require_permission(Permission.VIEW_ORDERS)
@blueprint.output(StockSettingsBody)
def get_stock_settings() -> StockSettingsBody:
    return StockSettingsBody(default_threshold=queries.get_default_threshold())


@blueprint.put("/stock/settings")
@require_permission(Permission.MANAGE)
@blueprint.input(StockSettingsBody)
@blueprint.output(StockSettingsBody)
def update_stock_settings(json_data: StockSettingsBody) -> StockSettingsBody:
    services.set_default_threshold(json_data.default_threshold)
    db.session.commit()
    return json_data


def _serialize_source(source: StockSource) -> StockSourceOut:
    source_status = get_source_status(source)
    serialized = StockSourceOut.model_validate(source)
    return serialized.model_copy(
        update={"status": source_status.status, "status_text": source_status.text}
    )
