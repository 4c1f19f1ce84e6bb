"""Magento stores, of which only the public storefront is read."""

from app.platforms.descriptor import Platform, PlatformKind
lazy from app.platforms.magento.storefront import MAGENTO_STOREFRONT

PLATFORM: Platform = Platform(
    name="magento",
    label="Magento",
    kind=PlatformKind.STORE,
    load_storefront=lambda: MAGENTO_STOREFRONT,
    detection_order=80,
)
