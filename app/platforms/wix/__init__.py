"""Wix stores, of which only the public storefront is read."""

from app.platforms.descriptor import Platform, PlatformKind
lazy from app.platforms.wix.storefront import WIX_STOREFRONT

PLATFORM: Platform = Platform(
    name="wix",
    label="Wix",
    kind=PlatformKind.STORE,
    load_storefront=lambda: WIX_STOREFRONT,
    detection_order=50,
)
