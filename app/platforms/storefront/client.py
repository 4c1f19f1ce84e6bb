"""Request builders, response decoding and sitemap fetching for storefront adapters."""

import re
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from html import unescape
from typing import Any
from urllib.parse import urlencode

import msgspec

from app.core.http.probe_types import ProbeCoroutine, ProbeRequest, ProbeResponse
from app.core.json_bodies import extract_json
from app.core.money import to_cents
from app.platforms.storefront.base import CheckoutStep, StorefrontError, StorefrontErrorCode
from app.platforms.storefront.pages import StorefrontPage, resolve_same_site_url

_ACCEPT_JSON = {"Accept": "application/json"}
_ERROR_CODE_BY_STATUS = dict.fromkeys(
    (302, 307, 401, 403, 406, 415), StorefrontErrorCode.FORBIDDEN
) | {430: StorefrontErrorCode.THROTTLED}

MAX_SITEMAP_FILES = 12
MAX_SITEMAP_BYTES = 20 * 2**20

PRODUCT_PATH_PATTERN = re.compile(
    r"produ[ct]|/p/|/p$|/item|/catalog(?:ue|o)/(?!categor)", re.IGNORECASE
)
# Parsed with a regular expression, which rules out XML entity expansion attacks.
_SITEMAP_LOCATION_PATTERN = re.compile(rb"<loc>\s*(?:<!\[CDATA\[)?([^<\]]{1,2000})")
_ROBOTS_SITEMAP_PATTERN = re.compile(rb"^sitemap:[ \t]*(\S+)", re.IGNORECASE | re.MULTILINE)


@dataclass
class Sitemap:
    urls: list[str] = field(default_factory=list)
    is_complete: bool = True


def build_json_get(url: str, headers: Mapping[str, str] | None = None) -> ProbeRequest:
    return ProbeRequest(url=url, headers={**_ACCEPT_JSON, **(headers or {})})


def build_json_post(
    url: str, body: object, headers: Mapping[str, str] | None = None
) -> ProbeRequest:
    all_headers = {"Content-Type": "application/json", **(headers or {})}
    return _build_post(url, msgspec.json.encode(body), all_headers)


def build_form_post(
    url: str, fields: Mapping[str, object], headers: Mapping[str, str]
) -> ProbeRequest:
    all_headers = {"Content-Type": "application/x-www-form-urlencoded", **headers}
    return _build_post(url, urlencode(fields).encode(), all_headers)


def _build_post(url: str, body: bytes, headers: Mapping[str, str]) -> ProbeRequest:
    # A redirect could lead to the checkout page, where some stores create a draft order.
    all_headers = {**_ACCEPT_JSON, **headers}
    return ProbeRequest(
        url=url, method="POST", body=body, headers=all_headers, follow_redirects=False
    )


def is_successful(response: ProbeResponse) -> bool:
    return response.error is None and 200 <= response.status < 300


def is_redirect(response: ProbeResponse) -> bool:
    return (
        response.error is None and 300 <= response.status < 400 and "location" in response.headers
    )


def submit_form(
    url: str, fields: Mapping[str, object], page: StorefrontPage, cookie: str = ""
) -> ProbeCoroutine[ProbeResponse]:
    """Post a buy form of `page` as a browser does. Return a page or a redirect, or raise."""
    headers = {"Accept": "text/html", "Origin": page.origin.rstrip("/"), "Referer": page.url}
    response = yield build_form_post(url, fields, headers | ({"Cookie": cookie} if cookie else {}))
    if not is_redirect(response):
        require_page(response, CheckoutStep.CART)
    return response


def require_page(response: ProbeResponse, step: CheckoutStep) -> StorefrontPage:
    # Bot challenges return 202.
    if response.error or response.status != 200:
        raise build_response_error(response, step)
    return StorefrontPage(response)


