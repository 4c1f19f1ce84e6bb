"""The authorization flow: redirect the user to a platform, then exchange its grant."""

from collections.abc import Callable
from dataclasses import replace
from datetime import timedelta

import structlog
from flask_babel import gettext as _
from sqlalchemy import Select, delete, select
from werkzeug import Request

from app.accounts.models import Membership, Store, User
from app.accounts.permissions import ROLE_PERMISSIONS, Permission, get_current_account
from app.connections import services, throttling
from app.connections.models import Authorization, Connection
from app.core import clock
from app.core.db import db
from app.core.errors import ServiceError
from app.core.http.errors import UnauthorizedError, UpstreamError
from app.core.rate_limits import consume_attempt
from app.core.secrets import generate_token, hash_token
from app.core.tenancy import account_scope, all_accounts, get_current_account_id, select_for_account
from app.core.urls import build_absolute_url, normalize_url
from app.platforms.adapter_helpers import MALFORMED_JSON_ERRORS
from app.platforms.base import Adapter, AppKeys, AuthorizationRequest, Seller

AUTHORIZATION_TTL = timedelta(minutes=30)
# Per account. A platform may block the installation's IP address after many rejected keys.
OWN_APP_ATTEMPT_RATE = "10/10 minutes"

log = structlog.get_logger()


def begin_authorization(
    adapter: Adapter,
    user: User,
    store: Store | None = None,
    admin_url: str | None = None,
    app_keys: AppKeys | None = None,
) -> str:
    """Save a pending authorization and return the URL of the platform's authorization page.

    `admin_url` replaces the store's URL if the platform's admin is on another host.
    """
    if not (app_keys or adapter.is_configured()):
        raise ServiceError(_("%(name)s cannot be connected here yet.", name=adapter.name))
    if adapter.needs_store and not store:
        raise ServiceError(_("Choose the shop to connect."), "store_id")
    state, now = generate_token(), clock.now()
    account_filter = Authorization.account_id == get_current_account_id()
    db.session.execute(delete(Authorization).where(account_filter, Authorization.expires_at < now))
    authorization = Authorization(
        account_id=get_current_account_id(),
        user_id=user.id,
        marketplace=adapter.marketplace,
        store_id=store.id if store and adapter.needs_store else None,
        state_digest=hash_token(state),
        verifier=generate_token(),
        app_keys=app_keys,
        expires_at=now + AUTHORIZATION_TTL,
    )
    db.session.add(authorization)
    authorization_request = _build_authorization_request(authorization, state)
    return adapter.build_authorization_url(
        replace(authorization_request, store_url=admin_url or authorization_request.store_url)
    )


def connect_own_app(
    adapter: Adapter, user: User, store: Store | None, app_keys: AppKeys
) -> str | list[Connection]:
    """Return the authorization page's URL, or the new connections if the app needs none.

    Commits before it calls the platform.
    """
    consume_attempt("own_app", get_current_account_id(), OWN_APP_ATTEMPT_RATE)
    if adapter.platform.own_app and adapter.platform.own_app.needs_authorization:
        return begin_authorization(adapter, user, store, app_keys=app_keys)
    store_id = store.id if store else None
    return _connect_sellers(
        adapter, lambda: adapter.exchange_app_keys(app_keys), store_id, app_keys
    )


def build_return_url(marketplace: str) -> str:
    return build_absolute_url("connections.finish_authorization", marketplace=marketplace)


def build_declined_error(adapter: Adapter) -> ServiceError:
    return ServiceError(
        _("You did not allow access, so %(name)s was not connected.", name=adapter.name)
    )


def finish_authorization(adapter: Adapter, user: User, request: Request) -> list[Connection]:
    """Handle the browser's redirect back. The user and account must match those that began."""
    user_query = select_for_account(Authorization).where(Authorization.user_id == user.id)
    return _complete_authorization(
        adapter, _consume_authorization(adapter, user_query, request), request
    )


def accept_grant(adapter: Adapter, request: Request) -> list[Connection]:
    """Handle credentials that the platform posts, authenticated only by the state token."""
    with all_accounts():
        authorization = _consume_authorization(adapter, select(Authorization), request)
    with account_scope(authorization.account_id):
        return _complete_authorization(adapter, authorization, request)


