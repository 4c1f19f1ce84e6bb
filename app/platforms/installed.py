"""The list of platforms, from which `Marketplace` and every lookup table are derived.

To add a platform, list its package here. This module is cheap to import; `app.platforms.registry`
loads the adapters.
"""

from app.platforms import (
    amazon,
    bling,
    generic,
    lojaintegrada,
    magalu,
    magento,
    mercadolivre,
    nuvemshop,
    opencart,
    prestashop,
    shein,
    shopee,
    shopify,
    tiktokshop,
    tray,
    vtex,
    wix,
    woocommerce,
)
from app.platforms.descriptor import Platform, PlatformKind

# In the order in which pages and the API list them.
PLATFORMS: dict[str, Platform] = {
    platform.name: platform
    for platform in (
        mercadolivre.PLATFORM,
        shopee.PLATFORM,
        shein.PLATFORM,
        amazon.PLATFORM,
        magalu.PLATFORM,
        tiktokshop.PLATFORM,
        woocommerce.PLATFORM,
        nuvemshop.PLATFORM,
        shopify.PLATFORM,
        bling.PLATFORM,
        vtex.PLATFORM,
        tray.PLATFORM,
        lojaintegrada.PLATFORM,
        wix.PLATFORM,
        opencart.PLATFORM,
        magento.PLATFORM,
        prestashop.PLATFORM,
        generic.PLATFORM,
    )
}
MARKETPLACE_NAMES = ", ".join(
    platform.label for platform in PLATFORMS.values() if platform.kind is PlatformKind.MARKETPLACE
)
