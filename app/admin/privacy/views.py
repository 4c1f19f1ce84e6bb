"""Pages on which an owner exports or deletes the account."""

from flask import (
    Blueprint,
    Response,
    abort,
    flash,
    redirect,
    render_template,
    stream_with_context,
    url_for,
)
from flask.typing import ResponseReturnValue
from flask_babel import gettext as _

from app.accounts import quotas, sessions
from app.accounts.forms import PasswordCheckForm
from app.accounts.permissions import Permission, get_current_user, get_viewer, require_permission
from app.admin.privacy import deletion, exports
from app.core.db import db
from app.core.ui import render_page_or_fragment

blueprint = Blueprint("privacy", __name__, url_prefix="/settings/data")


@blueprint.get("")
@require_permission(Permission.OWN)
def show_data_settings() -> str:
    return render_page_or_fragment(
        "admin/privacy/index.html",
        "admin/privacy/_export.html",
        export=exports.get_current_export(),
        retention=exports.EXPORT_RETENTION,
    )


@blueprint.post("/export")
@require_permission(Permission.OWN, allow_suspended=True)
def request_export() -> ResponseReturnValue:
    exports.request_export()
    db.session.commit()
    return redirect(url_for(".show_data_settings"))


@blueprint.get("/export.zip")
@require_permission(Permission.OWN)
def download_export() -> ResponseReturnValue:
    if get_viewer().is_support:
        abort(403)  # the archive contains buyers' data
    export = exports.get_current_export()
    if export is None or export.file_bytes is None:
        return redirect(url_for(".show_data_settings"))
    quotas.consume_download_quota(get_viewer())
    chunks = stream_with_context(exports.stream_chunks(export.account_id, export.id))
    response = Response(chunks, mimetype="application/zip")
    response.content_length = export.file_bytes
    file_name = f"lojaviva-{export.requested_at:%Y-%m-%d}.zip"
    response.headers.set("Content-Disposition", "attachment", filename=file_name)
    return response


@blueprint.route("/delete", methods=["GET", "POST"])
@require_permission(Permission.OWN, allow_suspended=True)
def delete_account() -> ResponseReturnValue:
    form = PasswordCheckForm()
    if form.validate_on_submit():
        with form.catch_service_errors():
            deletion.delete_account(get_current_user(), form.current_password.data)
            sessions.end_session()
            db.session.commit()
            flash(_("The account is deleted. Thank you for having used Lojaviva."))
            return redirect(url_for("login.log_in"))
    return render_template("admin/privacy/delete.html", form=form), form.status
