"""Pages for the stock list, a product, a source and the threshold rules."""

import io

from flask import Blueprint, abort, flash, render_template, request, send_file, url_for
from flask.typing import ResponseReturnValue
from flask_babel import gettext as _
from werkzeug import Response

from app.accounts.permissions import Permission, require_permission
from app.core.db import MAX_ID, db
from app.core.formats import format_number
from app.core.pagination import get_requested_page
from app.core.tenancy import get_for_account_or_404, select_for_account
from app.core.text import to_single_line
from app.core.ui import build_query_url, redirect_page, render_page_or_fragment
from app.monitoring.models import Monitor
from app.stock import labels, queries, services
from app.stock.downloads import MAX_DOWNLOAD_ROWS, build_csv
from app.stock.forms import AcknowledgementForm, BulkRuleForm, DefaultThresholdForm, StockRuleForm
from app.stock.health import messages, summaries
from app.stock.health.services import acknowledge_price_drops, acknowledge_stops
from app.stock.models import StockItem, StockPicture, StockSource
from app.stock.pictures.services import find_picture_urls, find_picture_urls_by_code
from app.stock.products import DEFAULT_SORT, PAGE_SIZE, SORTS, ProductQuery, list_products
from app.stock.queries import get_default_threshold
from app.stock.source_list import build_source_names, list_main_sources, load_sources
from app.stock.summary import STATUSES, SourceSet, Status, query_source_set

_MAX_SHOWN_LISTINGS = 20  # per source

blueprint = Blueprint("stock", __name__, url_prefix="/stock")
blueprint.record_once(lambda state: state.app.jinja_env.globals.update(stock_labels=labels))
blueprint.add_app_template_global(summaries.list_marketplace_summaries)
blueprint.add_app_template_global(summaries.get_source_warning)
blueprint.add_app_template_global(find_picture_urls)


@blueprint.app_template_global()
def get_stock_counts(monitor: Monitor) -> tuple[int | None, dict[Status, int]]:
    """Return the id of the monitor's source and its product counts by status."""
    source = db.session.scalar(
        select_for_account(StockSource).filter_by(monitor_id=monitor.id, replaced=False)
    )
    if source is None:
        return None, {}
    filters = queries.StockFilters(source_id=source.id)
    return source.id, ProductQuery(query_source_set(), filters).counts


@blueprint.get("")
@require_permission(Permission.VIEW_ORDERS)
def list_items() -> ResponseReturnValue:
    source_set = query_source_set()
    filters, sort = _parse_filters(source_set), _parse_sort()
    query = ProductQuery(source_set, filters)
    page = query.paginate_products(sort, get_requested_page())
    sources = list_main_sources(filters.source_id)
    row_source_ids = {product.status_source_id for product in page.data}
    unlisted_sources = load_sources(row_source_ids - {source.id for source in sources})
    return render_page_or_fragment(
        "stock/index.html",
        "stock/_list.html",
        page=page,
        pictures=find_picture_urls_by_code(product.code for product in page.data),
        counts=query.counts,
        filters=filters,
        sort=sort,
        sources=sources,
        source_count=len(source_set.ids),
        source_names=build_source_names([*sources, *unlisted_sources]),
        default_threshold=get_default_threshold(),
    )


def _parse_filters(source_set: SourceSet) -> queries.StockFilters:
    source_id, state = request.args.get("source_id", type=int), request.args.get("state")
    return queries.StockFilters(
        to_single_line(request.args.get("q", ""), 200),
        source_id if source_id in source_set.ids else None,
        state if state in STATUSES else None,
    )


def _parse_sort() -> str:
    sort = request.args.get("sort", "")
    return sort if sort in SORTS else DEFAULT_SORT


def _build_list_url() -> str:
    """Return the URL of the stock list, with the query of the current request."""
    return build_query_url(url_for(".list_items"))


def _list_selected_items() -> list[StockItem]:
    """Return the items whose ids were posted, in that order. A deleted item is omitted."""
    ids = request.form.getlist("id", type=int)
    if len(ids) > PAGE_SIZE or not all(0 < id_ <= MAX_ID for id_ in ids):
        abort(400)
    items = db.session.scalars(select_for_account(StockItem).where(StockItem.id.in_(ids)))
    return sorted(items, key=lambda item: ids.index(item.id))


