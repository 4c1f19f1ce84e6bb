"""Loja Integrada's classic storefront: buy link, cart page and shipping quote.

The checkout asks for an email first, so payment methods are not checked.
"""

import re

from msgspec import Struct, field

from app.core.http.probe_types import ProbeCoroutine, ProbeRequest
from app.platforms.generic.themed import build_themed_storefront
from app.platforms.lojaintegrada import PLATFORM
from app.platforms.storefront.base import (
    DEFAULT_POSTCODE,
    Cart,
    CartVisit,
    CheckoutStep,
    StorefrontError,
    StorefrontErrorCode,
    StorefrontSite,
)
from app.platforms.storefront.client import (
    build_json_get,
    decode_response,
    is_redirect,
    require_page,
)
from app.platforms.storefront.pages import StorefrontPage, strip_html

_SIGNATURES = (b'content="Loja Integrada"', b"var LOJA_ID")
# Related products' buttons lack the class `principal`.
_BUY_LINK_SELECTOR = (
    '.acoes-produto:not(.indisponivel) a.botao-comprar.principal[href*="/carrinho/"]'
)
_BUY_PATH_PATTERN = re.compile(r"/carrinho/produto/(\d+)/adicionar")


class Delivery(Struct):
    name: str = ""
    price: float | None = None
    error_message: str | None = field(default=None, name="msgErro")


class ShippingQuote(Struct):
    deliveries: list[Delivery]


def check_cart(visit: CartVisit) -> ProbeCoroutine[Cart]:
    url = next(iter(visit.page.list_links(_BUY_LINK_SELECTOR)), "")
    if not (match := _BUY_PATH_PATTERN.search(url)):
        raise StorefrontError(CheckoutStep.CART, None, StorefrontErrorCode.NO_BUY_BUTTON)
    response = yield ProbeRequest(url=url, follow_redirects=False)
    if not is_redirect(response):
        require_page(response, CheckoutStep.CART)
    cart_url = f"{visit.site.url}carrinho/index"
    page = require_page((yield ProbeRequest(url=cart_url)), CheckoutStep.CART)
    if not page.tree.css_first(f'.tabela-carrinho [data-produto-id="{match[1]}"]'):
        notice = page.get_text(".alert-danger, .alert-error")
        raise StorefrontError(CheckoutStep.CART, None, StorefrontErrorCode.PRODUCT_REJECTED, notice)
    response = yield build_json_get(
        f"{visit.site.url}carrinho/endereco/adicionar?cep={visit.postcode or DEFAULT_POSTCODE}"
    )
    for removal_url in page.list_links(f'a[href*="/produto/{match[1]}/remover"]')[:1]:
        yield ProbeRequest(url=removal_url, follow_redirects=False)
    deliveries = decode_response(response, ShippingQuote, CheckoutStep.SHIPPING).deliveries
    # A carrier that failed is listed with a message and no price.
    return Cart(
        shipping=[
            strip_html(item.name) for item in deliveries if item.price or not item.error_message
        ]
    )


def detect_storefront(page: StorefrontPage) -> StorefrontSite | None:
    has_signature = any(signature in page.response.body for signature in _SIGNATURES)
    if has_signature or "vtex-integrated-store" in page.get_header("x-powered-by"):
        return StorefrontSite(PLATFORM.name, page.origin)
    return None


LOJA_INTEGRADA_STOREFRONT = build_themed_storefront(
    PLATFORM,
    detect_storefront=detect_storefront,
    product_selector="a.produto-sobrepor, a.nome-produto",
    category_selector='li[class*="categoria-id-"] > a',
    check_cart=check_cart,
    quotes_shipping=True,
)
