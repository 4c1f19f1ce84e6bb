"""PrestaShop stores, of which only the public storefront is read."""

from app.platforms.descriptor import Platform, PlatformKind
lazy from app.platforms.prestashop.storefront import PRESTASHOP_STOREFRONT

PLATFORM: Platform = Platform(
    name="prestashop",
    label="PrestaShop",
    kind=PlatformKind.STORE,
    load_storefront=lambda: PRESTASHOP_STOREFRONT,
    detection_order=90,
)
