"""WooCommerce stores."""

from app.platforms.descriptor import N_, ExportSupport, Platform, PlatformKind, SourceMark
lazy from app.platforms.woocommerce.adapter import WooCommerceAdapter
lazy from app.platforms.woocommerce.export import LAYOUT
lazy from app.platforms.woocommerce.storefront import WOOCOMMERCE_STOREFRONT

PLATFORM: Platform = Platform(
    name="woocommerce",
    label="WooCommerce",
    kind=PlatformKind.STORE,
    mark=SourceMark("Wo", "#7446b8"),
    build_adapter=lambda platform: WooCommerceAdapter(platform),
    has_stock_api=True,
    export=ExportSupport(
        load_layouts=lambda: [LAYOUT],
        instructions=N_("In Analytics > Orders, choose Download."),
    ),
    load_storefront=lambda: WOOCOMMERCE_STOREFRONT,
    detection_order=40,
    has_stable_seller_id=False,
)
