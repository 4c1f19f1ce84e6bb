"""Connect buttons redirect off-site, which the Content-Security-Policy forbids for forms."""

from playwright.sync_api import expect

from app.connections import views
from app.core.db import db
from tests.connections.stores.helpers import list_connections


def click_connect(page, site, simulator):
    page.goto(f"{site}/connections")
    page.locator(f"form[action$='/{simulator.slug}/connect']").get_by_role("button").click()


def test_nuvemshop_authorization_returns_to_the_app(merchant_page, site_url, nuvemshop):
    click_connect(merchant_page, site_url, nuvemshop)
    merchant_page.get_by_role("button", name="Allow").click()
    expect(merchant_page.get_by_text("Your orders are on their way")).to_be_visible()
    assert len(list_connections()) == 1


def test_shopify_authorization_asks_for_no_domain(merchant, merchant_page, site_url, shopify):
    page, merchant.store.url = merchant_page, shopify.url
    db.session.commit()
    click_connect(page, site_url, shopify)
    page.get_by_role("button", name="Continue to Shopify").click()
    page.get_by_role("button", name="Allow").click()
    expect(page.get_by_text("Your orders are on their way")).to_be_visible()


def test_woocommerce_authorization_redirects_to_the_store(
    merchant_page, site_url, woocommerce, woocommerce_storefront, monkeypatch
):
    monkeypatch.setattr(views, "_has_https", lambda: True)
    click_connect(merchant_page, site_url, woocommerce)
    merchant_page.get_by_role("button", name="Approve in my shop").click()
    merchant_page.wait_for_url("**/wc-auth/**")
    assert merchant_page.url.startswith(woocommerce_storefront.url)
