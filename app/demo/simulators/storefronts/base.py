"""Base class of the storefront simulators: a synthetic catalog, carts and fault injection."""

import secrets
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from flask import Flask, Response, abort, request
from flask.typing import ResponseReturnValue, RouteCallable

CHALLENGE_PAGE = (
    "<!DOCTYPE html><html><head><title>Just a moment...</title></head>"
    "<body><script>window._cf_chl_opt={cType:'managed'}</script></body></html>"
)


@dataclass
class Variant:
    id: int
    sku: str
    stock: int | None  # None: not tracked
    option: str | None = None

    @property
    def available(self) -> bool:
        return self.stock is None or self.stock > 0


@dataclass
class StorefrontProduct:
    id: int
    slug: str
    name: str
    price_cents: int
    variants: list[Variant]
    needs_shipping: bool = True
    trashed: bool = False

    @property
    def available(self) -> bool:
        return any(variant.available for variant in self.variants)

    @property
    def has_options(self) -> bool:
        return self.variants[0].option is not None

    @property
    def price(self) -> str:
        return f"{self.price_cents / 100:.2f}"

    def set_stock(self, quantity: int | None) -> None:
        for variant in self.variants:
            variant.stock = quantity


def build_simple_product(
    id_: int, slug: str, name: str, price_cents: int, stock: int | None
) -> StorefrontProduct:
    return StorefrontProduct(id_, slug, name, price_cents, [Variant(id_, slug.upper(), stock)])


def build_default_products() -> list[StorefrontProduct]:
    """Return the default catalog, best sellers first."""
    sizes = [
        Variant(20, "CAM-P", 0, "P"),
        Variant(21, "CAM-M", 20, "M"),
        Variant(22, "CAM-G", 8, "G"),
    ]
    return [
        build_simple_product(10, "cafe-especial", "Café Especial 250g", 3990, 35),
        StorefrontProduct(19, "camiseta-algodao", "Camiseta de Algodão", 7990, sizes),
        build_simple_product(11, "pao-de-mel", "Pão de Mel & Açaí", 2450, None),
        build_simple_product(13, "coador-de-pano", "Coador de Pano", 3200, 2),
        build_simple_product(14, "mel-silvestre", "Mel Silvestre 300g", 4500, 18),
        build_simple_product(12, "caneca-ceramica", "Caneca de Cerâmica", 5900, 0),
    ]


@dataclass
class StorefrontSimulator:
    """A storefront whose behavior depends on the names in `faults`.

    Common faults: `down`, `challenge`, `throttled`, `no_rate` and `origin_dead`.
    """

    catalog: list[StorefrontProduct] = field(default_factory=build_default_products)
    payments: list[str] = field(default_factory=lambda: ["pix", "card", "boleto"])
    faults: set[str] = field(default_factory=set)
    delivers_to: tuple[str, ...] = ("",)  # postcode prefixes
    carts: dict[str, dict[int, int]] = field(default_factory=dict)  # variant id to quantity
    # Calls that would have placed an order, created a draft or reserved stock.
    forbidden_calls: list[str] = field(default_factory=list)
    requests_served: int = 0

    def __post_init__(self) -> None:
        self.app = Flask(__name__)
        self.app.extensions["shop"] = self
        self.app.before_request(self._simulate_cdn)
        self.add_routes()

    def add_routes(self) -> None:
        raise NotImplementedError

    def add_route(self, rule: str, view: RouteCallable, *methods: str) -> None:
        self.app.add_url_rule(rule, rule, view, methods=methods or ["GET"])

    def forbid_routes(self, *rules: str) -> None:
        """Record any request to `rules` in `forbidden_calls`."""

        def record_call(**_: str) -> ResponseReturnValue:
            self.forbidden_calls.append(f"{request.method} {request.path}")
            return {"status": "created"}

        for rule in rules:
            self.add_route(rule, record_call, "GET", "POST")

    @property
    def published(self) -> list[StorefrontProduct]:
        return [product for product in self.catalog if not product.trashed]

    def get_product(self, slug: str) -> StorefrontProduct:
        return next((product for product in self.published if product.slug == slug), None) or abort(
            404
        )

    def find_variant(self, id_: object) -> tuple[StorefrontProduct, Variant] | None:
        pairs = ((product, variant) for product in self.published for variant in product.variants)
        return next((pair for pair in pairs if str(pair[1].id) == str(id_)), None)

    def can_deliver(self, postcode: str) -> bool:
        return "no_rate" not in self.faults and postcode.startswith(self.delivers_to)

    def create_cart(self) -> str:
        token = secrets.token_hex(16)
        self.carts[token] = {}
        for expired in list(self.carts)[:-1000]:
            self.carts.pop(expired, None)
        return token

    def _simulate_cdn(self) -> ResponseReturnValue | None:
        """Return the CDN's own response, if an active fault calls for one."""
        self.requests_served += 1
        if "challenge" in self.faults:
            return CHALLENGE_PAGE, 403, {"cf-mitigated": "challenge"}
        if "throttled" in self.faults:
            return "Too many requests", 429, {"Retry-After": "60"}
        if "down" in self.faults:
            return "<title>502 Bad Gateway</title><h1>502 Bad Gateway</h1>", 502
        if "origin_dead" in self.faults and not self.is_cached_by_cdn():
            return "<title>521: Web server is down</title><h1>Web server is down</h1>", 521
        return None

    def is_cached_by_cdn(self) -> bool:
        return request.path == "/" and not request.args


def build_sitemap(paths: Iterable[str], index: bool = False) -> Response:
    outer, inner = ("sitemapindex", "sitemap") if index else ("urlset", "url")
    entries = "".join(f"<{inner}><loc>{request.host_url}{path}</loc></{inner}>" for path in paths)
    xmlns = "http://www.sitemaps.org/schemas/sitemap/0.9"
    xml = f'<?xml version="1.0" encoding="UTF-8"?><{outer} xmlns="{xmlns}">{entries}</{outer}>'
    return Response(xml, mimetype="application/xml")


def build_json_ld(product: StorefrontProduct, url: str) -> dict[str, Any]:
    offer = {
        "@type": "Offer",
        "price": product.price,
        "priceCurrency": "BRL",
        "availability": f"https://schema.org/{'InStock' if product.available else 'OutOfStock'}",
    }
    properties = {
        "name": product.name,
        "sku": product.variants[0].sku,
        "url": url,
        "offers": [offer],
    }
    return {"@context": "https://schema.org/", "@type": "Product", **properties}
