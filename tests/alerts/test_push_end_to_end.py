"""Web Push through a real installation with no provider, and through Chromium's service worker."""

import json
import re

import requests
from flask import Flask
from playwright.sync_api import expect
from selectolax.lexbor import LexborHTMLParser

from app.alerts.vapid_keys import get_or_create_public_key
from app.core import clock
from app.core.db import db
from app.incidents.services import open_incident
from tests.support.alerts import build_incident_details, send_due_deliveries
from tests.support.factories import PASSWORD
from tests.support.installation import ApiSession, Installation
from tests.support.servers import wait_until

PAGE = f"<h1>Loja</h1><p>{'Café especial. ' * 50}</p>"
# The real method would contact the browser vendor's push service.
STUB_SUBSCRIBE_SCRIPT = """
PushManager.prototype.subscribe = async ({ applicationServerKey }) => {
  const subscription = await createSimulatedSubscription(applicationServerKey);
  return { toJSON: () => subscription };
};"""
# Chromium deletes a notification if getNotifications() runs while it is being displayed.
TRACK_DISPLAY_SCRIPT = """() => {
  const show = registration.showNotification.bind(registration);
  registration.showNotification = (...args) =>
    show(...args).then(() => (self.isDisplayed = true));
}"""


def submit_form(session, url, **fields):
    token = LexborHTMLParser(session.get(url).text).css_first("[name=csrf-token]").attrs["content"]
    response = session.post(url, fields | {"csrf_token": token})
    response.raise_for_status()
    return response


def test_sign_up_leads_to_a_decrypted_push_that_survives_a_restore(
    installation, serve, push_service, tmp_path
):
    storefront, statuses = Flask("storefront"), [200]
    storefront.before_request(lambda: (PAGE, statuses[-1]))
    store_url, environment = serve(storefront), {"LOJAVIVA_PUSH_ORIGINS": push_service.url}
    original = installation(**environment)
    with requests.Session() as session:
        session.trust_env = False
        user = {"name": "Ana", "email": "ana@example.com", "password": PASSWORD}
        submit_form(session, f"{original.url}/signup", **user)
        page = submit_form(session, f"{original.url}/settings/tokens", name="tests").text
        api = ApiSession(original.url, None, re.search(r"lv_[\w-]{43}", page)[0])
        store = api.post("/stores", json={"name": "Loja", "url": store_url}).json()
        body = {"storeId": store["id"], "kind": "page", "url": store_url, "failuresToOpen": 1}
        monitor_path = f"/monitors/{api.post('/monitors', json=body).json()['id']}"
        assert "/channels/device" in session.get(original.url).text
        device_url = f"{original.url}/channels/device"
        key = re.search(r'data-public-key="([\w-]+)"', session.get(device_url).text)[1]
        subscription = push_service.create_subscription(push_service.url, key, "phone")
        channel_url = submit_form(session, device_url, address=json.dumps(subscription)).url
    wait_until(lambda: push_service.messages and api.get(monitor_path).json()["lastCheckedAt"])
    [recipient] = api.get("/recipients").json()["data"]
    assert (recipient["quietFrom"], recipient["wakeFor"]) == ("22:00:00", ["selling"])

    statuses.append(503)
    api.post(f"{monitor_path}/check").raise_for_status()
    wait_until(lambda: len(push_service.messages) == 2, 120)
    assert "503" in json.loads(push_service.messages[1].text)["notification"]["body"]

    assert original.run_command("backup", tmp_path / "backup.zip").returncode == 0
    original.environment.update(LOJAVIVA_BASE_URL=original.url, LOJAVIVA_BROWSER_CONCURRENCY="0")
    report = original.run_command("doctor")
    assert report.returncode == 1
    assert "Set LOJAVIVA_SMTP_URL" in report.stdout
    assert re.search(r"OK +Services.*OK +Backup", report.stdout, re.DOTALL)
    original.stop()
    with Installation(tmp_path, LOJAVIVA_SECRET_KEY="another key", **environment) as restored:
        assert restored.run_command("restore", tmp_path / "backup.zip").returncode == 0
        api.url = restored.start().url
        api.post(f"{channel_url.removeprefix(original.url)}/test").raise_for_status()
        wait_until(lambda: len(push_service.messages) == 3)
    api.close()


def test_service_worker_shows_an_alert_and_acknowledges_it(
    merchant_page, site_url, merchant, push_service
):
    page, context, registrations = merchant_page, merchant_page.context, []
    context.grant_permissions(["notifications"], origin=site_url)
    page.expose_function(
        "createSimulatedSubscription",
        lambda key: push_service.create_subscription(push_service.url, key, "phone"),
    )
    page.add_init_script(STUB_SUBSCRIBE_SCRIPT)
    page.goto(f"{site_url}/channels/device")
    page.get_by_role("button", name="Turn on notifications").click()
    expect(page.get_by_text("Notifications are on for this device.")).to_be_visible()
    assert push_service.devices["phone"].server_key == get_or_create_public_key()
    send_due_deliveries()
    incident = open_incident(build_incident_details(merchant.store), clock.now())
    send_due_deliveries()

    devtools = context.new_cdp_session(page)
    devtools.on(
        "ServiceWorker.workerRegistrationUpdated",
        lambda event: registrations.extend(event["registrations"]),
    )
    devtools.send("ServiceWorker.enable")
    wait_until(lambda: page.evaluate("true") and registrations)
    target = {"origin": site_url, "registrationId": registrations[0]["registrationId"]}
    payload = push_service.messages[-1].text
    [worker] = context.service_workers
    worker.evaluate(TRACK_DISPLAY_SCRIPT)
    devtools.send("ServiceWorker.deliverPushMessage", target | {"data": payload})
    wait_until(lambda: worker.evaluate("self.isDisplayed"))
    list_script = (
        "registration.getNotifications().then(all => all.map(n => [n.title, n.actions[0].title]))"
    )
    assert worker.evaluate(list_script) == [["merchant shop: Home page is down", "I'm on it"]]
    # DevTools cannot click a notification, so call the handler of that event.
    worker.evaluate(
        "registration.getNotifications().then(([notification]) =>"
        " handleNotificationClick({ notification, action: 'acknowledge' }))"
    )
    db.session.refresh(incident)
    assert incident.acknowledged_at


def test_iphone_outside_the_home_screen_gets_instructions(merchant_page, site_url):
    merchant_page.add_init_script("delete window.PushManager; navigator.standalone = false;")
    merchant_page.goto(f"{site_url}/channels/device")
    expect(merchant_page.get_by_text("Add to Home Screen")).to_be_visible()
    expect(merchant_page.locator("#push-subscribe")).to_be_hidden()
