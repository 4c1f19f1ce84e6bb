"""Loja Integrada stores, of which only the public storefront is read."""

from app.platforms.descriptor import Platform, PlatformKind
lazy from app.platforms.lojaintegrada.storefront import LOJA_INTEGRADA_STOREFRONT

PLATFORM: Platform = Platform(
    name="lojaintegrada",
    label="Loja Integrada",
    kind=PlatformKind.STORE,
    load_storefront=lambda: LOJA_INTEGRADA_STOREFRONT,
    detection_order=15,
)
