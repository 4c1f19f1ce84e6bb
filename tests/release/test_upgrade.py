"""A populated database of the released commit 5a495af still works after every later migration.

All data in `fixtures/` is invented. A single-use script ran the code of 5a495af at revision 0013
against the loopback simulators, with a frozen clock and the keys in `data_directory/keys.json`.
It used the API, the pages, the services and the workers, and inserted one row directly into each
of the few tables that those did not fill, such as `network_faults` and `early_receipts`. It wrote:

- `api_responses.json`: the response of every GET operation;
- `issued.json`: the links, tokens, cookies and secrets that the release gave out;
- `database.sql`: the output of `pg_dump --data-only --column-inserts`.

These files stand for installations that exist. Never edit or regenerate them to make a test
pass: fix the code or the migration. A response may gain fields, but not lose or change any.
"""

import base64
import hmac
import json

import pytest
from selectolax.lexbor import LexborHTMLParser
from standardwebhooks import Webhook

from tests.release.conftest import FIXTURE_DIRECTORY, ISSUED

LINKS = ISSUED["links"]
PASSWORD = ISSUED["password"]
NEW_PASSWORD = "another invented password"
OWNER_EMAIL = "owner@example.com"
NOTIFIED_INCIDENT_PATH = f"/api/v1/incidents/{ISSUED['notified_incident_id']}"


def find_differences(expected, actual, path):
    """Yield each value of `expected` that `actual` lacks or changes. Added keys are allowed."""
    if isinstance(expected, dict) and isinstance(actual, dict):
        for key, value in expected.items():
            if key in actual:
                yield from find_differences(value, actual[key], f"{path}.{key}")
            else:
                yield f"{path}.{key} is missing"
    elif isinstance(expected, list) and isinstance(actual, list) and len(expected) == len(actual):
        for index, pair in enumerate(zip(expected, actual, strict=True)):
            yield from find_differences(*pair, f"{path}[{index}]")
    elif type(expected) is not type(actual) or expected != actual:
        yield f"{path} is {actual!r}, expected {expected!r}"


def submit_form(client, path, **fields):
    page = client.get(path)
    assert page.status_code == 200, f"GET {path} returned {page.status_code}"
    token = LexborHTMLParser(page.text).css_first("input[name=csrf_token]").attributes["value"]
    response = client.post(path, data={"csrf_token": token, **fields})
    assert response.status_code in (302, 303), f"POST {path} returned {response.status_code}"


def log_in(installation, email, password=PASSWORD):
    client = installation.create_client()
    submit_form(client, "/login", email=email, password=password)
    return client


def is_logged_in(client):
    return client.get("/settings/profile").status_code == 200


def get_orders_by_number(installation):
    orders = installation.get_json("/api/v1/orders?limit=100")["data"]
    return {order["originalOrderId"]: order for order in orders}


def read_webhook_events(installation):
    """Return (type, incident id) of each webhook, verified with the channel's released secret."""
    verifier = Webhook(ISSUED["webhook_channel_secret"])
    events = [verifier.verify(body, headers) for headers, body in installation.server.webhooks]
    return [(event["type"], event["data"]["incidentId"]) for event in events]


def post_woocommerce_webhook(installation, order, secret):
    body = json.dumps(order).encode()
    signature = base64.b64encode(hmac.digest(secret.encode(), body, "sha256")).decode()
    headers = {"X-WC-Webhook-Resource": "order", "X-WC-Webhook-Signature": signature}
    path = ISSUED["woocommerce"]["webhook_path"]
    return installation.create_client().post(path, data=body, headers=headers)


def test_comparison_allows_only_added_fields():
    expected = {"data": [{"id": 1}]}
    assert list(find_differences(expected, {"data": [{"id": 1, "added": 2}]}, "")) == []
    for items in ([], [{}], [{"id": 2}], [{"id": True}], [{"id": 1}, {"id": 2}]):
        assert list(find_differences(expected, {"data": items}, ""))


def test_fixture_has_rows_in_every_released_table(upgraded_template):
    row_counts = upgraded_template.released_row_counts
    assert {"accounts", "alerts", "checks", "orders", "sync_errands"} <= row_counts.keys()
    assert [table for table, row_count in row_counts.items() if row_count == 0] == []


