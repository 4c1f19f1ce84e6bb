"""Simulators of the storefronts that are read through their theme's markup, not a catalog API."""

import json
from typing import ClassVar

from flask import Response, abort, g, redirect, render_template, request
from flask.typing import ResponseReturnValue
from markupsafe import Markup

from app.demo.simulators.storefronts.base import (
    StorefrontProduct,
    StorefrontSimulator,
    build_json_ld,
    build_sitemap,
)

_FORM_KEY = "CachedFormKey001"
_OPENCART_CHECKOUT_MARKUP = (
    '<form id="form-register"><input name="email"></form>'
    '<div id="checkout-payment-method"><button>Escolher</button></div>'
    '<div id="checkout-confirm"><button disabled>Confirmar pedido</button></div>'
)


class ThemedStorefrontSimulator(StorefrontSimulator):
    """Additional faults: `catalogue_mode`, `cart_fatal`, `cart_forgets`, `no_sitemap`.

    The markup attributes are format strings, with `root`, and `url`, `name` and `id` for a product.
    """

    session_cookie = "session"
    headers: ClassVar[dict[str, str]] = {}
    head_markup = ""
    link_markup = ""
    buy_markup = ""
    product_path = "p"

    def add_routes(self) -> None:
        self.app.after_request(self._add_headers)
        self.add_route("/", lambda: self.render_page(self._render_links()))
        self.add_route(f"/{self.product_path}/<slug>", self._serve_product)
        self.add_route("/sitemap.xml", self._serve_sitemap)
        self.add_cart_routes()

    def add_cart_routes(self) -> None:
        """Add no route by default: the cart exists only in JavaScript."""

    def get_cart(self) -> dict[int, int]:
        return self.carts.get(request.cookies.get(self.session_cookie, ""), {})

    def add_to_cart(self, id_: object) -> bool:
        if "cart_fatal" in self.faults:
            abort(500)
        entry = self.find_variant(id_)
        if entry is None or not entry[1].available:
            return False
        g.token = self.create_cart()
        if "cart_forgets" not in self.faults:
            self.carts[g.token][entry[1].id] = 1
        return True

    def render_page(self, body: str, product: StorefrontProduct | None = None) -> str:
        return render_template(
            "themed.html",
            head=Markup(self.head_markup).format(root=request.url_root),
            body=body,
            product=product,
            data=product and build_json_ld(product, request.base_url),
        )

    def _format_markup(self, markup: str, product: StorefrontProduct) -> Markup:
        url = f"{request.url_root}{self.product_path}/{product.slug}"
        values = {"root": request.url_root, "url": url, "name": product.name, "id": product.id}
        return Markup(markup).format(**values)

    def _render_links(self) -> Markup:
        return Markup().join(self._format_markup(self.link_markup, item) for item in self.published)

    def _serve_product(self, slug: str) -> str:
        product = self.get_product(slug)
        can_buy = product.available and "catalogue_mode" not in self.faults
        return self.render_page(
            self._format_markup(self.buy_markup if can_buy else "", product), product
        )

    def _serve_sitemap(self) -> Response:
        if "no_sitemap" in self.faults:
            abort(404)
        return build_sitemap(f"{self.product_path}/{product.slug}" for product in self.published)

    def _add_headers(self, response: Response) -> Response:
        response.headers.update(self.headers)
        if "token" in g:
            response.set_cookie(self.session_cookie, g.token)
        return response


class WixStorefrontSimulator(ThemedStorefrontSimulator):
    headers: ClassVar[dict[str, str]] = {"X-Wix-Request-Id": "1"}
    link_markup = '<a href="{url}">{name}</a>'
    buy_markup = '<button data-hook="add-to-cart">Adicionar ao carrinho</button>'
    product_path = "product-page"


