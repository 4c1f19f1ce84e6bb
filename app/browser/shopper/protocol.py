"""The messages between a worker and its sandbox: one `RunRequest` in, JSON lines of events out.

The sandbox runs untrusted code, so every field that it sends has a size limit.
"""

from enum import StrEnum
from typing import Annotated

from msgspec import Meta, Struct, field

MAX_TEXT_LENGTH, MAX_URL_LENGTH, MAX_LIST_LENGTH = 300, 2000, 12
MAX_HTML_LENGTH, MAX_SCREENSHOT_BYTES = 200_000, 400_000
MAX_SAVED_COUNT = 50
LAUNCH_ERROR = "Chromium did not start"

type Text = Annotated[str, Meta(max_length=MAX_TEXT_LENGTH)]
type TextList = Annotated[list[Text], Meta(max_length=MAX_LIST_LENGTH)]
type Url = Annotated[str, Meta(max_length=MAX_URL_LENGTH)]


class Device(StrEnum):
    PHONE = "phone"
    DESKTOP = "desktop"


class Step(StrEnum):
    """In the order in which they usually run."""

    HOME = "home"
    PRODUCT = "product"
    VARIATION = "variation"
    ADD_TO_CART = "add_to_cart"
    CART = "cart"
    SHIPPING = "shipping"
    CHECKOUT = "checkout"
    PAYMENT = "payment"
    PAY_BUTTON = "pay_button"


class Fault(StrEnum):
    """Why a step did not pass."""

    PAGE_ERROR = "page_error"  # a network error, an error status or a blank page
    MISSING = "missing"
    HIDDEN = "hidden"
    COVERED = "covered"
    DISABLED = "disabled"
    UNRESPONSIVE = "unresponsive"
    REQUEST_FAILED = "request_failed"
    REJECTED = "rejected"  # the shop displayed an error message
    CART_EMPTY = "cart_empty"
    SOLD_OUT = "sold_out"
    FROZEN = "frozen"  # a script does not yield the main thread
    SCROLL_LOCKED = "scroll_locked"
    UNSTYLED = "unstyled"
    INVALID_PRICE = "invalid_price"  # a price or a total is absent, zero or not a number
    INCOMPLETE = "incomplete"  # the checkout has lost its payment section or its button
    PAY_BUTTON_COVERED = "pay_button_covered"  # while it awaits contact data
    FORM_UNUSABLE = "form_unusable"  # the contact fields are hidden or take no input
    NO_SUBMIT_BUTTON = "no_submit_button"  # of a contact or login form
    # These say nothing about whether a customer can buy.
    LOGIN_REQUIRED = "login_required"
    CAPTCHA = "captcha"
    RATE_LIMITED = "rate_limited"
    BOT_BLOCKED = "bot_blocked"  # bot protection has answered a script's request
    HOST_UNREACHABLE = "host_unreachable"  # another site that serves scripts or data to the page
    OVERLOADED = "overloaded"  # a timeout expired while the browser was waiting for a core
    MINIMUM_ORDER = "minimum_order"
    NO_SUITABLE_PRODUCT = "no_suitable_product"
    UNSAFE = "unsafe"  # the step would create an order, a draft or a stock hold
    NOT_OFFERED = "not_offered"  # the shop does not show it to an anonymous visitor


# Our browser was rejected, cut off or starved, which a customer's may not be.
ACCESS_FAULTS = frozenset(
    {Fault.RATE_LIMITED, Fault.BOT_BLOCKED, Fault.HOST_UNREACHABLE, Fault.OVERLOADED}
)
INCONCLUSIVE_FAULTS = ACCESS_FAULTS | frozenset(
    {
        Fault.LOGIN_REQUIRED,
        Fault.CAPTCHA,
        Fault.MINIMUM_ORDER,
        Fault.NO_SUITABLE_PRODUCT,
        Fault.UNSAFE,
        Fault.NOT_OFFERED,
    }
)


