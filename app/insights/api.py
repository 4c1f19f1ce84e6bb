"""JSON API for shipping deadlines, stock risks, proposals, preferences and status pages."""

from datetime import datetime, time
from typing import Annotated

from pydantic import ConfigDict, Field

from app.accounts.models import Store
from app.accounts.permissions import Permission, require_permission
from app.core import clock
from app.core.api import Id, PageQuery, PaginatedList, Schema, Text, create_api_blueprint
from app.core.db import db
from app.core.pagination import Page, paginate_query, paginate_sequence
from app.core.tenancy import get_for_account_or_404
from app.core.urls import build_absolute_url
from app.insights import status_pages, stock
from app.insights.models import InsightPreferences, NoteKind, StatusNote
from app.insights.services import (
    MAX_COVER_DAYS,
    MAX_MARGIN_MINUTES,
    MIN_MARGIN_MINUTES,
    get_preferences,
    update_preferences,
)
from app.insights.shipping import paginate_by_deadline
from app.insights.stock import (
    Inventory,
    MonitorProposal,
    OversellRisk,
    StockCover,
    query_sales_velocities,
)
from app.orders.models import Order
from app.platforms.types import Marketplace, OrderStatus

insights_blueprint = create_api_blueprint("insights", __name__)


class ShippingQuery(PageQuery):
    confirmed: bool = True


class UnshippedOut(Schema):
    id: int
    marketplace: Marketplace
    original_order_id: str
    status: OrderStatus
    ship_by: datetime | None
    confirmed_at: datetime | None


class UnshippedList(PaginatedList[UnshippedOut]):
    pass


class OversellOut(Schema):
    sku: str
    title: str
    out_at: list[str]
    on_sale_at: list[str]
    units_sold: int


class OversellList(PaginatedList[OversellOut]):
    pass


class CoverOut(Schema):
    sku: str
    title: str
    quantity: int
    units_per_day: float
    days: float
    best_seller: bool


class CoverList(PaginatedList[CoverOut]):
    pass


class ProposalOut(Schema):
    key: str
    kind: str
    store_id: int
    url: str
    name: str
    units_sold: int | None


class ProposalList(PaginatedList[ProposalOut]):
    pass


class ProposalKeys(Schema):
    keys: list[str] = Field(min_length=1, max_length=100)


class AcceptedProposals(Schema):
    monitor_ids: list[int]


@insights_blueprint.get("/shipping")
@require_permission(Permission.VIEW_ORDERS)
@insights_blueprint.input(ShippingQuery, "query")
@insights_blueprint.output(UnshippedList)
def list_unshipped_orders(query_data: ShippingQuery) -> Page[Order]:
    return paginate_by_deadline(
        clock.now(), query_data.confirmed, query_data.page, query_data.limit
    )


@insights_blueprint.get("/stock/oversells")
@require_permission(Permission.VIEW_ORDERS)
@insights_blueprint.input(PageQuery, "query")
@insights_blueprint.output(OversellList)
def list_oversell_risks(query_data: PageQuery) -> Page[OversellRisk]:
    now = clock.now()
    return paginate_sequence(
        Inventory(now).find_oversell_risks(query_sales_velocities(now)),
        query_data.page,
        query_data.limit,
    )


@insights_blueprint.get("/stock/cover")
@require_permission(Permission.VIEW_ORDERS)
@insights_blueprint.input(PageQuery, "query")
@insights_blueprint.output(CoverList)
def list_stock_covers(query_data: PageQuery) -> Page[StockCover]:
    now = clock.now()
    return paginate_sequence(
        Inventory(now).compute_stock_covers(query_sales_velocities(now)),
        query_data.page,
        query_data.limit,
    )


@insights_blueprint.get("/proposals")
@require_permission(Permission.MANAGE)
@insights_blueprint.input(PageQuery, "query")
@insights_blueprint.output(ProposalList)
def list_proposals(query_data: PageQuery) -> Page[MonitorProposal]:
    return paginate_sequence(stock.list_open_proposals(), query_data.page, query_data.limit)


@insights_blueprint.post("/proposals/accept")
@require_permission(Permission.MANAGE)
@insights_blueprint.input(ProposalKeys)
@insights_blueprint.output(AcceptedProposals)
def accept_proposals(json_data: ProposalKeys) -> AcceptedProposals:
    monitors = stock.accept_proposals(json_data.keys)
    db.session.commit()
    return AcceptedProposals(monitor_ids=[monitor.id for monitor in monitors])


@insights_blueprint.post("/proposals/decline")
@require_permission(Permission.MANAGE)
@insights_blueprint.input(ProposalKeys)
@insights_blueprint.output({}, 204)
def decline_proposals(json_data: ProposalKeys) -> str:
    stock.decline_proposals(json_data.keys)
    db.session.commit()
    return ""


preferences_blueprint = create_api_blueprint("preferences", __name__)