def _consume_authorization(
    adapter: Adapter, base_query: Select[Authorization], request: Request
) -> Authorization:
    """Delete and return the pending authorization that matches the request's state token.

    Commits, so that the token is single-use even if the exchange fails, and no lock spans it.
    """
    try:
        digest = hash_token(adapter.get_authorization_state(request))
    except MALFORMED_JSON_ERRORS:
        digest = ""
    query = base_query.filter_by(marketplace=adapter.marketplace, state_digest=digest)
    authorization = db.session.scalar(
        query.where(Authorization.expires_at > clock.now()).with_for_update()
    )
    if not authorization:
        raise _build_expired_error()
    db.session.delete(authorization)
    db.session.commit()
    return authorization


def _complete_authorization(
    adapter: Adapter, authorization: Authorization, request: Request
) -> list[Connection]:
    if not _is_user_permitted(authorization):
        raise _build_expired_error()
    authorization_request = _build_authorization_request(
        authorization, adapter.get_authorization_state(request)
    )
    return _connect_sellers(
        adapter,
        lambda: adapter.exchange_grant(authorization_request, request),
        authorization.store_id,
        authorization.app_keys,
    )


def _connect_sellers(
    adapter: Adapter,
    exchange: Callable[[], list[Seller]],
    store_id: int | None,
    app_keys: AppKeys | None,
) -> list[Connection]:
    """Call `exchange` outside any transaction, and connect the sellers that it returns."""
    db.session.commit()
    sellers = _exchange_credentials(adapter, exchange, is_own_app=bool(app_keys))
    if not sellers:
        raise build_declined_error(adapter)
    return [
        services.connect_seller(adapter, replace(seller, app_keys=app_keys), store_id)
        for seller in sellers
    ]


def _is_user_permitted(authorization: Authorization) -> bool:
    """Return whether the user who began `authorization` may still manage the account.

    The middleware does not cover this: the redirect is a GET, and a posted grant has no session.
    """
    member = db.session.scalar(
        select_for_account(Membership).filter_by(user_id=authorization.user_id)
    )
    can_manage = member is not None and Permission.MANAGE in ROLE_PERMISSIONS[member.role]
    return can_manage and get_current_account().suspended_at is None


def _build_expired_error() -> ServiceError:
    return ServiceError(_("This attempt to connect has expired or was already used. Start again."))


def _exchange_credentials(
    adapter: Adapter, exchange: Callable[[], list[Seller]], is_own_app: bool
) -> list[Seller]:
    try:
        throttling.consume_token_request(adapter, get_current_account_id())
        return exchange()
    except UnauthorizedError as error:
        log.info("authorization_rejected", marketplace=adapter.name, cause=error.code)
        message = _(
            "%(name)s refused the connection. Try again, signed in there as the account's owner.",
            name=adapter.name,
        )
        if is_own_app and (own_app := adapter.platform.own_app):
            known_message = own_app.error_messages.get(error.code)
            message = (
                _(known_message)
                if known_message
                else _(
                    "%(name)s did not accept these keys. Copy them again and retry.",
                    name=adapter.name,
                )
            )
    except (UpstreamError, *MALFORMED_JSON_ERRORS) as error:
        log.exception(
            "authorization_failed", marketplace=adapter.name, cause=getattr(error, "code", "")
        )
        message = _(
            "We could not finish connecting to %(name)s. Try again in a few minutes.",
            name=adapter.name,
        )
    raise ServiceError(message)


def _build_authorization_request(authorization: Authorization, state: str) -> AuthorizationRequest:
    store = db.session.get(Store, authorization.store_id) if authorization.store_id else None
    return AuthorizationRequest(
        state=state,
        verifier=authorization.verifier,
        return_url=build_return_url(authorization.marketplace),
        grant_url=build_absolute_url(
            "connections.accept_grant", marketplace=authorization.marketplace
        ),
        store_url=normalize_url(store.url) if store else None,
        app_keys=authorization.app_keys,
    )
