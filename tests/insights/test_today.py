"""The Today page."""

import random
from datetime import timedelta
from itertools import groupby

import pytest
from playwright.sync_api import expect
from sqlalchemy import event

from app.accounts.stores import create_store, delete_store
from app.core import clock
from app.core.db import db
from app.incidents.models import OutageScope
from app.incidents.services import open_incident
from app.insights import shipping
from app.insights.today import (
    Observation,
    get_store_health,
    group_store_ids_by_health,
    list_store_summaries,
)
from app.monitoring.models import Status
from app.monitoring.services import create_monitor
from app.orders.models import Order
from tests.insights.helpers import build_order, list_incidents, run_stock_evaluation
from tests.insights.stores.factories import add_connections
from tests.support.alerts import build_incident_details
from tests.support.monitors import check_monitor, make_monitor
from tests.support.orders import save_orders
from tests.support.stock import build_stock_level, make_source, save_stock


def extract_links(response, within):
    return [link.attrs["href"] for link in response.page.css(f"{within} a")]


def test_it_links_a_new_account_to_the_setup_steps(merchant):
    delete_store(merchant.store)
    assert merchant.client.get("/", follow_redirects=True).request.path == "/today"
    page = merchant.client.get("/today")
    assert extract_links(page, "#first-steps") == ["/shops/new", "/connections", "/imports"]


def test_it_sorts_incidents_by_severity(merchant, alert_timeline):
    alert_timeline.open_incident("Domain expires", "domain", OutageScope.NONE, send=False)
    alert_timeline.open_incident("Ship", "ship_by", OutageScope.NONE, path="/shipping", send=False)
    down = alert_timeline.open_incident(send=False)
    page = merchant.client.get("/today")
    assert extract_links(page, ".incident")[:2] == [f"/incidents/{down.id}", "/shipping"]
    assert "Cannot sell" in page.page_text


def test_it_groups_incidents_under_a_full_outage(merchant, alert_timeline):
    product = alert_timeline.open_incident(
        "Product is down", outage=OutageScope.PARTIAL, monitor_id=1, send=False
    )
    pix = alert_timeline.open_incident("Pix is gone", "checkout", OutageScope.NONE, send=False)
    home = alert_timeline.open_incident(monitor_id=2, send=False)
    page = merchant.client.get("/today")
    assert extract_links(page, ".incident") == [
        f"/incidents/{home.id}",
        f"/incidents/{pix.id}",
    ]
    assert "The whole shop seems to be down" in page.page_text and "2 monitors" in page.page_text

    alert_timeline.resolve_incidents(home)
    assert f"/incidents/{product.id}" in extract_links(
        merchant.client.get("/today"), "#open-incidents"
    )


def test_an_acknowledged_incident_ranks_last_within_its_severity(merchant, alert_timeline):
    first, second = (
        alert_timeline.open_incident(title, "checkout", OutageScope.NONE, send=False)
        for title in ("Pix is gone", "Boleto is gone")
    )
    alert_timeline.open_incident("Ship", "ship_by", OutageScope.NONE, path="/shipping", send=False)
    merchant.client.post(f"/incidents/{first.id}/acknowledge")
    assert extract_links(merchant.client.get("/today"), ".incident") == [
        f"/incidents/{second.id}",
        f"/incidents/{first.id}",
        "/shipping",
    ]


def test_only_a_site_incident_offers_a_link_for_its_maintainer(merchant, alert_timeline):
    late = alert_timeline.open_incident("Ship", "ship_by", OutageScope.NONE, send=False)
    down = alert_timeline.open_incident(send=False)
    assert not merchant.client.get(f"/incidents/{late.id}").page.css("#share")
    assert merchant.client.get(f"/incidents/{down.id}").page.css("#share")


def test_a_late_order_links_to_the_marketplace(merchant, alert_timeline):
    _, from_file = save_orders(build_order("20/01", -1), build_order("older", -5))
    order = db.session.get(Order, from_file.order_id)
    order.as_of, order.confirmed_at = clock.now(), None
    alert_timeline.open_incident("Ship", "ship_by", OutageScope.NONE, path="/shipping", send=False)
    assert extract_links(merchant.client.get("/today"), ".incident") == [
        "/shipping",
        "https://www.mercadolivre.com.br/vendas/20%2F01/detalhe",
    ]


def submit_form(merchant, form):
    fields = {node.attrs["name"]: node.attrs["value"] for node in form.css("input")}
    merchant.client.post(form.attrs["action"], data=fields)