class TrayStorefrontSimulator(ThemedStorefrontSimulator):
    # The type keeps a browser from fetching it.
    head_markup = '<script type="text/plain" src="//images.tcdn.com.br/theme.js"></script>'
    link_markup = '<a class="product-info" href="{url}">{name}</a>'
    buy_markup = (
        '<form id="form_comprar" method="post" '
        'action="/loja/cartService.php?loja=7&amp;acao=incluir&amp;IdProd={id}">'
        '<input name="quant" value="1"><button>Comprar</button></form>'
    )

    def add_cart_routes(self) -> None:
        self.add_route("/loja/cartService.php", self._handle_buy_form, "POST")
        self.add_route("/checkout/cart/api/shipping", self._quote_shipping)
        self.forbid_routes("/checkout")

    def _handle_buy_form(self) -> ResponseReturnValue:
        if not self.add_to_cart(request.args["IdProd"]) or not self.carts[g.token]:
            return redirect("/")
        return redirect(f"/checkout/cart?session_id={g.token}&store_id=7")

    def _quote_shipping(self) -> ResponseReturnValue:
        has_rate = self.carts[request.args["session_id"]] and self.can_deliver(
            request.args["zipcode"]
        )
        return {"data": {"quotations": [{"name": "PAC", "value": "19.90"}] if has_rate else []}}


class LojaIntegradaStorefrontSimulator(ThemedStorefrontSimulator):
    headers: ClassVar[dict[str, str]] = {"X-Powered-By": "vtex-integrated-store"}
    head_markup = '<meta name="generator" content="Loja Integrada">'
    link_markup = '<a class="nome-produto" href="{url}">{name}</a>'
    buy_markup = (
        '<div class="acoes-produto disponivel"><a class="botao botao-comprar principal grande" '
        'href="/carrinho/produto/{id}/adicionar">Comprar</a></div>'
    )

    def add_cart_routes(self) -> None:
        self.add_route("/carrinho/produto/<id_>/adicionar", self._handle_buy_link)
        self.add_route("/carrinho/index", self._serve_cart)
        self.add_route("/carrinho/endereco/adicionar", self._quote_shipping)
        self.forbid_routes("/checkout/")

    def _handle_buy_link(self, id_: str) -> ResponseReturnValue:
        self.add_to_cart(id_)
        return redirect("/carrinho/index")

    def _serve_cart(self) -> str:
        row = Markup(
            '<table class="tabela-carrinho"><tr data-produto-id="{}"><td>1</td></tr></table>'
        )
        return self.render_page(Markup().join(map(row.format, self.get_cart())))

    def _quote_shipping(self) -> ResponseReturnValue:
        has_rate = self.can_deliver(request.args["cep"])
        error_message = None if has_rate else "CEP não atendido."
        return {"deliveries": [{"name": "PAC", "price": 19.9 * has_rate, "msgErro": error_message}]}


class MagentoStorefrontSimulator(ThemedStorefrontSimulator):
    head_markup = '<script type="text/x-magento-init">{{}}</script>'
    link_markup = '<a class="product-item-link" href="{url}">{name}</a>'
    buy_markup = (
        '<form id="product_addtocart_form" method="post" action="{root}checkout/cart/add/">'
        '<input type="hidden" name="product" value="{id}">'
        f'<input type="hidden" name="form_key" value="{_FORM_KEY}">'
        '<button id="product-addtocart-button">Comprar</button></form>'
    )

    def add_cart_routes(self) -> None:
        self.add_route("/checkout/cart/add/", self._handle_buy_form, "POST")
        self.add_route("/checkout/cart/", lambda: self.render_page("Carrinho"))
        self.add_route(
            "/customer/section/load/", lambda: {"cart": {"summary_count": len(self.get_cart())}}
        )
        self.forbid_routes("/rest/V1/guest-carts/<cart_id>/order")

    def _handle_buy_form(self) -> ResponseReturnValue:
        if request.form["form_key"] == request.cookies.get("form_key"):
            self.add_to_cart(request.form["product"])
        return redirect("/")


