"""Pages for an account's settings, plan, API tokens, audit log and stores."""

from datetime import timedelta

from flask import Blueprint, flash, redirect, render_template, url_for
from flask.typing import ResponseReturnValue
from flask_babel import gettext as _

from app.accounts import api_tokens, audit, stores
from app.accounts.forms import AccountForm, StoreForm, TokenForm
from app.accounts.models import ApiToken, Store
from app.accounts.permissions import (
    Permission,
    get_current_account,
    get_current_plan,
    require_permission,
)
from app.accounts.quotas import get_current_usage
from app.accounts.services import update_account
from app.core.db import db
from app.core.pagination import get_requested_page, paginate_query
from app.core.tenancy import get_for_account_or_404
from app.core.urls import build_absolute_url

account_blueprint = Blueprint("account", __name__, url_prefix="/settings")


@account_blueprint.route("/account", methods=["GET", "POST"])
@require_permission(Permission.OWN)
def edit_account() -> ResponseReturnValue:
    form = AccountForm(get_current_account())
    if form.validate_on_submit():
        with form.catch_service_errors():
            update_account(**form.data)
            db.session.commit()
            flash(_("Saved."))
            return redirect(url_for("home.show_settings"))
    return render_template("accounts/account.html", form=form), form.status


@account_blueprint.get("/plan")
@require_permission(Permission.MANAGE)
def show_plan() -> ResponseReturnValue:
    plan = get_current_plan()
    interval = timedelta(seconds=plan.min_interval_seconds)
    return render_template(
        "accounts/plan.html", plan=plan, interval=interval, usage=get_current_usage()
    )


@account_blueprint.route("/tokens", methods=["GET", "POST"])
@require_permission(Permission.OWN)
def manage_tokens() -> ResponseReturnValue:
    form, secret = TokenForm(), None
    if form.validate_on_submit():
        with form.catch_service_errors():
            _token, secret = api_tokens.issue_token(form.name.data)
            db.session.commit()
    page = render_template(
        "accounts/tokens.html",
        form=form,
        secret=secret,
        example_url=build_absolute_url("stores_api.list_stores"),
        tokens=db.session.scalars(api_tokens.select_tokens()).all(),
    )
    return page, form.status


@account_blueprint.post("/tokens/<int:api_token_id>/revoke")
@require_permission(Permission.OWN)
def revoke_token(api_token_id: int) -> ResponseReturnValue:
    api_tokens.revoke_token(get_for_account_or_404(ApiToken, api_token_id))
    db.session.commit()
    flash(_("The token no longer works."))
    return redirect(url_for(".manage_tokens"))


@account_blueprint.get("/log")
@require_permission(Permission.OWN)
def show_audit_log() -> ResponseReturnValue:
    return render_template(
        "accounts/audit_log.html", page=paginate_query(audit.select_entries(), get_requested_page())
    )


stores_blueprint = Blueprint("stores", __name__, url_prefix="/stores")


@stores_blueprint.get("")
@require_permission(Permission.MANAGE)
def list_stores() -> ResponseReturnValue:
    page = paginate_query(stores.select_stores(), get_requested_page(), stores.STORE_PAGE_SIZE)
    return render_template("accounts/stores.html", page=page)


@stores_blueprint.route("/<int:store_id>/edit", methods=["GET", "POST"])
@require_permission(Permission.MANAGE)
def edit_store(store_id: int) -> ResponseReturnValue:
    store = get_for_account_or_404(Store, store_id)
    form = StoreForm(name=store.name, url=store.url, postcode=store.postcode)
    form.mark_saved_signature(store.crawler_signature is not None)
    if form.validate_on_submit():
        with form.catch_service_errors():
            values = form.data
            stores.update_store(store, values["name"], values["url"], values["postcode"])
            if values["crawler_signature"] or values.get("remove_signature"):
                stores.set_crawler_signature(store, values["crawler_signature"])
            db.session.commit()
            flash(_("Saved."))
            return redirect(url_for(".list_stores"))
    return render_template("accounts/store.html", form=form, store=store), form.status


@stores_blueprint.post("/<int:store_id>/delete")
@require_permission(Permission.MANAGE)
def delete_store(store_id: int) -> ResponseReturnValue:
    store = get_for_account_or_404(Store, store_id)
    stores.delete_store(store)
    db.session.commit()
    flash(_("%(name)s was deleted.", name=store.name))
    return redirect(url_for(".list_stores"))
