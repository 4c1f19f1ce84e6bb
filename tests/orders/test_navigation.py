"""Moving between the order pages: filters, downloads, tabs and chart values."""

from playwright.sync_api import expect

from app.core import clock
from app.platforms.types import Marketplace
from tests.support.orders import build_order_version, save_orders


def test_the_back_link_keeps_the_search(merchant):
    save_orders(build_order_version())
    link = merchant.client.get("/orders?search=caneca").page.css_first("#orders .row-title")
    back_link = merchant.client.get(link.attrs["href"]).page.css_first(".back")
    assert back_link.attrs["href"] == "/orders?search=caneca"


def test_an_order_links_to_its_page_in_the_seller_panel(merchant):
    outcomes = save_orders(
        *(
            build_order_version(marketplace=name)
            for name in (Marketplace.MERCADOLIVRE, Marketplace.OTHER)
        )
    )
    pages = [merchant.client.get(f"/orders/{outcome.order_id}").page for outcome in outcomes]
    assert [
        [link.attrs["href"] for link in page.css("main [target=_blank]")] for page in pages
    ] == [
        ["https://www.mercadolivre.com.br/vendas/1001/detalhe"],
        [],
    ]


def test_the_download_precedes_the_orders_and_is_on_the_sales_page(merchant):
    save_orders(build_order_version(placed_at=clock.now()))
    page_text = merchant.client.get("/orders").page_text
    assert page_text.index("Download for Excel") < page_text.index("Conceição")
    link = merchant.client.get("/orders/sales").page.css_first("#download-orders")
    assert "spreadsheet" in merchant.client.get(link.attrs["href"]).mimetype


def test_the_selected_tab_is_visible_and_a_chart_shows_values(merchant_page, site_url):
    page = merchant_page
    marketplaces = (
        Marketplace.MERCADOLIVRE,
        Marketplace.SHOPEE,
        Marketplace.SHEIN,
        Marketplace.OTHER,
    )
    save_orders(
        *(build_order_version(marketplace=name, placed_at=clock.now()) for name in marketplaces)
    )
    page.goto(f"{site_url}/orders")
    page.goto(site_url + page.locator(".tabs a").last.get_attribute("href"))
    expect(page.locator(".tabs [aria-current]")).to_be_in_viewport(ratio=0.95)

    page.goto(f"{site_url}/today")
    chart, output = page.locator("[data-chart]"), page.locator(".plot output")
    chart.click(position={"x": 2, "y": 20})
    expect(output).to_contain_text(" R$0.00")
    chart.press("End")
    expect(output).to_contain_text(" R$200.00")
    expect(page.locator(".plot .cursor")).to_have_attribute("x", "13")
    chart.press("Escape")
    expect(output).to_be_empty()

    page.set_viewport_size({"width": 390, "height": 400})
    page.goto(f"{site_url}/orders/sales?split=source")
    chart.evaluate("node => scrollBy(0, node.getBoundingClientRect().top)")
    chart.evaluate("node => node.focus({ preventScroll: true })")
    page.keyboard.press("End")
    expect(output).to_contain_text("Shopee")
    expect(output).to_be_in_viewport(ratio=0.95)
