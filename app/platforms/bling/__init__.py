"""Bling, an ERP that relays the orders of all of a merchant's sales channels."""

from app.platforms.bling.own_app import OWN_APP
from app.platforms.descriptor import N_, ExportSupport, Platform, PlatformKind, SourceMark
lazy from app.platforms.bling.adapter import BlingAdapter
lazy from app.platforms.bling.export import LAYOUT

PLATFORM: Platform = Platform(
    name="bling",
    label="Bling",
    kind=PlatformKind.RELAY,
    mark=SourceMark("Bl", "#17703f"),
    build_adapter=lambda platform: BlingAdapter(platform),
    own_app=OWN_APP,
    has_stock_api=True,
    export=ExportSupport(
        load_layouts=lambda: [LAYOUT],
        instructions=N_("Export the sales orders, with one row per item and all columns."),
    ),
)