def test_a_stock_incident_links_to_its_listing_and_accepts_only_the_seen_change(
    merchant, alert_timeline
):
    def save_prices(*prices):
        levels = [
            build_stock_level(sku, 50, price_cents=cents, url=f"https://market.example/{sku}")
            for sku, cents in zip("AB", prices, strict=True)
        ]
        save_stock(source, levels)
        return merchant.client.get("/today")

    source = make_source(merchant)
    save_prices(1000, 1000)
    response = save_prices(100, 1000)
    assert "https://market.example/A" in extract_links(response, ".incident")
    alert_timeline.traveller.shift(60)
    assert not save_prices(100, 100).page.css("#open-incidents form")
    submit_form(merchant, response.page.css_first("#open-incidents form"))
    assert "https://market.example/B" in extract_links(save_prices(100, 100), ".incident")

    save_stock(make_source(merchant, "Other"), {"A": 0})
    run_stock_evaluation(alert_timeline)
    assert "https://market.example/A" in extract_links(save_prices(100, 100), ".incident")


def test_it_omits_a_stock_incident_only_while_an_oversell_covers_all_its_skus(
    merchant, alert_timeline
):
    def save_and_extract_links(source, quantities):
        save_stock(source, quantities)
        run_stock_evaluation(alert_timeline)
        return extract_links(merchant.client.get("/today"), ".incident")

    source, other_source = make_source(merchant), make_source(merchant, "Other")
    save_stock(source, {"A": 50, "B": 50})
    save_stock(other_source, {"A": 50})
    assert save_and_extract_links(source, {"A": 0, "B": 50}) == ["/stock/risks"]
    [stock_incident] = list_incidents("stock")
    stock_path = stock_incident.path
    assert save_and_extract_links(source, {"A": 0, "B": 0}) == ["/stock/risks", stock_path]
    assert save_and_extract_links(source, {"A": 0, "B": 50}) == ["/stock/risks"]
    links = save_and_extract_links(other_source, {"A": 0})
    assert stock_path in links and "/stock/risks" not in links


def test_it_omits_the_covered_stock_incidents_of_every_source(merchant, alert_timeline):
    save_stock(make_source(merchant), {"A": 50})
    for index in range(11):
        source = make_source(merchant, f"Source {index}")
        save_stock(source, {"A": 50})
        save_stock(source, {"A": 0})
    run_stock_evaluation(alert_timeline)
    assert len(list_incidents("stock")) == 11
    assert extract_links(merchant.client.get("/today"), ".incident") == ["/stock/risks"]


def test_a_price_change_can_be_accepted(merchant, woocommerce_storefront):
    url = f"{woocommerce_storefront.url}/produto/{woocommerce_storefront.catalog[0].slug}/"
    monitor = check_monitor(make_monitor(merchant, url, "product"))
    woocommerce_storefront.catalog[0].price_cents *= 10
    check_monitor(monitor, 3)
    [form] = merchant.client.get("/today").page.css("#open-incidents form")
    assert "It was on purpose" in form.text()

    submit_form(merchant, form)
    check_monitor(monitor, 2)
    assert "No open incidents" in merchant.client.get("/today").page_text


def test_the_first_phone_screen_has_health_sales_shipping_and_incidents(
    merchant, merchant_page, site_url
):
    page = merchant_page
    save_orders(build_order("1001", -1), build_order("1002", 30))
    for index in range(6):
        create_store(f"Shop {index}", f"https://shop{index}.example")
        open_incident(build_incident_details(merchant.store, f"Page {index} is down"), clock.now())
    add_connections(merchant.account, 9)
    db.session.commit()
    page.goto(f"{site_url}/today")
    expect(page.locator("#stores [id^=marketplace-]")).to_have_count(9)
    expect(page.locator("#stores li").first).to_contain_text("Cannot sell")
    menu_top = page.locator(".menu").bounding_box()["y"]
    for selector in ("#stores", "#sales", "#to-ship", ".incident >> nth=0", "#unreachable"):
        box = page.locator(selector).bounding_box()
        assert box["y"] + box["height"] <= menu_top, selector

    page.set_viewport_size({"width": 1440, "height": 900})
    tile, chart = (page.locator(selector).bounding_box() for selector in ("#sales", "#sales-trend"))
    assert chart["x"] == tile["x"] and 0 < chart["y"] - tile["y"] - tile["height"] < 20

    page.set_viewport_size({"width": 320, "height": 640})
    for selector in ("html", ".menu"):
        assert page.locator(selector).evaluate("node => node.scrollWidth <= node.clientWidth")
    expect(page.locator(".menu > :visible")).to_have_text(
        ["Today", "Shipping", "Orders", "Sales", "More"]
    )
    page.get_by_role("button", name="More").click()
    page.get_by_role("link", name="Monitors", exact=True).click()
    expect(page.get_by_role("heading", level=1)).to_have_text("Monitors")


