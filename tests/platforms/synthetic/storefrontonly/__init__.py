"""A synthetic store platform that has only a storefront."""

lazy from app.platforms.storefrontonly.storefront import STOREFRONT

from app.platforms.descriptor import Platform, PlatformKind

PLATFORM = Platform(
    name="storefrontonly",
    label="Storefront Only",
    kind=PlatformKind.STORE,
    load_storefront=lambda: STOREFRONT,
)
