"""The fallback for orders and storefronts of any other platform."""

from app.platforms.descriptor import N_, Platform, PlatformKind
lazy from app.platforms.generic.storefront import GENERIC_STOREFRONT

PLATFORM: Platform = Platform(
    name="other",
    label=N_("Other sources"),
    kind=PlatformKind.GENERIC,
    load_storefront=lambda: GENERIC_STOREFRONT,
)
