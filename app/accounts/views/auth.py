"""Pages for login, sign-up, email verification, password reset and email change."""

from contextlib import suppress

from flask import Blueprint, flash, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue
from flask_babel import gettext as _
from flask_login import current_user

from app.accounts import credentials, email_queue, email_tokens, sessions
from app.accounts.credentials import authenticate_user, require_password, set_password
from app.accounts.forms import (
    ChangeEmailForm,
    ChangePasswordForm,
    CorrectEmailForm,
    EmailForm,
    LoginCodeForm,
    LoginForm,
    NewPasswordForm,
    PasswordCheckForm,
    SignupForm,
)
from app.accounts.models import User
from app.accounts.permissions import get_current_user, logged_in, public, require_staff
from app.accounts.services import create_account, create_user, list_time_zones
from app.core import rate_limits
from app.core.db import db
from app.core.errors import ServiceError
from app.core.i18n import DEFAULT_TIME_ZONE, get_language
from app.core.urls import sanitize_redirect_path

login_blueprint = Blueprint("login", __name__)


def complete_login(user: User) -> ResponseReturnValue:
    """Start a session, or the two-factor challenge. Call after every password-based login."""
    if user.totp_secret:
        sessions.start_two_factor_challenge(user)
        return redirect(url_for("login.verify_login_code", next=request.args.get("next")))
    sessions.start_session(user)
    return _redirect_to_next()


def _redirect_to_next() -> ResponseReturnValue:
    return redirect(sanitize_redirect_path(request.args.get("next")))


@login_blueprint.route("/login", methods=["GET", "POST"])
@public
def log_in() -> ResponseReturnValue:
    if current_user.is_authenticated and request.method == "GET":
        return _redirect_to_next()
    form = LoginForm()
    if form.validate_on_submit():
        with form.catch_service_errors():
            if user := authenticate_user(form.email.data, form.password.data):
                return complete_login(user)
            raise ServiceError(_("The email or the password is not right."))
    return render_template("accounts/login.html", form=form), form.status


@login_blueprint.route("/login/code", methods=["GET", "POST"])
@public
def verify_login_code() -> ResponseReturnValue:
    user = sessions.get_challenged_user()
    if user is None:
        return redirect(url_for(".log_in", next=request.args.get("next")))
    form = LoginCodeForm()
    if form.validate_on_submit():
        with form.catch_service_errors():
            credentials.consume_two_factor_code(user, form.code.data)
            db.session.commit()
            sessions.start_session(user)
            return _redirect_to_next()
    return render_template("accounts/login_code.html", form=form), form.status


@login_blueprint.post("/logout")
@public
def log_out() -> ResponseReturnValue:
    sessions.end_session()
    db.session.commit()
    return _redirect_to_next() if "next" in request.args else redirect(url_for(".log_in"))


@login_blueprint.post("/support-view/stop")
@require_staff()
def stop_impersonation() -> ResponseReturnValue:
    sessions.stop_impersonation()
    db.session.commit()
    return redirect(url_for("home.redirect_to_start_page"))


signup_blueprint = Blueprint("signup", __name__)


@signup_blueprint.route("/signup", methods=["GET", "POST"])
@public
def sign_up() -> ResponseReturnValue:
    if current_user.is_authenticated and request.method == "GET":
        return redirect(url_for("home.redirect_to_start_page"))
    form = SignupForm()
    if form.validate_on_submit():
        with form.catch_service_errors():
            rate_limits.consume_attempt("signup", rate_limits.get_client_ip_key(), "20/hour")
            # If the credentials match an existing user, log in instead of creating a duplicate.
            return complete_login(
                authenticate_user(form.email.data, form.password.data) or _register_user(form)
            )
    return render_template("accounts/signup.html", form=form), form.status


def _register_user(form: SignupForm) -> User:
    user = create_user(form.name.data, form.email.data, form.password.data)
    user.language = get_language()
    time_zone = form.browser_time_zone.data
    create_account(
        user.name,
        user,
        time_zone=time_zone if time_zone in list_time_zones() else DEFAULT_TIME_ZONE,
    )
    with suppress(rate_limits.TooManyAttemptsError):  # the user can request it again
        email_tokens.send_verification_email(user)
    db.session.commit()
    return user


@signup_blueprint.route("/settings/email", methods=["GET", "POST"])
@logged_in
def resend_verification() -> ResponseReturnValue:
    if current_user.email_verified_at:
        return redirect(url_for("email_change.request_email_change"))
    form = CorrectEmailForm(obj=current_user)
    if form.validate_on_submit():
        with form.catch_service_errors():
            user = get_current_user()
            email_tokens.correct_email(user, form.email.data, form.current_password.data or "")
            db.session.commit()
            sessions.refresh_session(user)
            email_queue.show_email_status(
                _("We are sending a new link to %(email)s.", email=current_user.email)
            )
            return redirect(url_for(".resend_verification"))
    page = render_template(
        "accounts/resend_verification.html",
        form=form,
    )
    return page, form.status


