"""Every check of a store sends its crawler signature to the store's own server alone."""

import pytest
from flask import request
from sqlalchemy import text
from werkzeug import Request, Response
from werkzeug.utils import redirect

from app.accounts.stores import get_crawler_signature, set_crawler_signature, update_store
from app.core.db import db
from app.core.http.probe_types import OriginHeaders, ProbeRequest
from app.demo.simulators.storefronts.shopify import ShopifyStorefrontSimulator
from tests.monitoring.storefront.helpers import COFFEE_PATHS
from tests.stock.conftest import run_stock_check
from tests.support.monitors import check_monitor, make_monitor

HEADERS = {"Signature": "sig1=:secret:"}


def test_every_kind_signs_its_requests(merchant, serve):
    simulator, signatures = ShopifyStorefrontSimulator(), []
    simulator.app.before_request(lambda: signatures.append(request.headers.get("Signature")))
    url = serve(simulator.app)
    changes = {"url": url, "crawlerSignature": HEADERS}
    response = merchant.api.patch(f"/api/v1/stores/{merchant.store.id}", json=changes)
    assert response.status_code == 200 and "secret" not in response.text
    for kind, path in [("page", ""), ("checkout", ""), ("product", COFFEE_PATHS["shopify"])]:
        assert check_monitor(make_monitor(merchant, url + path, kind)).status == "healthy"
    check_request_count = len(signatures)
    run_stock_check(make_monitor(merchant, url, "stock"))
    assert len(signatures) > check_request_count and set(signatures) == {HEADERS["Signature"]}
    assert b"secret" not in db.session.scalar(text("SELECT crawler_signature FROM stores"))
    audit_log = merchant.api.get("/api/v1/audit-log").text
    assert "has_crawler_signature" in audit_log and "secret" not in audit_log


def test_each_redirect_hop_is_signed_by_its_own_server(merchant, serve):
    hops = []

    @Request.application
    def handle_request(incoming):
        hops.append((incoming.path, "Signature" in incoming.headers))
        if incoming.path == "/own":
            refresh = f'<meta http-equiv="refresh" content="0; url={own_url}/refreshed">'
            return Response(refresh, mimetype="text/html")
        targets = {"/start": f"{own_url}/own", "/refreshed": f"{other_url}/end"}
        return redirect(targets[incoming.path]) if incoming.path in targets else Response("Shop")

    own_url, other_url = serve(handle_request), serve(handle_request)
    update_store(merchant.store, "Shop", own_url, None)
    set_crawler_signature(merchant.store, HEADERS)
    assert check_monitor(make_monitor(merchant, f"{other_url}/start")).status == "healthy"
    assert hops == [("/start", False), ("/own", True), ("/refreshed", True), ("/end", False)]


@pytest.mark.parametrize(
    "probe_request",
    [
        ProbeRequest(url="http://shop.example/"),
        ProbeRequest(url="https://cdn.shop.example/"),
        ProbeRequest(url="https://shop.example/", inspect_certificate=True),
    ],
)
def test_an_unverified_server_gets_no_signature(probe_request):
    assert OriginHeaders("https://shop.example/", HEADERS).apply_to(probe_request).headers == {}


def test_the_form_saves_keeps_and_removes_the_signature(merchant):
    store, path = merchant.store, f"/stores/{merchant.store.id}/edit"

    def submit_form(**fields):
        response = merchant.client.post(path, data={"name": "Shop", "url": store.url} | fields)
        db.session.expire_all()
        return response

    assert "Use only Signature" in submit_form(crawler_signature="Cookie: a=b").page_text
    submit_form(crawler_signature="Signature: sig1=:secret:")
    submit_form(crawler_signature="")
    assert get_crawler_signature(store).headers == HEADERS
    page = merchant.client.get(path)
    assert "A value is saved" in page.page_text and "sig1=:secret" not in page.text
    submit_form(remove_signature="y")
    assert store.crawler_signature is None
    submit_form(crawler_signature="Signature: sig1=:secret:")
    submit_form(url="other.example")
    assert store.crawler_signature is None