class Feature(StrEnum):
    """A part of a page that not every shop has. Its absence is a fault once it has been seen."""

    STYLES = "styles"
    PRODUCT_LINKS = "product_links"
    PRICE = "price"
    TOTAL = "total"
    CONTACT_FIELDS = "contact_fields"
    SUBMIT_BUTTON = "submit_button"
    PAYMENT_SECTION = "payment_section"
    PAY_BUTTON = "pay_button"
    UNCOVERED_PAY_BUTTON = "uncovered_pay_button"
    NEXT_STEP = "next_step"
    CART_LINK = "cart_link"
    NO_FAILURE_NOTICE = "no_failure_notice"


class SavedPath(Struct, omit_defaults=True):
    """What worked in an earlier run. Each field is a hint that is dropped if it stops working."""

    product_urls: Annotated[list[Url], Meta(max_length=MAX_LIST_LENGTH)] = []
    has_options: bool = False  # whether that product has variations
    cart_url: Url | None = None
    features: Annotated[list[tuple[Step, Feature]], Meta(max_length=MAX_SAVED_COUNT)] = []
    is_shipping_explored: bool = False  # other products were tried, and none gave a quote
    has_replaced_checkout: bool = False  # an extension's checkout was opened, and never is again
    # The hosts and paths that failed for our browser in an attempt that nevertheless passed.
    harmless_errors: Annotated[list[Text], Meta(max_length=MAX_SAVED_COUNT)] = []


class ControlHints(Struct):
    """CSS selectors from the platforms' descriptors, for controls with an unusual label."""

    buy_buttons: list[str] = []
    checkout_buttons: list[str] = []
    pay_buttons: list[str] = []


class ExtensionRule(Struct):
    """The fields of a platform's `CheckoutExtensionRule`, which the sandbox cannot import."""

    platform_pattern: str
    extension_pattern: str
    script_path: str
    stock_checkout_selector: str


class Destination(Struct):
    postcode: str
    state_code: str
    state_name: str


class RunRequest(Struct, kw_only=True):
    url: str
    device: Device
    destination: Destination
    user_agent_token: str
    timeout_ms: int  # for each page load and each action
    path: SavedPath
    known_steps: list[Step]  # those that have passed before; their failures are retried
    known_payment_methods: list[str] = []
    hints: ControlHints = field(default_factory=ControlHints)
    extension_rules: list[ExtensionRule] = []
    ca_certificates: list[str] = []  # PEM; trusted beside Chromium's own authorities
    signature_headers: dict[str, str] = {}  # sent only to the host of `url`


class DocumentSnapshot(Struct):
    """The page on which a step failed, for the rules that recognize error pages."""

    url: Url
    status: int = 0
    headers: Annotated[dict[Text, Text], Meta(max_length=100)] = {}
    html: Annotated[str, Meta(max_length=MAX_HTML_LENGTH)] = ""
    network_error: Text = ""  # Chromium's name for it


class StepReport(Struct, tag="step", kw_only=True):
    attempt: int
    step: Step
    fault: Fault | None = None
    note: Text = ""  # the shop's own words: a product, a quote or an error message
    url: Url = ""
    has_options: bool = False  # whether the attempt's product has variations
    payment_methods: TextList = []
    script_errors: TextList = []
    failed_requests: TextList = []
    screenshot: Annotated[bytes, Meta(max_length=MAX_SCREENSHOT_BYTES)] = b""  # JPEG
    document: DocumentSnapshot | None = None


class RunCompleted(Struct, tag="completed"):
    path: SavedPath


class RunAborted(Struct, tag="aborted"):
    error: Text


type RunEvent = StepReport | RunCompleted | RunAborted


def truncate_text(text: str, max_length: int = MAX_TEXT_LENGTH) -> str:
    """Return `text` within `max_length` and without lone surrogates, which UTF-8 cannot encode."""
    return text[:max_length].encode(errors="replace").decode()
