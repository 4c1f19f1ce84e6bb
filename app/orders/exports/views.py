"""The download addresses, and the progress page of a background export."""

from contextlib import ExitStack
from datetime import date
from itertools import chain
from mimetypes import guess_file_type
from tempfile import TemporaryFile

from flask import (
    Blueprint,
    Response,
    abort,
    redirect,
    render_template,
    request,
    send_file,
    stream_with_context,
    url_for,
)
from flask.typing import ResponseReturnValue
from flask_babel import gettext as _

from app.accounts import quotas
from app.accounts.permissions import Permission, get_viewer, require_permission
from app.core import clock
from app.core.db import db
from app.core.errors import ServiceError
from app.core.forms import Form
from app.core.i18n import get_language, get_time_zone
from app.core.ui import redirect_page
from app.orders.exports import files, services
from app.orders.exports.files import ExportFormat, ExportSpec
from app.orders.exports.models import OrderExport
from app.orders.forms import ClosingForm, OrderFilterForm, parse_selected_ids
from app.orders.queries.filters import OrderFilters, to_local_date
from app.orders.queries.pagination import iter_order_batches

blueprint = Blueprint("order_exports", __name__, url_prefix="/orders")


@blueprint.get("/export.csv")
@require_permission(Permission.VIEW_ORDERS)
def export_csv() -> ResponseReturnValue:
    return _export_list(ExportFormat.CSV)


@blueprint.get("/export.xlsx")
@require_permission(Permission.VIEW_ORDERS)
def export_xlsx() -> ResponseReturnValue:
    return _export_list(ExportFormat.XLSX)


@blueprint.get("/closing.xlsx")
@require_permission(Permission.VIEW_REVENUE)
def export_closing() -> ResponseReturnValue:
    form = ClosingForm(request.args)
    _validate_form(form)
    file_name = f"{_('closing')}-{form.first_day:%Y-%m}.xlsx"
    return _export_orders(ExportFormat.CLOSING, form.to_filters(), file_name, form.first_day)


@blueprint.get("/exports/<int:order_export_id>")
@require_permission(Permission.VIEW_ORDERS)
def show_export(order_export_id: int) -> ResponseReturnValue:
    export = _get_export_or_404(order_export_id)
    if request.headers.get("HX-Target") == "export-progress":
        return (
            render_template("orders/_export_progress.html", export=export)
            if export.due_at
            else redirect_page(request.path)
        )
    page = render_template("orders/export.html", export=export, spec=services.get_spec(export))
    return page, 202 if export.due_at else 200


@blueprint.get("/exports/<int:order_export_id>/file")
@require_permission(Permission.VIEW_ORDERS)
def download_export(order_export_id: int) -> ResponseReturnValue:
    export = _get_export_or_404(order_export_id)
    if get_viewer().is_support:
        abort(403)
    return _send_export(export)


def _export_list(export_format: ExportFormat) -> ResponseReturnValue:
    form = OrderFilterForm(request.args)
    _validate_form(form)
    file_name = f"{_('Orders').lower()}-{to_local_date(clock.now())}.{export_format}"
    order_ids = parse_selected_ids(request.args.getlist("id"))
    return _export_orders(export_format, form.to_filters(), file_name, order_ids=order_ids)


def _validate_form(form: Form) -> None:
    if not form.validate():
        raise ServiceError(next(error for field in form for error in field.errors))


def _export_orders(
    export_format: ExportFormat,
    filters: OrderFilters,
    file_name: str,
    month: date | None = None,
    order_ids: tuple[int, ...] = (),
) -> ResponseReturnValue:
    """Send the file if it is small or already built, and otherwise redirect to its progress."""
    viewer = get_viewer()
    quotas.consume_download_quota(viewer)
    spec = ExportSpec(
        format=export_format,
        filters=filters,
        file_name=file_name,
        includes_amounts=viewer.has_permission(Permission.VIEW_REVENUE),
        language=get_language(),
        time_zone=get_time_zone().key,
        month=month,
        order_ids=order_ids,
    )
    order_count = len(order_ids) or services.count_orders(filters)
    files.check_order_limit(export_format, order_count or 0)
    if services.acquire_inline_slot(order_count):
        with ExitStack() as cleanup:
            file = cleanup.enter_context(TemporaryFile())
            batches = iter_order_batches(filters, order_ids=order_ids)
            files.write_export(spec, chain.from_iterable(batches), file)
            file.seek(0)
            cleanup.pop_all()
        return send_file(file, as_attachment=True, download_name=file_name)
    if viewer.is_support:  # impersonation is read-only, and a worker would not mask the buyers
        raise ServiceError(_("Choose a shorter period: this download is too large for support."))
    export = services.request_export(spec, order_count)
    db.session.commit()
    return _send_export(export)


def _get_export_or_404(export_id: int) -> OrderExport:
    export = db.session.scalar(services.select_exports().filter_by(id=export_id)) or abort(404)
    can_view_amounts = get_viewer().has_permission(Permission.VIEW_REVENUE)
    if services.get_spec(export).includes_amounts and not can_view_amounts:
        abort(404)
    return export


def _send_export(export: OrderExport) -> ResponseReturnValue:
    if export.file_bytes is None:
        return redirect(url_for(".show_export", order_export_id=export.id), 303)
    file_name = services.get_spec(export).file_name
    chunks = stream_with_context(services.stream_file(export.account_id, export.id))
    response = Response(chunks, mimetype=guess_file_type(file_name)[0])
    response.content_length = export.file_bytes
    response.headers.set("Content-Disposition", "attachment", filename=file_name)
    return response
