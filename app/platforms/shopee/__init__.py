"""Shopee Open Platform v2, Brazil."""

from app.platforms.descriptor import N_, ExportSupport, Platform, PlatformKind, SourceMark
lazy from app.platforms.shopee.adapter import ShopeeAdapter
lazy from app.platforms.shopee.export import LAYOUT
lazy from app.platforms.shopee.health import HEALTH_SUPPORT

PLATFORM: Platform = Platform(
    name="shopee",
    label="Shopee",
    kind=PlatformKind.MARKETPLACE,
    mark=SourceMark("Sp", "#c93a14"),
    build_adapter=lambda platform: ShopeeAdapter(platform),
    has_stock_api=True,
    load_health=lambda: HEALTH_SUPPORT,
    order_url_template="https://seller.shopee.com.br/portal/sale/order?keyword={number}",
    seller_panel_url="https://seller.shopee.com.br/",
    export=ExportSupport(
        load_layouts=lambda: [LAYOUT],
        instructions=N_("In My Orders, open the tab All and choose Export."),
    ),
)
