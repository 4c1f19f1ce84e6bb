"""Whole runs against the test shop, in one shared browser: a baseline, then one change."""

import pytest

from app.browser.check import BrowserCheck, run_check
from app.browser.evaluation import BrowserState
from app.browser.sandbox import RunReport
from app.browser.shopper.attempts import run_attempts
from app.browser.shopper.protocol import Device, Fault, Feature, SavedPath, Step
from app.browser.shopper.script import ShopperScript
from app.browser.shopper.tab import Tab
from app.platforms.opencart.storefront import QUICK_CHECKOUT_SCRIPT_PATH
from tests.support.servers import find_free_port

CART_DRAWER = """await fetch("/api/item" + location.pathname, {method: "POST"});
  document.body.insertAdjacentHTML("beforeend", `<aside style="position:fixed;inset:0">
    ${document.querySelector("h1").innerText} <a href=/caixa>Finalizar compra</a></aside>`);
  return;"""
MINIMUM_ORDER_CHECKOUT = """<main><h1>Sacola</h1><p>Cesta de vime</p>
  <p class=notice id=minimum>Pedido mínimo de R$ 90,00</p><form method=post action=/concluir>
  <input name=quantity value=1 onchange="minimum.remove()"><input type=email>
  <p class=frete>PAC R$ 18,90<p>Total R$ 68,80</p>
  <label><input type=radio name=pagamento>Pix</label>
  <button>Finalizar compra</button></form></main>"""
GUEST_PAGE = """<main><form><input type=email><input type=password><button>Entrar</button></form>
  <div><label><input type=radio name=account checked>Criar conta</label>
  <label><input type=radio name=account id=guest>Comprar como visitante</label>
  <button onclick="if (guest.checked) location = '/caixa'">Continuar</button></div></main>"""


@pytest.fixture
def check_shop(shop, chromium, monkeypatch):
    """Return a function that checks the shop, by default against the baseline of a healthy run."""

    def run_shopper(request, options, on_step, cancel_event):
        report = RunReport()
        report.path = run_attempts(request, lambda: chromium, report.steps.append)
        chromium.close()
        return report

    monkeypatch.setattr("app.browser.check.run_shopper", run_shopper)
    monkeypatch.setattr(Tab, "capture_screenshot", lambda tab: b"")
    shop.has_age_prompt = False

    def check(state=None, timeout_ms=60_000):
        state = state or build_baseline(shop)
        check.result, check.report = run_check(BrowserCheck(shop.url, state, timeout_ms=timeout_ms))
        return check.result.reason.name, check.result.detail.get("fault")

    return check


def build_baseline(shop):
    state = BrowserState()
    state.enter_scope(shop.url, Device.PHONE, "01310100")
    state.known_steps = list(Step)
    features = [
        (Step.PRODUCT, Feature.PRODUCT_LINKS),
        (Step.PRODUCT, Feature.PRICE),
        (Step.CART, Feature.TOTAL),
        (Step.CHECKOUT, Feature.CONTACT_FIELDS),
        (Step.CHECKOUT, Feature.TOTAL),
        (Step.CHECKOUT, Feature.NO_FAILURE_NOTICE),
    ]
    state.path = SavedPath([f"{shop.url}cesta"], has_options=True, features=features)
    return state


def run_on_page(shop, path, source):
    shop.footer_html += f"<script>if (location.pathname == '{path}') {{ {source} }}</script>"


def list_tried_products(check_shop):
    return [step.note for step in check_shop.report.steps if step.step is Step.PRODUCT]


@pytest.mark.parametrize(
    ("path", "source", "expected"),
    [
        ("/", "document.querySelector('ul').hidden = true", ("product", "missing")),
        ("/", "for (const a of document.links) a.pathname = '/gone'", ("product", "page_error")),
        ("/caixa", "location.reload()", ("checkout", "page_error")),
        ("/caixa", "total.innerText = 'Total R$ NaN'", ("checkout", "invalid_price")),
        (
            "/caixa",
            "total.outerHTML += '<p class=error>Não foi possível validar o estoque'",
            ("checkout", "rejected"),
        ),
        # The page replaces the button between the search and the hit test.
        ("/caixa", "pay.scrollIntoView = () => pay.remove()", ("pay_button", "missing")),
        (
            "/caixa",
            "pay.disabled = true; pay.before(Object.assign(document.createElement('label'),"
            " {innerHTML: '<input type=checkbox>Aceito os termos'}))",
            ("pay_button", "disabled"),
        ),
    ],
    ids=[
        "no_products",
        "dead_links",
        "reload_loop",
        "invalid_total",
        "error_notice",
        "detached_pay_button",
        "terms_and_disabled",
    ],
)
def test_break_is_down(shop, check_shop, path, source, expected):
    shop.responses_by_path["/gone"] = ("Not found", 404)
    run_on_page(shop, path, source)
    assert check_shop() == (f"browser_{expected[0]}_failed", expected[1])


