"""The form for a pasted list, and the page of its progress and results."""

from flask import Blueprint, render_template, request, url_for
from flask.typing import ResponseReturnValue
from flask_babel import lazy_gettext as _l
from wtforms import BooleanField, TextAreaField
from wtforms.validators import InputRequired, Length

from app.accounts import quotas
from app.accounts.permissions import Permission, get_current_plan, require_permission
from app.core.db import db
from app.core.forms import Form
from app.core.ui import redirect_page, render_page_or_fragment
from app.monitoring.discovery.store_lists import services
from app.monitoring.discovery.store_lists.models import FAILED_STATUSES, UNFINISHED_STATUSES

blueprint = Blueprint("store_lists", __name__, url_prefix="/shops/list")


class StoreListForm(Form):
    text = TextAreaField(
        _l("Your shops' addresses"),
        [InputRequired(), Length(max=services.MAX_TEXT_LENGTH)],
        description=_l(
            "One per line, separated by commas, or copied from a spreadsheet. Names are optional."
        ),
    )
    is_authorized = BooleanField(
        _l("These shops are mine, or their owners asked me to watch them"),
        [InputRequired(_l("Confirm this, because we put a product in each shop's cart."))],
    )


@blueprint.route("", methods=["GET", "POST"])
@require_permission(Permission.MANAGE)
def submit_list() -> ResponseReturnValue:
    entries = db.session.scalars(services.select_entries()).all()
    failed_lines = [
        f"{entry.name}\t{entry.url}".strip() for entry in entries if entry.status in FAILED_STATUSES
    ]
    form = StoreListForm(text="\n".join(failed_lines) if "retry" in request.args else "")
    if form.validate_on_submit():
        with form.catch_service_errors():
            services.submit_list(form.text.data or "")
            db.session.commit()
            return redirect_page(url_for(".show_results"))
    max_stores = get_current_plan().stores
    html = render_template(
        "discovery/list_form.html",
        form=form,
        max_entries=services.MAX_ENTRIES,
        has_results=bool(entries),
        available_count=None if max_stores is None else max(max_stores - quotas.count_stores(), 0),
    )
    return html, form.status


@blueprint.get("/results")
@require_permission(Permission.MANAGE)
def show_results() -> ResponseReturnValue:
    entries = db.session.scalars(services.select_entries()).all()
    if not entries:
        return redirect_page(url_for(".submit_list"))
    return render_page_or_fragment(
        "discovery/list_results.html",
        "discovery/_list_results.html",
        entries=entries,
        is_running=any(entry.status in UNFINISHED_STATUSES for entry in entries),
        failed_count=sum(entry.status in FAILED_STATUSES for entry in entries),
    )
