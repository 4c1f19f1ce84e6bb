"""Web Push and ntfy through the outbox, the checklist, and a new account's defaults."""

import json
from urllib.parse import urlsplit

import pytest

from app.accounts.services import add_member, create_user
from app.admin.operations.health_snapshot import collect_health_snapshot
from app.alerts.models import ChannelUsage
from app.alerts.vapid_keys import get_or_create_public_key
from app.incidents.models import OutageScope
from app.incidents.services import find_open_incident
from tests.alerts.helpers import get_owner_email_channel, get_owner_recipient, list_subjects
from tests.support.alerts import send_due_deliveries
from tests.support.factories import PASSWORD

UNREACHABLE_WARNING = "No alert can reach you"
CHECKLIST_TITLE = "Make sure that alerts reach you"


@pytest.fixture
def subscribe_device(merchant, push_service):
    """Return a function that subscribes a device and returns the path of its channel."""

    def subscribe(name):
        key = get_or_create_public_key()
        subscription = push_service.create_subscription(push_service.url, key, name)
        form = {"address": json.dumps(subscription | {"device": name})}
        path = merchant.client.post("/channels/device", data=form).location
        assert path and merchant.client.post("/channels/device", data=form).location == path
        send_due_deliveries()
        push_service.messages.clear()
        return path

    return subscribe


def list_notifications(push_service, device):
    messages = (message for message in push_service.messages if message.to == device)
    return [json.loads(message.text)["notification"] for message in messages]


def list_device_labels():
    return [channel.label for channel in get_owner_recipient().channels if channel.kind == "push"]


def get_today_text(merchant):
    return merchant.client.get("/", follow_redirects=True).page_text


def test_each_device_gets_the_alert_and_its_recovery(
    alert_timeline, anonymous_client, push_service, subscribe_device
):
    subscribe_device("phone"), subscribe_device("laptop")
    incident = alert_timeline.open_incident()
    [alert] = list_notifications(push_service, "phone")
    assert alert["title"] == "merchant shop: Home page is down"
    assert [action["title"] for action in alert["actions"]] == ["I'm on it"]
    anonymous_client.post(urlsplit(alert["navigate"]).path, data={"acknowledge": "1"})
    assert incident.acknowledged_at
    alert_timeline.resolve_incidents(incident)
    opened, resolved = list_notifications(push_service, "laptop")
    assert (resolved["tag"], resolved["actions"]) == (opened["tag"], [])


def test_expired_device_is_dropped_unless_it_is_the_last(
    alert_timeline, merchant, push_service, subscribe_device
):
    subscribe_device("phone"), subscribe_device("laptop")
    push_service.unreachable_recipients.add("phone")
    alert_timeline.resolve_incidents(alert_timeline.open_incident(), notify=False)
    assert list_device_labels() == ["laptop"]
    assert merchant.api.get("/api/v1/incidents?kind=channel").json["total"] == 0
    assert UNREACHABLE_WARNING not in get_today_text(merchant)

    push_service.unreachable_recipients.add("laptop")
    alert_timeline.open_incident()
    last_device = get_owner_recipient().channels[-1]
    assert (
        "notifications on again" in find_open_incident("channel", last_device.subject).advice["en"]
    )
    assert UNREACHABLE_WARNING in get_today_text(merchant)
    subscribe_device("tablet")
    assert list_device_labels() == ["tablet"]


def test_one_of_two_devices_that_expire_together_is_kept(
    alert_timeline, push_service, subscribe_device
):
    subscribe_device("phone"), subscribe_device("laptop")
    push_service.unreachable_recipients.update(["phone", "laptop"])
    alert_timeline.open_incident()
    assert [channel.status for channel in get_owner_recipient().channels[1:]] == ["failing"]


def test_expired_device_is_kept_if_the_other_channel_gets_only_selling_alerts(
    alert_timeline, mailbox, push_service, subscribe_device
):
    subscribe_device("phone")
    get_owner_email_channel().usage = ChannelUsage.SELLING
    push_service.unreachable_recipients.add("phone")
    alert_timeline.open_incident()
    alert_timeline.open_incident("Stock is low", "stock", OutageScope.NONE)
    alert_timeline.advance_time(minutes=1)
    assert any("Stock is low" in subject for subject in list_subjects(mailbox))
    assert list_device_labels() == ["phone"]


@pytest.mark.parametrize(("is_test_seen", "expected_labels"), [(False, ["phone"]), (True, [])])
def test_ntfy_replaces_an_expired_device_only_after_a_test_was_seen(
    alert_timeline, merchant, ntfy, push_service, subscribe_device, is_test_seen, expected_labels
):
    subscribe_device("phone")
    channel_id = merchant.api.post("/api/v1/channels", json={"kind": "ntfy"}).json["id"]
    merchant.client.post(f"/channels/{channel_id}/test")
    send_due_deliveries()
    if is_test_seen:
        merchant.client.post(f"/channels/{channel_id}/seen")
    push_service.unreachable_recipients.add("phone")
    alert_timeline.open_incident()
    assert list_device_labels() == expected_labels


