"""Pages that list, authorize and delete connections, and the store platforms' setup pages."""

from collections.abc import Sequence

from flask import Blueprint, abort, flash, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue
from flask_babel import gettext as _
from flask_login import current_user
from sqlalchemy import Row, select

from app.accounts.models import Store
from app.accounts.permissions import Permission, callback, get_viewer, require_permission
from app.accounts.store_choices import MAX_LISTED_STORES, apply_store_search, query_store_choices
from app.accounts.stores import select_stores
from app.connections import authorization, services
from app.connections.forms import WooCommerceKeysForm, build_app_keys_form_class
from app.connections.models import Connection
from app.core.db import MAX_ID, db
from app.core.errors import ServiceError
from app.core.pagination import Page, get_requested_page, paginate_query
from app.core.settings import get_settings
from app.core.tenancy import get_for_account_or_404, select_for_account
from app.core.ui import redirect_page
from app.core.urls import normalize_url
from app.platforms import shopify, woocommerce
from app.platforms.base import Adapter
from app.platforms.registry import ADAPTERS
from app.platforms.shopify.client import find_store_domain
from app.platforms.woocommerce import client

CONNECTION_PAGE_SIZE = 20

blueprint = Blueprint("connections", __name__, url_prefix="/connections")

store_blueprint = Blueprint("store_connections", __name__, url_prefix="/connections")


@blueprint.get("")
@require_permission(Permission.MANAGE)
def list_connections() -> ResponseReturnValue:
    platform_query = select_for_account(Connection).with_only_columns(Connection.marketplace)
    return render_template(
        "connections/index.html",
        adapters=ADAPTERS.values(),
        store_choices=query_store_choices(),
        list_connectable_stores=_list_connectable_stores,
        connected_platforms=set(db.session.scalars(platform_query.distinct())),
        **_get_list_context(),
    )


def _list_connectable_stores(platform_name: str) -> Sequence[Row[int, str]]:
    """Return the first unconnected stores that match the search and may run `platform_name`."""
    has_connection = select(Connection.id).filter_by(store_id=Store.id, marketplace=platform_name)
    query = select_stores().with_only_columns(Store.id, Store.name)
    query = query.where(Store.platform.is_(None) | (Store.platform == platform_name))
    query = apply_store_search(query.where(~has_connection.exists()))
    return db.session.execute(query.limit(MAX_LISTED_STORES)).all()


@blueprint.get("/list")
@require_permission(Permission.MANAGE)
def show_connection_list() -> ResponseReturnValue:
    return render_template("connections/_list.html", **_get_list_context())


@blueprint.post("/<marketplace>/connect")
@require_permission(Permission.MANAGE)
def begin_authorization(marketplace: str) -> ResponseReturnValue:
    adapter = _get_adapter_or_404(marketplace)
    store = _find_requested_store(adapter)
    if adapter.platform.own_app and not adapter.is_configured():
        return redirect_page(
            url_for(".connect_own_app", marketplace=marketplace, store_id=store and store.id)
        )
    if adapter.setup_endpoint and store:
        return redirect_page(url_for(adapter.setup_endpoint, store_id=store.id))
    url = authorization.begin_authorization(adapter, current_user, store)
    db.session.commit()
    return redirect_page(url)


@blueprint.route("/<marketplace>/app", methods=["GET", "POST"])
@require_permission(Permission.MANAGE)
def connect_own_app(marketplace: str) -> ResponseReturnValue:
    adapter = _get_adapter_or_404(marketplace)
    own_app, store = adapter.platform.own_app or abort(404), _find_requested_store(adapter)
    if adapter.needs_store and not store:
        return redirect_page(url_for(".list_connections"))
    form = build_app_keys_form_class(tuple(own_app.fields), marketplace)()
    if form.validate_on_submit():
        with form.catch_service_errors():
            app_keys = {field.name: field.data for field in form}
            result = authorization.connect_own_app(adapter, current_user, store, app_keys)
            db.session.commit()
            if isinstance(result, str):
                return redirect_page(result)
            _show_connected_message(result)
            return redirect_page(url_for(".list_connections"))
    page = render_template(
        "connections/own_app.html",
        adapter=adapter,
        store=store,
        form=form,
        return_url=authorization.build_return_url(marketplace),
    )
    return page, form.status


@blueprint.get("/<int:connection_id>/app-webhooks")
@require_permission(Permission.MANAGE)
def show_own_app_webhooks(connection_id: int) -> ResponseReturnValue:
    connection = get_for_account_or_404(Connection, connection_id)
    if not connection.webhook_steps:
        return redirect_page(url_for(".list_connections"))
    return render_template(
        "connections/own_app_webhooks.html",
        connection=connection,
        webhook_url=None if get_viewer().is_support else connection.webhook_url,
    )


@blueprint.get("/<marketplace>/return")
@require_permission(Permission.MANAGE)
def finish_authorization(marketplace: str) -> ResponseReturnValue:
    adapter = _get_adapter_or_404(marketplace)
    if get_viewer().is_support:
        abort(403)
    if not adapter.grants_by_callback:
        _finish_and_flash(adapter)
    elif adapter.is_authorization_declined(request):
        flash(authorization.build_declined_error(adapter).message, "error")
    return redirect(url_for(".list_connections"))


@blueprint.post("/<marketplace>/grant")
@callback
def accept_grant(marketplace: str) -> ResponseReturnValue:
    adapter = _get_adapter_or_404(marketplace)
    if not adapter.grants_by_callback:
        abort(404)
    authorization.accept_grant(adapter, request)
    db.session.commit()
    return {}


