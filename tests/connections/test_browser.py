"""Connecting, importing and searching in a real browser."""

from datetime import timedelta

from playwright.sync_api import expect

from app.core import clock
from app.demo.exports import EXPORT_FORMATS, generate_sales
from app.demo.simulators.marketplaces.base import CATALOG, Customer, Line
from app.orders.imports.worker import run_due_imports


def test_a_user_connects_imports_switches_tabs_and_searches(
    merchant_page, site_url, mercadolivre, sync
):
    page, then = merchant_page, clock.now() - timedelta(days=60)
    mercadolivre.create_sale(Line(CATALOG[5]), customer=Customer("Zoé", "Inventada"))
    mercadolivre.create_sale(customer=Customer("Ítalo", "Inventado"), at=then, stage="delivered")

    page.goto(f"{site_url}/connections")
    page.locator("#add-mercadolivre").get_by_role("button", name="Connect").click()
    page.get_by_role("button", name="Allow").click()
    expect(page.get_by_role("progressbar", name="Reading the last 90 days")).to_be_visible()
    sync()
    expect(page.locator("#connections")).to_contain_text("Up to date")

    page.locator("#add-shopee").get_by_role("link", name="Import a spreadsheet").click()
    export = EXPORT_FORMATS["shopee"].render_file(generate_sales("shopee", 3, clock.now()))
    file = {"name": "Order.all.xlsx", "mimeType": "application/octet-stream", "buffer": export}
    page.set_input_files("[name=file]", file)
    page.get_by_role("button", name="Import", exact=True).click()
    expect(page.get_by_text("Waiting its turn")).to_be_visible()
    expect(page.get_by_role("progressbar")).to_be_visible()
    run_due_imports()
    expect(page.get_by_text("Your orders are in.")).to_be_visible()

    page.get_by_role("link", name="See the orders").click()
    rows, tabs = page.locator("#order-list .row-title"), page.locator("#order-list .tabs")
    expect(rows).to_have_count(5)
    tabs.get_by_role("link", name="Shopee 3").click()
    expect(rows).to_have_count(3)
    tabs.get_by_role("link", name="Mercado Livre").click()
    expect(rows).to_have_text(["Zoé Inventada", "Ítalo Inventado"])

    page.fill("[name=search]", "ITALO")
    expect(rows).to_have_text(["Ítalo Inventado"])
    expect(page.get_by_role("searchbox")).to_be_focused()
    page.wait_for_url("**search=ITALO**")
    page.reload()
    expect(rows).to_have_text(["Ítalo Inventado"])
    expect(tabs.locator("[aria-current]")).to_have_text("Mercado Livre 1")
    page.go_back()
    expect(rows).to_have_count(2)
    expect(page.get_by_role("searchbox")).to_have_value("")
