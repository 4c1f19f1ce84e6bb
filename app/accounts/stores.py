"""Creates, updates and deletes an account's stores."""

from urllib.parse import urlsplit

from flask_babel import gettext as _
from flask_babel import ngettext
from sqlalchemy import ColumnElement, Select, func, text

from app.accounts import audit
from app.accounts.models import FOLD_SQL, Store
from app.accounts.permissions import get_current_plan
from app.accounts.services import normalize_name
from app.accounts.signals import (
    discovery_requested,
    postcode_changed,
    store_deleting,
    store_url_changed,
)
from app.core import clock
from app.core.db import count_rows, db
from app.core.errors import PlanLimitError, ServiceError
from app.core.http.probe_types import OriginHeaders
from app.core.request_fields import validate_headers
from app.core.tenancy import get_current_account_id, lock_account, select_for_account
from app.core.text import to_single_line
from app.core.urls import get_site_host, normalize_url

STORE_PAGE_SIZE = 25

_SIGNATURE_HEADER_NAMES = frozenset({"signature", "signature-input", "signature-agent"})
_SIGNATURE_FIELD = "crawler_signature"


def select_stores() -> Select[Store]:
    return select_for_account(Store).order_by(Store.id)


def build_search_filter(search: str) -> ColumnElement[bool]:
    """Match the stores whose name or URL contains `search`, ignoring case and accents."""
    folded_search = text(FOLD_SQL.format(":store_search")).bindparams(store_search=search)
    return func.strpos(Store.search_text, folded_search) > 0


def create_store(name: str | None, url: str, discover: bool = False) -> Store:
    host = urlsplit(normalize_url(url)).netloc
    _enforce_store_limit()
    store = Store(
        account_id=get_current_account_id(), name=to_single_line(name or host), url=url.strip()
    )
    db.session.add(store)
    db.session.flush()
    audit.record_action(
        "store.created", lambda: _("Added the shop %(name)s", name=store.name), store.id, url=url
    )
    if discover:
        discovery_requested.send(store)
    return store


def update_store(store: Store, name: str, url: str, postcode: str | None) -> None:
    old_url, old_postcode, normalized_url = store.url, store.postcode, normalize_url(url)
    if (normalize_name(name), url.strip(), postcode) == (store.name, store.url, store.postcode):
        return
    store.name, store.url, store.postcode = normalize_name(name), url.strip(), postcode
    if get_site_host(normalized_url) != get_site_host(normalize_url(old_url)):
        # These applied to the previous site.
        store.confirmed_at = store.platform = store.crawler_signature = None
    audit.record_action(
        "store.changed",
        lambda: _("Changed the shop %(name)s", name=store.name),
        store.id,
        name=store.name,
        url=store.url,
        postcode=postcode,
    )
    if normalized_url != normalize_url(old_url):
        store_url_changed.send(store, old_url=old_url)
    if postcode != old_postcode:
        postcode_changed.send(store, old_postcode=old_postcode)


def set_crawler_signature(store: Store, headers: dict[str, str] | None) -> None:
    """Store Shopify's signature `headers` for the server of `store.url`, or remove them."""
    validate_headers(headers or {}, _SIGNATURE_FIELD)
    if not {name.lower() for name in headers or ()} <= _SIGNATURE_HEADER_NAMES:
        message = _("Use only Signature, Signature-Input and Signature-Agent.")
        raise ServiceError(message, _SIGNATURE_FIELD)
    url = normalize_url(store.url)
    store.crawler_signature = {"url": url, "headers": headers} if headers else None
    audit.record_action(
        "store.changed",
        lambda: _("Changed the shop %(name)s", name=store.name),
        store.id,
        has_crawler_signature=bool(headers),
    )


def get_crawler_signature(store: Store) -> OriginHeaders | None:
    return OriginHeaders(**store.crawler_signature) if store.crawler_signature else None


def confirm_ownership(store: Store) -> None:
    """Record the user's statement of ownership, which allows checks that add to a cart."""
    if store.confirmed_at is None:
        store.confirmed_at = clock.now()
        audit.record_action(
            "store.confirmed", lambda: _("Confirmed owning %(name)s", name=store.name), store.id
        )


def delete_store(store: Store) -> None:
    store_deleting.send(store)
    audit.record_action(
        "store.deleted", lambda: _("Deleted the shop %(name)s", name=store.name), store.id
    )
    db.session.flush()
    db.session.delete(store)


def _enforce_store_limit() -> None:
    max_stores = get_current_plan().stores
    if max_stores is None:
        return
    lock_account("stores")
    if count_rows(select_for_account(Store)) >= max_stores:
        message = ngettext(
            "Your plan has room for %(num)d shop. Remove it or ask us for a larger plan.",
            "Your plan has room for %(num)d shops. Remove one or ask us for a larger plan.",
            max_stores,
        )
        raise PlanLimitError(message)
