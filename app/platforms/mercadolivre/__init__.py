"""Mercado Livre, site MLB."""

from app.platforms.descriptor import N_, ExportSupport, Platform, PlatformKind, SourceMark
lazy from app.platforms.mercadolivre.adapter import MercadoLivreAdapter
lazy from app.platforms.mercadolivre.export import LAYOUT
lazy from app.platforms.mercadolivre.health import HEALTH_SUPPORT

PLATFORM: Platform = Platform(
    name="mercadolivre",
    label="Mercado Livre",
    kind=PlatformKind.MARKETPLACE,
    mark=SourceMark("ML", "#ffe14d", "#23265c"),
    build_adapter=lambda platform: MercadoLivreAdapter(platform),
    has_stock_api=True,
    exports_pack_ids=True,
    order_url_template="https://www.mercadolivre.com.br/vendas/{number}/detalhe",
    seller_panel_url="https://www.mercadolivre.com.br/resumo",
    load_health=lambda: HEALTH_SUPPORT,
    export=ExportSupport(
        load_layouts=lambda: [LAYOUT],
        instructions=N_("In Sales, choose the period and download the Excel file."),
        limitation=N_(
            "This file does not show your own coupons, so its totals are before them. If you "
            "connect Mercado Livre, its totals replace the file's."
        ),
    ),
)
