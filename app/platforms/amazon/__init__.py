"""Amazon's Selling Partner API, for amazon.com.br."""

from app.platforms.amazon.own_app import OWN_APP
from app.platforms.descriptor import N_, ExportSupport, Platform, PlatformKind, SourceMark
lazy from app.platforms.amazon.adapter import AmazonAdapter
lazy from app.platforms.amazon.export import LAYOUT
lazy from app.platforms.amazon.health import HEALTH_SUPPORT

PLATFORM: Platform = Platform(
    name="amazon",
    label="Amazon",
    kind=PlatformKind.MARKETPLACE,
    mark=SourceMark("Az", "#f7a21b", "#1c2330"),
    build_adapter=lambda platform: AmazonAdapter(platform),
    own_app=OWN_APP,
    has_stock_api=True,
    load_health=lambda: HEALTH_SUPPORT,
    order_url_template="https://sellercentral.amazon.com.br/orders-v3/order/{number}",
    seller_panel_url="https://sellercentral.amazon.com.br/",
    export=ExportSupport(
        load_layouts=lambda: [LAYOUT],
        instructions=N_("In Seller Central, download the All Orders report."),
    ),
)
