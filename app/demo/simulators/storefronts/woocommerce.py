"""Simulator of a WooCommerce storefront: pages, Store API and WordPress failure modes."""

import json
import re
from html import escape
from math import ceil
from typing import Any
from urllib.parse import quote

from flask import Response, abort, g, make_response, redirect, render_template, request
from flask.typing import ResponseReturnValue

from app.demo.simulators.pictures import build_picture_url, mount_pictures
from app.demo.simulators.storefronts.base import (
    StorefrontProduct,
    StorefrontSimulator,
    Variant,
    build_json_ld,
)

_SESSION_COOKIE = "wp_woocommerce_session_demo"
_API = "/wp-json/"
_FATAL_ERRORS = {
    "php_fatal": (500, "internal_server_error", "There has been a critical error on this website."),
    "database_down": (500, "wp_die", "Error establishing a database connection"),
    "maintenance": (
        503,
        "wp_die",
        "Briefly unavailable for scheduled maintenance. Check back in a minute.",
    ),
}

_NONCE = "df301083eb"
_GATEWAYS = {
    "pix": "woo-mercado-pago-pix",
    "card": "stripe_cc",
    "boleto": "woo-mercado-pago-ticket",
}
_TITLES = {"pix": "Pix", "card": "Cartão de crédito", "boleto": "Boleto"}
_REVIEW_NONCE = "8c3336793e"
_ASSETS = "/wp-content/plugins/woocommerce/assets/"
_BLOCK_SCRIPTS = [
    *(f"/wp-includes/js/dist/library-{index}.min.js" for index in range(12)),
    f"{_ASSETS}client/blocks/wc-blocks-data.js",
    f"{_ASSETS}client/blocks/checkout-frontend.js",
]
_CLASSIC_SCRIPTS = ["/wp-includes/js/jquery/jquery.min.js", f"{_ASSETS}js/frontend/checkout.min.js"]
# Faults that only a browser sees. Each is a plugin's script, which every page loads.
FRONT_END_SCRIPTS = {
    "dead_buy_button": """document.querySelector("form.cart")?.addEventListener("submit", (e) => {
        e.preventDefault(); trackAddToCart(); e.target.submit(); });""",
    "invisible_overlay": """document.querySelector("form.cart")?.insertAdjacentHTML(
        "afterend", '<div style="position:fixed;inset:0"></div>');""",
    "hidden_on_phones": """document.head.insertAdjacentHTML("beforeend",
        "<style>@media (max-width: 600px) { form.cart { display: none } }</style>");""",
}
_MINIMUM_ORDER_CENTS = 50_000
_ORDER_LIMIT = 3
_LOW_STOCK = 2
_UNLIMITED = 9999


