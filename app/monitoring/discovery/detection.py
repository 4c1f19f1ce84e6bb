"""The probe that detects the platform, home page and products at a URL that the user entered."""

import re
from contextlib import suppress
from urllib.parse import urlsplit

from app.core.http.probe_types import NetworkErrorCode, ProbeCoroutine, ProbeRequest, ProbeResponse
from app.core.text import to_single_line
from app.core.urls import normalize_url
from app.monitoring.discovery.findings import Findings
from app.monitoring.models import is_root_url
from app.monitoring.rules.responses import detect_page_error
from app.monitoring.storefront.location import locate_storefront
from app.monitoring.storefront.results import is_page_missing
from app.platforms.generic.storefront import GENERIC_STOREFRONT
from app.platforms.registry import STOREFRONTS
from app.platforms.storefront.base import Product, StorefrontError, StorefrontSite
from app.platforms.storefront.client import fetch_page, fetch_sitemap
from app.platforms.storefront.pages import StorefrontPage

MAX_PROPOSED_PRODUCTS = 3
MAX_NAME_LENGTH = 100

NO_HTTPS_ERRORS = (
    NetworkErrorCode.CONNECTION_REFUSED,
    NetworkErrorCode.TLS,
    NetworkErrorCode.INVALID_RESPONSE,
)
_TITLE_SEPARATOR_PATTERN = re.compile(r"\s[-|\u2013\u2014·•»]\s")
_HOME_LABEL_PATTERN = re.compile(r"home(?: ?page)?|in[ií]cio|p[aá]gina inicial", re.IGNORECASE)
_TRACKING_PARAMETER_PATTERN = re.compile(r"[?&](?:utm_\w+|fbclid|gclid|igsh\w*|srsltid)=")


def detect_storefront(raw_url: str) -> ProbeCoroutine[Findings]:
    requested_url, response = yield from _fetch_with_fallback(raw_url)
    error_result = detect_page_error(response, requested_url)
    if is_page_missing(error_result) and requested_url != (
        origin := StorefrontPage(ProbeResponse(url=requested_url)).origin
    ):
        return (yield from detect_storefront(origin))
    page = StorefrontPage(response)
    if error_result:
        detected_site = next(
            filter(
                None, (storefront.detect_storefront(page) for storefront in STOREFRONTS.values())
            ),
            None,
        )
        platform = detected_site.platform if detected_site else None
        return Findings(
            home=requested_url,
            platform=platform,
            reason_code=error_result.reason.code,
            detail=error_result.detail,
        )
    site = yield from locate_storefront(page)
    linked_product, listed_products = yield from _fetch_products(site, page)
    products = {
        product.key: product
        for product in (linked_product, *listed_products)
        if product and product.is_purchasable
    }
    home_url = _choose_home_url(requested_url, site, is_product=linked_product is not None)
    return Findings(
        home=home_url,
        platform=site.platform,
        name=(yield from _fetch_store_name(page, home_url == requested_url, home_url)),
        products=list(products.values())[:MAX_PROPOSED_PRODUCTS],
        has_catalog=bool(products) and (yield from _has_catalog(site)),
    )


def extract_store_name(title: str) -> str:
    """Return the store's name from its home page's `title`, without a tagline or "Home"."""
    parts = (part.strip() for part in _TITLE_SEPARATOR_PATTERN.split(title))
    return next((part for part in parts if part and not _HOME_LABEL_PATTERN.fullmatch(part)), "")


def _fetch_store_name(page: StorefrontPage, is_home: bool, home_url: str) -> ProbeCoroutine[str]:
    if name := page.get_meta_content("og:site_name"):
        return to_single_line(name, MAX_NAME_LENGTH)
    with suppress(StorefrontError):
        if home := page if is_home else (yield from fetch_page(home_url)):
            name = home.get_meta_content("og:site_name") or extract_store_name(
                home.get_text("title")
            )
    return to_single_line(name, MAX_NAME_LENGTH)


def get_fallback_url(raw_url: str, error: NetworkErrorCode | None) -> str | None:
    """Return the URL that a browser would try next. A bad certificate never downgrades HTTPS."""
    parts = urlsplit(normalize_url(raw_url))
    if error in NO_HTTPS_ERRORS and "://" not in raw_url:
        return parts._replace(scheme="http").geturl()
    if error is NetworkErrorCode.DNS:
        host = parts.netloc
        fallback = host.removeprefix("www.") if host.startswith("www.") else f"www.{host}"
        return parts._replace(netloc=fallback).geturl()
    return None


def _fetch_with_fallback(raw_url: str) -> ProbeCoroutine[tuple[str, ProbeResponse]]:
    requested_url = _TRACKING_PARAMETER_PATTERN.split(normalize_url(raw_url))[0]
    response = yield ProbeRequest(url=requested_url)
    if fallback := get_fallback_url(raw_url, response.error):
        fallback = _TRACKING_PARAMETER_PATTERN.split(fallback)[0]
        fallback_response = yield ProbeRequest(url=fallback)
        if fallback_response.error is None:
            return fallback, fallback_response
    return requested_url, response


def _fetch_products(
    site: StorefrontSite, page: StorefrontPage
) -> ProbeCoroutine[tuple[Product | None, list[Product]]]:
    """Return the product on `page`, if there is one, and a sample of the catalog."""
    storefront, linked_product, listed_products = STOREFRONTS[site.platform], None, []
    with suppress(StorefrontError):
        if page.url != site.url and not (is_root_url(page.url) and not is_root_url(site.url)):
            linked_product = yield from storefront.fetch_product(site, page, None)
    with suppress(StorefrontError):
        listed_products = yield from storefront.list_products(site)
    return linked_product, listed_products


def _has_catalog(site: StorefrontSite) -> ProbeCoroutine[bool]:
    """The generic stock fetch needs a sitemap. An error leaves that to the stock monitor."""
    if STOREFRONTS[site.platform].fetch_stock is GENERIC_STOREFRONT.fetch_stock:
        with suppress(StorefrontError):
            return bool((yield from fetch_sitemap(site.url)).urls)
    return True


def _choose_home_url(requested_url: str, site: StorefrontSite, is_product: bool) -> str:
    """Prefer `requested_url`, so that its redirect to `www` is monitored too."""
    is_root = is_root_url(requested_url) and is_root_url(site.url) and not is_product
    may_be_subdirectory = site.platform == GENERIC_STOREFRONT.platform and not is_product
    return requested_url if is_root or may_be_subdirectory else site.url
