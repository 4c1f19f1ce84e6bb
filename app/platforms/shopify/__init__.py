"""Shopify stores."""

from app.platforms.descriptor import N_, ExportSupport, Platform, PlatformKind, SourceMark
from app.platforms.shopify.own_app import OWN_APP
lazy from app.platforms.shopify.adapter import ShopifyAdapter
lazy from app.platforms.shopify.export import LAYOUT
lazy from app.platforms.shopify.storefront import SHOPIFY_STOREFRONT

PLATFORM: Platform = Platform(
    name="shopify",
    label="Shopify",
    kind=PlatformKind.STORE,
    mark=SourceMark("Sf", "#3f7324"),
    build_adapter=lambda platform: ShopifyAdapter(platform),
    own_app=OWN_APP,
    has_stock_api=True,
    export=ExportSupport(
        load_layouts=lambda: [LAYOUT],
        instructions=N_("In Orders, choose Export, then the plain CSV file."),
    ),
    load_storefront=lambda: SHOPIFY_STOREFRONT,
    detection_order=10,
)
