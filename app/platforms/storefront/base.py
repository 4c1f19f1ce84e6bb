"""The storefront adapter interface, its data types, and Brazilian postcode helpers.

Adapters report observations; monitors evaluate them. A postcode is a string of 8 digits.
"""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from msgspec import Struct
from msgspec.structs import force_setattr

from app.core.http.probe_types import ProbeCoroutine, ProbeResponse
from app.core.money import MAX_CENTS
from app.platforms.storefront.pages import StorefrontPage
from app.platforms.types import StockLevel

# Products per `list_products` call, which is one request on most platforms.
SAMPLE_SIZE = 20

# Avenida Paulista, São Paulo: the destination that a Brazilian store most likely serves.
DEFAULT_POSTCODE = "01310100"

# The first five digits at which each of the Correios' ranges begins.
_STATE_BY_RANGE_START = {
    1000: "SP", 20000: "RJ", 29000: "ES", 30000: "MG", 40000: "BA", 49000: "SE",
    50000: "PE", 57000: "AL", 58000: "PB", 59000: "RN", 60000: "CE", 64000: "PI",
    65000: "MA", 66000: "PA", 68900: "AP", 69000: "AM", 69300: "RR", 69400: "AM",
    69900: "AC", 70000: "DF", 72800: "GO", 73000: "DF", 73700: "GO", 76800: "RO",
    77000: "TO", 78000: "MT", 79000: "MS", 80000: "PR", 88000: "SC", 90000: "RS",
}  # fmt: skip
_CAPITAL_BY_STATE = {
    "AC": "Rio Branco", "AL": "Maceió", "AM": "Manaus", "AP": "Macapá", "BA": "Salvador",
    "CE": "Fortaleza", "DF": "Brasília", "ES": "Vitória", "GO": "Goiânia", "MA": "São Luís",
    "MG": "Belo Horizonte", "MS": "Campo Grande", "MT": "Cuiabá", "PA": "Belém",
    "PB": "João Pessoa", "PE": "Recife", "PI": "Teresina", "PR": "Curitiba",
    "RJ": "Rio de Janeiro", "RN": "Natal", "RO": "Porto Velho", "RR": "Boa Vista",
    "RS": "Porto Alegre", "SC": "Florianópolis", "SE": "Aracaju", "SP": "São Paulo",
    "TO": "Palmas",
}  # fmt: skip
_RANGE_STARTS = list(_STATE_BY_RANGE_START)


class StorefrontSite(Struct, frozen=True):
    """A detected storefront. `platform` is a key of `STOREFRONTS`."""

    platform: str
    url: str  # the base URL after redirects, with a trailing slash
    api: str | None = None  # the API root, if the page links to one


class Product(Struct, frozen=True, kw_only=True):
    key: str
    title: str
    url: str
    price_cents: int | None = None  # the lowest, if it has variations
    regular_price_cents: int | None = None  # the struck-out price of a marked sale
    currency: str | None = None
    in_stock: bool | None = None  # None if the storefront does not show it
    on_sale: bool = True  # False when shown with no way to buy it
    stock_keys: tuple[str, ...] = ()  # set if the adapter has `find_sold_out_keys`
    # In cents by variant id. Set if the storefront hides the price of a sold-out variant.
    variant_prices: dict[str, int] = {}

    def __post_init__(self) -> None:
        if not 0 <= (self.price_cents or 0) <= MAX_CENTS:
            force_setattr(self, "price_cents", None)  # out of range

    @property
    def is_purchasable(self) -> bool:
        return self.on_sale and self.in_stock is not False and self.price_cents != 0


@dataclass(frozen=True)
class CartVisit:
    """The input of `check_cart`."""

    site: StorefrontSite
    product: Product
    page: StorefrontPage  # the product's, fetched with the same cookies
    postcode: str | None
    quantity: int = 1  # more only after the store objected to a smaller cart
    # Hashes of script URLs. The adapter updates it, and the caller stores it between checks.
    verified_scripts: list[int] = field(default_factory=list)
    has_replaced_checkout: bool = False  # an earlier `Cart.is_checkout_replaced`


@dataclass(frozen=True)
class CheckoutExtensionRule:
    """Detects an extension that may insert an order when the checkout opens.

    The browser check evaluates the patterns too, so they must be valid in JavaScript.
    """

    platform_pattern: str  # matches the HTML of every page of the platform
    extension_pattern: str  # matches the HTML of the product page or of the cart page
    script_path: str  # under the site's URL; any response but a 404 may be the extension's
    stock_checkout_selector: str  # matches on the platform's own checkout page


class StopReason(StrEnum):
    """Why the checkout page was not inspected."""

    DRAFT = "draft"  # opening it could create a draft order or reserve stock
    LOGIN = "login"
    EXTERNAL = "external"  # it is on another site
    NO_LINK = "no_link"  # the pages do not link to the cart or the checkout


class CheckoutPart(StrEnum):
    """Something that the checkout page needs in order to take an order."""

    ADDRESS = "address"
    SHIPPING = "shipping"
    ORDER_BUTTON = "order_button"
    SCRIPT = "script"


