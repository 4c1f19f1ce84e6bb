"""Shein Open API, for self-operated sellers in Brazil."""

from app.platforms.descriptor import N_, ExportSupport, Platform, PlatformKind, SourceMark
lazy from app.platforms.shein.adapter import SheinAdapter
lazy from app.platforms.shein.export import LAYOUT

PLATFORM: Platform = Platform(
    name="shein",
    label="Shein",
    kind=PlatformKind.MARKETPLACE,
    mark=SourceMark("Sn", "#222222"),
    build_adapter=lambda platform: SheinAdapter(platform),
    has_stock_api=True,
    export=ExportSupport(
        load_layouts=lambda: [LAYOUT], instructions=N_("In My Orders, choose Export.")
    ),
)
