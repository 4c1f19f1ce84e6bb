"""Pages for packing: the list of unshipped orders, and the pick list."""

from http import HTTPStatus
from typing import Annotated

import msgspec
from flask import Blueprint, render_template, request
from flask.typing import ResponseReturnValue
from flask_babel import gettext as _
from msgspec import Meta, Struct

from app.accounts.permissions import Permission, require_permission
from app.core import clock
from app.core.db import MAX_ID, db
from app.core.errors import ServiceError
from app.core.pagination import get_requested_page
from app.core.ui import render_page_or_fragment
from app.insights import pick_list
from app.insights.forms import format_exact_duration
from app.insights.services import get_preferences
from app.insights.shipping import (
    paginate_by_deadline,
    query_workload,
    select_listed_orders,
)
from app.orders.forms import parse_selected_ids
from app.orders.queries.filters import OrderFilters
from app.orders.queries.sources import query_source_freshness
from app.orders.queries.totals import summarize_orders
from app.orders.sources import SourceDetails
from app.platforms.types import STORE_SCOPED_PLATFORMS

PAGE_SIZE = 30

blueprint = Blueprint("shipping", __name__, url_prefix="/shipping")

_PositiveInteger = Annotated[int, Meta(ge=1, le=MAX_ID)]


class Tick(Struct):
    """The JSON value of a pick list's checkbox: the line as the user saw it."""

    key: str
    quantities: Annotated[
        dict[_PositiveInteger, _PositiveInteger], Meta(max_length=pick_list.MAX_ORDERS)
    ]
    is_picked: bool


@blueprint.get("")
@require_permission(Permission.VIEW_ORDERS)
def list_unshipped_orders() -> ResponseReturnValue:
    now, confirmed = clock.now(), request.args.get("show") != "unconfirmed"
    sources = query_source_freshness(summarize_orders(OrderFilters()).by_marketplace)
    source = _get_requested_source(sources.all_sources)
    source_key = source.key if source else None
    return render_template(
        "insights/shipping.html",
        page=paginate_by_deadline(
            now, confirmed, get_requested_page(), PAGE_SIZE, include_files=True, source=source_key
        ),
        workload=query_workload(now, source_key),
        confirmed=confirmed,
        margin=format_exact_duration(get_preferences().ship_by_margin_minutes),
        sources=sources,
        source=source,
        handling_platforms=STORE_SCOPED_PLATFORMS,
        now=now,
    )


@blueprint.get("/pick-list")
@require_permission(Permission.VIEW_ORDERS)
def show_pick_list() -> ResponseReturnValue:
    return _render_pick_list()


@blueprint.post("/pick-list")
@require_permission(Permission.VIEW_ORDERS)
def save_tick() -> ResponseReturnValue:
    try:
        tick = msgspec.json.decode(request.form.get("tick", ""), type=Tick)
    except msgspec.DecodeError:
        raise ServiceError(_("We could not save this tick. Reload the page.")) from None
    pick_list.set_picked(tick.key, tick.quantities, tick.is_picked)
    db.session.commit()
    return _render_pick_list()


def _render_pick_list() -> ResponseReturnValue:
    """Render the list, or answer 204 to a poll that already has its version."""
    now, selected_ids = clock.now(), parse_selected_ids(request.args.getlist("id"))
    sources = query_source_freshness(())
    source, is_due_only = (
        _get_requested_source(sources.all_sources),
        request.args.get("due") == "today",
    )
    orders = (
        pick_list.select_orders_by_id(selected_ids)
        if selected_ids
        else select_listed_orders(now, source.key if source else None, is_due_only)
    )
    current_list = pick_list.query_pick_list(orders)
    # The minute refreshes what the digest omits: titles, pictures and notices.
    version = f"{current_list.compute_digest()}-{now:%H%M}"
    if request.headers.get("X-Pick-List-Version") == version and request.method == "GET":
        return "", HTTPStatus.NO_CONTENT
    return render_page_or_fragment(
        "insights/pick_list.html",
        "insights/_pick_list.html",
        pick_list=current_list,
        version=version,
        selected_count=len(selected_ids),
        sources=sources,
        source=source,
        is_due_only=is_due_only,
        now=now,
    )


def _get_requested_source(sources: list[SourceDetails]) -> SourceDetails | None:
    source_id = request.args.get("source")
    source = next((source for source in sources if str(source.id) == source_id), None)
    if source_id and not source:
        raise ServiceError(_("This account has no such source."))
    return source
