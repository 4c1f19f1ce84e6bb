"""Shopify's settings, GraphQL Admin API requests and error classification."""

from contextlib import suppress
from datetime import timedelta
from typing import Any
from urllib.parse import urljoin, urlsplit

from pydantic import Field
from pydantic_settings import SettingsConfigDict

from app.core import clock
from app.core.http import client
from app.core.http.errors import RateLimitedError, TransientError, UnauthorizedError, UpstreamError
from app.core.settings import SettingsSection, load_settings
from app.platforms.adapter_helpers import MALFORMED_JSON_ERRORS
from app.platforms.base import AppKeys, Json, Seller
from app.platforms.pagination import Page
from app.platforms.shopify.own_app import DOMAIN_PATTERN, SCOPES

API_VERSION = "2026-10"
_GRANT_ERRORS = ("shop_not_permitted", "app_not_installed")
_MAX_REDIRECTS = 2

# Each is withheld, with its own error, from an app not approved for protected customer data.
_BUYER_FIELDS = {"email", "phone", "billingAddress", "shippingAddress"}


class ShopifySettings(SettingsSection):
    model_config = SettingsConfigDict(env_prefix="LOJAVIVA_SHOPIFY_")

    client_id: str = ""
    client_secret: str = Field("", repr=False)
    admin_url: str = Field("https://{shop}/admin", pattern=r"^https?://.*\{shop\}")


def get_settings() -> ShopifySettings:
    return load_settings(ShopifySettings)


def build_admin_url(store_domain: str) -> str:
    """Return the admin URL. `store_domain` is validated because the app secret is sent to it."""
    if not DOMAIN_PATTERN.fullmatch(store_domain):
        raise UnauthorizedError("not_a_shop")
    return get_settings().admin_url.replace("{shop}", store_domain)


def execute_query(seller: Seller, text: str, **variables: Any) -> Json:
    response = client.send_request(
        "POST",
        f"{build_admin_url(seller.id)}/api/{API_VERSION}/graphql.json",
        headers={"X-Shopify-Access-Token": seller.credentials["access_token"]},
        json={"query": text, "variables": variables},
    )
    if not response.ok:
        raise _classify_error(response)
    body = response.json()
    for error in body.get("errors") or ():  # these come with status 200
        code = (error.get("extensions") or {}).get("code", "")
        if code == "THROTTLED":
            raise RateLimitedError("throttled", retry_after=_compute_refill_seconds(body))
        # The documentation shows a withheld field's error with no code.
        if code not in ("", "ACCESS_DENIED") or _BUYER_FIELDS.isdisjoint(error.get("path") or ()):
            raise TransientError("query_refused", code)
    data: Json = body["data"]
    return data


def request_tokens(store_domain: str, own_keys: AppKeys | None, **grant: str) -> Seller:
    """Request tokens for the merchant's own app, or for the operator's if `own_keys` is None."""
    keys = own_keys or get_settings().model_dump()
    response = client.send_request(
        "POST",
        f"{build_admin_url(store_domain)}/oauth/access_token",
        data={name: keys[name] for name in ("client_id", "client_secret")} | grant,
        headers={"Accept": "application/json"},
    )
    if "invalid_client" in response.text and not own_keys:
        raise TransientError("app_refused", "invalid_client")
    if response.status == 400:  # the body is JSON or an HTML page
        raise UnauthorizedError(
            next((code for code in _GRANT_ERRORS if code in response.text), "grant_refused")
        )
    if not response.ok:
        raise _classify_error(response)
    tokens = response.json()
    # The user selects an own app's scopes, and can edit those in the authorization URL.
    if not set(SCOPES) <= set(tokens["scope"].replace("write_", "read_").split(",")):
        raise UnauthorizedError("scopes_missing")
    names = ("access_token",) if own_keys else ("access_token", "refresh_token")
    expires_at = clock.now() + timedelta(seconds=tokens["expires_in"])
    return Seller(store_domain, {name: tokens[name] for name in names}, expires_at, store_domain)


def find_store_domain(store_url: str) -> str | None:
    """Return the myshopify.com domain of the storefront at `store_url`, or None if not found."""
    url = urljoin(store_url, "/meta.json")
    with suppress(UpstreamError, *MALFORMED_JSON_ERRORS):
        for _ in range(_MAX_REDIRECTS + 1):
            if DOMAIN_PATTERN.fullmatch(host := urlsplit(url).netloc):
                return host
            response = client.send_request("GET", url, timeout=5, max_bytes=2**16)
            if "Location" not in response.headers:
                domain: str = response.json()["myshopify_domain"]
                return domain if DOMAIN_PATTERN.fullmatch(domain) else None
            url = urljoin(url, response.headers["Location"])
    return None


def parse_global_id(gid: str) -> str:
    """Return `123` for `gid://shopify/Order/123`, as webhooks, exports and storefronts do."""
    return gid.rpartition("/")[2]


def parse_page(connection: Json) -> Page[Json]:
    info = connection["pageInfo"]
    return Page(connection["nodes"], next_token=info["endCursor"], has_more=info["hasNextPage"])


def get_next_cursor(connection: Json) -> str | None:
    return connection["pageInfo"]["endCursor"] if connection["pageInfo"]["hasNextPage"] else None


def _classify_error(response: client.HttpResponse) -> UpstreamError:
    """Treat frozen (402), banned (403), closed (404) and locked (423) stores as transient.

    Reconnecting fixes none of them.
    """
    if response.status in (402, 403, 404, 423):
        return TransientError("shop_unavailable", f"HTTP {response.status}")
    return response.to_error()


def _compute_refill_seconds(body: Json) -> float:
    cost = body["extensions"]["cost"]
    bucket = cost["throttleStatus"]
    missing_points = cost["requestedQueryCost"] - bucket["currentlyAvailable"]
    return float(max(missing_points, 1) / bucket["restoreRate"])
