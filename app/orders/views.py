"""Pages for listing and summarizing orders, editing their sources, and erasing a buyer."""

from dataclasses import replace
from datetime import date, timedelta

from flask import (
    Blueprint,
    flash,
    render_template,
    request,
    url_for,
)
from flask.typing import ResponseReturnValue
from flask_babel import gettext as _
from flask_babel import ngettext
from wtforms import SelectChoice

from app.accounts.models import Store
from app.accounts.permissions import Permission, get_current_account, get_viewer, require_permission
from app.core import clock, formats
from app.core.db import db
from app.core.tenancy import (
    get_for_account_or_404,
    select_for_account,
)
from app.core.ui import redirect_page, render_page_or_fragment
from app.orders import erasure, labels, source_settings, sources
from app.orders.forms import ErasureForm, OrderFilterForm, PeriodForm, SourceForm
from app.orders.labels import MARKETPLACE_LABELS, mask_for_support
from app.orders.models import Order, OrderAlias, OrderSource
from app.orders.queries.filters import (
    ONE_DAY,
    OrderFilters,
    get_period_end,
    get_period_start,
    to_local_date,
)
from app.orders.queries.products import query_top_products
from app.orders.queries.sorting import OrderSort, is_total_cursor, query_sorted_page
from app.orders.queries.sources import query_source_freshness
from app.orders.queries.totals import (
    query_release_schedule,
    summarize_order,
    summarize_orders,
)
from app.orders.sales_trend import SalesTrend, format_money_tick
from app.orders.source_choices import build_source_choices
from app.orders.statement import build_statement
from app.platforms.types import STORE_SCOPED_PLATFORMS

PAGE_SIZE = 30

DEFAULT_SALES_PERIOD = timedelta(days=29)

blueprint = Blueprint("orders", __name__)
blueprint.record_once(
    lambda setup: setup.app.jinja_env.globals.update(
        order_labels=labels, format_money_tick=format_money_tick
    )
)

sales_blueprint = Blueprint("sales", __name__)
sources_blueprint = Blueprint("order_sources", __name__)
buyers_blueprint = Blueprint("buyers", __name__)


@blueprint.get("/orders")
@require_permission(Permission.VIEW_ORDERS)
def list_orders() -> ResponseReturnValue:
    form = OrderFilterForm(request.args)
    form.validate()
    filters = form.to_filters()
    all_time = summarize_orders(OrderFilters())
    tab_filters = replace(filters, marketplace=None, source=None)
    tab_summary = all_time if tab_filters == OrderFilters() else summarize_orders(tab_filters)
    needs_recount = tab_summary.capped and filters != tab_filters
    summary = (
        summarize_orders(filters)
        if needs_recount
        else tab_summary.filter_rows(filters.marketplace, source=filters.source)
    )
    # Sorting by total reveals amounts, and a capped search lacks some of its matches.
    can_sort_by_total = get_viewer().has_permission(Permission.VIEW_REVENUE) and not summary.capped
    sort, cursor = _parse_sort(can_sort_by_total)
    return render_page_or_fragment(
        "orders/index.html",
        "orders/_list.html",
        form=form,
        filters=filters,
        all_time=all_time,
        tab_summary=tab_summary,
        summary=summary,
        sort=sort,
        page=query_sorted_page(filters, summary, PAGE_SIZE, sort, cursor),
        sources=query_source_freshness(
            all_time.by_marketplace, filters.marketplace, filters.source
        ),
        now=clock.now(),
    )


def _parse_sort(can_sort_by_total: bool) -> tuple[OrderSort, str | None]:
    """Return the requested sort and cursor. An unavailable sort becomes the default."""
    sort = next((sort for sort in OrderSort if sort == request.args.get("sort")), OrderSort.NEWEST)
    cursor = request.args.get("cursor")
    if sort.is_by_total and not can_sort_by_total:
        # The fallback's own page links keep `sort`, with a cursor by date.
        return OrderSort.NEWEST, cursor if cursor and not is_total_cursor(cursor) else None
    return sort, cursor


@blueprint.get("/orders/<int:order_id>")
@require_permission(Permission.VIEW_ORDERS)
def show_order(order_id: int) -> ResponseReturnValue:
    order = get_for_account_or_404(Order, order_id)
    pack_query = (
        select_for_account(Order)
        .join(OrderAlias)
        .where(OrderAlias.alias == order.pack_id, Order.namespace == order.namespace)
        .where(Order.id != order.id)
        .order_by(Order.original_order_id)
    )
    return render_template(
        "orders/show.html",
        order=order,
        store=db.session.get(Store, order.store_id) if order.store_id else None,
        source_name=sources.get_source_names()[order.source],
        statement=build_statement(summarize_order(order).rows, order.currency),
        packed_with=db.session.scalars(pack_query).all() if order.pack_id else [],
        now=clock.now(),
    )