class WooCommerceStorefrontSimulator(StorefrontSimulator):
    """Additional faults: `no_zone`, `plugin_off`, `php_fatal`, `database_down`, `maintenance`,
    `plain_permalinks`, `coming_soon`, `api_closed`, `php_warnings`, `cart_forgets`,
    `minimum_order`, `rate_limited`, `hides_sold_out`, `cart_barred`, `order_limit`,
    `routes_removed`, `rewrites_lost`, `catalogue_mode`, `no_session_cookie`, `rates_need_city`,
    `checkout_fatal`, `checkout_trashed`, `checkout_emptied`, `review_fatal`, `login_required`,
    `classic_only_gateways`, `cart_skipped`, `version_hidden`, and `missing:NAME` for a script.

    It is release 11.4 with the block checkout, unless `old_release` (7.9) or `classic_checkout`.
    """

    def add_routes(self) -> None:
        self.api = PublicStoreApi(self)
        mount_pictures(self.app)
        self.app.before_request(self._inject_wordpress_fault)
        self.app.before_request(self._handle_buy_form)
        self.app.after_request(self._set_session_cookie)
        self.app.after_request(self._add_api_link_header)
        self.app.jinja_env.globals.update(shop=self, json_ld=build_json_ld)
        self.app.add_template_filter(_format_reais, "reais")
        self.app.register_error_handler(404, lambda _: (self._render_page("missing"), 404))
        self.add_route("/", self._serve_home, "GET", "POST")
        self.add_route("/index.php", self._serve_home, "GET", "POST")
        self.add_route("/produto/<slug>/", self._serve_product, "GET", "POST")
        self.add_route("/carrinho/", self._serve_cart, "GET", "POST")
        self.add_route(f"{_API}wc/store/v1/<path:route>", self.api.handle_request, "GET", "POST")
        self.add_route(f"{_API}wp/v2/pages", self._search_pages)
        self.add_route("/finalizar-compra/", self._serve_checkout, "GET", "POST")
        self.add_route("/wp-content/<path:path>", self._serve_script)
        self.add_route("/wp-includes/<path:path>", self._serve_script)

    def build_page_url(self, slug: str) -> str:
        return request.host_url + (f"?{slug}" if "plain_permalinks" in self.faults else f"{slug}/")

    def get_session_cart(self) -> dict[int, int]:
        token = g.get("new_token") or request.cookies.get(_SESSION_COOKIE, "")
        if "cart_forgets" in self.faults:
            self.carts.pop(token, None)
        return self.carts.get(token, {})

    def find_objection(self, cart: dict[int, int]) -> str | None:
        lines = [
            (pair[0], count) for id_, count in cart.items() if (pair := self.find_variant(id_))
        ]
        total = sum(product.price_cents * count for product, count in lines)
        if lines and "minimum_order" in self.faults and total < _MINIMUM_ORDER_CENTS:
            return f"Pedido mínimo: {_format_reais(_MINIMUM_ORDER_CENTS)}"
        return "Estamos de férias" if lines and "cart_barred" in self.faults else None

    def needs_shipping(self, cart: dict[int, int]) -> bool:
        products = [pair[0] for id_ in cart if (pair := self.find_variant(id_))]
        return "no_zone" not in self.faults and any(item.needs_shipping for item in products)

    def list_gateways(self) -> dict[str, str]:
        """Return the titles of the enabled gateways, by id. An entry may be `id=title`."""
        pairs = (name.partition("=") for name in self.payments)
        return {_GATEWAYS.get(id_, id_): title or _TITLES.get(id_, id_) for id_, _, title in pairs}

    def build_product_url(self, slug: str) -> str:
        plain = "plain_permalinks" in self.faults
        return request.host_url + (f"?product={slug}" if plain else f"produto/{slug}/")

    def is_cached_by_cdn(self) -> bool:
        is_static = super().is_cached_by_cdn() or request.path.startswith("/produto/")
        return is_static and request.method == "GET"

    def _inject_wordpress_fault(self) -> ResponseReturnValue | None:
        for fault in self.faults & _FATAL_ERRORS.keys():
            return _build_fatal_error_response(*_FATAL_ERRORS[fault])
        is_rewritten = request.path not in ("/", "/index.php") and not request.path.endswith(".js")
        if "rewrites_lost" in self.faults and is_rewritten:
            return "<title>404 Not Found</title><h1>Not Found</h1>", 404
        if "plain_permalinks" in self.faults and is_rewritten:
            if request.method == "GET" and not request.path.endswith("/"):
                return redirect(f"{request.path}/?{request.query_string.decode()}", 301)
            return self._render_page("home")
        if "plugin_off" in self.faults:
            if request.path.startswith(_API) or "rest_route" in request.args:
                return build_error_response(
                    404, "rest_no_route", "No route was found matching the URL."
                )
            return self._render_page("shortcode" if request.path == "/carrinho/" else "home")
        return None

    def _add_api_link_header(self, response: Response) -> Response:
        root = "index.php?rest_route=/" if "plain_permalinks" in self.faults else "wp-json/"
        response.headers["Link"] = f'<{request.host_url}{root}>; rel="https://api.w.org/"'
        return response

    def _serve_home(self) -> ResponseReturnValue:
        if route := request.args.get("rest_route"):
            if route == "/wp/v2/pages":
                return self._search_pages()
            return self.api.handle_request(route.removeprefix("/wc/store/v1/"))
        if slug := request.args.get("product"):
            return self._serve_product(slug)
        if request.args.get("wc-ajax") == "update_order_review":
            return self._update_order_review()
        if request.args.get("wc-ajax") == "checkout":
            self.forbidden_calls.append("POST wc-ajax=checkout")
        if "finalizar-compra" in request.args:
            return self._serve_checkout()
        return self._serve_cart() if "carrinho" in request.args else self._render_page("home")

    def _serve_product(self, slug: str) -> str:
        if "coming_soon" in self.faults:
            return render_template("woocommerce/coming_soon.html")
        return self._render_page("product", product=self.get_product(slug))

    def _handle_buy_form(self) -> ResponseReturnValue | None:
        """Handle `add-to-cart`, which WooCommerce does at any URL."""
        form = request.values
        if "add-to-cart" not in form:
            return None
        product = next((p for p in self.published if str(p.id) == form["add-to-cart"]), None)
        variants = product.variants if product else []
        variant = next((v for v in variants if v.option == form.get("attribute_tamanho")), None)
        quantity = form.get("quantity", 1, int)
        if variant is None or (variant.option and form.get("attribute_cor") != "Azul"):
            g.error_notice = "Escolha as opções do produto."
        elif variant.stock is not None and variant.stock < quantity:
            g.error_notice = "Não há estoque suficiente."
        else:
            token = request.cookies.get(_SESSION_COOKIE, "")
            g.new_token = token if token in self.carts else self.create_cart()
            cart = self.carts[g.new_token]
            cart[variant.id] = cart.get(variant.id, 0) + quantity
            if "cart_skipped" in self.faults:
                return redirect(self.build_page_url("finalizar-compra"))
        return None

    def _set_session_cookie(self, response: Response) -> Response:
        if "new_token" in g and "no_session_cookie" not in self.faults:
            response.set_cookie("woocommerce_items_in_cart", "1")
            response.set_cookie(_SESSION_COOKIE, g.new_token, httponly=True)
        return response

    def _serve_cart(self) -> ResponseReturnValue:
        cart = self.get_session_cart()
        cart.pop(request.args.get("remove_item", 0, int), None)
        if cart and "cart_skipped" in self.faults:
            return redirect(self.build_page_url("finalizar-compra"))
        g.error_notice = self.find_objection(cart)
        lines = [pair for id_ in cart if (pair := self.find_variant(id_))]
        return self._render_page("cart", lines=lines)

    def _serve_checkout(self) -> ResponseReturnValue:
        cart, is_classic = self.get_session_cart(), "classic_checkout" in self.faults
        if "checkout_trashed" in self.faults:
            abort(404)
        if not cart:
            return redirect(self.build_page_url("carrinho"))
        if "checkout_fatal" in self.faults:
            return _build_fatal_error_response(*_FATAL_ERRORS["php_fatal"])
        if request.method == "POST" or ("old_release" in self.faults and not is_classic):
            self.forbidden_calls.append(f"{request.method} {request.path}")
        gateways = self.list_gateways()
        integrated = {} if "classic_only_gateways" in self.faults else gateways
        settings = {
            "paymentMethodSortOrder": list(gateways),
            "paymentMethodData": {id_: {"title": title} for id_, title in integrated.items()} or [],
        }
        g.error_notice = self.find_objection(cart)
        return self._render_page(
            "checkout",
            settings=quote(json.dumps(settings)),
            nonce=_REVIEW_NONCE,
            scripts=[
                "/wp-content/themes/sabia/menu.js",
                *(_CLASSIC_SCRIPTS if is_classic else _BLOCK_SCRIPTS),
            ],
        )

    def _update_order_review(self) -> ResponseReturnValue:
        if request.form.get("security") != _REVIEW_NONCE:
            return "-1", 403
        if "review_fatal" in self.faults:
            return _build_fatal_error_response(*_FATAL_ERRORS["php_fatal"])
        if not (cart := self.get_session_cart()):
            return {"fragments": {"form.woocommerce-checkout": "<p>Sua sessão expirou.</p>"}}
        is_hidden = "rates_need_city" in self.faults and not request.form.get("s_city")
        has_rate = self.can_deliver(request.form.get("s_postcode", "")) and not is_hidden
        rate = '<input name="shipping_method[0]" value="flat_rate:1">' if has_rate else ""
        row = f'<tr class="shipping"><td>{rate}</td></tr>' if self.needs_shipping(cart) else ""
        fragments = {
            ".woocommerce-checkout-review-order-table": f"<table>{row}</table>",
            ".woocommerce-checkout-payment": self._render_page("_payment"),
        }
        return {"result": "success", "fragments": fragments}

    def _search_pages(self) -> ResponseReturnValue:
        if "api_closed" in self.faults:
            return _build_login_error_response()
        is_classic = "classic_checkout" in self.faults
        source = "[woocommerce_checkout]" if is_classic else "<!-- wp:woocommerce/checkout -->"
        is_match = request.args.get("search", "") in source
        return [{"link": self.build_page_url("finalizar-compra")}] if is_match else []

    def _serve_script(self, path: str) -> Response:
        if f"missing:{path.rpartition('/')[2]}" in self.faults:
            abort(404)
        source = FRONT_END_SCRIPTS.get(path.rpartition("/")[2].removesuffix(".js"), "")
        return Response(f"// {path}\n{source}", mimetype="text/javascript")

    def _render_page(self, name: str, **values: object) -> str:
        scripts = "".join(
            f'<script src="/wp-content/plugins/demo/{fault}.js"></script>'
            for fault in sorted(self.faults & FRONT_END_SCRIPTS.keys())
        )
        html = render_template(f"woocommerce/{name}.html", **values)
        return html.replace("</body>", f"{scripts}</body>")


