"""What discovery learns about a storefront, and the monitors that kinds propose for it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from msgspec import Struct, field

from app.platforms.storefront.base import Product


class Findings(Struct, kw_only=True):
    """Stored as JSON in `Discovery.findings`."""

    home: str  # the normalized URL of the home page
    platform: str | None = None  # None if it could not be detected
    name: str = ""
    products: list[Product] = []
    has_catalog: bool = True  # False if there is no list of all products to read stock from
    # The reason why the home page could not be read, and that reason's detail.
    reason_code: int | None = field(default=None, name="problem")
    detail: dict[str, Any] = {}


@dataclass(frozen=True)
class MonitorProposal:
    kind: str
    url: str
    name: str
    description: str
    icon: str
    priority: int  # lowest first: a plan with few monitors left gets those
    settings: Mapping[str, object] = frozendict()  # those that differ from the kind's defaults
    companion_kind: str | None = None  # `settings` are dropped if this kind's proposal is declined

    @property
    def key(self) -> str:
        return f"{self.kind} {self.url}"