@signup_blueprint.route("/verify/<token>", methods=["GET", "POST"])
@public
def verify_email(token: str) -> ResponseReturnValue:
    """Verify the email. Requires the user's session or password as well as the link.

    Otherwise the mailbox's owner could verify a third party's sign-up with one click.
    """
    user = email_tokens.VERIFICATION_LINK.load_user(token)
    form = PasswordCheckForm()
    if user == current_user:
        del form.current_password
    if form.validate_on_submit():
        with form.catch_service_errors():
            if user != current_user:
                require_password(user, form.current_password.data)
            verified_user = email_tokens.confirm_email(user)
            db.session.commit()
            if verified_user is not user:
                return redirect_to_existing_login()
            sessions.start_session(user)
            flash(_("Your email is confirmed."))
            return redirect(url_for("home.redirect_to_start_page"))
    return render_template("accounts/verify_email.html", form=form, email=user.email), form.status


def redirect_to_existing_login() -> ResponseReturnValue:
    sessions.end_session()
    db.session.commit()
    message = _(
        "You already had a login with this email, so everything is now under it. "
        "Log in with its password, or choose a new one."
    )
    flash(message, "info")
    return redirect(url_for("login.log_in"))


passwords_blueprint = Blueprint("passwords", __name__)


@passwords_blueprint.route("/settings/password", methods=["GET", "POST"])
@logged_in
def change_password() -> ResponseReturnValue:
    form = ChangePasswordForm()
    if form.validate_on_submit():
        with form.catch_service_errors():
            user = get_current_user()
            require_password(user, form.current_password.data)
            set_password(user, form.password.data)
            db.session.commit()
            sessions.refresh_session(user)
            flash(_("Your password is changed, and your other devices are logged out."))
            return redirect(url_for("home.show_settings"))
    return render_template("accounts/change_password.html", form=form), form.status


@passwords_blueprint.route("/forgot-password", methods=["GET", "POST"])
@public
def request_password_reset() -> ResponseReturnValue:
    form = EmailForm()
    if form.validate_on_submit():
        with form.catch_service_errors():
            email_tokens.request_password_reset(form.email.data)
            db.session.commit()
            email_queue.show_email_status(
                _("If this email has a login, a link is on its way. Look in your spam folder too.")
            )
            return redirect(url_for("login.log_in"))
    return render_template("accounts/forgot_password.html", form=form), form.status


@passwords_blueprint.route("/reset-password/<token>", methods=["GET", "POST"])
@public
def reset_password(token: str) -> ResponseReturnValue:
    user = email_tokens.PASSWORD_RESET_LINK.load_user(token)
    form = NewPasswordForm()
    if form.validate_on_submit():
        with form.catch_service_errors():
            was_unverified = user.email_verified_at is None
            email_tokens.reset_password(user, form.password.data)
            db.session.commit()
            response = complete_login(user)
            flash(_("Your password is changed, and your other devices are logged out."))
            if was_unverified:
                message = _(
                    "Your email had not been confirmed, so for your safety we removed any other "
                    "alert channels, shared links and API tokens. Add yours again in Settings."
                )
                flash(message, "warning")
            return response
    return render_template("accounts/reset_password.html", form=form, email=user.email), form.status


email_change_blueprint = Blueprint("email_change", __name__)


@email_change_blueprint.route("/settings/email/change", methods=["GET", "POST"])
@logged_in
def request_email_change() -> ResponseReturnValue:
    if not current_user.email_verified_at:
        return redirect(url_for("signup.resend_verification"))
    form, user = ChangeEmailForm(), get_current_user()
    if form.validate_on_submit():
        with form.catch_service_errors():
            email_tokens.request_email_change(user, form.email.data, form.current_password.data)
            db.session.commit()
            message = _(
                "To finish, open the link that we are sending to %(email)s. It works for an hour.",
                email=form.email.data,
            )
            email_queue.show_email_status(message, "info")
            return redirect(url_for(".request_email_change"))
    page = render_template("accounts/change_email.html", form=form)
    return page, form.status


@email_change_blueprint.route("/change-email/<token>", methods=["GET", "POST"])
@public
def confirm_email_change(token: str) -> ResponseReturnValue:
    user, new_email = email_tokens.EMAIL_CHANGE_LINK.verify_token(token)
    form, is_current_user = PasswordCheckForm(), user == current_user
    if form.validate_on_submit():
        with form.catch_service_errors():
            email_tokens.confirm_email_change(user, new_email, form.current_password.data)
            db.session.commit()
            if is_current_user:
                sessions.refresh_session(user)
            response = (
                redirect(url_for("home.show_settings")) if is_current_user else complete_login(user)
            )
            flash(_("From now on you log in with %(email)s.", email=new_email))
            return response
    return render_template(
        "accounts/confirm_email_change.html", form=form, email=new_email
    ), form.status