def _build_fatal_error_response(status: int, code: str, message: str) -> ResponseReturnValue:
    headers = {"Retry-After": "600"} if status == 503 else {}
    if request.is_json or "application/json" in request.headers.get("Accept", ""):
        return *build_error_response(status, code, f"<p>{message}</p>"), headers
    return render_template("woocommerce/error.html", message=message), status, headers


def _build_login_error_response() -> ResponseReturnValue:
    return build_error_response(401, "rest_not_logged_in", "You are not currently logged in.")


def _format_reais(cents: int) -> str:
    return f"R$ {cents // 100},{cents % 100:02}"


def build_error_response(status: int, code: str, message: str) -> tuple[dict[str, Any], int]:
    return {"code": code, "message": message, "data": {"status": status}}, status


class PublicStoreApi:
    """WooCommerce's Store API. Its cart is the pages' if the request has their cookie."""

    def __init__(self, shop: WooCommerceStorefrontSimulator) -> None:
        self.shop = shop

    def handle_request(self, route: str) -> Response:
        response = make_response(self._dispatch_request(route))
        if "php_warnings" in self.shop.faults:
            response.data = b"\xef\xbb\xbf<br /><b>Warning</b>: Undefined key [3]" + response.data
        return response

    def _dispatch_request(self, route: str) -> ResponseReturnValue:
        if "api_closed" in self.shop.faults:
            return _build_login_error_response()
        if "routes_removed" in self.shop.faults:
            return build_error_response(
                404, "rest_no_route", "No route was found matching the URL."
            )
        if "rate_limited" in self.shop.faults:
            return build_error_response(400, "rate_limit_exceeded", "Too many requests.")
        if route.startswith("checkout"):
            self.shop.forbidden_calls.append(f"{request.method} {route}")
            return {"status": "checkout-draft"}
        if route == "products":
            return self._list_products()
        token = request.headers.get("Cart-Token") or request.cookies.get(_SESSION_COOKIE, "")
        if token not in self.shop.carts or "cart_forgets" in self.shop.faults:
            token = self.shop.create_cart()
        response = make_response(self._change_cart(route, self.shop.carts[token]))
        response.headers.update({"Cart-Token": token, "Nonce": _NONCE})
        return response

    def _list_products(self) -> ResponseReturnValue:
        params = request.args
        size, page = params.get("per_page", 10, int), params.get("page", 1, int)
        if size > 100:
            return build_error_response(400, "rest_invalid_param", "Invalid parameter(s): per_page")
        rows: list[tuple[StorefrontProduct, Variant | None]] = [
            (product, None) for product in self.shop.published
        ]
        if params.get("type") == "variation":
            parents = params.get("parent", "").split(",")
            rows = [(g, v) for g, _ in rows if str(g.id) in parents for v in g.variants]
        if "include" in params:
            rows = [(g, v) for g, v in rows if str((v or g).id) in params["include"].split(",")]
        default_status = "instock" if "hides_sold_out" in self.shop.faults else None
        if status := params.get("stock_status", default_status):
            rows = [(g, v) for g, v in rows if (v or g).available == (status == "instock")]
        if params.get("orderby") == "id":
            rows.sort(key=lambda row: (row[1] or row[0]).id)
        paging = {"X-WP-Total": str(len(rows)), "X-WP-TotalPages": str(ceil(len(rows) / size))}
        return [
            self._serialize_product(*row) for row in rows[(page - 1) * size : page * size]
        ], paging

    def _serialize_product(
        self, product: StorefrontProduct, variant: Variant | None
    ) -> dict[str, Any]:
        is_parent = product.has_options and variant is None
        unit = variant or product.variants[0]
        stock = None if is_parent else unit.stock
        choices = product.variants if is_parent else []
        colours = {"name": "Cor", "taxonomy": None, "terms": [{"name": "Azul", "slug": "Azul"}]}
        any_colour = {"name": "Cor", "value": None}
        maximum = stock or _UNLIMITED
        if "order_limit" in self.shop.faults:
            maximum = min(maximum, _ORDER_LIMIT)
        availability = {"stock_availability": {"text": f"{stock} em estoque" if stock else ""}}
        return {
            **({} if "old_release" in self.shop.faults else availability),
            "id": (variant or product).id,
            "name": escape(product.name).replace("&amp;", "&#038;"),
            "parent": product.id if variant else 0,
            "type": "variation" if variant else "variable" if is_parent else "simple",
            "variation": f"Tamanho: {variant.option}" if variant else "",
            "permalink": self.shop.build_product_url(product.slug),
            "sku": "" if is_parent else unit.sku,
            "prices": {
                "price": str(product.price_cents),
                "currency_code": "BRL",
                "currency_minor_unit": 2,
            },
            "attributes": [colours] if is_parent else [],
            "variations": [
                {"id": v.id, "attributes": [{"name": "Tamanho", "value": v.option}, any_colour]}
                for v in choices
            ],
            "images": [{"thumbnail": build_picture_url(product.slug)}],
            "is_purchasable": True,
            "is_in_stock": (variant or product).available,
            "is_on_backorder": False,
            "sold_individually": False,
            "low_stock_remaining": stock if stock is not None and stock <= _LOW_STOCK else None,
            "add_to_cart": {"minimum": 1, "maximum": maximum, "multiple_of": 1},
        }

    def _change_cart(self, route: str, cart: dict[int, int]) -> ResponseReturnValue:
        if request.method == "GET" and route == "cart":
            return self._serialize_cart(cart)
        if request.headers.get("Nonce") != _NONCE:
            return build_error_response(
                401, "woocommerce_rest_missing_nonce", "Missing the Nonce header."
            )
        body = request.get_json()
        if route == "cart/add-item":
            return self._add_to_cart(cart, body)
        if route == "cart/update-customer":
            address = body["shipping_address"]
            if not re.fullmatch(r"\d{5}-?\d{3}", address["postcode"]) or not address.get("state"):
                return build_error_response(
                    400, "rest_invalid_param", "Invalid parameter(s): shipping_address"
                )
            return self._serialize_cart(cart, address["postcode"], address.get("city", ""))
        if route == "cart/remove-item":
            if cart.pop(int(body["key"], 16), None) is None:
                return build_error_response(
                    409, "woocommerce_rest_cart_invalid_key", "Cart item is invalid."
                )
            return self._serialize_cart(cart)
        return build_error_response(404, "rest_no_route", "No route was found matching the URL.")

    def _add_to_cart(self, cart: dict[int, int], body: dict[str, Any]) -> ResponseReturnValue:
        entry = self.shop.find_variant(body["id"])
        if entry is None:
            message = "This product cannot be added to the cart."
            return build_error_response(400, "woocommerce_rest_cart_invalid_product", message)
        product, variant = entry
        if product.has_options and {"attribute": "Cor", "value": "Azul"} not in body.get(
            "variation", ()
        ):
            message = "Missing variation data for variable product."
            return build_error_response(400, "woocommerce_rest_missing_variation_data", message)
        if not variant.available:
            message = f"You cannot add &quot;{escape(product.name)}&quot;: it is out of stock."
            return build_error_response(400, "woocommerce_rest_product_out_of_stock", message)
        cart[variant.id] = body["quantity"]
        return self._serialize_cart(cart), 201

    def _serialize_cart(
        self, cart: dict[int, int], postcode: str = "", city: str = ""
    ) -> dict[str, Any]:
        products = [pair[0] for id_ in cart if (pair := self.shop.find_variant(id_))]
        ships, objection = self.shop.needs_shipping(cart), self.shop.find_objection(cart)
        is_calculated = ships and bool(city or "rates_need_city" not in self.shop.faults)
        rate = {"rate_id": "flat_rate:1", "name": "Entrega padrão", "price": "1990"}
        package = {
            "package_id": 0,
            "shipping_rates": [rate] if self.shop.can_deliver(postcode) else [],
        }
        error = {"code": "woocommerce_rest_cart_error", "message": objection}
        return {
            "items": [{"key": f"{id_:032x}", "id": id_, "quantity": n} for id_, n in cart.items()],
            "shipping_rates": [package] if is_calculated else [],
            "has_calculated_shipping": is_calculated,
            "shipping_address": {"state": "SP", "postcode": postcode, "country": "BR"},
            "needs_payment": any(product.price_cents for product in products),
            "needs_shipping": ships,
            "errors": [error] if objection else [],
            "payment_methods": list(self.shop.list_gateways()),
        }
