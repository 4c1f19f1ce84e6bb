from dataclasses import replace
from threading import Thread

import pytest
from werkzeug import Response
from werkzeug.middleware.dispatcher import DispatcherMiddleware
from werkzeug.serving import make_server

from app.accounts.models import Store
from app.accounts.plans import PLANS
from app.accounts.stores import update_store
from app.core import clock
from app.core.db import count_rows, db
from app.core.http.probe_types import NetworkErrorCode
from app.core.tenancy import select_for_account
from app.monitoring.discovery import worker
from app.monitoring.discovery.detection import extract_store_name, get_fallback_url
from app.monitoring.discovery.findings import Findings
from app.monitoring.discovery.models import Discovery
from app.monitoring.discovery.services import is_same_store, propose_monitors
from app.monitoring.services import select_monitors
from tests.monitoring.storefront.helpers import PLATFORMS
from tests.support.monitors import run_due_checks
from tests.support.servers import find_free_port
from tests.support.storefronts import SIMULATORS

PRODUCTS = ["product"] * 3


def run_discoveries():
    db.session.commit()
    worker.run_due_discoveries()
    db.session.expire_all()


def submit_store_url(merchant, raw_url):
    """Return the store's page after discovery, and its path."""
    path = merchant.client.post("/shops/new", data={"url": raw_url}).location
    assert "Looking at your shop" in merchant.client.get(path).page_text
    run_discoveries()
    return merchant.client.get(path), path


def list_selected_keys(response):
    return [box.attributes["value"] for box in response.page.css("[name=watch][checked]")]


def list_kinds(keys):
    return [key.split()[0] for key in keys if not key.startswith("stock")]


def list_monitors():
    return [monitor for monitor in db.session.scalars(select_monitors()) if monitor.kind != "stock"]


def get_newest_store():
    return db.session.scalars(select_for_account(Store).order_by(Store.id.desc())).first()


@pytest.mark.parametrize("platform", PLATFORMS)
def test_it_goes_from_an_address_to_healthy_monitors(merchant, start_storefront, platform):
    offer, path = submit_store_url(merchant, start_storefront(platform).url)
    checkout = [] if platform == "other" else ["checkout"]
    assert list_kinds(list_selected_keys(offer)) == ["page", *checkout, *PRODUCTS]
    assert (get_newest_store().platform, get_newest_store().confirmed_at, list_monitors()) == (
        platform,
        None,
        [],
    )

    merchant.client.post(path, data={"watch": list_selected_keys(offer), "postcode": ""})
    run_due_checks()
    assert {monitor.status for monitor in list_monitors()} == {"healthy"}
    assert get_newest_store().confirmed_at is not None
    assert "It is on sale for R$" in merchant.client.get(path).page_text


def test_it_accepts_a_product_url_with_tracking_parameters(merchant, woocommerce_storefront):
    host = woocommerce_storefront.url.removeprefix("http://")
    raw_url = f"  {host}/produto/mel-silvestre/?utm_source=instagram "
    offer, _ = submit_store_url(merchant, raw_url)
    assert (get_newest_store().url, get_newest_store().name) == (
        f"{woocommerce_storefront.url}/",
        "Empório Sabiá",
    )
    assert list_selected_keys(offer)[0] == f"page {woocommerce_storefront.url}/"
    assert (
        list_selected_keys(offer)[2]
        == f"product {woocommerce_storefront.url}/produto/mel-silvestre/"
    )


def test_it_falls_back_on_the_front_page_of_a_dead_link(merchant, woocommerce_storefront):
    offer, _ = submit_store_url(merchant, f"{woocommerce_storefront.url}/produto/antigo/")
    assert list_kinds(list_selected_keys(offer)) == ["page", "checkout", *PRODUCTS]


@pytest.mark.parametrize(
    ("raw_url", "error", "expected"),
    [
        ("loja.example", NetworkErrorCode.CONNECTION_REFUSED, "http://loja.example/"),
        ("https://loja.example", NetworkErrorCode.CONNECTION_REFUSED, None),
        ("loja.example", NetworkErrorCode.CERTIFICATE_EXPIRED, None),
        ("loja.example", NetworkErrorCode.DNS, "https://www.loja.example/"),
        ("WWW.loja.example", NetworkErrorCode.DNS, "https://loja.example/"),
        ("loja.example", None, None),
    ],
)
def test_it_tries_the_spelling_that_a_browser_would(raw_url, error, expected):
    assert get_fallback_url(raw_url, error) == expected


