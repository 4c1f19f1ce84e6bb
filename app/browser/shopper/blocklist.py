"""The requests that the browser may not send, whatever the shopper script or the page does."""

import re
from collections.abc import Iterable
from urllib.parse import unquote_plus, urlsplit

# Analytics, advertising, session recording and abandoned-cart services, with their subdomains.
_TRACKER_DOMAINS = frozenset(
    """
    google-analytics.com analytics.google.com googletagmanager.com googleadservices.com
    googlesyndication.com doubleclick.net adservice.google.com connect.facebook.net
    analytics.tiktok.com ads-twitter.com analytics.twitter.com ct.pinterest.com tr.snapchat.com
    sc-static.net bat.bing.com clarity.ms snap.licdn.com ads.linkedin.com hotjar.com hotjar.io
    criteo.com criteo.net taboola.com outbrain.com rtbhouse.com creativecdn.com adnxs.com
    mixpanel.com segment.io segment.com amplitude.com fullstory.com mouseflow.com smartlook.com
    crazyegg.com luckyorange.com mc.yandex.ru stats.wp.com pixel.wp.com klaviyo.com
    rdstation.com.br hs-analytics.net plausible.io cloudflareinsights.com nr-data.net
    monorail-edge.shopifysvc.com frog.wix.com kwai.net
    """.split()  # noqa: SIM905
)
# Trackers that share a host with other content, as the wildcard patterns that Chromium takes.
TRACKER_URL_PATTERNS = (
    "*facebook.com/tr*",
    "*/g/collect*",
    "*/ccm/collect*",
    "*/pagead/*",
    "*/matomo.php*",
    "*/piwik.php*",
    "*/.well-known/shopify/monorail*",
    "*/web-pixels*",
    "*/wpm@*",
)
# Intercepted even as an image or a script, and then matched against `_ORDER_URL`.
ORDER_URL_PATTERNS = ("*wc-ajax=*", "*route=*", "*/wc/store/*", "*rest_route=*")

# Blocked with any method: some of these create an order or a draft on a GET.
_ORDER_URL = re.compile(
    r"""
    wc-ajax=(checkout|[\w-]*(create|approve|capture)[_-](order|payment|checkout)[\w-]*)\b
    | action=woocommerce_checkout\b | /wc/store(/v\d+)?/checkout\b | /order-pay\b
    | route=(checkout/(confirm|success)|extension/(\w+/)?payment/)
    | /orderform/[^/]+/transaction | /gatewaycallback\b | /payment-information\b
    | module/[\w-]+/validation\b | controller=validation\b
    | \b(place|create|submit|complete|confirm)[_-]?(order|payment|purchase)\b
    | \b(order|checkout)_process\b
    | \b(confirmar|criar|gerar)[_-]?(pedido|pagamento)\b
    """,
    re.VERBOSE,
)
_ORDER_WRITE_PATH = re.compile(
    r"/(orders?|pedidos?|pay|pagar|payments?|pagamentos?|transactions?|charges?|payment_intents"
    r"|login|signin|register|cadastro)(\.\w+)?/?$|/checkouts?/.*\b(complete|finish|submit)\b"
)
_ORDER_BODY = re.compile(
    r"woocommerce-process-checkout-nonce|woocommerce_checkout_place_order|woocommerce_pay\b"
    r"|action=woocommerce_checkout\b|/wc/store(/v\d+)?/checkout\b|submitforcompletion"
    r"|\b(place|create|submit|complete|confirm)_?order\b|\bcheckout_?complete"
)
# The classic WooCommerce checkout posts its whole form here, nonce included, to get the totals.
_TOTALS_URL = re.compile(r"\?wc-ajax=update_order_review$")
_CHECKOUT_URL = re.compile(r"checkout|finalizar|finalizacao|pagamento")
_CART_PATH = re.compile(r"/(cart|basket|bag|(meu-)?carrinho|sacola|cesta)[\w-]*/?$")
_OPENCART_CHECKOUT_QUERY = re.compile(
    r"(^|&)route=(?!checkout/cart\b|[\w/]*/shipping[./|]quote\b)[\w/]*checkout"
)
_OPENCART_CART_QUERY = re.compile(r"(^|&)route=checkout/cart(&|$)")


def is_tracker_host(host: str) -> bool:
    labels = host.lower().rstrip(".").split(".")
    return any(".".join(labels[index:]) in _TRACKER_DOMAINS for index in range(len(labels)))


def is_order_request(method: str, url: str, body: str = "") -> bool:
    """Return whether the request may create an order, a draft, a payment or a login session."""
    parts = urlsplit(url)
    target = unquote_plus(f"{parts.path}?{parts.query}").lower()
    if _ORDER_URL.search(target):
        return True
    if method in ("GET", "HEAD", "OPTIONS") or _TOTALS_URL.search(target):
        return False
    body = unquote_plus(body).replace("\\/", "/").lower()
    return bool(_ORDER_WRITE_PATH.search(parts.path.lower()) or _ORDER_BODY.search(body))


def is_checkout_url(url: str) -> bool:
    parts = urlsplit(url.lower())
    return bool(
        _CHECKOUT_URL.search(parts.path)
        or _OPENCART_CHECKOUT_QUERY.search(unquote_plus(parts.query))
    )


def can_be_checkout(url: str, known_urls: Iterable[str]) -> bool:
    """Return whether `url` is neither a cart nor a page of `known_urls`.

    A merchant can give the checkout any path, so an unknown page may be it.
    """
    if is_checkout_url(url):
        return True
    parts = urlsplit(url.lower())
    is_cart = _CART_PATH.search(parts.path) or _OPENCART_CART_QUERY.search(parts.query)
    return not is_cart and _get_page_key(url) not in map(_get_page_key, known_urls)


def _get_page_key(url: str) -> str:
    """Return the path, or the query string if the site routes by it."""
    parts = urlsplit(url)
    return parts.path.removesuffix("index.php").rstrip("/") or parts.query
