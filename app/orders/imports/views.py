"""Pages for uploading a spreadsheet and following its import."""

from flask import Blueprint, flash, render_template, url_for
from flask.typing import ResponseReturnValue
from flask_babel import gettext as _

from app.accounts.permissions import Permission, require_permission
from app.core.db import db
from app.core.pagination import get_requested_page, paginate_query
from app.core.tenancy import get_for_account_or_404
from app.core.ui import redirect_page
from app.orders.imports import forms, messages, services, uploads
from app.orders.imports.forms import ColumnMappingForm, UploadForm
from app.orders.imports.models import Import, SavedLayout
from app.orders.imports.services import allow_uploads
from app.orders.labels import MARKETPLACE_LABELS, STATUS_LABELS
from app.platforms.installed import PLATFORMS
from app.platforms.spreadsheets import limits
from app.platforms.spreadsheets.errors import ImportErrorCode

blueprint = Blueprint("imports", __name__, url_prefix="/imports")
allow_uploads(blueprint, "list_imports")
blueprint.context_processor(
    lambda: {
        "import_messages": messages,
        "MARKETPLACE_LABELS": MARKETPLACE_LABELS,
        "PLATFORMS": PLATFORMS,
        "STATUS_LABELS": STATUS_LABELS,
    }
)


@blueprint.route("", methods=["GET", "POST"])
@require_permission(Permission.MANAGE)
def list_imports() -> ResponseReturnValue:
    form = UploadForm()
    if form.validate_on_submit():
        with form.catch_service_errors():
            job = services.start_import(
                form.file.data.filename, form.file.data.stream, interactive=True
            )
            db.session.commit()
            return _redirect_to_import(job)
    return render_template(
        "imports/index.html",
        form=form,
        imports=paginate_query(services.select_imports(), get_requested_page(), 10),
        layouts=db.session.scalars(services.select_saved_layouts()).all(),
        limits=limits,
        retention_days=uploads.UPLOAD_RETENTION.days,
    ), form.status


@blueprint.route("/<int:import_id>", methods=["GET", "POST"])
@require_permission(Permission.MANAGE)
def show_import(import_id: int) -> ResponseReturnValue:
    job = get_for_account_or_404(Import, import_id)
    if prompt := forms.build_prompt(job):
        if prompt.form.validate_on_submit():
            with prompt.form.catch_service_errors():
                prompt.apply_input()
                db.session.commit()
                return _redirect_to_import(job)
        page = render_template(
            prompt.template, job=job, form=prompt.form, **prompt.template_context
        )
        return page, prompt.form.status
    rejected_rows = paginate_query(services.select_rejected_rows(job), get_requested_page())
    return render_template("imports/show.html", job=job, rejected_rows=rejected_rows)


@blueprint.get("/<int:import_id>/progress")
@require_permission(Permission.MANAGE)
def show_progress(import_id: int) -> ResponseReturnValue:
    job = get_for_account_or_404(Import, import_id)
    return (
        render_template("imports/_progress.html", job=job)
        if job.is_in_progress
        else _redirect_to_import(job)
    )


@blueprint.post("/<int:import_id>/preview")
@require_permission(Permission.MANAGE)
def preview_mapping(import_id: int) -> ResponseReturnValue:
    """Render the sample rows as parsed with the currently selected columns."""
    job = get_for_account_or_404(Import, import_id)
    if job.pending_prompt is not ImportErrorCode.UNKNOWN_LAYOUT:
        return _redirect_to_import(job)
    return render_template(
        "imports/_preview.html", parse_result=forms.preview_mapping(ColumnMappingForm(job.preview))
    )


@blueprint.post("/<int:import_id>/correct")
@require_permission(Permission.MANAGE)
def reopen_import(import_id: int) -> ResponseReturnValue:
    job = get_for_account_or_404(Import, import_id)
    services.reopen_import(job)
    db.session.commit()
    return _redirect_to_import(job)


@blueprint.post("/<int:import_id>/undo")
@require_permission(Permission.MANAGE)
def undo_import(import_id: int) -> ResponseReturnValue:
    job = get_for_account_or_404(Import, import_id)
    if job.can_be_undone:
        services.undo_import(job)
        db.session.commit()
    return _redirect_to_import(job)


@blueprint.post("/<int:import_id>/discard")
@require_permission(Permission.MANAGE)
def discard_upload(import_id: int) -> ResponseReturnValue:
    job = get_for_account_or_404(Import, import_id)
    if uploads.discard_uploads(Import.id == job.id):
        flash(_("We deleted our copy of the file."))
    db.session.commit()
    return _redirect_to_import(job)


@blueprint.post("/layouts/<int:import_layout_id>/delete")
@require_permission(Permission.MANAGE)
def delete_layout(import_layout_id: int) -> ResponseReturnValue:
    services.delete_layout(get_for_account_or_404(SavedLayout, import_layout_id))
    db.session.commit()
    flash(_("Next time, we will ask about those columns again."))
    return redirect_page(url_for("imports.list_imports"))


def _redirect_to_import(job: Import) -> ResponseReturnValue:
    return redirect_page(url_for("imports.show_import", import_id=job.id))