def test_it_proposes_a_domain_monitor_only_for_a_renewable_domain(app):
    def list_proposed_kinds(home):
        return {
            proposal.kind for proposal in propose_monitors(Findings(home=home, platform="other"))
        }

    assert list_proposed_kinds("https://inventada.com.br/") == {"page", "certificate", "domain"}
    assert list_proposed_kinds("https://inventada.myshopify.com/") == {"page", "certificate"}


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("challenge", "bot protection"),
        ("maintenance", "maintenance"),
        (None, "refused the connection"),
    ],
)
def test_it_still_makes_an_offer_when_it_cannot_get_in(
    merchant, woocommerce_storefront, fault, words
):
    woocommerce_storefront.faults.add(fault)
    offer, _ = submit_store_url(
        merchant, woocommerce_storefront.url if fault else f"http://127.0.0.1:{find_free_port()}"
    )
    assert words in offer.page_text
    assert list_kinds(list_selected_keys(offer)) == ["page", "checkout"]


def test_it_creates_only_the_selected_monitors_once(merchant, woocommerce_storefront):
    offer, path = submit_store_url(merchant, woocommerce_storefront.url)
    assert "Choose at least one" in merchant.client.post(path, data={"postcode": ""}).page_text
    chosen = {"watch": [list_selected_keys(offer)[1], "page https://stranger.example/"]}
    mistyped = merchant.client.post(path, data=chosen | {"postcode": "123"})
    assert (mistyped.status_code, list_kinds(list_selected_keys(mistyped))) == (422, ["checkout"])

    for _ in range(2):
        merchant.client.post(path, data=chosen | {"postcode": "90010-000"})
    assert [(monitor.kind, monitor.config) for monitor in list_monitors()] == [
        ("checkout", {"postcode": "90010000"})
    ]

    again, same_path = submit_store_url(merchant, woocommerce_storefront.url + "/")
    assert (same_path, list_kinds(list_selected_keys(again))) == (path, ["page", *PRODUCTS])


def test_product_links_and_the_bare_host_are_one_store(merchant, start_storefront):
    simulator = start_storefront("prestashop")
    host = simulator.url.removeprefix("http://")
    first_path = merchant.client.post("/shops/new", data={"url": f"{host}/p/pao-de-mel"}).location
    for raw_url in (f"{host}/p/cafe-especial", f"{simulator.url}/p/cafe-especial", host):
        offer, path = submit_store_url(merchant, raw_url)
        merchant.client.post(path, data={"watch": list_selected_keys(offer), "postcode": ""})
        assert path == first_path
    assert (get_newest_store().name, get_newest_store().url) == (
        "Loja Inventada",
        f"{simulator.url}/",
    )


@pytest.mark.parametrize(
    ("store_url", "url", "expected"),
    [
        ("http://loja.example/", "https://www.loja.example/produto/cafe/", True),
        ("https://site.example/loja/", "https://site.example/", True),
        ("https://site.example/loja/", "https://site.example/loja2/", False),
        ("https://loja.example/", "https://outlet.loja.example/", False),
    ],
)
def test_a_url_belongs_to_the_store_whose_directory_contains_it(store_url, url, expected):
    assert is_same_store(store_url, url, is_home_known=True) is expected


@pytest.mark.parametrize(
    "title", ["Casa-Flor", "Início | Casa-Flor", "Casa-Flor \u2013 Velas e aromas"]
)
def test_it_extracts_the_store_name_from_a_title(title):
    assert extract_store_name(title) == "Casa-Flor"


def test_it_finds_a_store_in_a_directory_that_a_landing_page_links_to(merchant, serve):
    def serve_landing_page(environ, start_response):
        html = "<title>Ateliê</title><h1>Ateliê</h1><p>Cerâmica feita à mão desde sempre.</p>"
        html += '<a href="/sobre/">Sobre</a><a href="/loja/">Compre aqui</a>'
        status = 200 if environ["PATH_INFO"] == "/" else 404
        return Response(html, status, mimetype="text/html")(environ, start_response)

    url = serve(DispatcherMiddleware(serve_landing_page, {"/loja": SIMULATORS["opencart"]().app}))
    offer, _ = submit_store_url(merchant, url)
    assert (get_newest_store().url, get_newest_store().platform) == (f"{url}/loja/", "opencart")
    assert list_kinds(list_selected_keys(offer)) == ["page", "checkout", *PRODUCTS]