@blueprint.route("/download", methods=["GET", "POST"])
@require_permission(Permission.VIEW_ORDERS)
def download_products() -> ResponseReturnValue:
    """Download the posted selection, or else the products that match the filters."""
    source_set = query_source_set()
    if request.method == "POST":
        products = list_products(source_set, [item.code for item in _list_selected_items()])
    else:
        query = ProductQuery(source_set, _parse_filters(source_set))
        if query.total > MAX_DOWNLOAD_ROWS:
            message = _(
                "A download holds up to %(count)s products. Choose a tab or search first.",
                count=format_number(MAX_DOWNLOAD_ROWS),
            )
            flash(message, "warning")
            return redirect_page(_build_list_url())
        products = list(query.paginate_products(_parse_sort(), 1, MAX_DOWNLOAD_ROWS).data)
    source_names = build_source_names(load_sources(source_set.ids))
    file = io.BytesIO(build_csv(products, source_names, get_default_threshold()))
    return send_file(
        file, "text/csv", as_attachment=True, download_name=_("Stock").lower() + ".csv"
    )


@blueprint.post("/rules")
@require_permission(Permission.MANAGE)
def update_rules() -> ResponseReturnValue:
    form, items = BulkRuleForm(), _list_selected_items()
    if not form.validate_on_submit():
        if not form.threshold.errors:
            abort(400)
        flash(str(form.threshold.errors[0]), "warning")
    elif items:
        if form.action.data == "threshold":
            services.set_thresholds(items, form.threshold.data)
        else:
            services.set_watched(items, form.action.data == "watch")
        db.session.commit()
        flash(_("Saved."))
    return redirect_page(_build_list_url())


@blueprint.get("/pictures/<int:stock_picture_id>")
@require_permission(Permission.VIEW_ORDERS)
def show_picture(stock_picture_id: int) -> ResponseReturnValue:
    thumbnail = get_for_account_or_404(StockPicture, stock_picture_id).thumbnail or abort(404)
    response = Response(thumbnail, mimetype="image/webp")
    response.cache_control.private, response.cache_control.max_age = True, 7 * 86400
    return response


@blueprint.get("/sources/<int:stock_source_id>")
@require_permission(Permission.VIEW_ORDERS)
def show_source(stock_source_id: int) -> ResponseReturnValue:
    source = get_for_account_or_404(StockSource, stock_source_id)
    health = summaries.query_source_health(source)
    return render_template("stock/source.html", source=source, health=health, messages=messages)


@blueprint.post("/sources/<int:stock_source_id>/acknowledge")
@require_permission(Permission.MANAGE)
def acknowledge_changes(stock_source_id: int) -> ResponseReturnValue:
    source, form = get_for_account_or_404(StockSource, stock_source_id), AcknowledgementForm()
    if not (form.validate_on_submit() and form.until.data):
        abort(400)
    acknowledge = acknowledge_stops if form.change.data == "stop" else acknowledge_price_drops
    acknowledge(source, form.until.data, form.key.data or None)
    db.session.commit()
    flash(_("Saved."))
    return redirect_page(url_for(".show_source", stock_source_id=source.id))


@blueprint.route("/settings", methods=["GET", "POST"])
@require_permission(Permission.MANAGE)
def edit_settings() -> ResponseReturnValue:
    form = DefaultThresholdForm(data={"default_threshold": get_default_threshold()})
    if form.validate_on_submit():
        with form.catch_service_errors():
            services.set_default_threshold(form.default_threshold.data or 0)
            db.session.commit()
            flash(_("Saved."))
            return redirect_page(url_for(".list_items"))
    return render_template("stock/settings.html", form=form), form.status


@blueprint.get("/items/<int:stock_item_id>")
@require_permission(Permission.VIEW_ORDERS)
def show_item(stock_item_id: int) -> ResponseReturnValue:
    return _render_product(get_for_account_or_404(StockItem, stock_item_id))


@blueprint.route("/items/<int:stock_item_id>/edit", methods=["GET", "POST"])
@require_permission(Permission.MANAGE)
def edit_item(stock_item_id: int) -> ResponseReturnValue:
    item = get_for_account_or_404(StockItem, stock_item_id)
    form = StockRuleForm(obj=item)
    if form.validate_on_submit():
        with form.catch_service_errors():
            services.set_rule_for_item(item, form.threshold.data, form.watched.data)
            db.session.commit()
            flash(_("Saved."))
            return redirect_page(_build_list_url())
    return _render_product(item, form), form.status


def _render_product(item: StockItem, form: StockRuleForm | None = None) -> str:
    products = list_products(query_source_set(), [item.code], _MAX_SHOWN_LISTINGS)
    product = products[0] if products else abort(404)
    sources = load_sources(product.items_by_source.keys())
    return render_template(
        "stock/product.html",
        item=item,
        product=product,
        picture_url=find_picture_urls_by_code([item.code]).get(item.code),
        sources=sources,
        source_names=build_source_names(sources),
        form=StockRuleForm(obj=item) if form is None else form,
        default_threshold=get_default_threshold(),
        list_url=_build_list_url(),
    )
