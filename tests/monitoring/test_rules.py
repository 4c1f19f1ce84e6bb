import pytest
from hypothesis import given
from hypothesis import strategies as st

from app.core.http.probe_types import ProbeResponse
from app.core.text import fold_text
from app.monitoring.rules.keywords import search_source, search_tree
from app.monitoring.rules.responses import detect_page_error
from app.monitoring.rules.text import extract_visible_text, parse_page

URL = "https://shop.example/"
PRODUCTS = '<li><a href="/p">Café especial, torra média, pacote de 250 g</a> R$ 39,90</li>' * 400


def build_response(body, status=200, url=URL, **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    body = body if isinstance(body, bytes) else body.encode()
    return ProbeResponse(url=url, status=status, body=body, headers=headers)


def build_html(body, title="Loja", head=""):
    return f"<html><head><title>{title}</title>{head}</head><body>{body}</body></html>"


def has_visible_keyword(page, keyword):
    """Return the parser's result, and assert that the byte searches do not contradict it."""
    is_visible = search_tree(page, keyword)
    assert search_source(page, keyword) in (is_visible, None)
    return is_visible


def detect_reason_name(*args, **kwargs):
    result = detect_page_error(build_response(*args, **kwargs), URL)
    return result and result.reason.name


FATAL = "<br />\n<b>Fatal error</b>:  Uncaught Error: x in <b>/a.php</b> on line <b>7</b><br />\n"
BROKEN = [
    ("maintenance", build_html("<h1>Estamos em manuten&ccedil;&atilde;o</h1><p>Volte mais tarde.")),
    ("maintenance", build_html("Briefly unavailable for scheduled maintenance. Check back soon.")),
    ("maintenance", f'<body class="home elementor-maintenance-mode">{PRODUCTS}'),
    ("coming_soon", build_html("<h2>Em breve!</h2>", head=f"<style>{'a{top:0}' * 9000}</style>")),
    ("coming_soon", build_html(PRODUCTS, head="<meta name='woo-coming-soon-page' content='yes'>")),
    (
        "password_page",
        build_html('<form><input name="form_type" value="storefront_password"></form>'),
    ),
    ("password_page", build_html('<section class="section-password"><input type="password">')),
    ("suspended", build_html("This Account has been suspended.", "Account Suspended")),
    ("suspended", build_html("<h1>Hospedagem suspensa</h1>")),
    ("parked", build_html("<p>This domain is for sale!</p>", "shop.example")),
    ("parked", '<script>window.onload=function(){window.location.href="/lander"}</script>'),
    ("default_page", build_html("<h1>Welcome to nginx!</h1>", "Welcome to nginx!")),
    ("default_page", build_html(PRODUCTS, "Apache2 Ubuntu Default Page: It works")),
    ("default_page", build_html(PRODUCTS, "Index of /")),
    ("code_error", f"<body>{PRODUCTS}{FATAL}"),
    (
        "code_error",
        f'<body>{PRODUCTS}<div class="wp-die-message"><p>Há um erro crítico no seu site',
    ),
    ("code_error", "<?php require 'wp-blog-header.php';"),
    ("code_error", build_html(f"{PRODUCTS}<p>[woocommerce_checkout]</p>")),
    ("database_error", build_html("<h1>Erro ao estabelecer uma conexão com o banco de dados</h1>")),
    ("empty_page", " \n"),
    ("empty_page", build_html("<div></div>")),
    ("soft_404", build_html(PRODUCTS, "Página não encontrada - Loja")),
    ("soft_404", build_html(f"<h1>Produto não encontrado</h1>{PRODUCTS}")),
    ("suspended", build_html("<h1>Este site encontra-se temporariamente suspenso</h1>")),
    ("suspended", build_html("<h1>The domain was automatically disabled</h1>")),
    ("parked", build_html(PRODUCTS, "Parked Domain name on Example DNS")),
    ("default_page", build_html(PRODUCTS, "Examplehost Default Page")),
    (
        "blocked",
        build_html("<p>Aguarde", "One moment, please...", f"<style>{'a{top:0}' * 9000}</style>"),
    ),
    ("blocked", build_html("<p>Estamos verificando seu navegador antes de continuar.")),
    ("blocked", build_html("<p>Hold the button to confirm you’re human")),
    ("blocked", build_html('<form><div class="g-recaptcha"></div></form>')),
    ("blocked", '<script src="/static/challenge.js"></script>'),
    ("blocked", build_html("", "One moment, please...")),
    ("blocked", build_html('<script id="anubis_challenge"></script>')),
]
HEALTHY = [
    build_html("ok"),
    build_html('<div id="root"></div><script src="/app.js"></script><script src="/recaptcha.js">'),
    build_html(f"<h1>Camiseta Não sou um robô</h1>{PRODUCTS}", "Security check"),
    build_html('<div id="root"></div><script src="/app.js"></script>'),
    build_html(f"<h1>Kit de manutenção para bicicleta</h1>{PRODUCTS}", "Kit de manutenção"),
    build_html("<h1>Kit de manutenção</h1><p>Novas cores em breve.</p><button>Comprar</button>"),
    build_html(f"<h1>Em breve</h1>{PRODUCTS}", "Em breve | Loja"),
    build_html("<h1>Peugeot 404 em miniatura</h1>", "Peugeot 404 em miniatura"),
    build_html(f"{PRODUCTS}<p>Fatal error: x in a.php on line 3 is what you may see.</p>"),
    build_html(f"{PRODUCTS}<footer>Nosso site em manutenção dia 5</footer>"),
    build_html('<p>Loja</p><script>t={e:"Página não encontrada",p:"storefront_password"}</script>'),
    build_html(
        '<p>Loja</p><div class="g-recaptcha"></div><script src="/cdn-cgi/challenge-platform/a">'
    ),
    build_html(
        f"{PRODUCTS}<style>.section-password{{top:0}} .elementor-maintenance-mode{{}}</style>"
    ),
]


@pytest.mark.parametrize(("name", "body"), BROKEN, ids=[name for name, _ in BROKEN])
def test_it_sees_through_a_200(name, body):
    assert detect_reason_name(body) == name


@pytest.mark.parametrize("body", HEALTHY, ids=range(len(HEALTHY)))
def test_it_leaves_alone_a_healthy_page_with_such_words(body):
    assert detect_reason_name(body, server="cloudflare") is None


def test_it_names_what_a_status_means():
    assert (
        detect_reason_name(build_html("Error establishing a database connection"), 500)
        == "database_error"
    )
    assert detect_reason_name("", 502) == "server_error"
    assert (
        detect_reason_name(build_html("Web server is down"), 521, server="cloudflare")
        == "server_error"
    )
    assert detect_reason_name(build_html("<h1>Not found</h1>"), 404) == "not_found"
    assert detect_reason_name("Forbidden", 403) == "rejected"
    assert detect_reason_name("Sorry, you have been blocked", 403) == "blocked"
    assert detect_reason_name("", 202, x_amzn_waf_action="challenge") == "blocked"
    assert detect_reason_name("", 429) == "rate_limited"
    assert detect_reason_name("", 204) is None


@pytest.mark.parametrize(
    ("body", "server", "content_type", "expected"),
    [
        ("error code: 1009", "cloudflare", "text/plain", "blocked"),
        ("", "cloudflare", "text/html", "blocked"),
        ("<p>Acesso bloqueado pelo firewall", "nginx", "text/html", "blocked"),
        ('<script src="/a.js"></script>', "nginx", "text/html", "blocked"),
        ("<h1>403 Forbidden</h1><script></script>", "cloudflare", "text/html", "rejected"),
        (
            "Zugriff verweigert<script></script><a href=//waf.example>?</a>",
            "",
            "text/html",
            "blocked",
        ),
        ("<h1>Conta suspensa</h1><script></script>", "cloudflare", "text/html", "suspended"),
        ("Access denied.", "cloudflare", "text/html", "rejected"),
        ('{"error": "key blocked"}', "cloudflare", "application/json", "rejected"),
    ],
)
def test_a_firewall_block_differs_from_the_origins_403(body, server, content_type, expected):
    assert detect_reason_name(body, 403, server=server, content_type=content_type) == expected


@pytest.mark.parametrize(
    ("keyword", "body"),
    [
        ("Comprar", '<input class="a" type="submit" value="Comprar agora">'),
        ("Comprar", "<INPUT VALUE=Comprar TYPE=BUTTON>"),
        ("pau d'arco", "Pau d&#8217;arco"),
        ("pau d’arco", "Pau d'arco"),
        ('tv 32" - 4x4...', "TV 32&#8243; &#8211; 4&#215;4&#8230;"),
        ("frete grátis", 'Frete <b class="a">grá&shy;tis</b>'),
    ],
)
def test_a_keyword_matches_button_labels_and_typography(keyword, body):
    assert has_visible_keyword(build_response(build_html(body)), keyword)


def test_it_notices_where_a_redirect_led():
    assert detect_reason_name(build_html(PRODUCTS), url=f"{URL}password") == "password_page"
    assert (
        detect_reason_name(build_html(PRODUCTS), url=f"{URL}wp-admin/install.php") == "default_page"
    )
    assert detect_reason_name(build_html(PRODUCTS), url=f"{URL}pt-br/") is None


@pytest.mark.parametrize(
    "page",
    [
        build_response(
            "<p>PROMOÇÃO do dia".encode("latin-1"), content_type="text/html; charset=iso-8859-1"
        ),
        build_response('<meta charset="iso-8859-1"><p>Promoção do dia'.encode("latin-1")),
        build_response("<p>Promo&ccedil;&atilde;o&nbsp;do&#32;dia"),
        build_response("<p><b>Pro</b>moção<br>do\n   <i>dia</i>"),
        build_response("<script>x='promoção do dia'</script><p>promoção do dia"),
    ],
)
def test_it_finds_a_keyword_as_a_shopper_would(page):
    assert has_visible_keyword(page, "promoção do dia")


@pytest.mark.parametrize(
    "body",
    [
        "<script>t = '<b>Comprar</b>'</script>",
        "<SCRIPT type=module>'Comprar'</SCRIPT>",
        "<template><script></script><b>Comprar</b></template>",
        "<!-- <b>Comprar</b> -->",
        '<a title="a > Comprar">x</a>',
        '<a data-tip="<b>Comprar</b>">x</a>',
        "<a data-tip='<b>Comprar</b>'>x</a>",
        "<a data-tip=\"<b class='x'>Comprar</b>\">x</a>",
        "<template><template></template>Comprar</template>",
    ],
)
def test_it_ignores_a_keyword_that_no_shopper_sees(body):
    assert not has_visible_keyword(build_response(build_html(body)), "Comprar")


PIECES = [
    *("<script>", "</script>", "<style>", "</style>", "<!--", "-->", "<template>", "</template>"),
    *("<p>", "</p>", '<a href="x">', '<img alt="Pix">', "Pix", " a ", "1 > 0"),
    *('<input type="submit" value="Pix">', '<input type="hidden" value="Pix">'),
    '<input type="submit" name="Pix" value="a">',
    *("PÍX", "p&iacute;x", "P", "ix"),
]


@given(st.lists(st.sampled_from(PIECES), max_size=10))
def test_the_shortcut_agrees_with_the_parser(pieces):
    page = build_response("<body>" + "".join(pieces))
    assert has_visible_keyword(page, "Pix") == (
        "pix" in fold_text(extract_visible_text(parse_page(page))).replace(" ", "")
    )


def test_a_spelling_that_served_once_must_still_be_seen():
    assert has_visible_keyword(build_response(build_html("<p>PROMOÇÃO")), "promocao")
    assert not has_visible_keyword(build_response(build_html("<!-- PROMOÇÃO -->")), "promocao")
    assert has_visible_keyword(
        build_response(build_html("<!-- PROMOÇÃO --><p>Promo&ccedil;&atilde;o")), "promocao"
    )


@given(st.binary(max_size=300), st.sampled_from([200, 403, 500]))
def test_it_classifies_any_bytes(body, status):
    assert status == 200 or detect_page_error(build_response(body, status))
    assert detect_page_error(build_response(body + FATAL.encode(), status))


@pytest.mark.parametrize(
    ("template", "is_visible"),
    [("<p>{}</p>", True), ("<script>'{}'</script>", False), ("<!-- {} -->", False)],
)
def test_it_finds_a_keyword_split_by_any_tags_without_a_full_parse(template, is_visible):
    markup = template.format("Frete <ins><mark>grátis</mark></ins> hoje")
    page = ProbeResponse(url="https://loja.example/split", status=200, body=markup.encode())
    assert has_visible_keyword(page, "frete gratis hoje") is is_visible
    assert search_source(page, "frete gratis hoje") is (is_visible or None)