@pytest.mark.parametrize("status", [401, 403, 429, 503])
def test_push_service_error_is_retried(alert_timeline, push_service, subscribe_device, status):
    subscribe_device("phone")
    push_service.queued_responses.append(("", status))
    alert_timeline.open_incident()
    alert_timeline.advance_time(minutes=2)
    assert len(push_service.messages) == 1


def test_address_policy_applies_to_push_and_ntfy(
    alert_timeline, merchant, configure, push_service, ntfy, subscribe_device
):
    subscribe_device("phone")
    merchant.api.post("/api/v1/channels", json={"kind": "ntfy"})
    configure(LOJAVIVA_ALLOWED_NETWORKS="")
    alert_timeline.open_incident()
    assert push_service.messages == ntfy.messages == []
    errors = [channel.error for channel in get_owner_recipient().channels[1:]]
    assert errors == ["provider:address_refused"] * 2


def test_ntfy_has_a_generated_topic_and_top_priority_only_for_selling(
    alert_timeline, merchant, ntfy
):
    merchant.account.plan = "free"
    created = merchant.api.post("/api/v1/channels", json={"kind": "ntfy"}).json
    topic = created["url"].rpartition("/")[2]
    assert created["status"] == "active"
    assert topic in merchant.client.get(f"/channels/{created['id']}").page_text
    assert topic not in merchant.api.get("/api/v1/channels").text
    alert_timeline.resolve_incidents(alert_timeline.open_incident())
    alert_timeline.open_incident("€" * 2000, "stock", OutageScope.NONE)
    assert [(body["topic"], body["priority"]) for body in ntfy.published] == [
        (topic, 5),
        (topic, 3),
        (topic, 3),
    ]


def test_ntfy_ends_the_warning_only_after_a_test_was_seen(merchant, ntfy):
    channel_id = merchant.api.post("/api/v1/channels", json={"kind": "ntfy"}).json["id"]
    assert UNREACHABLE_WARNING in get_today_text(merchant)
    merchant.client.post(f"/channels/{channel_id}/test")
    send_due_deliveries()
    merchant.client.post(f"/channels/{channel_id}/seen")
    assert UNREACHABLE_WARNING not in get_today_text(merchant)


def test_checklist_ends_when_a_test_was_seen(merchant, subscribe_device):
    text = get_today_text(merchant)
    assert UNREACHABLE_WARNING in text  # the verified email has no SMTP server
    assert CHECKLIST_TITLE in text
    path = subscribe_device("phone")
    text = get_today_text(merchant)
    assert (UNREACHABLE_WARNING in text, CHECKLIST_TITLE in text) == (False, True)
    assert "Did the test arrive?" in merchant.client.get(path).page_text
    merchant.client.post(f"{path}/seen")
    assert CHECKLIST_TITLE not in get_today_text(merchant)
    assert UNREACHABLE_WARNING in get_today_text(merchant.add_member("manager"))


def test_saved_email_is_never_counted_or_described_as_sent(merchant):
    path = f"/channels/{get_owner_email_channel().id}"
    merchant.client.post(f"{path}/test")
    send_due_deliveries()
    [delivery] = merchant.api.get(f"/api/v1{path}/deliveries").json["data"]
    assert (delivery["status"], delivery["sentAt"]) == ("saved", None)
    throughput = collect_health_snapshot().channels["email"]
    assert (throughput.sent, throughput.unsent, throughput.failed_attempts) == (0, 1, 0)
    text = merchant.client.post(f"{path}/seen", follow_redirects=True).page_text
    assert ("Cannot send" in text, "No test has been sent" in text) == (True, True)
    for form_path, form in {
        "/settings/team": {"role": "manager"},
        "/forgot-password": {},
        "/settings/email/change": {"current_password": PASSWORD},
    }.items():
        form["email"] = "other@example.com"
        merchant.client.post(form_path, data=form)
        text = merchant.client.get("/settings").page_text
        assert "saved in its mail folder and not sent" in text, form_path


def test_new_member_gets_only_selling_alerts_at_night(alert_timeline, merchant, mailbox):
    user = create_user("Bia", "bia@example.com", PASSWORD, verified=True)
    add_member(user, "manager")
    alert_timeline.advance_to(23)
    alert_timeline.open_incident("Stock is low", "stock", OutageScope.NONE)
    alert_timeline.open_incident()
    assert len(list_subjects(mailbox, user.email)) == 1
    alert_timeline.advance_to(7, 1)
    assert any("Stock is low" in subject for subject in list_subjects(mailbox, user.email)[1:])