class PrestaShopStorefrontSimulator(ThemedStorefrontSimulator):
    head_markup = '<link rel="preload" href="{root}modules/ps_shoppingcart/cart.js">'
    link_markup = (
        '<article class="product-miniature"><h3 class="product-title">'
        '<a href="{url}">{name}</a></h3></article>'
    )
    buy_markup = (
        '<form id="add-to-cart-or-refresh" method="post" action="{root}index.php?controller=cart">'
        '<input type="hidden" name="id_product" value="{id}"><input name="qty" value="1">'
        '<button data-button-action="add-to-cart">Comprar</button></form>'
    )

    def add_cart_routes(self) -> None:
        self.add_route("/index.php", self._serve_cart, "GET", "POST")
        self.forbid_routes("/pedido")

    def _serve_cart(self) -> ResponseReturnValue:
        if "add" in request.form:
            self.add_to_cart(request.form["id_product"])
        if "delete" in request.args:
            self.get_cart().clear()
        if request.args.get("action") != "show":
            return redirect("/")
        lines = [{"remove_from_cart_url": "/index.php?delete=1"} for _ in self.get_cart()]
        data = json.dumps({"cart": {"products": lines, "minimalPurchaseRequired": ""}})
        return self.render_page(Markup(f"<script>var prestashop = {data};</script>"))


class OpenCartStorefrontSimulator(ThemedStorefrontSimulator):
    """Release 4. Additional faults: `empty_checkout`, `checkout_closed`, and two extensions that
    insert an order when the checkout is opened, `quick_checkout` and `other_checkout`.
    """

    session_cookie = "OCSESSID"
    head_markup = (
        '<base href="{root}"><link rel="preload" href="catalog/view/stylesheet.css">'
        '<link rel="search" href="index.php?route=product/search">'
    )
    link_markup = '<div class="product-thumb"><h4><a href="{url}">{name}</a></h4></div>'
    buy_markup = (
        '<form id="form-product"><input name="quantity" value="1">'
        '<input type="hidden" name="product_id" value="{id}">'
        '<button id="button-cart">Comprar</button></form>'
        "<script>url = 'index.php?route=checkout/cart.add&language=pt-br'</script>"
    )

    def add_cart_routes(self) -> None:
        self.add_route("/index.php", self._dispatch_route, "GET", "POST")
        self.add_route("/extension/ajax_quick_checkout/<path:path>", self._serve_extension_file)

    def _serve_extension_file(self, path: str) -> Response:
        if "quick_checkout" not in self.faults:
            abort(404)
        return Response(f"// {path}", mimetype="text/javascript")

    def _render_checkout(self) -> str:
        if self.faults & {"quick_checkout", "other_checkout"}:
            self.forbidden_calls.append("GET checkout/checkout")
            return self.render_page(Markup('<script src="/extension/other/app.js"></script>'))
        return self.render_page(
            Markup("" if "empty_checkout" in self.faults else _OPENCART_CHECKOUT_MARKUP)
        )

    def _dispatch_route(self) -> ResponseReturnValue:
        cart = self.get_cart()
        match request.args.get("route"):
            case "checkout/cart.add":
                is_added = self.add_to_cart(request.form["product_id"])
                return {"success": "Adicionado"} if is_added else {"error": {"option_1": "Escolha"}}
            case "checkout/cart.remove":
                cart.pop(request.args.get("key", 0, int), None)
                return {"success": "Removido"}
            case "checkout/cart":
                return render_template("opencart_cart.html", keys=list(cart))
            case "localisation/country":
                return {"zone": [{"zone_id": "464", "code": "SP"}]}
            case "extension/opencart/checkout/shipping.quote":
                if request.form["zone_id"] == "464" and self.can_deliver(request.form["postcode"]):
                    return {"shipping_methods": {"flat": {"quote": {"flat": {"cost": "19.90"}}}}}
                return {"error": {"warning": "Não há opções de frete."}}
            case "checkout/checkout":
                if cart and "checkout_closed" not in self.faults:
                    return self._render_checkout()
                return redirect("index.php?route=checkout/cart")
        return "Not found", 404


THEMED_SIMULATORS = {
    "tray": TrayStorefrontSimulator,
    "lojaintegrada": LojaIntegradaStorefrontSimulator,
    "wix": WixStorefrontSimulator,
    "opencart": OpenCartStorefrontSimulator,
    "magento": MagentoStorefrontSimulator,
    "prestashop": PrestaShopStorefrontSimulator,
}
