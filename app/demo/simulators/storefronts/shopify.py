"""Simulator of a Shopify storefront's pages and Ajax cart."""

from typing import Any

from flask import Response, g, redirect, render_template, request
from flask.typing import ResponseReturnValue

from app.demo.simulators.storefronts.base import (
    StorefrontProduct,
    StorefrontSimulator,
    build_json_ld,
)

_STATES = {"0": "SP", "1": "SP", "8": "PR", "9": "RS"}


class ShopifyStorefrontSimulator(StorefrontSimulator):
    """Additional faults: `password`, `unpaid`, `paused_plan`, `slow_carrier`, `no_estimate`."""

    def add_routes(self) -> None:
        self._poll_count = 0
        self.app.before_request(self._check_access)
        self.app.after_request(self._add_response_headers)
        self.add_route("/", lambda: self._render_page("Início"))
        self.add_route("/password", lambda: render_template("password.html"))
        self.add_route("/products.json", self._list_products)
        self.add_route("/products/<slug>", self._serve_product)
        self.add_route(
            "/products/<slug>.js",
            lambda slug: self._serialize_product(self.get_product(slug), in_cents=True),
        )
        self.add_route("/cart.js", lambda: {"item_count": sum(self._get_cart().values())})
        self.add_route("/cart/add.js", self._add_to_cart, "POST")
        self.add_route("/cart/clear.js", self._clear_cart, "POST")
        self.add_route("/cart/prepare_shipping_rates.json", self._prepare_rates, "POST")
        self.add_route("/cart/async_shipping_rates.json", self._poll_rates)
        self.add_route("/cart/shipping_rates.json", self._serve_rates)
        self.add_route("/checkout", self._redirect_to_checkout)
        self.forbid_routes("/checkouts/<path:rest>")

    def _check_access(self) -> ResponseReturnValue | None:
        if "unpaid" in self.faults:
            return "<title>Store unavailable</title><h1>This store is unavailable</h1>", 402
        if "password" in self.faults and request.path != "/password":
            return ("", 401) if request.path.endswith((".js", ".json")) else redirect("/password")
        return None

    def _add_response_headers(self, response: Response) -> Response:
        response.headers["powered-by"] = "Shopify"
        if "token" in g:
            response.set_cookie("cart", g.token)
        return response

    def _render_page(self, title: str, data: dict[str, Any] | None = None) -> str:
        links = {f"/products/{product.slug}": product.name for product in self.published[:12]}
        return render_template("plain.html", title=title, links=links, data=data)

    def _serve_product(self, slug: str) -> str:
        product = self.get_product(slug)
        return self._render_page(product.name, build_json_ld(product, request.base_url))

    def _list_products(self) -> ResponseReturnValue:
        size, page = min(request.args.get("limit", 30, int), 250), request.args.get("page", 1, int)
        products = self.published[(page - 1) * size : page * size]
        return {
            "products": [self._serialize_product(product, in_cents=False) for product in products]
        }

    def _serialize_product(self, product: StorefrontProduct, in_cents: bool) -> dict[str, Any]:
        variants = [
            {
                "id": variant.id,
                "title": variant.option or "Default Title",
                "sku": variant.sku,
                "available": variant.available,
                "price": product.price_cents if in_cents else product.price,
                "requires_shipping": product.needs_shipping,
            }
            for variant in product.variants
        ]
        return {
            "id": product.id + 7000,
            "title": product.name,
            "handle": product.slug,
            "variants": variants,
        }

    def _get_cart(self) -> dict[int, int]:
        token = request.cookies.get("cart", "")
        g.token = token if token in self.carts else self.create_cart()
        return self.carts[g.token]

    def _add_to_cart(self) -> ResponseReturnValue:
        line = request.get_json()["items"][0]
        entry = self.find_variant(line["id"])
        if entry is None or not entry[1].available:
            description = "The product is already sold out." if entry else "Cannot find variant"
            return {"status": 422, "message": "Cart Error", "description": description}, 422
        self._get_cart()[line["id"]] = line["quantity"]
        return {"items": [line]}

    def _clear_cart(self) -> ResponseReturnValue:
        self._get_cart().clear()
        return {"item_count": 0, "items": []}

    def _prepare_rates(self) -> ResponseReturnValue:
        postcode = request.args["shipping_address[zip]"]
        state = request.args["shipping_address[province]"]
        if _STATES.get(postcode[0], state) != state or not self._get_cart():
            return {"zip": ["is not valid for this state"]}, 422
        self._poll_count = 0
        return Response("null", 202, mimetype="application/json")

    def _poll_rates(self) -> ResponseReturnValue:
        self._poll_count += 1
        if self._poll_count == 1 or "slow_carrier" in self.faults:
            return Response("null", mimetype="application/json")
        return self._serve_rates()

    def _serve_rates(self) -> ResponseReturnValue:
        if "no_estimate" in self.faults:
            return {"error": ["The rates could not be worked out here. Go on to checkout."]}, 422
        delivers = self.can_deliver(request.args["shipping_address[zip]"])
        return {"shipping_rates": [{"name": "SEDEX", "price": "24.90"}] if delivers else []}

    def _redirect_to_checkout(self) -> ResponseReturnValue:
        if not self._get_cart() or "paused_plan" in self.faults:
            return redirect("/cart")
        return redirect(f"/checkouts/cn/{g.token}")
