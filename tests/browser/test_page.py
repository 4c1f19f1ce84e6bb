"""The rules of `page.js` and `Tab`, on many small pages in one tab."""

import itertools
import threading

import pytest

from app.browser.check import list_extension_rules
from app.browser.shopper import tab as tab_module
from app.browser.shopper.protocol import ControlHints, Destination, Device, RunRequest, SavedPath
from app.browser.shopper.tab import Control, SchedulerTimes, StepError, Tab
from app.platforms.opencart.storefront import QUICK_CHECKOUT_SCRIPT_PATH

BUY_BUTTON = "<button id=buy style='{}'>Comprar</button>"
OVERLAY = "<div id=popup style='position:fixed;inset:0;background:#fff'>{}</div>"
CLOSE_HANDLER = "onclick='popup.remove()'"
DISABLED_PAY_BUTTON = "<button disabled style='pointer-events:none'>Confirm order</button>"
EMPTY_STATE_LIST = "<select name=estado required><option value=''>Escolha</select>"
SPACER = "<div style='height:3000px'></div>"


@pytest.fixture
def tab(chromium, shop):
    request = RunRequest(
        url=shop.url,
        device=Device.PHONE,
        destination=Destination("01310100", "SP", "São Paulo"),
        user_agent_token="test",
        timeout_ms=60_000,
        path=SavedPath(),
        known_steps=[],
        hints=ControlHints(buy_buttons=[".platform-button"]),
        extension_rules=list_extension_rules(),
    )
    return Tab(chromium, request)


@pytest.fixture
def open_page(tab, shop):
    def open_html(html):
        head = '<!doctype html><meta name=viewport content="width=device-width">'
        shop.responses_by_path["/page"] = f"{head}<main><h1>Vaso</h1>{html}</main>"
        tab.open_url(f"{shop.url}page")

    return open_html


def get_fault(function, *args):
    try:
        function(*args)
    except StepError as error:
        return error.fault
    return None


def test_buy_button_is_reachable_or_has_the_fault_that_a_customer_meets(tab, open_page):
    button = BUY_BUTTON.format("")
    expected_by_html = {
        BUY_BUTTON.format("opacity:.02"): "hidden",
        BUY_BUTTON.format("position:absolute;left:-9999px"): "hidden",
        BUY_BUTTON.format("position:absolute;left:9999px"): "hidden",
        BUY_BUTTON.format("width:4px;height:4px;padding:0;overflow:hidden"): "hidden",
        BUY_BUTTON.format("color:#fff;background:#fff"): "hidden",
        BUY_BUTTON.format("pointer-events:none"): "disabled",
        f"<style>body{{overflow:hidden}}</style>{SPACER}{button}": "scroll_locked",
        button + OVERLAY.format("Assine <input type=email><button>Enviar</button>"): "covered",
        button + OVERLAY.format("Seu CEP <input name=cep>"): "login_required",
        f"<style>body{{overflow-x:hidden}}</style>{SPACER}{button}": None,
        button + OVERLAY.format(f"<button {CLOSE_HANDLER}>Capital</button><button>Interior"): None,
        button + OVERLAY.format(f"<input type=email><span {CLOSE_HANDLER}>Agora não</span>"): None,
        "<button class=platform-button>Lo quiero</button>": None,
        f"<div><template shadowrootmode=open>{button}</template></div>": None,
    }
    faults = {}
    for html in expected_by_html:
        open_page(html)
        faults[html] = get_fault(tab.reveal_control, tab.find_control("findBuyButtons"))
    assert faults == expected_by_html