@blueprint.post("/<int:connection_id>/disconnect")
@require_permission(Permission.MANAGE)
def delete_connection(connection_id: int) -> ResponseReturnValue:
    connection = get_for_account_or_404(Connection, connection_id)
    services.delete_connection(connection)
    db.session.commit()
    flash(_("%(name)s was disconnected. Its orders are still here.", name=connection.name))
    return redirect_page(url_for(".list_connections"))


def _finish_and_flash(adapter: Adapter) -> None:
    try:
        connections = authorization.finish_authorization(adapter, current_user, request)
    except ServiceError as error:
        db.session.rollback()
        flash(error.message, "error")
    else:
        db.session.commit()
        _show_connected_message(connections)


def _show_connected_message(connections: Sequence[Connection]) -> None:
    names = ", ".join(connection.name for connection in connections)
    flash(_("Connected: %(names)s. Your orders are on their way.", names=names))


def _find_requested_store(adapter: Adapter) -> Store | None:
    store_id = request.values.get("store_id", 0, type=int)
    if not (adapter.needs_store and 0 < store_id <= MAX_ID):
        return None
    return db.session.scalar(select_stores().where(Store.id == store_id))


def _get_adapter_or_404(marketplace: str) -> Adapter:
    return ADAPTERS.get(marketplace) or abort(404)


def _get_list_context() -> dict[str, Page[Connection]]:
    """Return a page of connections: disconnected ones first, then stale and new ones."""
    query = select_for_account(Connection).order_by(
        Connection.auth_failed_at.is_(None),
        Connection.stale_since.is_(None),
        Connection.synced_at.is_not(None),
        Connection.id,
    )
    return {"page": paginate_query(query, get_requested_page(), CONNECTION_PAGE_SIZE)}


@store_blueprint.route("/woocommerce/<int:store_id>", methods=["GET", "POST"])
@require_permission(Permission.MANAGE)
def connect_woocommerce(store_id: int) -> ResponseReturnValue:
    store, form = get_for_account_or_404(Store, store_id), WooCommerceKeysForm()
    if form.validate_on_submit():
        seller = client.build_seller(normalize_url(store.url), form.key.data, form.secret.data)
        services.connect_seller(ADAPTERS[woocommerce.PLATFORM.name], seller, store.id)
        db.session.commit()
        flash(_("Key saved. We are trying it on your shop now."))
        return redirect_page(url_for("connections.list_connections"))
    admin_url = f"{client.get_site_root(normalize_url(store.url))}/wp-admin/admin.php"
    page = render_template(
        "connections/woocommerce.html",
        store=store,
        form=form,
        admin_url=admin_url,
        can_authorize=_has_https(),
    )
    return page, form.status


@store_blueprint.post("/woocommerce/<int:store_id>/authorize")
@require_permission(Permission.MANAGE)
def request_woocommerce_key(store_id: int) -> ResponseReturnValue:
    store = get_for_account_or_404(Store, store_id)
    if not _has_https():
        raise ServiceError(_("Create a key in your shop and paste it here."))
    url = authorization.begin_authorization(
        ADAPTERS[woocommerce.PLATFORM.name], current_user, store
    )
    db.session.commit()
    return redirect_page(url)


@store_blueprint.get("/<int:connection_id>/webhooks")
@require_permission(Permission.MANAGE)
def show_webhook_setup(connection_id: int) -> ResponseReturnValue:
    connection = get_for_account_or_404(Connection, connection_id)
    if connection.adapter.webhooks_endpoint != request.endpoint:
        abort(404)
    is_support = get_viewer().is_support
    return render_template(
        "connections/webhooks.html",
        connection=connection,
        admin_url=f"{connection.credentials['url']}/wp-admin/admin.php",
        webhook_url=None if is_support else connection.webhook_url,
        secret=None if is_support else connection.webhook_secret,
    )


@store_blueprint.route("/shopify/<int:store_id>", methods=["GET", "POST"])
@require_permission(Permission.MANAGE)
def connect_shopify(store_id: int) -> ResponseReturnValue:
    store = get_for_account_or_404(Store, store_id)
    adapter = ADAPTERS[shopify.PLATFORM.name]
    own_app_url = url_for(
        "connections.connect_own_app", marketplace=adapter.marketplace, store_id=store.id
    )
    if not adapter.is_configured():
        return redirect_page(own_app_url)
    if request.method != "POST":
        return render_template("connections/shopify.html", store=store, own_app_url=own_app_url)
    if not (domain := _get_shopify_domain(store)):
        flash(
            _(
                "We could not find a Shopify shop at this address. "
                "Connect with your own app instead."
            ),
            "error",
        )
        return redirect_page(own_app_url)
    url = authorization.begin_authorization(adapter, current_user, store, f"https://{domain}/")
    db.session.commit()
    return redirect_page(url)


def _has_https() -> bool:
    """Return whether `base_url` is HTTPS, which WooCommerce requires to post a key."""
    return get_settings().base_url.startswith("https://")


def _get_shopify_domain(store: Store) -> str | None:
    """Return the store's myshopify.com domain. Commits, as it may request the storefront.

    Shopify's app review forbids asking for the domain.
    """
    query = services.select_connections().filter_by(
        marketplace=shopify.PLATFORM.marketplace, store_id=store.id
    )
    if connection := db.session.scalar(query):
        return connection.seller_id
    store_url = normalize_url(store.url)
    db.session.commit()
    return find_store_domain(store_url)
