"""Pages for a user's profile, memberships and two-factor authentication."""

import pyotp
import segno
from flask import Blueprint, abort, flash, redirect, render_template, request, session, url_for
from flask.typing import ResponseReturnValue
from flask_babel import gettext as _
from flask_login import current_user

from app.accounts import credentials, sessions, team
from app.accounts.credentials import require_password
from app.accounts.forms import NewAccountForm, PasswordCheckForm, ProfileForm, TwoFactorSetupForm
from app.accounts.models import Membership, User
from app.accounts.permissions import get_current_user, logged_in
from app.accounts.services import create_account, list_memberships, normalize_name
from app.core import rate_limits
from app.core.db import db
from app.core.i18n import get_time_zone, set_locale
from app.core.tenancy import account_scope
from app.core.urls import sanitize_redirect_path

profile_blueprint = Blueprint("profile", __name__)


@profile_blueprint.route("/settings/profile", methods=["GET", "POST"])
@logged_in
def edit_profile() -> ResponseReturnValue:
    form = ProfileForm(name=current_user.name)
    if form.validate_on_submit():
        with form.catch_service_errors():
            current_user.name = normalize_name(form.name.data)
            current_user.language = session["language"] = form.language.data
            db.session.commit()
            set_locale(form.language.data)
            flash(_("Saved."))
            return redirect(url_for("home.show_settings"))
    return render_template("accounts/profile.html", form=form), form.status


@profile_blueprint.route("/accounts", methods=["GET", "POST"])
@logged_in
def manage_accounts() -> ResponseReturnValue:
    form, user = NewAccountForm(), get_current_user()
    if form.validate_on_submit():
        with form.catch_service_errors():
            rate_limits.consume_attempt("new account", user.id, "10/day")
            account = create_account(form.name.data, user, time_zone=get_time_zone().key)
            db.session.commit()
            sessions.switch_account(account.id)
            return redirect(url_for("home.redirect_to_start_page"))
    page = render_template(
        "accounts/accounts.html",
        form=form,
        memberships=list_memberships(user),
        roles=team.ROLE_NAMES,
    )
    return page, form.status


@profile_blueprint.post("/accounts/<int:account_id>/switch")
@logged_in
def switch_account(account_id: int) -> ResponseReturnValue:
    sessions.switch_account(_get_membership_or_404(account_id).account_id)
    if next_path := request.args.get("next"):
        return redirect(sanitize_redirect_path(next_path))
    return redirect(url_for("home.redirect_to_start_page"))


@profile_blueprint.post("/accounts/<int:account_id>/leave")
@logged_in
def leave_account(account_id: int) -> ResponseReturnValue:
    membership = _get_membership_or_404(account_id)
    with account_scope(account_id):
        team.remove_member(membership)
    db.session.commit()
    sessions.refresh_session(get_current_user())
    return redirect(url_for(".manage_accounts"))


def _get_membership_or_404(account_id: int) -> Membership:
    memberships_by_account = {
        membership.account_id: membership for membership in list_memberships(get_current_user())
    }
    return memberships_by_account.get(account_id) or abort(404)


two_factor_blueprint = Blueprint("two_factor", __name__)


@two_factor_blueprint.route("/settings/two-step", methods=["GET", "POST"])
@logged_in
def configure_two_factor() -> ResponseReturnValue:
    user = get_current_user()
    return _manage_two_factor(user) if user.totp_secret else _set_up_two_factor(user)


def _set_up_two_factor(user: User) -> ResponseReturnValue:
    # Kept in the session: a phone may reload the page after a switch to the authenticator app.
    secret = session.setdefault("totp_draft", pyotp.random_base32())
    form = TwoFactorSetupForm()
    if form.validate_on_submit():
        with form.catch_service_errors():
            require_password(user, form.current_password.data)
            codes = credentials.enable_two_factor(user, secret, form.code.data)
            db.session.commit()
            sessions.refresh_session(user)
            del session["totp_draft"]
            return render_template("accounts/recovery_codes.html", codes=codes)
    provisioning_uri = credentials.build_provisioning_uri(user, secret)
    qr_code_uri = segno.make(provisioning_uri).svg_data_uri(scale=4, light="#fff")
    page = render_template(
        "accounts/two_factor_setup.html",
        form=form,
        secret=secret,
        provisioning_uri=provisioning_uri,
        qr_code_uri=qr_code_uri,
    )
    return page, form.status


def _manage_two_factor(user: User) -> ResponseReturnValue:
    form = PasswordCheckForm()
    # Reloading the recovery codes page resubmits the setup form, which has no `operation`.
    if (operation := request.form.get("operation")) and form.validate_on_submit():
        with form.catch_service_errors():
            require_password(user, form.current_password.data)
            if operation == "codes":
                codes = credentials.generate_recovery_codes(user)
                db.session.commit()
                return render_template("accounts/recovery_codes.html", codes=codes)
            credentials.disable_two_factor(user)
            db.session.commit()
            flash(_("Two-step login is off."))
            return redirect(url_for("home.show_settings"))
    required = credentials.is_two_factor_required(user)
    return render_template(
        "accounts/two_factor_manage.html", form=form, required=required
    ), form.status