def test_every_get_operation_returns_the_released_response(upgraded):
    responses_by_operation = json.loads((FIXTURE_DIRECTORY / "api_responses.json").read_text())
    released_api = json.loads((FIXTURE_DIRECTORY / "public_names.json").read_text())["api"]
    assert {f"GET {path}" for path in responses_by_operation} == {
        operation for operation in released_api if operation.startswith("GET ")
    }
    # Every plan has gained these channel kinds, and must keep all that it had.
    for plan in responses_by_operation["/api/v1/plan"].values():
        plan["channels"] = sorted([*plan["channels"], "ntfy", "push"])
    differences = [
        difference
        for responses in responses_by_operation.values()
        for path, expected in responses.items()
        for difference in find_differences(expected, upgraded.get_json(path), path)
    ]
    assert differences == []


def test_api_tokens_are_limited_to_their_accounts(upgraded):
    other_token = ISSUED["other_account_api_token"]
    account = upgraded.call_api("GET", "/api/v1/account", token=other_token).json
    assert account["name"] == "Other invented account"
    assert upgraded.call_api("GET", NOTIFIED_INCIDENT_PATH).status_code == 200
    assert upgraded.call_api("GET", NOTIFIED_INCIDENT_PATH, token=other_token).status_code == 404
    assert upgraded.call_api("GET", NOTIFIED_INCIDENT_PATH, token="lv_unknown").status_code == 401


def test_password_logs_in(upgraded):
    assert is_logged_in(log_in(upgraded, OWNER_EMAIL))


@pytest.mark.parametrize(("key", "expected"), [("value", True), ("revoked_value", False)])
def test_session_cookie_keeps_its_validity(upgraded, key, expected):
    client, cookie = upgraded.create_client(), ISSUED["session_cookie"]
    client.set_cookie(cookie["name"], cookie[key])
    assert is_logged_in(client) is expected


def test_heartbeat_url_resolves_the_open_incident_and_sends_its_recovery(
    upgraded, frozen_clock, mailbox
):
    incident_id = ISSUED["notified_incident_id"]
    # The other monitors' simulators no longer exist.
    for monitor in upgraded.get_json("/api/v1/monitors")["data"]:
        if monitor["id"] != ISSUED["heartbeat_monitor_id"]:
            path = f"/api/v1/monitors/{monitor['id']}"
            assert upgraded.call_api("PATCH", path, {"paused": True}).status_code == 200
    assert upgraded.get_json(NOTIFIED_INCIDENT_PATH)["resolvedAt"] is None
    assert upgraded.create_client().get(LINKS["heartbeat"]).status_code == 200
    frozen_clock.shift(60)
    upgraded.run_due_checks()
    assert upgraded.get_json(NOTIFIED_INCIDENT_PATH)["resolvedAt"] is not None
    frozen_clock.shift(600)
    upgraded.run_queues("deliveries-webhook", "deliveries-email")
    events = [event for event in read_webhook_events(upgraded) if event[1] == incident_id]
    assert events == [("incident.resolved", incident_id)]
    [email] = [
        email for email in mailbox.messages if f"incident-{incident_id}@" in email["References"]
    ]
    assert email["Subject"].startswith("Resolved.")


def test_alert_link_shows_and_acknowledges_its_incident(upgraded):
    client = upgraded.create_client()
    assert "Backup failed" in client.get(LINKS["alert"]).text
    assert upgraded.get_json(NOTIFIED_INCIDENT_PATH)["acknowledgedAt"] is None
    client.post(LINKS["alert"], data={"acknowledge": "1"})
    assert upgraded.get_json(NOTIFIED_INCIDENT_PATH)["acknowledgedAt"] is not None


def test_share_link_shows_its_incident(upgraded):
    response = upgraded.create_client().get(LINKS["share"])
    assert response.status_code == 200
    assert "Backup failed" in response.text


def test_invitation_link_adds_a_member(upgraded):
    submit_form(upgraded.create_client(), LINKS["invitation"], name="New", password=NEW_PASSWORD)
    members = upgraded.get_json("/api/v1/members")["data"]
    assert {member["email"]: member["role"] for member in members}[
        "invited@example.com"
    ] == "packer"


def test_verification_link_works_once(upgraded):
    client = upgraded.create_client()
    submit_form(client, LINKS["verification"], current_password=PASSWORD)
    assert is_logged_in(client)
    assert client.get(LINKS["verification"]).status_code == 410


def test_password_reset_link_sets_the_password(upgraded):
    submit_form(upgraded.create_client(), LINKS["password_reset"], password=NEW_PASSWORD)
    assert is_logged_in(log_in(upgraded, OWNER_EMAIL, NEW_PASSWORD))


def test_email_change_link_changes_the_login(upgraded):
    submit_form(upgraded.create_client(), LINKS["email_change"], current_password=PASSWORD)
    assert is_logged_in(log_in(upgraded, "changed@example.com"))