class Cart(Struct, kw_only=True):
    """The shipping and payment options offered for a cart with one product."""

    needs_shipping: bool = True
    shipping: list[str] | None = None  # None if no quote could be requested
    can_quote: bool = True  # False if no postcode would get a quote
    payments: dict[str, str] | None = None  # id to name; None when the platform hides them
    checkout_open: bool = True
    is_checkout_opened: bool = False  # its page was fetched, and had the form
    # The page was an extension's, which could create a draft each time that it is opened.
    is_checkout_replaced: bool = False
    checkout_parts: dict[CheckoutPart, bool] = {}  # whether each inspected part is present
    stop_reason: StopReason | None = None
    # Set if the store blocks this cart, as for a minimum order value: its message, possibly empty.
    objection: str | None = None


class CheckoutStep(StrEnum):
    SHOP = "shop"
    PRODUCT = "product"
    CART = "cart"
    SHIPPING = "shipping"
    PAYMENT = "payment"


class StorefrontErrorCode(StrEnum):
    """The meaning of a platform's response, where its HTTP status alone would mislead."""

    PRODUCT_REJECTED = "product_refused"  # another product may be accepted
    PRODUCT_MOVED = "product_moved"  # still in the catalog, at another URL
    PRODUCT_PAGE_MISSING = "product_page_missing"  # still in the catalog, at this URL
    NO_BUY_BUTTON = "no_buy_button"  # another product may have one
    NO_CHECKOUT_FORM = "no_checkout_form"
    CHECKOUT_CLOSED = "checkout_closed"  # it redirects to the cart
    CHECKOUT_API_CLOSED = "checkout_api_closed"  # for every guest, and the checkout needs it
    SCRIPT_MISSING = "script_missing"  # `storefront_message` is the file's name
    WOULD_CREATE_DRAFT = "would_create_draft"  # even adding to the cart is unsafe
    CART_EMPTIED = "cart_emptied"
    POSTCODE_REJECTED = "postcode_refused"
    STOREFRONT_DISABLED = "shop_switched_off"  # the site responds but has no store
    ROUTE_NOT_FOUND = "no_such_route"  # a 404, or a response that is not the platform's
    THROTTLED = "throttled"
    FORBIDDEN = "forbidden"  # for the monitor; shoppers may be unaffected
    QUOTE_PENDING = "quote_pending"
    CATALOG_CHANGED = "catalogue_changed"  # during pagination
    CATALOG_TOO_LARGE = "catalogue_too_large"
    NO_CATALOG = "no_catalogue"


class StorefrontError(Exception):
    """A probe failed at `step`. If `error_code` is None, evaluate `response` like any page."""

    def __init__(
        self,
        step: CheckoutStep,
        response: ProbeResponse | None,
        error_code: StorefrontErrorCode | None = None,
        storefront_message: str = "",
    ) -> None:
        super().__init__(f"step={step}: {error_code or 'unexpected response'}")
        self.step = step
        self.response = response
        self.error_code = error_code
        self.storefront_message = storefront_message  # plain text


@dataclass(frozen=True, kw_only=True)
class StorefrontAdapter:
    """A platform's storefront probes. Each raises `StorefrontError`, never a partial result."""

    platform: str
    label: str
    detect_storefront: Callable[[StorefrontPage], StorefrontSite | None]
    # For a page with no signatures: may send a request to identify the platform.
    detect_by_request: Callable[[StorefrontPage], ProbeCoroutine[StorefrontSite | None]] | None = (
        None
    )
    # A sample, best sellers first where the platform can sort so.
    list_products: Callable[[StorefrontSite], ProbeCoroutine[list[Product]]]
    # Takes the product's page and its key, if known. Returns None if the product does not exist.
    fetch_product: Callable[
        [StorefrontSite, StorefrontPage, str | None], ProbeCoroutine[Product | None]
    ]
    fetch_stock: Callable[[StorefrontSite], ProbeCoroutine[list[StockLevel]]]
    # For a catalog that may hide sold-out items: returns which of the unlisted keys are sold out.
    find_sold_out_keys: (
        Callable[[StorefrontSite, Sequence[str]], ProbeCoroutine[set[str]]] | None
    ) = None
    # Must stop before placing an order, creating a draft or reserving stock.
    check_cart: Callable[[CartVisit], ProbeCoroutine[Cart]] | None = None
    exposes_payment_methods: bool = False
    quotes_shipping: bool = True
    # CSS selectors that help the browser check find a control whose label it does not know.
    buy_button_selectors: tuple[str, ...] = ()
    checkout_button_selectors: tuple[str, ...] = ()
    pay_button_selectors: tuple[str, ...] = ()
    checkout_extension_rule: CheckoutExtensionRule | None = None
    # The cart is read from markup that a theme may change, so a cart that has never worked may
    # have been misread: its failure is not evidence of an outage.
    depends_on_theme: bool = False


def get_postcode_state(postcode: str) -> str:
    return _STATE_BY_RANGE_START[
        _RANGE_STARTS[max(bisect_right(_RANGE_STARTS, int(postcode[:5])) - 1, 0)]
    ]


def get_state_capital(state: str) -> str:
    return _CAPITAL_BY_STATE[state]


def format_postcode(postcode: str) -> str:
    return f"{postcode[:5]}-{postcode[5:]}"