def test_a_packer_sees_what_to_ship_and_no_money(merchant, alert_timeline):
    alert_timeline.open_incident(send=False)
    save_orders(
        build_order("1", -1),
        build_order("2", 11),
        build_order("3", 13),
        build_order("4", -1, occurred_at=None),
    )
    page = merchant.add_member("packer").client.get("/today")
    assert "2 orders 1 is late" in page.page_text and "Unconfirmed: 1" in page.page_text
    assert "2× Caneca azul" in page.page_text
    assert "R$" not in page.text and "Home page is down" not in page.page_text
    assert "R$200.00" in merchant.client.get("/today").page_text


@pytest.mark.parametrize(
    ("status_by_kind", "expected"),
    [
        ({}, "unmonitored"),
        ({"page": "unknown"}, "unknown"),
        ({"page": "healthy"}, "online"),
        ({"page": "healthy", "checkout": "unknown"}, "checkout_unknown"),
        ({"page": "healthy", "checkout": "healthy"}, "selling"),
        ({"cart": "healthy", "checkout": "unknown"}, "payment_untested"),
        ({"cart": "healthy", "checkout": "healthy"}, "selling"),
        ({"cart": "down", "checkout": "healthy"}, "cannot_sell"),
        ({"product": "down", "checkout": "healthy"}, "degraded"),
        ({"page": "healthy", "checkout": "down"}, "cannot_sell"),
    ],
)
def test_selling_requires_a_healthy_checkout(status_by_kind, expected):
    observations = [
        Observation(status, kind in ("cart", "checkout"), is_payment_tested=kind == "checkout")
        for kind, status in status_by_kind.items()
    ]
    assert get_store_health(observations)[0].name == expected


def test_grouping_in_sql_agrees_with_each_stores_summary(merchant):
    generator, now = random.Random(1), clock.now()
    details = None, {}, {"payments": []}, {"payments": None}, {"payments": ["Pix"]}
    for number in range(30):
        store = create_store(None, f"shop{number}.example")
        for kind in generator.sample(["page", "product", "checkout"], generator.randint(0, 3)):
            state = create_monitor(store, kind, store.url, kind).state
            state.status = generator.choice([*Status, *[Status.HEALTHY] * 5])
            state.detail = generator.choice(details)
            state.due_at = generator.choice([None, now, now, now, now])
    open_incident(build_incident_details(merchant.store), now)
    summaries = list_store_summaries(now)
    expected = [
        (health, [summary.store.id for summary in group])
        for health, group in groupby(summaries, key=lambda summary: summary.health)
    ]
    assert len(expected) >= 7
    assert list(group_store_ids_by_health(now).items()) == expected


@pytest.mark.parametrize(
    ("platform", "expected"),
    [("woocommerce", "its checkout works."), ("nuvemshop", "Payment was not tested.")],
)
def test_it_shows_what_the_checkout_check_tested_and_when(
    merchant, start_storefront, platform, expected
):
    url = start_storefront(platform).url
    make_monitor(merchant, url)
    checkout = check_monitor(make_monitor(merchant, url, "checkout"))
    checkout.state.last_checked_at -= timedelta(minutes=9)
    page = merchant.client.get("/today")
    assert f"{expected} Checked 9 minutes ago" in page.page_text

    merchant.client.post(page.page.css_first("#stores form").attrs["action"])
    db.session.expire_all()
    assert checkout.state.due_at <= clock.now()


def test_the_query_count_is_constant_and_order_counts_are_capped(
    merchant, alert_timeline, monkeypatch
):
    def count_page_queries():
        queries = []

        def record_query(*_):
            queries.append(1)

        event.listen(db.engine, "after_cursor_execute", record_query)
        page_text = merchant.client.get("/today").page_text
        event.remove(db.engine, "after_cursor_execute", record_query)
        return len(queries), page_text

    monkeypatch.setattr(shipping, "MAX_COUNTED_ORDERS", 20)
    save_orders(build_order("first", 1))
    count_page_queries()
    initial_count, _ = count_page_queries()
    save_orders(*(build_order(str(n), 2) for n in range(40)))
    final_count, page_text = count_page_queries()
    assert final_count <= initial_count and "20+ orders" in page_text


def test_it_edits_the_margin_and_a_status_page_in_a_browser(merchant_page, site_url, merchant):
    page = merchant_page
    save_orders(build_order("1001", -1))
    page.goto(site_url)
    expect(page.locator("#to-ship")).to_contain_text("1 is late")
    page.get_by_role("link", name="See the list").click()
    page.get_by_role("link", name="Change this").click()
    page.get_by_label("before a shipping deadline").select_option(label="6 hours")
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_text("Saved.")).to_be_visible()

    page.goto(f"{site_url}/status-pages/{merchant.store.id}")
    page.get_by_role("button", name="Publish the page").click()
    page.get_by_label("What your customers should know").fill("Back at noon.")
    page.get_by_role("button", name="Publish the note").click()
    expect(page.locator(".timeline")).to_contain_text("Back at noon.")
    page.get_by_role("link", name="Open the page").click()
    expect(page.locator("#status")).to_contain_text("Back at noon.")
