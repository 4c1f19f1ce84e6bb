"""Simulator of a Nuvemshop storefront's pages and cart, modeled on the base theme."""

import re
from typing import Any

from flask import abort, make_response, redirect, render_template, request
from flask.typing import ResponseReturnValue

from app.demo.simulators.storefronts.base import (
    StorefrontProduct,
    StorefrontSimulator,
    build_sitemap,
)

_PER_PAGE = 12
_SESSION_COOKIE = "store_session_payload_1"


class NuvemshopStorefrontSimulator(StorefrontSimulator):
    """Additional faults: `password`, `bare_cards`, `catalogue_only`, `cart_refuses_robots`,
    `minimum_order`, `cart_barred`.
    """

    def add_routes(self) -> None:
        self.app.before_request(self._check_access)
        self.app.jinja_env.globals.update(shop=self, variants=_serialize_variants)
        self.add_route("/", lambda: self._render_page(self.published[:4]))
        self.add_route("/password/", lambda: render_template("password.html", nuvemshop=True))
        self.add_route("/produtos/", self._serve_listing)
        self.add_route(
            "/produtos/<slug>/",
            lambda slug: self._render_page(self.published[-2:], self.get_product(slug)),
        )
        self.add_route("/sitemap.xml", self._serve_sitemap)
        self.add_route("/comprar/", self._add_to_cart, "POST")
        self.add_route("/frete/", self._quote_shipping, "POST")
        self.add_route("/cart/update/", self._update_cart, "POST")
        self.forbid_routes("/checkout/<path:rest>")

    def _check_access(self) -> ResponseReturnValue | None:
        if "password" in self.faults and request.path != "/password/":
            return redirect("/password/")
        if request.method == "POST":
            if "cart_refuses_robots" in self.faults or not request.origin or not request.referrer:
                abort(403)
            if request.headers.get("X-Requested-With") != "XMLHttpRequest":
                return redirect("/comprar/")
        return None

    def _render_page(
        self, cards: list[StorefrontProduct], product: StorefrontProduct | None = None
    ) -> str:
        return render_template("nuvemshop.html", cards=cards, product=product)

    def _serve_listing(self) -> str:
        page = request.args.get("page", 1, int)
        return self._render_page(self.published[(page - 1) * _PER_PAGE : page * _PER_PAGE])

    def _serve_sitemap(self) -> ResponseReturnValue:
        products = (f"produtos/{product.slug}/" for product in self.published)
        return build_sitemap(["", "produtos/", "contato/", *products])

    def _add_to_cart(self) -> ResponseReturnValue:
        variants = [
            variant
            for product in self.published
            for variant in product.variants
            if str(product.id + 5000) == request.form["add_to_cart"]
            and variant.option == request.form.get("variation[0]")
        ]
        if not variants or not variants[0].available:
            return {"success": False, "error": "out-of-stock"}
        token = self.create_cart()
        self.carts[token][variants[0].id] = quantity = request.form.get("quantity", 1, int)
        is_too_small = "minimum_order" in self.faults and quantity < 3
        enabled = not is_too_small and "cart_barred" not in self.faults
        cart = {"id": 1, "checkout_enabled": enabled, "products": [{"id": variants[0].id}]}
        response = make_response({"success": True, "cart": cart})
        response.set_cookie(_SESSION_COOKIE, token)
        return response

    def _quote_shipping(self) -> ResponseReturnValue:
        postcode = request.form["zipcode"]
        if not re.fullmatch(r"\d{8}", postcode):
            return {"success": False, "error": "invalid-zipcode"}
        option = '<input class="js-shipping-method" data-name="Nuvem Envio" data-price="19.9">'
        none = "<p>Não há frete disponível para o CEP informado.</p>"
        return {"success": True, "html": option if self.can_deliver(postcode) else none}

    def _update_cart(self) -> ResponseReturnValue:
        cart = self.carts.get(request.cookies.get(_SESSION_COOKIE, ""), {})
        for id_ in [id_ for id_ in cart if request.form.get(f"quantity[{id_}]") == "0"]:
            del cart[id_]
        return {"success": True}


def _serialize_variants(product: StorefrontProduct) -> list[dict[str, Any]]:
    return [
        {
            "id": variant.id,
            "product_id": product.id + 5000,
            "sku": variant.sku,
            "available": variant.available,
            "stock": variant.stock,
            "price_number": product.price_cents / 100,
            "contact": False,
            "is_visible": True,
            "option0": variant.option,
            "option1": None,
        }
        for variant in product.variants
    ]
