"""Simulator of a VTEX storefront's pages, search API and cart simulation."""

from typing import Any

from flask import Response, redirect, render_template, request
from flask.typing import ResponseReturnValue

from app.demo.simulators.storefronts.base import StorefrontProduct, StorefrontSimulator

_SEARCH = "/api/catalog_system/pub/products/search"
_SYSTEMS = {"pix": (125, "Pix"), "card": (2, "Visa"), "boleto": (6, "Boleto Bancário")}


class VtexStorefrontSimulator(StorefrontSimulator):
    """Additional fault: `hides_sold_out`, as when "Show out of stock" is off."""

    seller_id = "1"  # of every offer; "1" is the store itself

    def add_routes(self) -> None:
        self.app.after_request(self._add_response_headers)
        self.add_route("/", lambda: self._render_page("Início"))
        self.add_route("/Sistema/buscavazia", lambda: self._render_page("Busca"))
        self.add_route("/<slug>/p", self._serve_product)
        self.add_route(_SEARCH, self._search_products)
        self.add_route(
            f"{_SEARCH}/<slug>/p",
            lambda slug: list(map(self._serialize_product, self._filter_by_slug(slug))),
        )
        self.add_route("/api/checkout/pub/orderForms/simulation", self._simulate_cart, "POST")
        self.forbid_routes(
            "/api/checkout/pub/orderForm/<cart>/transaction",
            "/api/checkout/pub/orders",
            "/api/checkout/pub/gatewayCallback/<group>",
        )

    def _add_response_headers(self, response: Response) -> Response:
        response.headers["powered"] = "vtex"
        return response

    @property
    def _visible_products(self) -> list[StorefrontProduct]:
        hides = "hides_sold_out" in self.faults
        return [product for product in self.published if product.available or not hides]

    def _render_page(self, title: str) -> str:
        links = {f"/{product.slug}/p": product.name for product in self._visible_products[:12]}
        return render_template("plain.html", title=title, links=links)

    def _filter_by_slug(self, slug: str) -> list[StorefrontProduct]:
        return [product for product in self._visible_products if product.slug == slug]

    def _serve_product(self, slug: str) -> ResponseReturnValue:
        products = self._filter_by_slug(slug)
        search_url = f"/Sistema/buscavazia?ProductLinkNotFound={slug}"
        return self._render_page(products[0].name) if products else redirect(search_url)

    def _search_products(self) -> ResponseReturnValue:
        first, last = request.args.get("_from", 0, int), request.args.get("_to", 9, int)
        if last - first >= 50 or first > 2500:
            return '"Parameter _from or _to is out of range."', 400
        products = self._visible_products
        paging = {"resources": f"{first}-{last}/{len(products)}"}
        status = 206 if len(products) > last - first + 1 else 200
        return (
            [self._serialize_product(product) for product in products[first : last + 1]],
            status,
            paging,
        )

    def _serialize_product(self, product: StorefrontProduct) -> dict[str, Any]:
        def serialize_seller(available: bool) -> dict[str, Any]:
            offer = {
                "Price": product.price_cents / 100 if available else 0,
                "AvailableQuantity": 99999 if available else 0,
                "IsAvailable": available,
            }
            return {"sellerId": self.seller_id, "sellerDefault": True, "commertialOffer": offer}

        skus = [
            {
                "itemId": str(variant.id),
                "name": variant.option or product.name,
                "referenceId": [{"Key": "RefId", "Value": variant.sku}],
                "sellers": [serialize_seller(variant.available)],
            }
            for variant in product.variants
        ]
        names = {
            "productId": str(product.id),
            "productName": product.name,
            "linkText": product.slug,
        }
        return {**names, "link": f"{request.host_url}{product.slug}/p", "items": skus}

    def _simulate_cart(self) -> ResponseReturnValue:
        body = request.get_json()
        if body.get("country") != ("BRA" if "postalCode" in body else None):
            return {"error": {"code": "CHK0019", "message": "Invalid country"}}, 400
        delivers = "postalCode" not in body or self.can_deliver(body["postalCode"])
        lines = [item for line in body["items"] if (item := self._serialize_line(line, delivers))]
        sla = {"id": "Normal", "name": "Normal", "price": 1990, "deliveryChannel": "delivery"}
        systems = [dict(zip(("id", "name"), _SYSTEMS[name], strict=True)) for name in self.payments]
        return {
            "items": lines,
            "logisticsInfo": [{"slas": [sla] if delivers else []} for _ in lines],
            "paymentData": {"paymentSystems": systems},
            "messages": [{"code": "ORD027"}] * (len(body["items"]) - len(lines)),
        }

    def _serialize_line(self, line: dict[str, Any], delivers: bool) -> dict[str, Any] | None:
        entry = self.find_variant(line["id"]) if line["seller"] == self.seller_id else None
        if entry is None:
            return None
        availability = "available" if delivers else "cannotBeDelivered"
        return line | {"availability": availability if entry[1].available else "withoutStock"}
