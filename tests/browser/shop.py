"""A small shop of no known platform, in Portuguese, whose Buy button needs JavaScript."""

from flask import Flask, request

PRODUCTS = {"vaso": "Vaso de barro", "cesta": "Cesta de vime", "toalha": "Toalha de linho"}
SOLD_OUT_SLUG = "vaso"
AGE_DIALOG = """<div id=dialog style="position:fixed;inset:0;background:#fff;z-index:9">
Você tem mais de 18 anos? <button onclick="location='/sair'">Não</button>
<button onclick="dialog.remove();document.cookie='adult=1;path=/'">Sim</button></div>"""
SIZE_SELECT = '<select id=size><option value="">Escolha<option disabled>P<option>M</select>'
PRODUCT_PAGE = """<main><h1>{title}</h1><p id=price>R$ 49,90</p>{options}
<button id=buy>Comprar</button></main><script>
if (window.size) (size.onchange = () => buy.disabled = !size.value)();
buy.onclick = async () => {{ {before_add}
  await fetch("/api/item/{slug}", {{method: "POST"}}); location = "/sacola"; }};</script>"""
CART_PAGE = """<main><h1>Sacola</h1><p>{title}</p><p id=total>Total R$ 49,90</p>
<div class=frete id=freight><input placeholder=CEP>
<button onclick="fetch('/api/frete').then(r => r.text()).then(t => rate.innerText = t)">
Calcular</button><p id=rate></p></div><a id=onward href=/caixa>Finalizar compra</a></main>"""
CHECKOUT_PAGE = """<main><form method=post action=/concluir><input id=email type=email name=email>
<label><input type=radio name=pagamento>Pix</label>
<label><input type=radio name=pagamento>Boleto</label><p id=total>Total R$ 68,80</p>
<button id=pay>Finalizar compra</button></form></main>"""


class Shop:
    def __init__(self):
        self.requests = []
        self.before_add = ""  # JavaScript that runs when the Buy button is pressed
        self.head_html = self.footer_html = self.home_html = ""
        self.simple_slugs = set()  # products without options
        self.responses_by_path = {}
        self.has_age_prompt = True
        self.app = Flask(__name__)
        self.app.before_request(self.handle_request)

    @property
    def paths(self):
        return [path for path, _headers in self.requests]

    def handle_request(self):
        self.requests.append((request.full_path.rstrip("?"), dict(request.headers)))
        slug = request.path.rpartition("/")[2]
        if request.path.startswith("/api/item/"):
            return "", {"Set-Cookie": f"item={slug}; Path=/"}
        if request.path in self.responses_by_path:
            return self.responses_by_path[request.path]
        if request.path == "/api/frete":
            return "PAC R$ 18,90"
        dialog = AGE_DIALOG if self.has_age_prompt and "adult" not in request.cookies else ""
        return (
            '<!doctype html><meta charset=utf-8><meta name=viewport content="width=device-width">'
            f"{self.head_html}"
            f"<header><a href=/sacola>Sacola</a></header>{self.render_content(slug)}{dialog}"
            f"{self.footer_html}"
        )

    def render_content(self, slug):
        if slug == SOLD_OUT_SLUG:
            return f"<main><h1>{PRODUCTS[slug]}</h1><p>Esgotado</p></main>"
        if slug in PRODUCTS:
            options = "" if slug in self.simple_slugs else SIZE_SELECT
            return PRODUCT_PAGE.format(
                title=PRODUCTS[slug], slug=slug, options=options, before_add=self.before_add
            )
        if slug == "sacola":
            title = PRODUCTS.get(request.cookies.get("item"))
            return CART_PAGE.format(title=title) if title else "<p>Sua sacola está vazia</p>"
        if slug == "caixa":
            return CHECKOUT_PAGE
        cards = (f"<li><a href=/{key}>{name}</a> R$ 49,90" for key, name in PRODUCTS.items())
        return f"<ul>{''.join(cards)}</ul>{self.home_html}"
