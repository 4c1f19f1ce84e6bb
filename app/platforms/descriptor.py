"""The descriptor in which a platform declares its capabilities.

Every process imports every descriptor, including the spreadsheet parser's subprocess. A descriptor
therefore refers to its implementations through `lazy` imports and loader functions, and imports
neither Flask nor an HTTP client.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property
from typing import TYPE_CHECKING

lazy from app.platforms.types import Marketplace

# Not `lazy`: `dataclass` evaluates field annotations, which would trigger these imports.
if TYPE_CHECKING:
    from app.platforms.base import Adapter
    from app.platforms.health import HealthSupport
    from app.platforms.spreadsheets.layout import Layout
    from app.platforms.storefront.base import StorefrontAdapter


def N_(message: str) -> str:
    """Mark `message` for extraction. It is translated where it is displayed."""
    return message


class PlatformKind(Enum):
    """The scope within which a platform's order numbers are unique."""

    MARKETPLACE = auto()  # unique across the platform
    STORE = auto()  # unique within one store, which a connection or an import must name
    GENERIC = auto()  # unique within the store that an order names, if it names one
    RELAY = auto()  # has no orders of its own: each belongs to a marketplace or to a channel


@dataclass(frozen=True, kw_only=True)
class ExportSupport:
    """The order exports that an import recognizes without a column mapping."""

    load_layouts: Callable[[], Sequence[Layout]]
    instructions: str  # where the user downloads the file; marked with `N_`
    limitation: str = ""  # what the file lacks, shown after each import; marked with `N_`


@dataclass(frozen=True)
class SourceMark:
    """A monogram that identifies a platform in lists. It is never the platform's own logo."""

    initials: str = ""  # up to two letters; if empty, a store icon is drawn
    background: str = "#566360"
    foreground: str = "#ffffff"


@dataclass(frozen=True, kw_only=True)
class AppKeyField:
    """One required input of `OwnAppSupport`. Texts are marked with `N_`."""

    name: str
    label: str
    description: str = ""
    is_secret: bool = False  # masked, and never rendered again
    # Returns the normalized value, or raises `ValueError` with a message marked with `N_`.
    parse: Callable[[str], str] | None = None


@dataclass(frozen=True)
class SetupStep:
    """One instruction, marked with `N_`."""

    text: str
    # Shown with a copy button. It may contain `{return_url}`, or in `webhook_steps`,
    # `{webhook_url}`.
    value: str = ""
    url: str = ""  # makes `text` a link


@dataclass(frozen=True, kw_only=True)
class OwnAppSupport:
    """Lets a merchant connect with the keys of an app registered by that merchant.

    The adapter receives them, by field name, as `AuthorizationRequest.app_keys` and
    `Seller.app_keys`. Both are None for the operator's app.
    """

    fields: Sequence[AppKeyField]
    steps: Sequence[SetupStep]
    # False if `Adapter.exchange_app_keys` obtains credentials with no authorization page.
    needs_authorization: bool = True
    webhook_steps: Sequence[SetupStep] = ()  # if webhooks can only be added manually
    # By the code of an `UnauthorizedError` raised while connecting; marked with `N_`.
    error_messages: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Platform:
    """A platform's identity and capabilities. Every capability is optional."""

    # Stored in the database and used in URLs, queue names and the API, so it must never change.
    name: str
    label: str
    kind: PlatformKind
    mark: SourceMark = SourceMark()
    # Builds the client of the authenticated API, which provides orders.
    build_adapter: Callable[[Platform], Adapter] | None = None
    own_app: OwnAppSupport | None = None  # requires `build_adapter`
    has_stock_api: bool = False  # whether that adapter implements `fetch_stock`
    load_health: Callable[[], HealthSupport] | None = None  # requires `has_stock_api`
    export: ExportSupport | None = None
    load_storefront: Callable[[], StorefrontAdapter] | None = None
    # If a page matches several storefronts' signatures, the lowest value wins.
    detection_order: int = 100
    # False if `Seller.id` is the store's URL, so that a store that moves looks like a new seller.
    has_stable_seller_id: bool = True
    # Whether its export may show a pack id in place of the id of the pack's only order.
    exports_pack_ids: bool = False
    # The marketplaces whose orders it imports and lists as its own (`OrderVersion.copy_of`).
    copied_marketplaces: tuple[str, ...] = ()
    # An order's page in the seller's panel, with the placeholder `{number}`. Only ever linked to.
    order_url_template: str | None = None
    seller_panel_url: str | None = None  # the home page of that panel

    @property
    def has_orders(self) -> bool:
        """Whether `name` is a member of `Marketplace`. False for a storefront-only platform."""
        return bool(self.build_adapter or self.export) or self.kind is PlatformKind.GENERIC

    @cached_property
    def marketplace(self) -> Marketplace:
        """The member of `Marketplace`. Raises `ValueError` unless `has_orders`."""
        return Marketplace(self.name)