def test_features(tab, open_page, shop):
    shop.responses_by_path["/gone.css"] = ("", 404)
    font = "<style>body{font-family:sans-serif}</style>"
    expected_by_case = {
        ("styles", f"{font}<link rel=stylesheet href=/gone.css>"): True,
        ("styles", "<style>body{margin:0}</style><link rel=stylesheet href=/gone.css>"): False,
        ("price", "<p>NAN Supreme 800 g</p><p>49,90 R$</p>"): True,
        ("price", "<p>R$ 0,00</p>"): False,
        ("price", "<p>R$ undefined</p><p>Frete grátis acima de R$ 200</p>"): False,
        ("total", "<table><tr><th>Valor a pagar<td><b>R$</b> 68,80</table>"): True,
        ("total", "<table><tr><th>Subtotal<td>R$ 49,90<tr><th>Total<td>R$ 0,00</table>"): False,
        ("total", "<table><tr><th>Payment Due<td>$25.00</table>"): True,
        ("uncovered_pay_button", DISABLED_PAY_BUTTON): True,
        ("uncovered_pay_button", DISABLED_PAY_BUTTON + OVERLAY.format("")): False,
        ("contact_fields", "<input type=email><input name=endereco readonly>"): True,
        ("contact_fields", "<input type=email hidden><input name=nome>"): False,
        ("contact_fields", "<fieldset disabled><input type=email></fieldset>"): False,
        ("contact_fields", f"<input type=email>{EMPTY_STATE_LIST}"): False,
        (
            "contact_fields",
            f"<input type=email><select name=pais></select>{EMPTY_STATE_LIST}",
        ): True,
        ("submit_button", "<form><input type=email><button>Ir para a entrega</button>"): True,
        ("submit_button", "<form><input type=email><button hidden>Continuar</button>"): False,
        ("submit_button", "<form><input type=email></form><form><button>Aplicar cupom"): False,
        ("submit_button", "<input type=email><label>Li os <a role=button>termos</a>"): False,
    }
    results = {}
    for feature, html in expected_by_case:
        open_page(html)
        results[feature, html] = tab.query_page(bool, "hasFeature", feature, "checkout")
    assert results == expected_by_case


def test_swatches_radios_and_drawn_selects_are_options(tab, open_page):
    open_page(
        "<div><select hidden><option value=''>Escolha<option>A<option>B</select>"
        "<span class=select2>Escolha</span></div>"
        "<p><label><input type=radio name=cor>Azul</label></p>"
        "<ul class=swatches><li data-value=p class=disabled>P"
        "<li data-value=m onclick='buy.disabled = false'>M</ul><button id=buy disabled>Comprar"
    )
    assert tab.query_page(list[int], "countOptionChoices") == [2, 1, 1]
    tab.press_control(tab.find_control("chooseOption", 2, 0))
    assert tab.wait_until(lambda: not tab.find_control("findBuyButtons").disabled)


def test_cart_link_may_be_an_icon_that_leads_to_the_checkout(tab, open_page):
    open_page(
        "</main><nav><a href=/checkout><i class=fa-shopping-basket></i> 1</a>"
        "<a href=/bolsas class=menu-bag>Bolsas</a><a href=/conta><i class=fa-user></i> 2</a></nav>"
    )
    assert [link.label for link in tab.query_page(list[Control], "findCartLinks")] == ["1"]


def test_registration_page_is_a_login_wall_and_not_a_checkout(tab, open_page):
    fields = "<input name=nome><input name=cpf><input type=email><input type=password>"
    for html, expected in (
        ("<h1>Create Account</h1>", True),
        ("<h1>Entre ou cadastre-se</h1>", True),
        ("<h1>Seus dados</h1>", False),
        ("<h1>Cadastro</h1><label><input type=radio name=pagamento>Pix</label>", False),
    ):
        open_page(html + fields)
        checkout = tab.query_page(dict, "getCheckout")
        assert (checkout["needs_login"], checkout["is_open"]) == (expected, not expected)


def test_shipping_estimator_made_of_selects(tab, open_page):
    open_page(
        "<form><select name='country_zones[]'><option>-<option>São Paulo</select>"
        "<select name=calc_country class=country_to_state><option>-<option value=BR>Brazil</select>"
        "<input name=postcode><button>Estimate</button>"
        "<select name=shippings><option>Escolha<option>PAC - R$ 18,90</select></form>"
    )
    assert tab.query_page(bool, "chooseRegion", "country", ["BR"])
    assert tab.query_page(bool, "chooseRegion", "state", ["São Paulo"])
    assert tab.find_control("findQuoteButtons").label == "Estimate"
    assert tab.query_page(dict, "getQuote")["rate"] == "PAC - R$ 18,90"