def test_new_monitor_expects_the_published_ownership_token(upgraded):
    [store] = upgraded.get_json("/api/v1/stores")["data"]
    monitor = {
        "storeId": store["id"],
        "kind": "api",
        "url": f"{store['url']}/new",
        "method": "POST",
    }
    response = upgraded.call_api("POST", "/api/v1/monitors", monitor | {"name": "New"})
    assert response.status_code == 201, response.text
    assert response.json["proof"] == ISSUED["ownership_token"]


def test_woocommerce_webhook_secret_is_unchanged(upgraded):
    store = ISSUED["woocommerce"]
    order = store["new_order"]
    assert str(order["id"]) not in get_orders_by_number(upgraded)
    assert post_woocommerce_webhook(upgraded, order, "wrong secret").status_code == 403
    assert post_woocommerce_webhook(upgraded, order, store["webhook_secret"]).status_code == 200
    upgraded.run_queues("sync-orders")
    assert str(order["id"]) in get_orders_by_number(upgraded)


def test_pending_deliveries_are_sent_once(upgraded, mailbox):
    for _ in range(2):
        upgraded.run_queues("deliveries-webhook", "deliveries-email", "deliveries-account")
    assert read_webhook_events(upgraded) == [("incident.opened", ISSUED["unnotified_incident_id"])]
    assert sorted((email["To"], email["Subject"]) for email in mailbox.messages) == [
        (OWNER_EMAIL, "Invented store: Home page is down"),
        ("queued@example.com", "You are invited to a team on Lojaviva"),
    ]


def test_queued_inbox_entries_become_orders(upgraded):
    previous_numbers = get_orders_by_number(upgraded).keys()
    upgraded.run_queues("sync-orders")
    orders = get_orders_by_number(upgraded)
    totals = {number: orders[number]["totalCents"] for number in orders.keys() - previous_numbers}
    assert totals == {"QUEUED-1": 5990, "QUEUED-2": 12000}


def test_pending_fetch_runs_with_the_stored_credentials(upgraded):
    number = str(ISSUED["woocommerce"]["pending_order"]["id"])
    assert number not in get_orders_by_number(upgraded)
    upgraded.run_queues("sync-woocommerce", "sync-orders")
    assert number in get_orders_by_number(upgraded)


def test_import_waiting_for_a_column_mapping_can_be_completed(upgraded):
    path = f"/imports/{ISSUED['waiting_import_id']}"
    submit_form(log_in(upgraded, OWNER_EMAIL), path, **ISSUED["waiting_import_form"])
    upgraded.run_queues("imports")
    assert upgraded.get_json(f"/api/v1{path}")["status"] == "done"
    assert {"W-1", "W-2"} <= get_orders_by_number(upgraded).keys()


def test_stored_order_versions_merge_with_a_new_one(upgraded):
    update = ISSUED["erased_order"] | {"originalOrderId": "KEPT-1", "status": "shipped"}
    update |= {"occurredAt": ISSUED["frozen_at"], "buyer": None, "items": None}
    assert upgraded.call_api("POST", "/api/v1/orders", [update]).status_code == 202
    upgraded.run_queues("sync-orders")
    order = upgraded.get_json(f"/api/v1/orders/{get_orders_by_number(upgraded)['KEPT-1']['id']}")
    assert (order["status"], order["buyer"]["name"]) == ("shipped", "Ana Exemplo")
    assert [item["sku"] for item in order["items"]] == ["DEP-0101"]


@pytest.mark.parametrize(
    ("buyer_field", "has_address"),
    [
        ("document", False),
        ("email", False),
        ("nickname", False),
        ("name", False),
        ("name", True),
    ],
)
def test_erased_buyer_stays_erased(upgraded, buyer_field, has_address):
    """ERASED-2 is a new order, so only the stored digest of `buyer_field` identifies its buyer."""
    update = ISSUED["erased_order"] | {"status": "shipped", "occurredAt": ISSUED["frozen_at"]}
    new_order = update | {
        "originalOrderId": "ERASED-2",
        "buyer": {buyer_field: update["buyer"][buyer_field]},
        "address": update["address"] if has_address else None,
    }
    assert upgraded.call_api("POST", "/api/v1/orders", [update, new_order]).status_code == 202
    upgraded.run_queues("sync-orders")
    orders = get_orders_by_number(upgraded)
    for number in ("ERASED-1", "ERASED-2"):
        order = upgraded.get_json(f"/api/v1/orders/{orders[number]['id']}")
        assert order["status"] == "shipped"
        assert not any((order["buyer"] or {}).get(name) for name in update["buyer"])