MarginMinutes = Annotated[int, Field(ge=MIN_MARGIN_MINUTES, le=MAX_MARGIN_MINUTES)]


class PreferencesUpdate(Schema):
    model_config = ConfigDict(extra="forbid")

    ship_by_margin_minutes: MarginMinutes | None = None
    cover_warning_days: int | None = Field(None, ge=1, le=MAX_COVER_DAYS)
    daily_digest: bool | None = None
    weekly_report: bool | None = None
    report_time: str | None = Field(None, pattern=r"^([01][0-9]|2[0-3]):[0-5][0-9](:00)?$")
    report_channel_id: Id | None = Field(None, description="Null is the owner's email.")


class PreferencesOut(Schema):
    ship_by_margin_minutes: int
    cover_warning_days: int
    daily_digest: bool
    weekly_report: bool
    report_time: time = Field(json_schema_extra={"format": "local-time"})
    report_channel_id: int | None


@preferences_blueprint.get("/preferences")
@require_permission(Permission.MANAGE)
@preferences_blueprint.output(PreferencesOut)
def show_preferences() -> InsightPreferences:
    return get_preferences()


@preferences_blueprint.patch("/preferences")
@require_permission(Permission.MANAGE)
@preferences_blueprint.input(PreferencesUpdate)
@preferences_blueprint.output(PreferencesOut)
def edit_preferences(json_data: PreferencesUpdate) -> InsightPreferences:
    changes = json_data.model_dump(by_alias=False, exclude_none=True)
    if json_data.report_time:
        changes["report_time"] = time.fromisoformat(json_data.report_time)
    if "report_channel_id" in json_data.model_fields_set:
        changes["report_channel_id"] = json_data.report_channel_id
    preferences = update_preferences(**changes)
    db.session.commit()
    return preferences


status_pages_blueprint = create_api_blueprint("status_pages", __name__)


class StatusPageUpdate(Schema):
    published: bool


class StatusPageOut(Schema):
    store_id: int
    published: bool = False
    url: str | None = None
    badge_url: str | None = None


class StatusNoteIn(Schema):
    kind: NoteKind = NoteKind.NOTICE
    text: Text = Field(max_length=status_pages.MAX_NOTE_CHARS)


class StatusNoteOut(Schema):
    id: int
    store_id: int
    kind: NoteKind
    text: str
    at: datetime


class StatusNoteList(PaginatedList[StatusNoteOut]):
    pass


@status_pages_blueprint.get("/stores/<int:store_id>/status-page")
@require_permission(Permission.MANAGE)
@status_pages_blueprint.output(StatusPageOut)
def show_status_page(store_id: int) -> StatusPageOut:
    return _serialize_status_page(get_for_account_or_404(Store, store_id))


@status_pages_blueprint.patch("/stores/<int:store_id>/status-page")
@require_permission(Permission.MANAGE)
@status_pages_blueprint.input(StatusPageUpdate)
@status_pages_blueprint.output(StatusPageOut)
def update_status_page(store_id: int, json_data: StatusPageUpdate) -> StatusPageOut:
    store = get_for_account_or_404(Store, store_id)
    status_pages.set_published(store, json_data.published)
    db.session.commit()
    return _serialize_status_page(store)


@status_pages_blueprint.get("/stores/<int:store_id>/status-notes")
@require_permission(Permission.MANAGE)
@status_pages_blueprint.input(PageQuery, "query")
@status_pages_blueprint.output(StatusNoteList)
def list_notes(store_id: int, query_data: PageQuery) -> Page[StatusNote]:
    store = get_for_account_or_404(Store, store_id)
    return paginate_query(status_pages.select_notes(store), query_data.page, query_data.limit)


@status_pages_blueprint.post("/stores/<int:store_id>/status-notes")
@require_permission(Permission.MANAGE)
@status_pages_blueprint.input(StatusNoteIn)
@status_pages_blueprint.output(StatusNoteOut, 201)
def add_note(store_id: int, json_data: StatusNoteIn) -> StatusNote:
    note = status_pages.add_note(
        get_for_account_or_404(Store, store_id), json_data.kind, json_data.text
    )
    db.session.commit()
    return note


@status_pages_blueprint.delete("/status-notes/<int:status_note_id>")
@require_permission(Permission.MANAGE)
@status_pages_blueprint.output({}, 204)
def delete_note(status_note_id: int) -> str:
    status_pages.delete_note(get_for_account_or_404(StatusNote, status_note_id))
    db.session.commit()
    return ""


def _serialize_status_page(store: Store) -> StatusPageOut:
    page = status_pages.find_status_page(store)
    if page is None or not page.published:
        return StatusPageOut(store_id=store.id)
    url, badge_url = (
        build_absolute_url(f"status.{view}", slug=page.slug)
        for view in ("show_status_page", "show_badge")
    )
    return StatusPageOut(store_id=store.id, published=True, url=url, badge_url=badge_url)
