"""Tray's public storefront: buy form and the cart's shipping quote.

Payment methods appear only after sign-up, so they are not checked.
"""

from urllib.parse import parse_qsl, urlencode

from msgspec import Struct

from app.core.http.probe_types import ProbeCoroutine
from app.platforms.generic.themed import build_themed_storefront
from app.platforms.storefront.base import (
    DEFAULT_POSTCODE,
    Cart,
    CartVisit,
    CheckoutStep,
    StorefrontError,
    StorefrontErrorCode,
    StorefrontSite,
    format_postcode,
)
from app.platforms.storefront.client import build_json_get, decode_response
from app.platforms.storefront.forms import submit_buy_form
from app.platforms.storefront.pages import StorefrontPage, strip_html
from app.platforms.tray import PLATFORM


class Quotation(Struct):
    name: str


class Quotations(Struct):
    quotations: list[Quotation]


class ShippingQuote(Struct):
    data: Quotations


def check_cart(visit: CartVisit) -> ProbeCoroutine[Cart]:
    response = yield from submit_buy_form(visit, "form#form_comprar", "quant")
    # An accepted product redirects to the cart, with the session in the query.
    query = dict(parse_qsl(response.headers.get("location", "").partition("?")[2]))
    if not {"session_id", "store_id"} <= query.keys():
        raise StorefrontError(CheckoutStep.CART, None, StorefrontErrorCode.PRODUCT_REJECTED)
    parameters = {
        "store_id": query["store_id"],
        "session_id": query["session_id"],
        "zipcode": format_postcode(visit.postcode or DEFAULT_POSTCODE),
    }
    url = f"{visit.site.url}checkout/cart/api/shipping?{urlencode(parameters)}"
    quote = decode_response((yield build_json_get(url)), ShippingQuote, CheckoutStep.SHIPPING)
    return Cart(shipping=[strip_html(quotation.name) for quotation in quote.data.quotations])


def detect_storefront(page: StorefrontPage) -> StorefrontSite | None:
    """Images are not a signature: stores that have migrated keep them."""
    if b"tcdn.com.br" in page.response.body and page.tree.css_first('script[src*=".tcdn.com.br/"]'):
        return StorefrontSite(PLATFORM.name, page.origin)
    return None


TRAY_STOREFRONT = build_themed_storefront(
    PLATFORM,
    detect_storefront=detect_storefront,
    product_selector="a.product-info, a.info-product, .product a.space-image, .product-name a",
    category_selector="nav li a",
    check_cart=check_cart,
    quotes_shipping=True,
)