def try_decode_json[Schema](body: bytes | str, schema: type[Schema]) -> Schema | None:
    document = extract_json(body) if isinstance(body, bytes) else body
    try:
        return msgspec.json.decode(document, type=schema, strict=False)
    except ValueError, RecursionError:
        return None


def decode_response[Schema](
    response: ProbeResponse, schema: type[Schema], step: CheckoutStep
) -> Schema:
    decoded = try_decode_json(response.body, schema) if is_successful(response) else None
    if decoded is None:
        raise build_route_error(response, step)
    return decoded


def build_route_error(response: ProbeResponse, step: CheckoutStep) -> StorefrontError:
    """Build the error for a request to a platform route, which may not exist on this site."""
    if is_successful(response) or response.status in (404, 405):
        return StorefrontError(step, response, StorefrontErrorCode.ROUTE_NOT_FOUND)
    return build_response_error(response, step)


def build_response_error(response: ProbeResponse, step: CheckoutStep) -> StorefrontError:
    """Build the error for `response`. A firewall's rejection is `FORBIDDEN`, not an outage."""
    return StorefrontError(
        step, response, None if response.error else _ERROR_CODE_BY_STATUS.get(response.status)
    )


def fetch_page(
    url: str, step: CheckoutStep = CheckoutStep.PRODUCT
) -> ProbeCoroutine[StorefrontPage | None]:
    """Fetch `url`. Return None on 404 or 410, and raise on any other status but 200."""
    response = yield ProbeRequest(url=url)
    return None if response.status in (404, 410) else require_page(response, step)


def to_optional_cents(amount: Any) -> int | None:
    """Return `amount` in cents, or None if it is missing or invalid."""
    try:
        return to_cents(amount)
    except ValueError:
        return None


def get_min_price(variants: Iterable[tuple[int | None, bool]]) -> int | None:
    """Return the lowest price among (cents, available) pairs.

    Sold-out variants count unless their price is zero, so the result is stable when one sells out.
    """
    prices = (price for price, available in variants if price or (price == 0 and available))
    return min((price for price in prices if price is not None), default=None)


def fetch_sitemap(base_url: str) -> ProbeCoroutine[Sitemap]:
    """Fetch the site's page URLs. If an index has product sitemaps, fetch only those."""
    robots = yield ProbeRequest(url=base_url + "robots.txt")
    declared_urls = (
        _resolve_same_site_urls(base_url, _ROBOTS_SITEMAP_PATTERN.findall(robots.body))
        if is_successful(robots)
        else []
    )
    pending_urls, sitemap = declared_urls or [base_url + "sitemap.xml"], Sitemap()
    for _ in range(MAX_SITEMAP_FILES):
        if not pending_urls:
            break
        page = yield from fetch_page(pending_urls.pop(0))
        if page is None:
            sitemap.is_complete = False
            continue
        try:
            xml = _decompress_sitemap(page.response.body)
        except zlib.error:
            raise build_response_error(page.response, CheckoutStep.PRODUCT) from None
        locations = _resolve_same_site_urls(base_url, _SITEMAP_LOCATION_PATTERN.findall(xml))
        sitemap.is_complete &= b"</urlset>" in xml or b"</sitemapindex>" in xml
        if b"<sitemapindex" in xml:
            pending_urls += [
                url for url in locations if "produ" in url.rpartition("/")[2]
            ] or locations
        else:
            sitemap.urls += locations
    return Sitemap(list(dict.fromkeys(sitemap.urls)), sitemap.is_complete and not pending_urls)


def _decompress_sitemap(body: bytes) -> bytes:
    """`sitemap.xml.gz` is a compressed file, not a compressed transfer."""
    if body.startswith(b"\x1f\x8b"):
        return zlib.decompressobj(wbits=31).decompress(body, MAX_SITEMAP_BYTES)
    return body


def _resolve_same_site_urls(base_url: str, links: list[bytes]) -> list[str]:
    urls = (
        resolve_same_site_url(base_url, unescape(link.decode(errors="replace"))) for link in links
    )
    return [url for url in urls if url]
