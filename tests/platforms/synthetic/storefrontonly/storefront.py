"""The generic storefront, with a signature of its own."""

from dataclasses import replace

from app.platforms.storefrontonly import PLATFORM

from app.platforms.generic.storefront import GENERIC_STOREFRONT
from app.platforms.storefront.base import StorefrontSite


def detect_storefront(page):
    return StorefrontSite(PLATFORM.name, page.origin) if page.get_header("x-synthetic") else None


STOREFRONT = replace(
    GENERIC_STOREFRONT,
    platform=PLATFORM.name,
    label=PLATFORM.label,
    detect_storefront=detect_storefront,
)
