"""Adding and verifying channels, and editing recipients and maintenance windows."""

import re

import pytest

from app.accounts import email_tokens, team
from app.accounts.models import Membership, Role
from app.alerts.services import channels
from app.alerts.services.channels import add_channel, remove_channel
from app.core.db import db
from app.core.errors import ServiceError
from app.core.tenancy import select_for_account
from tests.alerts.helpers import (
    PHONE_NUMBER,
    get_owner_email_channel,
    get_owner_recipient,
    list_delivery_reasons,
    list_subjects,
)
from tests.support.alerts import send_due_deliveries

API = "/api/v1/channels"


def test_it_creates_a_webhook_that_is_active_at_once(merchant, other_tenant, receiver):
    response = merchant.api.post(API, json={"kind": "webhook", "url": f"{receiver.url}/t0ken"})
    assert (response.status_code, response.json["status"]) == (201, "active")
    receiver.secret, channel_path = response.json["secret"], f"{API}/{response.json['id']}"
    assert merchant.api.post(f"{channel_path}/test").json["status"] == "waiting"
    assert receiver.events == []
    send_due_deliveries()
    assert [event["type"] for event in receiver.events] == ["channel.test"]
    assert merchant.api.get(f"{channel_path}/deliveries").json["data"][0]["status"] == "accepted"
    listing = merchant.api.get(API)
    assert listing.json["total"] == 2
    assert not re.search("whsec_|t0ken", listing.text)
    assert other_tenant.api.get(channel_path).status_code == 404
    assert merchant.api.patch(channel_path, json={"paused": True}).json["status"] == "paused"
    assert merchant.api.delete(channel_path).status_code == 204


@pytest.mark.parametrize(
    ("body", "field"),
    [
        ({"kind": "pigeon"}, "kind"),
        ({"kind": "sms", "address": PHONE_NUMBER}, "kind"),
        ({"kind": "webhook"}, "url"),
        ({"kind": "webhook", "url": "ftp://x.example"}, "url"),
        ({"kind": "email", "address": "MERCHANT@example.com"}, "address"),
    ],
)
def test_it_names_the_field_that_is_wrong(merchant, body, field):
    response = merchant.api.post(API, json=body)
    assert (response.status_code, response.json["errors"][0]["field"]) == (422, field)


def test_it_rejects_a_kind_outside_the_plan(merchant, twilio):
    merchant.account.plan = "free"
    response = merchant.api.post(API, json={"kind": "sms", "address": PHONE_NUMBER})
    assert (response.status_code, "plan does not include SMS" in response.text) == (403, True)


def test_unverified_number_gets_only_the_verification_code(alert_timeline, merchant, twilio):
    form = {"address": "(11) 91234-5678", "recipient": 0, "usage": "always"}
    page = merchant.client.post("/channels/new?kind=sms", data=form).location
    incident = alert_timeline.open_incident()
    alert_timeline.advance_time(seconds=5)
    (message,) = twilio.messages
    assert (message.to, "merchant" in message.text) == (PHONE_NUMBER, False)
    assert list_delivery_reasons(incident) == ["unverified"]
    assert "not the code" in merchant.client.post(f"{page}/verify", data={"code": "x"}).page_text
    spaced = f"{message.text[:3]} {message.text[3:6]}"
    assert merchant.client.post(f"{page}/verify", data={"code": spaced}).status_code == 302
    alert_timeline.advance_time(seconds=5)
    assert "Home page is down" in twilio.messages[1].text


def test_code_is_invalid_after_five_wrong_attempts_or_expiry(alert_timeline, merchant):
    guessed, old = add_channel("email", "a@example.com"), add_channel("email", "b@example.com")
    for _ in range(5):
        merchant.api.post(f"{API}/{guessed.id}/verify", json={"code": "wrong"})
    for channel, minutes in ((guessed, 0), (old, 31)):
        alert_timeline.advance_time(minutes=minutes)
        with pytest.raises(ServiceError, match="no longer works"):
            channels.verify_code(channel, channel.code)


def test_it_limits_codes_to_one_address_across_accounts_and_removals(alert_timeline, other_tenant):
    for _ in range(5):
        channel = add_channel("email", "stranger@example.com")
        with pytest.raises(ServiceError, match=r"Wait a minute|many codes"):
            channels.send_verification_code(channel)
        remove_channel(channel)
        alert_timeline.advance_time(minutes=2)
    body = {"kind": "email", "address": "stranger@example.com"}
    assert other_tenant.api.post(API, json=body).status_code == 429


