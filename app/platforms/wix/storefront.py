"""Wix's public storefront. Its cart exists only in JavaScript, so it is not checked over HTTP."""

from urllib.parse import urlsplit

from app.platforms.generic.themed import build_themed_storefront
from app.platforms.storefront.base import StorefrontSite
from app.platforms.storefront.pages import StorefrontPage
from app.platforms.wix import PLATFORM


def detect_storefront(page: StorefrontPage) -> StorefrontSite | None:
    if (
        not page.get_header("x-wix-request-id")
        and b'id="wix-viewer-model"' not in page.response.body
    ):
        return None
    parts = urlsplit(page.url)
    # A site without a domain of its own is a directory of its owner's subdomain.
    directory = parts.path.strip("/").partition("/")[0]
    is_in_directory = directory and parts.netloc.endswith(".wixsite.com")
    return StorefrontSite(PLATFORM.name, page.origin + (f"{directory}/" if is_in_directory else ""))


WIX_STOREFRONT = build_themed_storefront(
    PLATFORM,
    detect_storefront=detect_storefront,
    product_selector='a[href*="/product-page/"]',
    category_selector='a[href*="/category/"], a[href$="/loja"], a[href$="/shop"]',
)