@sales_blueprint.get("/orders/sales")
@require_permission(Permission.VIEW_REVENUE)
def show_sales() -> ResponseReturnValue:
    form, today = PeriodForm(request.args), to_local_date(clock.now())
    form.validate()
    last = form.last.data or max(today, form.first.data or today)
    first = min(form.first.data or last - DEFAULT_SALES_PERIOD, last)
    if not form.errors:
        form.first.data, form.last.data = first, last
        form.first.raw_data = form.last.raw_data = None
    filters, all_time = form.to_filters(), summarize_orders(OrderFilters())
    marketplace, source = filters.marketplace, filters.source
    period = OrderFilters(since=get_period_start(first), until=get_period_end(last))
    tab_summary = summarize_orders(period)
    summary = tab_summary.filter_rows(marketplace, source=source)
    is_whole_month = first == last.replace(day=1) and (last + ONE_DAY).day == 1
    closing_month = first if is_whole_month else today.replace(day=1) - ONE_DAY
    freshness = query_source_freshness(all_time.by_marketplace, marketplace, source)
    trend = SalesTrend(first, last, filters, freshness.selected, clock.now())
    by_source = request.args.get("split") == "source" and len(summary.by_source) > 1
    currency = get_current_account().currency
    return render_page_or_fragment(
        "orders/sales.html",
        "orders/_sales.html",
        form=form,
        first=first,
        last=last,
        periods=_get_period_presets(today),
        filters=filters,
        all_time=all_time,
        tab_summary=tab_summary,
        summary=summary,
        statement=build_statement(summary.rows, currency),
        releases=query_release_schedule(period, summary, clock.now()),
        fee_rate_platforms=STORE_SCOPED_PLATFORMS,
        closing_month=closing_month,
        closing_label=formats.format_month(closing_month),
        trend=trend,
        by_source=by_source,
        chart=trend.build_chart(by_source) if summary.total else None,
        products=query_top_products(first, last, marketplace, source, order_count=summary.total),
        sources=freshness,
    )


def _get_period_presets(today: date) -> list[tuple[str, date, date]]:
    month = today.replace(day=1)
    return [
        (_("Today"), today, today),
        (_("7 days"), today - timedelta(days=6), today),
        (_("30 days"), today - DEFAULT_SALES_PERIOD, today),
        (_("This month"), month, today),
        (_("Last month"), (month - ONE_DAY).replace(day=1), month - ONE_DAY),
    ]


@sources_blueprint.get("/orders/sources")
@require_permission(Permission.MANAGE)
def list_sources() -> ResponseReturnValue:
    choices = build_source_choices(sources.list_sources())
    return render_template("orders/sources.html", source_choices=choices)


@sources_blueprint.route("/orders/sources/<int:order_source_id>", methods=["GET", "POST"])
@require_permission(Permission.MANAGE)
def edit_source(order_source_id: int) -> ResponseReturnValue:
    source = get_for_account_or_404(OrderSource, order_source_id)
    form = SourceForm(obj=source)
    if source.marketplace not in STORE_SCOPED_PLATFORMS:  # a marketplace sets fees and deadlines
        del form["fee_basis_points"], form["handling_days"]
    if form.validate_on_submit():
        with form.catch_service_errors():
            source_settings.update_source(
                source,
                form.name.data,
                form.data.get("fee_basis_points"),
                form.data.get("handling_days"),
            )
            db.session.commit()
            flash(_("Saved."))
            return redirect_page(url_for("order_sources.list_sources"))
    name = sources.get_source_names().get(source.key, MARKETPLACE_LABELS[source.marketplace])
    return render_template("orders/source.html", form=form, name=name), form.status


@buyers_blueprint.route("/orders/<int:order_id>/erase-buyer", methods=["GET", "POST"])
@require_permission(Permission.MANAGE)
def erase_buyer(order_id: int) -> ResponseReturnValue:
    order = get_for_account_or_404(Order, order_id)
    buyer_orders, form = erasure.find_buyer_orders(order), ErasureForm()
    form.namesakes.choices = [
        SelectChoice(str(other.id), _describe_order(other)) for other in buyer_orders.name_matches
    ]
    if form.validate_on_submit():
        count = erasure.erase_buyer(order, form.namesakes.data or ())
        db.session.commit()
        flash(
            ngettext(
                "The buyer's data was erased from %(num)d order.",
                "The buyer's data was erased from %(num)d orders.",
                count,
            )
        )
        return redirect_page(url_for("orders.show_order", order_id=order.id))
    page = render_template(
        "orders/erase.html", order=order, orders=buyer_orders.confirmed, form=form
    )
    return page, form.status


def _describe_order(order: Order) -> str:
    city = mask_for_support(order.address).city
    parts = (
        order.original_order_id,
        MARKETPLACE_LABELS[order.marketplace],
        formats.format_date(order.placed_at),
    )
    return " · ".join(str(part) for part in (*parts, city) if part)
