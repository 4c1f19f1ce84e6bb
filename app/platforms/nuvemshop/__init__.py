"""Nuvemshop (Tiendanube) stores."""

from app.platforms.descriptor import N_, ExportSupport, Platform, PlatformKind, SourceMark
lazy from app.platforms.nuvemshop.adapter import NuvemshopAdapter
lazy from app.platforms.nuvemshop.export import LAYOUT
lazy from app.platforms.nuvemshop.storefront import NUVEMSHOP_STOREFRONT

PLATFORM: Platform = Platform(
    name="nuvemshop",
    label="Nuvemshop",
    kind=PlatformKind.STORE,
    mark=SourceMark("Nu", "#2c3e8f"),
    build_adapter=lambda platform: NuvemshopAdapter(platform),
    has_stock_api=True,
    copied_marketplaces=("mercadolivre",),
    export=ExportSupport(
        load_layouts=lambda: [LAYOUT], instructions=N_("In Sales, choose Export list.")
    ),
    load_storefront=lambda: NUVEMSHOP_STOREFRONT,
    detection_order=30,
)
