"""Magalu's marketplace."""

from app.platforms.descriptor import N_, ExportSupport, Platform, PlatformKind, SourceMark
lazy from app.platforms.magalu.export import DETAILS_LAYOUT, LAYOUT

PLATFORM: Platform = Platform(
    name="magalu",
    label="Magalu",
    kind=PlatformKind.MARKETPLACE,
    mark=SourceMark("Mg", "#0a66c9"),
    export=ExportSupport(
        load_layouts=lambda: [LAYOUT, DETAILS_LAYOUT],
        instructions=N_(
            "Download the sales report, and send both of its files: “pacotes” and “pedidos”."
        ),
        limitation=N_(
            "Magalu's report has two files: “pacotes” has the status and the total, and “pedidos” "
            "the products and the fees. Send both, in any order."
        ),
    ),
)
