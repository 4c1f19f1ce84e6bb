"""VTEX stores, of which only the public storefront is read."""

from app.platforms.descriptor import Platform, PlatformKind
lazy from app.platforms.vtex.storefront import VTEX_STOREFRONT

PLATFORM: Platform = Platform(
    name="vtex",
    label="VTEX",
    kind=PlatformKind.STORE,
    load_storefront=lambda: VTEX_STOREFRONT,
    detection_order=20,
)
