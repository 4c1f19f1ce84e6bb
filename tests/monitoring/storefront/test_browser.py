from urllib.parse import urlsplit

import requests
from playwright.sync_api import expect

from tests.support.browser import log_in
from tests.support.servers import wait_until


def test_it_takes_three_taps_and_raises_one_alert_when_payments_go_off(
    installation, page, woocommerce_storefront, receiver
):
    running = installation()
    api = running.create_account()
    api.post("/channels", json={"kind": "webhook", "url": receiver.url})
    log_in(page, running.url, "merchant@example.com")
    page.goto(f"{running.url}/stores")

    page.locator('main a[href="/shops/new"]').first.click()
    page.get_by_label("Your shop's address").fill(urlsplit(woocommerce_storefront.url).netloc)
    page.get_by_role("button", name="Look at my shop").click()
    page.get_by_role("button", name="It is my shop: start watching").click()
    expect(page.locator("#watching")).to_contain_text(
        "Payment by Pix, Cartão de crédito, and Boleto"
    )
    expect(page.locator("#watching")).to_contain_text("It is on sale for R$39.90")

    woocommerce_storefront.payments.clear()
    monitors = api.get("/monitors").json()["data"]
    (checkout,) = [monitor for monitor in monitors if monitor["kind"] == "checkout"]
    api.patch(f"/monitors/{checkout['id']}", json={"intervalSeconds": 5})
    wait_until(lambda: receiver.events)
    expect(page.locator("#watching")).to_contain_text("offers no payment method")

    assert {requests.get(monitor["url"]).status_code for monitor in monitors} == {200}
    events = [(event["type"], event["data"]["monitorId"]) for event in receiver.events]
    assert events == [("incident.opened", checkout["id"])]