def test_saved_urls_resume_no_session(shop, check_shop):
    session_id, state = "dqg40ueqh8e0e3q4fbfcarvs7m", BrowserState()
    shop.footer_html = f"""<script>document.cookie = "sid={session_id}"; document.cookie = "l=pt";
      for (const link of document.links) link.search = "sid={session_id}&l=pt";
      history.replaceState(null, "", "?sid={session_id}")</script>"""
    assert check_shop(state)[0] == "browser_can_buy"
    assert state.path.product_urls == [f"{shop.url}cesta?l=pt"]
    assert state.path.cart_url == f"{shop.url}sacola"


def test_login_form_that_loses_its_button_is_down(shop, check_shop):
    form, state = "<form><input type=email><input type=password>", BrowserState()
    shop.responses_by_path["/caixa"] = f"{form}<button>Entrar</button>"
    assert check_shop(state) == ("known_steps_passed", "login_required")
    shop.responses_by_path["/caixa"] = form
    assert check_shop(state) == ("browser_checkout_failed", "no_submit_button")


def test_buy_button_that_hangs_after_relabelling_is_unresponsive(shop, check_shop):
    shop.before_add = "buy.innerText = 'Adicionando...'; return;"
    assert check_shop() == ("browser_add_to_cart_failed", "unresponsive")
    assert list_tried_products(check_shop) == ["Cesta de vime", "Toalha de linho"]


@pytest.mark.parametrize(
    ("simple_slugs", "expected"),
    [({"toalha"}, "browser_product_failed"), (set(), "browser_can_buy")],
    ids=["only_simple_products_work", "another_variable_product_works"],
)
def test_broken_variable_product(shop, check_shop, simple_slugs, expected):
    shop.simple_slugs, shop.responses_by_path["/cesta"] = simple_slugs, ("Error", 500)
    assert check_shop()[0] == expected
    assert check_shop.result.detail.get("only_options", False) == bool(simple_slugs)


def test_withdrawn_variable_product_is_replaced_by_a_simple_one(shop, check_shop):
    shop.simple_slugs, shop.responses_by_path["/cesta"] = {"toalha"}, ("Not found", 404)
    assert check_shop(state := build_baseline(shop))[0] == "browser_can_buy"
    assert (state.path.product_urls, state.path.has_options) == ([f"{shop.url}toalha"], False)


@pytest.mark.parametrize(
    ("path", "response", "expected"),
    [
        ("/api/cart", ("", 429), ("partly_tested", "rate_limited")),
        ("/api/cart", ("<h1>Forbidden</h1>", 403), ("partly_tested", "bot_blocked")),
        ("/api/cart", ({"code": "nonce"}, 403), ("browser_add_to_cart_failed", "request_failed")),
        ("/api/order", ("", 200), ("partly_tested", "unsafe")),
    ],
    ids=["rate_limit", "firewall", "stale_nonce", "blocklist"],
)
def test_rejected_cart_request(shop, check_shop, path, response, expected):
    shop.responses_by_path[path] = response
    shop.before_add = f'await fetch("{path}", {{method: "POST"}}).catch(() => 0); return;'
    assert check_shop() == expected


@pytest.mark.parametrize(
    ("notice", "expected"),
    [
        ("", ("partly_tested", "unsafe")),
        ("Nenhuma forma de pagamento", ("browser_payment_failed", "rejected")),
    ],
    ids=["no_notice", "no_payment_notice"],
)
def test_checkout_that_fails_after_a_blocked_write(shop, check_shop, notice, expected):
    shop.responses_by_path["/caixa"] = (
        f"<main><input name=email><input name=nome><input name=cpf><p>Total R$ 68,80<p>{notice}"
        "<script>fetch('/api/order', {method: 'POST'})</script>"
    )
    assert check_shop() == expected


def test_unreachable_script_host_explains_a_fault_unless_the_shop_has_worked_without_it(
    shop, check_shop
):
    host, state = f"127.0.0.1:{find_free_port()}", build_baseline(shop)
    shop.head_html, shop.before_add = f"<script src=//{host}/a.js></script>", "return;"
    assert check_shop(state) == ("partly_tested", "host_unreachable")
    assert state.path.harmless_errors == []
    shop.before_add = ""
    assert check_shop(state)[0] == "browser_can_buy"
    shop.before_add = "return;"
    assert check_shop(state) == ("browser_add_to_cart_failed", "unresponsive")


def test_first_run_looks_for_a_product_that_needs_shipping_and_notices_when_none_does(
    shop, check_shop
):
    run_on_page(shop, "/sacola", "if (document.cookie.includes('cesta')) freight.remove()")
    assert check_shop(state := BrowserState())[0] == "browser_can_buy"
    assert state.path.product_urls == [f"{shop.url}toalha"]
    assert set(build_baseline(shop).path.features) <= set(state.path.features)
    run_on_page(shop, "/sacola", "window.freight?.remove()")
    assert check_shop(state) == ("browser_shipping_failed", "missing")


