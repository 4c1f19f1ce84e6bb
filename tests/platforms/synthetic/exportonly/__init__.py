"""A synthetic marketplace that has only an export."""

lazy from app.platforms.exportonly.export import LAYOUT

from app.platforms.descriptor import ExportSupport, Platform, PlatformKind

PLATFORM = Platform(
    name="exportonly",
    label="Export Only",
    kind=PlatformKind.MARKETPLACE,
    export=ExportSupport(load_layouts=lambda: [LAYOUT], instructions="Download the ledger."),
)
