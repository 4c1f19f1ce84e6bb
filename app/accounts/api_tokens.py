"""API tokens. A token has the owner role, and is revoked when its creator loses that role."""

from flask_babel import gettext as _
from sqlalchemy import Select

from app.accounts import audit
from app.accounts.models import ApiToken, Membership
from app.accounts.permissions import get_acting_membership_id
from app.accounts.services import normalize_name
from app.core.db import count_rows, db
from app.core.errors import ServiceError
from app.core.secrets import generate_token, hash_token
from app.core.tenancy import get_current_account_id, select_for_account

MAX_TOKENS_PER_ACCOUNT = 50


def select_tokens() -> Select[ApiToken]:
    return select_for_account(ApiToken).order_by(ApiToken.id)


def issue_token(name: str) -> tuple[ApiToken, str]:
    """Return the new row and the secret. Only the secret's digest is stored."""
    if count_rows(select_tokens()) >= MAX_TOKENS_PER_ACCOUNT:
        raise ServiceError(
            _(
                "An account can have %(max_count)d tokens. Revoke one.",
                max_count=MAX_TOKENS_PER_ACCOUNT,
            )
        )
    secret = generate_token("lv_")
    token = ApiToken(
        account_id=get_current_account_id(),
        name=normalize_name(name),
        digest=hash_token(secret),
        membership_id=get_acting_membership_id(),
    )
    db.session.add(token)
    db.session.flush()
    audit.record_action(
        "api_token.created", lambda: _("Created the API token %(name)s", name=token.name), token.id
    )
    return token, secret


def revoke_token(token: ApiToken) -> None:
    audit.record_action(
        "api_token.revoked", lambda: _("Revoked the API token %(name)s", name=token.name), token.id
    )
    db.session.delete(token)


def revoke_member_tokens(membership: Membership) -> None:
    for token in db.session.scalars(
        select_tokens().where(ApiToken.membership_id == membership.id)
    ).all():
        revoke_token(token)
