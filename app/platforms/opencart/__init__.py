"""OpenCart stores, of which only the public storefront is read."""

from app.platforms.descriptor import Platform, PlatformKind
lazy from app.platforms.opencart.storefront import OPENCART_STOREFRONT

PLATFORM: Platform = Platform(
    name="opencart",
    label="OpenCart",
    kind=PlatformKind.STORE,
    load_storefront=lambda: OPENCART_STOREFRONT,
    detection_order=70,
)
