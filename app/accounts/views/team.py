"""Pages to manage members and invitations, and to accept an invitation."""

from flask import Blueprint, flash, redirect, render_template, url_for
from flask.typing import ResponseReturnValue
from flask_babel import gettext as _
from flask_login import current_user

from app.accounts import email_queue, sessions, team
from app.accounts.credentials import find_verified_user
from app.accounts.forms import AcceptInvitationForm, InvitationForm, RoleForm
from app.accounts.models import Invitation, Membership, Role, User
from app.accounts.permissions import (
    Permission,
    get_current_user,
    get_viewer,
    public,
    require_permission,
)
from app.accounts.services import create_user
from app.accounts.team import ROLE_NAMES, ROLE_SUMMARIES
from app.accounts.views.auth import redirect_to_existing_login
from app.core import clock
from app.core.db import db
from app.core.forms import Form
from app.core.i18n import get_language
from app.core.tenancy import get_for_account_or_404

team_blueprint = Blueprint("team", __name__, url_prefix="/settings/team")


@team_blueprint.route("", methods=["GET", "POST"])
@require_permission(Permission.OWN)
def manage_team() -> ResponseReturnValue:
    form = InvitationForm()
    if form.validate_on_submit():
        with form.catch_service_errors():
            invitation = team.create_invitation(form.email.data, Role(form.role.data))
            db.session.commit()
            email_queue.show_email_status(
                _("We are sending an invitation to %(email)s.", email=invitation.email)
            )
            return redirect(url_for(".manage_team"))
    page = render_template(
        "accounts/team.html",
        form=form,
        members=db.session.scalars(team.select_members()).all(),
        invitations=db.session.scalars(team.select_invitations()).all(),
        roles=team.ROLE_NAMES,
        now=clock.now(),
    )
    return page, form.status


@team_blueprint.route("/<int:membership_id>", methods=["GET", "POST"])
@require_permission(Permission.OWN)
def edit_member(membership_id: int) -> ResponseReturnValue:
    member = get_for_account_or_404(Membership, membership_id)
    form = RoleForm(obj=member)
    if form.validate_on_submit():
        with form.catch_service_errors():
            team.change_role(member, Role(form.role.data))
            db.session.commit()
            flash(_("Saved."))
            is_own_membership = member.id == get_viewer().membership_id
            return redirect(url_for("home.show_settings" if is_own_membership else ".manage_team"))
    return render_template("accounts/member.html", form=form, member=member), form.status


@team_blueprint.post("/<int:membership_id>/remove")
@require_permission(Permission.OWN)
def remove_member(membership_id: int) -> ResponseReturnValue:
    team.remove_member(get_for_account_or_404(Membership, membership_id))
    db.session.commit()
    flash(_("Removed from the team."))
    return redirect(url_for(".manage_team"))


@team_blueprint.post("/invitations/<int:invitation_id>/cancel")
@require_permission(Permission.OWN)
def cancel_invitation(invitation_id: int) -> ResponseReturnValue:
    team.cancel_invitation(get_for_account_or_404(Invitation, invitation_id))
    db.session.commit()
    flash(_("The invitation no longer works."))
    return redirect(url_for(".manage_team"))


invitations_blueprint = Blueprint("invitations", __name__)


@invitations_blueprint.route("/join/<token>", methods=["GET", "POST"])
@public
def accept_invitation(token: str) -> ResponseReturnValue:
    invitation = team.get_invitation_by_token(token)
    form = Form() if current_user.is_authenticated else AcceptInvitationForm()
    if form.validate_on_submit():
        with form.catch_service_errors():
            if isinstance(form, AcceptInvitationForm):
                return _accept_and_log_in(invitation, _create_invited_user(invitation, form))
            return _accept_and_log_in(invitation, get_current_user())
        # Reload it: `catch_service_errors` rolled back the transaction.
        invitation = team.get_invitation_by_token(token)
    page = render_template(
        "accounts/accept_invitation.html",
        form=form,
        invitation=invitation,
        role=ROLE_NAMES[invitation.role],
        summary=ROLE_SUMMARIES[invitation.role],
        has_login=find_verified_user(invitation.email) is not None,
    )
    return page, form.status


def _create_invited_user(invitation: Invitation, form: AcceptInvitationForm) -> User:
    user = create_user(form.name.data, invitation.email, form.password.data, verified=True)
    user.language = get_language()
    return user


def _accept_and_log_in(invitation: Invitation, user: User) -> ResponseReturnValue:
    account = invitation.account
    member = team.accept_invitation(invitation, user)
    db.session.commit()
    if member is not user:
        return redirect_to_existing_login()
    if not current_user.is_authenticated:
        sessions.start_session(user)
    sessions.switch_account(account.id)
    flash(_("You are now on the team of %(name)s.", name=account.name))
    return redirect(url_for("home.redirect_to_start_page"))