def test_monitors_find_an_http_only_store_that_was_down_at_setup(merchant):
    port = find_free_port()
    offer, path = submit_store_url(merchant, f"127.0.0.1:{port}")
    merchant.client.post(path, data={"watch": list_selected_keys(offer), "postcode": ""})

    def run_retry():
        discovery = db.session.scalar(select_for_account(Discovery))
        assert discovery.due_at > clock.now()
        discovery.due_at = clock.now()
        run_discoveries()
        return discovery

    for _ in range(worker.MAX_ATTEMPTS + 1):
        run_retry()
    with make_server("127.0.0.1", port, SIMULATORS["woocommerce"]().app, threaded=True) as server:
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            assert run_retry().due_at is None
            run_due_checks()
        finally:
            server.shutdown()
    statuses = {
        monitor.kind: "paused" if monitor.paused else monitor.status for monitor in list_monitors()
    }
    assert statuses == {"page": "healthy", "checkout": "healthy", "certificate": "paused"}
    assert get_newest_store().name == "Empório Sabiá"


def test_it_rejects_an_invalid_url(merchant):
    response = merchant.client.post("/shops/new", data={"url": "minha loja"})
    assert (response.status_code, count_rows(select_for_account(Store))) == (422, 1)
    assert "does not look like a web address" in response.page_text


def test_it_creates_the_monitors_itself_for_the_api(merchant, woocommerce_storefront):
    merchant.account.language = "pt_BR"
    merchant.api.post("/api/v1/stores", json={"name": "Quiet", "url": woocommerce_storefront.url})
    merchant.api.post(
        "/api/v1/stores", json={"name": "Mine", "url": woocommerce_storefront.url, "discover": True}
    )
    run_discoveries()
    assert [monitor.kind for monitor in list_monitors()] == ["page", "checkout", *PRODUCTS]
    assert {monitor.store_id for monitor in list_monitors()} == {get_newest_store().id}
    assert (get_newest_store().name, list_monitors()[0].name) == ("Mine", "Página inicial")


def test_it_creates_the_most_valuable_when_the_plan_has_little_room(
    merchant, woocommerce_storefront, monkeypatch
):
    monkeypatch.setitem(PLANS, "unlimited", replace(PLANS["unlimited"], monitors=2))
    merchant.api.post("/api/v1/stores", json={"url": woocommerce_storefront.url, "discover": True})
    run_discoveries()
    assert [monitor.kind for monitor in list_monitors()] == ["page", "checkout"]


def test_it_restarts_when_the_store_url_changes(merchant, woocommerce_storefront):
    _, path = submit_store_url(merchant, f"http://127.0.0.1:{find_free_port()}")
    update_store(get_newest_store(), "Mine", woocommerce_storefront.url, None)
    run_discoveries()
    assert list_kinds(list_selected_keys(merchant.client.get(path))) == [
        "page",
        "checkout",
        *PRODUCTS,
    ]


def test_it_stops_after_the_maximum_attempts(merchant, woocommerce_storefront):
    path = merchant.client.post("/shops/new", data={"url": woocommerce_storefront.url}).location
    db.session.scalar(select_for_account(Discovery)).attempts = worker.MAX_ATTEMPTS
    run_discoveries()
    assert "error on our side" in merchant.client.get(path).page_text
    assert woocommerce_storefront.requests_served == 0


def test_it_still_makes_an_offer_for_a_page_too_nested_to_read(merchant, serve):
    offer, _ = submit_store_url(merchant, serve(Response("<div>" * 100_000, mimetype="text/html")))
    assert list_kinds(list_selected_keys(offer)) == ["page", "checkout"]


def test_it_limits_discoveries_per_host(merchant, woocommerce_storefront):
    merchant.account.plan = "free"
    responses = [
        merchant.client.post("/shops/new", data={"url": woocommerce_storefront.url})
        for _ in range(11)
    ]
    assert [response.status_code for response in responses] == [302] * 10 + [429]


@pytest.mark.parametrize(("browser_concurrency", "expected"), [("0", True), ("1", False)])
def test_it_reports_an_untestable_cart_only_without_a_browser(
    merchant, start_storefront, configure, browser_concurrency, expected
):
    configure(LOJAVIVA_BROWSER_CONCURRENCY=browser_concurrency)
    response, _ = submit_store_url(merchant, start_storefront("wix").url)
    assert ("works only in a browser" in response.page_text) == expected
