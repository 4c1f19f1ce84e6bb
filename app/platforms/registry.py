"""The API and storefront adapters of the installed platforms, by platform name."""

from operator import attrgetter

from app.core.http.probe_types import ProbeCoroutine
from app.platforms import generic
from app.platforms.base import Adapter
from app.platforms.installed import PLATFORMS
from app.platforms.storefront.base import StorefrontAdapter, StorefrontSite
from app.platforms.storefront.pages import StorefrontPage

ADAPTERS: dict[str, Adapter] = {
    platform.marketplace: platform.build_adapter(platform)
    for platform in PLATFORMS.values()
    if platform.build_adapter
}
STOCK_PROVIDERS = [name for name, adapter in ADAPTERS.items() if adapter.platform.has_stock_api]
STOREFRONTS: dict[str, StorefrontAdapter] = {
    platform.name: platform.load_storefront()
    for platform in sorted(PLATFORMS.values(), key=attrgetter("detection_order"))
    if platform.load_storefront
}


def detect_storefront(
    page: StorefrontPage, known: StorefrontSite | None = None
) -> ProbeCoroutine[StorefrontSite]:
    """Identify the platform from any page of a storefront.

    An error page has no signatures, so `known`, the previous result, is kept if none matches.
    """
    for storefront in STOREFRONTS.values():
        if site := storefront.detect_storefront(page):
            return site
    if known and known.platform != generic.PLATFORM.name:
        return known
    for storefront in STOREFRONTS.values():
        if storefront.detect_by_request and (
            site := (yield from storefront.detect_by_request(page))
        ):
            return site
    return StorefrontSite(generic.PLATFORM.name, page.origin)
