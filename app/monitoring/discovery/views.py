"""The pages that lead from a store's URL to its monitors."""

from flask import Blueprint, render_template, request, url_for
from flask.typing import ResponseReturnValue

from app.accounts.models import Store
from app.accounts.permissions import Permission, require_permission
from app.core.db import db
from app.core.tenancy import get_for_account_or_404
from app.core.ui import redirect_page, render_page_or_fragment
from app.monitoring import services as monitors
from app.monitoring.discovery import services
from app.monitoring.discovery.forms import ProposalsForm, StoreUrlForm
from app.monitoring.kinds.registry import KINDS
from app.monitoring.models import Monitor
from app.monitoring.results import REASONS
from app.platforms.registry import STOREFRONTS

blueprint = Blueprint("shops", __name__, url_prefix="/shops")

MAX_LISTED_MONITORS = 12


@blueprint.route("/new", methods=["GET", "POST"])
@require_permission(Permission.MANAGE)
def add_store() -> ResponseReturnValue:
    form = StoreUrlForm()
    if form.validate_on_submit():
        with form.catch_service_errors():
            store = services.add_store(form.url.data or "")
            db.session.commit()
            return _redirect_to_store(store)
    return render_template("discovery/new.html", form=form), form.status


@blueprint.get("/<int:store_id>")
@require_permission(Permission.VIEW_STORE)
def show_store(store_id: int) -> ResponseReturnValue:
    store = get_for_account_or_404(Store, store_id)
    return render_page_or_fragment(
        "discovery/show.html",
        "discovery/_store.html",
        **_build_template_context(store, ProposalsForm(obj=store)),
    )


@blueprint.post("/<int:store_id>/discover")
@require_permission(Permission.MANAGE)
def request_discovery(store_id: int) -> ResponseReturnValue:
    store = get_for_account_or_404(Store, store_id)
    services.request_discovery(store)
    db.session.commit()
    return _redirect_to_store(store)


@blueprint.post("/<int:store_id>")
@require_permission(Permission.MANAGE)
def accept_proposals(store_id: int) -> ResponseReturnValue:
    store, form, keys = (
        get_for_account_or_404(Store, store_id),
        ProposalsForm(),
        request.form.getlist("watch"),
    )
    if form.validate_on_submit():
        with form.catch_service_errors():
            services.accept_proposals(store, keys, form.postcode.data)
            db.session.commit()
            return _redirect_to_store(store)
    return render_template(
        "discovery/show.html", selected_keys=keys, **_build_template_context(store, form)
    ), 422


def _redirect_to_store(store: Store) -> ResponseReturnValue:
    return redirect_page(url_for("shops.show_store", store_id=store.id))


def _build_template_context(store: Store, form: ProposalsForm) -> dict[str, object]:
    discovery = services.get_discovery(store)
    findings = services.get_findings(discovery)
    pending_findings = findings if discovery and discovery.accepted_at is None else None
    query = (
        monitors.select_monitors()
        .where(Monitor.store_id == store.id)
        .limit(MAX_LISTED_MONITORS + 1)
    )
    store_monitors = db.session.scalars(query).all()
    proposals = services.list_open_proposals(store, pending_findings) if pending_findings else []
    return {
        "store": store,
        "form": form,
        "storefront": STOREFRONTS.get(store.platform or ""),
        "is_discovering": discovery is not None and findings is None,
        "findings": pending_findings,
        "error_reason": REASONS[findings.reason_code]
        if findings and findings.reason_code
        else None,
        "proposals": proposals,
        "needs_postcode": any(KINDS[proposal.kind].uses_postcode for proposal in proposals),
        "has_checkout_proposal": any(KINDS[item.kind].verifies_checkout for item in proposals),
        "monitors": store_monitors[:MAX_LISTED_MONITORS],
        "has_more": len(store_monitors) > MAX_LISTED_MONITORS,
    }
