"""Invented shop pages on nginx, over HTTP and HTTPS, different on every request."""

import gzip
import json
import random
import socket
from contextlib import contextmanager

import certifi
import trustme

from tests.support.servers import Nginx, find_free_port

KEYWORD = "Adicionar ao carrinho"
WORDS = [
    "café",
    "especial",
    "torra",
    "média",
    "grãos",
    "moído",
    "caneca",
    "cerâmica",
    "coador",
    "promoção",
    "frete",
    "grátis",
]
DIRECTIVES = """
listen 127.0.0.1:{port} ssl backlog=4096;
ssl_certificate site.pem; ssl_certificate_key site.pem; ssl_protocols TLSv1.2 TLSv1.3;
ssl_session_cache off; ssl_session_tickets off; keepalive_timeout 0; charset utf-8;
location = /page.html {{ sub_filter REQUEST_ID $request_id; }}
location /product {{ sub_filter REQUEST_ID $request_id; }}
location /wp-json/ {{ default_type application/json; try_files /catalog.json =404; }}
location = /drip.html {{ limit_rate 200; try_files /page.html =404; }}
location = /status {{ stub_status; }}
location = /missing {{ return 404; }}
location = /large.html {{ gzip_static always; }}
"""


def build_store_page(kilobytes):
    """A fifth is styles and scripts, and the keyword comes after every product."""
    rng = random.Random(kilobytes)

    def draw_words(count):
        return " ".join(rng.choices(WORDS, k=count))

    styles = "".join(f".c{n}{{margin:{n % 9}px;color:#{n:06x}}}" for n in range(kilobytes * 3))
    script = "".join(f'track({n}, "{draw_words(3)}");' for n in range(kilobytes * 3))
    html = (
        '<!doctype html><html lang="pt-BR"><head><meta name="request" content="REQUEST_ID">'
        f"<title>Loja inventada</title><style>{styles}</style><script>{script}</script></head>"
        "<body><h1>Cafés especiais</h1><ul>"
    )
    while len(html.encode()) < kilobytes * 1000:
        n = rng.randrange(10**6)
        html += (
            f'<li class="product"><a href="/p/{n}"><img src="/i/{n}.jpg" alt="{draw_words(2)}"></a>'
            f"<h2>{draw_words(3)}</h2>"
            f'<p>{draw_words(18)}</p><span class="price">R$ {n % 300},90</span></li>'
        )
    return f"{html}</ul><button>{KEYWORD}</button></body></html>".encode()


def build_product_page(kilobytes):
    """A themed page: a large menu precedes the product, and related products follow it."""
    menu = "".join(
        f'<li class="menu-item item-{n}"><a href="/c/{n}"><span>{WORDS[n % 12]}</span></a></li>'
        for n in range(kilobytes * 2)
    )
    offer = {"price": "39.90", "priceCurrency": "BRL", "availability": "InStock"}
    metadata = json.dumps({"@type": "Product", "name": "Cafés especiais", "offers": offer})
    sizes = "".join(f"<option>{grams} g</option>" for grams in (250, 500, 1000))
    product = (
        f'<nav><ul>{menu}</ul></nav><script type="application/ld+json">{metadata}</script>'
        '<main><div class="summary"><h1 class="product-title">Cafés especiais</h1>'
        '<div class="rating"><span class="stars">4,8</span><a href="#r">31 avaliações</a></div>'
        '<p class="price"><del><span>R$</span> 49,90</del> <ins><span>R$</span> 39,90</ins></p>'
        f'<p class="installments">3x de R$ 13,30 sem juros</p><p>{" ".join(WORDS * 5)}</p>'
        f'<form action="/carrinho"><select name="peso">{sizes}</select><input name="quantity">'
        f"<button>{KEYWORD}</button></form></div></main><h2>Produtos relacionados</h2>"
    ).encode()
    page = build_store_page(kilobytes - len(product) // 1000)
    return page.replace(b"Loja inventada", "Cafés especiais".encode()).replace(
        "<h1>Cafés especiais</h1>".encode(), product
    )


def build_token_page(kilobytes):
    """The product page, with the value that differs per request in its form instead of its head."""
    page = build_product_page(kilobytes).replace(b"REQUEST_ID", b"")
    return page.replace(b"</form>", b'<input type="hidden" name="token" value="REQUEST_ID"></form>')


def build_woocommerce_page(kilobytes):
    body_tag = b'<body class="single-product postid-7 woocommerce-no-js">'
    return build_token_page(kilobytes).replace(b"<body>", body_tag)


def build_woocommerce_catalog(permalink):
    """The Store API's response for the product of `build_woocommerce_page`."""
    item = {
        "id": 7,
        "name": "Cafés especiais",
        "permalink": permalink,
        "description": " ".join(WORDS * 50),
        "prices": {"price": "3990", "currency_code": "BRL"},
        "is_purchasable": True,
        "is_in_stock": True,
    }
    return json.dumps([item]).encode()


@contextmanager
def serve_store(key_type=trustme.KeyType.ECDSA):
    """Yield nginx with `url`, `secure_url`, `hanging_url` (never responds) and `ca_bundle`."""
    with Nginx() as nginx, socket.create_server(("127.0.0.1", 0), backlog=4096) as mute:
        root, port = trustme.CA(key_type=key_type), find_free_port()
        # Real RSA chains have an intermediate certificate.
        issuer = root.create_child_ca(key_type) if key_type is trustme.KeyType.RSA else root
        certificate = issuer.issue_cert(
            "127.0.0.1", key_type=key_type
        ).private_key_and_cert_chain_pem
        certificate.write_to_path(nginx.directory / "site.pem")
        nginx.ca_bundle = nginx.directory / "bundle.pem"
        nginx.ca_bundle.write_bytes(certifi.contents().encode() + root.cert_pem.bytes())
        nginx.ca_alone = nginx.directory / "ca.pem"
        root.cert_pem.write_to_path(nginx.ca_alone)
        (nginx.directory / "page.html").write_bytes(build_store_page(50))
        (nginx.directory / "product.html").write_bytes(build_product_page(300))
        (nginx.directory / "product-token.html").write_bytes(build_token_page(300))
        (nginx.directory / "large.html.gz").write_bytes(gzip.compress(build_store_page(500)))
        nginx.secure_url = f"https://127.0.0.1:{port}"
        (nginx.directory / "product-woocommerce.html").write_bytes(build_woocommerce_page(300))
        (nginx.directory / "catalog.json").write_bytes(
            build_woocommerce_catalog(f"{nginx.secure_url}/product-woocommerce.html")
        )
        nginx.hanging_url = f"http://127.0.0.1:{mute.getsockname()[1]}"
        nginx.start(DIRECTIVES.format(port=port))
        yield nginx


def add_monitors(api, store_id, url, number, **settings):
    defaults = {} if "kind" in settings else {"kind": "page", "keyword": KEYWORD}
    monitor = {"storeId": store_id, "url": url} | defaults | settings
    for done in range(0, number, 1000):
        api.post("/monitors", json=[monitor] * min(1000, number - done)).raise_for_status()