def test_it_limits_the_codes_of_an_account(merchant):
    for n in range(10):
        add_channel("email", f"stranger{n}@example.com")
    with pytest.raises(ServiceError, match="many codes today"):
        add_channel("email", "one.more@example.com")


def test_start_command_verifies_a_telegram_channel(site_url, merchant, telegram):
    created = merchant.api.post(API, json={"kind": "telegram"}).json
    code = created["startLink"].rpartition("=")[2]
    for chat in (42, 43):
        assert telegram.send_start_command(f"{site_url}/callbacks/telegram", code, chat) == 200
    send_due_deliveries()
    assert [message.to for message in telegram.messages] == ["42"]


def test_it_notifies_members_only_while_they_are_owners_or_managers(
    alert_timeline, merchant, mailbox
):
    manager, packer = merchant.add_member(Role.MANAGER), merchant.add_member(Role.PACKER)
    memberships_by_user = {m.user_id: m for m in db.session.scalars(select_for_account(Membership))}
    alert_timeline.resolve_incidents(alert_timeline.open_incident(), notify=False)
    team.change_role(memberships_by_user[manager.user.id], Role.PACKER)
    team.change_role(memberships_by_user[packer.user.id], Role.MANAGER)
    alert_timeline.resolve_incidents(alert_timeline.open_incident(), notify=False)
    team.remove_member(memberships_by_user[packer.user.id])
    alert_timeline.open_incident()
    notified = [
        len(list_subjects(mailbox, item.user.email)) for item in (merchant, manager, packer)
    ]
    assert notified == [3, 1, 1]


def test_member_channel_is_unverified_until_the_login_email_is_verified(
    alert_timeline, merchant, mailbox
):
    merchant.user.email_verified_at = get_owner_email_channel().verified_at = None
    assert list_delivery_reasons(alert_timeline.open_incident()) == ["unverified"]
    email_tokens.confirm_email(merchant.user)
    send_due_deliveries()
    assert len(list_subjects(mailbox)) == 1


def test_it_sets_the_same_rules_by_page_and_by_api(merchant, other_tenant):
    foreign = other_tenant.store.id
    form = {"name": "Ana", "language": "", "time_zone": "", "categories": ["selling"]}
    form |= {"quiet_from": "22h", "remind_minutes": 0, "escalate_minutes": 15}
    page, api = (
        f"/recipients/{get_owner_recipient().id}",
        f"/api/v1/recipients/{get_owner_recipient().id}",
    )
    assert "both the start and the end" in merchant.client.post(page, data=form).page_text
    assert merchant.client.post(page, data=form | {"quiet_until": "07:00"}).status_code == 302
    rules = merchant.api.patch(api, json={"wakeFor": ["orders"]}).json
    assert [rules[key] for key in ("quietFrom", "storeIds", "wakeFor")] == [
        "22:00:00",
        None,
        ["orders"],
    ]
    assert "Quiet: 22:00–07:00" in merchant.client.get("/channels").page_text
    assert merchant.api.patch(api, json={"storeIds": [foreign]}).status_code == 422
    assert (
        merchant.api.post("/api/v1/recipients", json={"name": "Bia"}).json["remindMinutes"] == 240
    )


def test_maintenance_form_uses_the_account_time_zone_and_ends_a_window(alert_timeline, merchant):
    api = "/api/v1/maintenance-windows"
    form = {"store_id": 0, "starts_at": "2031-03-12T13:00", "ends_at": "12/03/2031 14:00"}
    merchant.client.post("/maintenance?when=once", data=form)
    merchant.client.post("/maintenance", data={"store_id": alert_timeline.store.id, "minutes": 30})
    merchant.api.post(api, json={"weekdays": [6], "fromTime": "02:00", "untilTime": "03:00"})
    ends = [window["endsAt"] for window in merchant.api.get(api).json["data"]]
    assert ends == ["2031-03-12T17:00:00Z", "2031-03-12T15:30:00Z", None]
    assert "Under way" in merchant.client.get("/maintenance").page_text
    assert merchant.api.post(api, json={"endsAt": "2020-01-01T00:00:00Z"}).status_code == 422
    alert_timeline.advance_time(hours=2)
    assert merchant.api.get(api).json["total"] == 1
