"""URL parameters of the accounts routes, for the route-wide tests."""

from app.accounts import api_tokens, email_tokens, team
from app.accounts.models import Role
from app.accounts.services import create_user, list_memberships
from app.core.secrets import hash_token
from tests.support.factories import PASSWORD


def create_route_rows(merchant):
    invitation = team.create_invitation("invited@example.com", Role.PACKER)
    invitation.digest = hash_token("invitation")
    unverified_user = create_user("Newcomer", "newcomer@example.com", PASSWORD)
    email_change_url = email_tokens.EMAIL_CHANGE_LINK.build_url(
        unverified_user, "moved@example.com"
    )
    return {
        "account_id": merchant.account.id,
        "api_token_id": api_tokens.issue_token("second token")[0].id,
        "form_name": "accounts.forms.LoginForm",
        "invitation_id": invitation.id,
        "membership_id": list_memberships(merchant.user)[0].id,
        "store_id": merchant.store.id,
        "email_change.confirm_email_change:token": email_change_url.rpartition("/")[2],
        "invitations.accept_invitation:token": "invitation",
        "passwords.reset_password:token": email_tokens.PASSWORD_RESET_LINK.build_url(
            unverified_user
        ).rpartition("/")[2],
        "signup.verify_email:token": email_tokens.VERIFICATION_LINK.build_url(
            unverified_user
        ).rpartition("/")[2],
    }
