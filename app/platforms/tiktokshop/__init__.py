"""TikTok Shop's Partner API, for local sellers in Brazil."""

from app.platforms.descriptor import N_, ExportSupport, Platform, PlatformKind, SourceMark
from app.platforms.tiktokshop.own_app import OWN_APP
lazy from app.platforms.tiktokshop.adapter import TikTokShopAdapter
lazy from app.platforms.tiktokshop.export import LAYOUT
lazy from app.platforms.tiktokshop.health import HEALTH_SUPPORT

PLATFORM: Platform = Platform(
    name="tiktokshop",
    label="TikTok Shop",
    kind=PlatformKind.MARKETPLACE,
    mark=SourceMark("TT", "#c4184a"),
    build_adapter=lambda platform: TikTokShopAdapter(platform),
    own_app=OWN_APP,
    has_stock_api=True,
    load_health=lambda: HEALTH_SUPPORT,
    order_url_template="https://seller-br.tiktok.com/order/detail?order_no={number}",
    seller_panel_url="https://seller-br.tiktok.com/",
    export=ExportSupport(
        load_layouts=lambda: [LAYOUT],
        instructions=N_("In Manage Orders, choose Export."),
    ),
)