def test_cart_drawer_and_checkout_on_another_host(shop, check_shop, serve):
    shop.before_add = CART_DRAWER.replace("/caixa", f"{serve(shop.app)}/caixa")
    run_on_page(shop, "/caixa", "total.innerHTML += '<p class=frete>PAC R$ 18,90'")
    assert check_shop()[0] == "browser_can_buy"
    assert check_shop.result.detail["steps"] == list(Step)
    assert "/sacola" not in shop.paths


def test_contact_form_in_the_cart_guest_page_and_terms_are_passed(shop, check_shop):
    fields = "<form><input name=nome><input name=email><input name=telefone></form>"
    run_on_page(shop, "/sacola", f"total.innerHTML += '{fields}'; onward.href = '/entrar'")
    shop.responses_by_path["/entrar"] = GUEST_PAGE
    terms = "<label><input type=checkbox onchange=pay.disabled=false>Aceito os termos</label>"
    run_on_page(shop, "/caixa", f"pay.disabled = true; total.innerHTML += '{terms}'")
    assert check_shop()[0] == "browser_can_buy"
    assert check_shop.result.detail["steps"] == list(Step)


def test_announcement_analytics_callback_and_second_checkout_step_raise_no_alarm(shop, check_shop):
    shop.head_html = "<p class=alert-danger>Retirada indisponível no feriado</p>"
    shop.before_add = "await new Promise((eventCallback) => dataLayer = [{eventCallback}]);"
    run_on_page(shop, "/caixa", "pay.hidden = true; total.innerHTML += '<button>Próximo</button>'")
    assert check_shop()[0] == "browser_can_buy"
    assert check_shop.result.detail["steps"] == list(Step)[:-1]


def test_minimum_order_on_a_one_page_checkout_submits_no_order(shop, check_shop):
    shop.responses_by_path["/sacola"] = MINIMUM_ORDER_CHECKOUT
    assert check_shop()[0] == "browser_can_buy"
    assert "/concluir" not in shop.paths


def test_captcha_is_not_an_outage(shop, check_shop):
    shop.responses_by_path["/sacola"] = "<div class=g-recaptcha>Não sou um robô</div>"
    assert check_shop()[0] == "blocked"
    assert check_shop.report.steps[-1].fault is Fault.CAPTCHA


def test_redirect_to_a_renamed_checkout_that_creates_drafts_is_blocked(shop, check_shop):
    shop.head_html = '<meta name=generator content="WooCommerce 9.8.0">'
    shop.before_add = 'location = "/caixa"; return;'
    assert check_shop() == ("partly_tested", "unsafe")
    assert "/caixa" not in shop.paths


@pytest.mark.parametrize(
    "form", ["<input type=email>", "<input type=password>", "<p>Aguarde<script src=/x.js></script>"]
)
def test_checkout_of_an_extension_is_opened_only_once(shop, check_shop, form):
    shop.head_html, state = "<!-- catalog/view/ -->", build_baseline(shop)
    shop.responses_by_path[f"/{QUICK_CHECKOUT_SCRIPT_PATH}"] = ("", 404)
    shop.responses_by_path["/checkout"] = f"{form}{shop.head_html}"
    run_on_page(shop, "/sacola", "onward.href = '/checkout'")
    assert check_shop(state) == check_shop(state) == ("partly_tested", "unsafe")
    assert shop.paths.count("/checkout") == 1
    state.enter_scope(shop.url, Device.DESKTOP, "20040002")
    assert state.path.has_replaced_checkout


def test_hidden_cart_link_is_down_unless_a_menu_shows_it(shop, check_shop):
    state = build_baseline(shop)
    state.path.features.append((Step.CART, Feature.CART_LINK))
    shop.before_add = 'await fetch("/api/item" + location.pathname, {method: "POST"}); return;'
    shop.footer_html = "<script>(link = document.links[0]).hidden = true</script>"
    assert check_shop(state) == ("browser_cart_failed", "hidden")
    shop.footer_html += (
        "<nav><button style='position:fixed;top:0;right:0'>Menu</button></nav>"
        "<button style='position:fixed;top:0;right:0;width:90px;height:40px'"
        " onclick='link.hidden = false'>☰</button>"
    )
    assert check_shop(state)[0] == "browser_can_buy"


def test_product_with_a_required_field_is_skipped(shop, check_shop):
    shop.before_add = "return;"
    shop.footer_html = """<script>
    window.buy?.insertAdjacentHTML("beforebegin", "<input name=gravar required>")</script>"""
    assert check_shop() == ("partly_tested", "no_suitable_product")


def test_failure_after_a_starved_timeout_is_not_an_outage(shop, check_shop, monkeypatch):
    run_steps = ShopperScript.run_steps

    def run_starved_steps(script):
        script._tab.is_starved = True
        run_steps(script)

    monkeypatch.setattr(ShopperScript, "run_steps", run_starved_steps)
    shop.responses_by_path["/"] = ""
    assert check_shop() == ("partly_tested", Fault.OVERLOADED)
