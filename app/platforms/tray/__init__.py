"""Tray stores, of which only the public storefront is read."""

from app.platforms.descriptor import Platform, PlatformKind
lazy from app.platforms.tray.storefront import TRAY_STOREFRONT

PLATFORM: Platform = Platform(
    name="tray",
    label="Tray",
    kind=PlatformKind.STORE,
    load_storefront=lambda: TRAY_STOREFRONT,
    detection_order=60,
)