@pytest.mark.parametrize(
    "handler", ["", "onmousedown='return false'"], ids=["double_tap", "no_focus"]
)
def test_text_goes_into_its_field_when_the_tap_leaves_the_caret_elsewhere(tab, open_page, handler):
    """Each field is scrolled to the same point, so two quick taps count as a double tap."""
    open_page(
        f"{SPACER}<form><input name=city>"
        f"<p><input name=cep {handler} oninput='location.hash = value'>{SPACER}"
    )
    tab.fill_control(tab.find_control("findCityFields"), "São Paulo")
    tab.fill_control(tab.find_control("findPostcodeFields"), "01310100")
    assert tab.wait_until(lambda: tab.url.endswith("#01310100"))


def test_order_button_with_any_label_is_never_pressed(tab, open_page):
    open_page("<form><label><input type=radio name=payment>Pix</label><button>Garantir o meu")
    assert get_fault(tab.press_control, tab.find_control("findPayButtons")) == "unsafe"


def test_it_stops_before_an_opencart_checkout_that_may_be_an_extension(tab, open_page, shop):
    for directory, script_status, expected in (
        ("theme/default/stylesheet", 404, True),
        ("stylesheet/onepagecheckout", 404, True),
        ("stylesheet", 200, True),
        ("stylesheet", 403, True),
        ("stylesheet", 404, False),
    ):
        shop.responses_by_path[f"/{QUICK_CHECKOUT_SCRIPT_PATH}"] = ("", script_status)
        open_page(f"<p data-style=catalog/view/{directory}/a.css>")
        assert tab.query_page(bool, "canCheckoutCreateDraft") == expected


def test_downloads_and_file_urls_are_rejected(tab, chromium, shop, tmp_path):
    shop.responses_by_path["/file"] = ("data", {"Content-Disposition": "attachment"})
    handle_event, states = chromium.on_event, []

    def record_download(method, params):
        states.extend([params["state"]] if method == "Page.downloadProgress" else [])
        handle_event(method, params)

    chromium.on_event = record_download
    assert get_fault(tab.open_url, tmp_path.as_uri()) == "missing"
    assert get_fault(tab.open_url, f"{shop.url}file") == "page_error"
    assert tab.wait_until(lambda: "canceled" in states, 60)
    assert "completed" not in states


@pytest.mark.parametrize(
    ("rates", "expected"),
    [((1, 0), ("frozen", False)), ((0, 1), ("page_error", True)), ((0, 0), ("page_error", False))],
    ids=["frozen", "starved", "slow_server"],
)
def test_timeout_is_attributed_by_scheduler_times(tab, serve, monkeypatch, rates, expected):
    has_ended, readings = threading.Event(), itertools.count()

    def read_scheduler_times():
        seconds = next(readings)
        return {"1": SchedulerTimes(*(rate * seconds for rate in rates))}

    def serve_no_response(environ, start_response):
        has_ended.wait(60)
        start_response("200 OK", [])
        return []

    monkeypatch.setattr(tab_module, "read_scheduler_times", read_scheduler_times)
    tab.timeout_seconds = 0.3
    fault = get_fault(tab.open_url, serve(serve_no_response))
    has_ended.set()
    assert (fault, tab.is_starved) == expected


def test_frozen_page_is_stopped_and_still_gives_a_screenshot(tab, open_page, monkeypatch):
    monkeypatch.setattr(tab_module, "_FROZEN_CPU_SHARE", 0.01)
    open_page("<button onclick='for (;;);'>Comprar</button>")
    tab.timeout_seconds = 3
    assert get_fault(tab.press_control, tab.find_control("findBuyButtons")) == "frozen"
    assert tab.capture_screenshot().startswith(b"\xff\xd8")
