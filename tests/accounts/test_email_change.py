"""Changing a verified email address."""

from datetime import timedelta
from urllib.parse import urlsplit

import pyotp
import pytest
import time_machine

from app.accounts.services import list_memberships
from app.alerts.channels.registry import CHANNEL_KINDS
from app.alerts.outbox import channel_health
from app.alerts.outbox.channel_health import is_usable
from app.alerts.receivers import create_member_channel
from app.alerts.services.channels import find_channel, insert_channel
from app.core import clock
from app.core.db import db
from app.core.http.errors import TransientError, UnauthorizedError
from app.core.tenancy import account_scope
from app.core.work.retries import CIRCUIT_FAILURE_THRESHOLD
from app.incidents.services import find_open_incident
from tests.accounts.conftest import is_logged_in
from tests.accounts.email_helpers import deliver_queued_emails, extract_link
from tests.support.factories import PASSWORD

NEW_EMAIL, PASSWORD_FIELD = "new@example.com", {"current_password": PASSWORD}


@pytest.fixture
def phone(merchant, client_factory):
    return client_factory(merchant.user.email)


@pytest.fixture
def request_change_link(phone, mailbox):
    def request_link(email=NEW_EMAIL):
        phone.post("/settings/email/change", data={"email": email} | PASSWORD_FIELD)
        [message] = [sent for sent in deliver_queued_emails(mailbox) if sent["To"] == email]
        return urlsplit(extract_link(message)).path

    return request_link


def test_email_change_applies_once_and_notifies_old_address(
    merchant, phone, request_change_link, client_factory, mailbox
):
    old_email, path = merchant.user.email, request_change_link()
    laptop = client_factory(old_email)
    assert is_logged_in(laptop)
    assert not is_logged_in(client_factory(NEW_EMAIL))

    assert phone.post(path, data=PASSWORD_FIELD).status_code == 302
    logins = [
        is_logged_in(client)
        for client in (phone, client_factory(NEW_EMAIL), laptop, client_factory(old_email))
    ]
    assert logins == [True, True, False, False]
    assert phone.get(path).status_code == 410
    notification_texts = [
        message.get_body(["plain"]).get_content()
        for message in deliver_queued_emails(mailbox)
        if message["To"] == old_email
    ]
    assert [(NEW_EMAIL in text, path in text) for text in notification_texts] == [(True, False)] * 2


def test_request_and_confirmation_require_password(
    phone, request_change_link, client_factory, mailbox
):
    invalid_form = {"email": NEW_EMAIL, "current_password": "a stranger's"}
    assert phone.post("/settings/email/change", data=invalid_form).status_code == 422
    assert deliver_queued_emails(mailbox) == []
    assert client_factory().post(request_change_link(), data=invalid_form).status_code == 422
    assert not is_logged_in(client_factory(NEW_EMAIL))


def test_link_expires_after_one_hour_or_password_change(phone, request_change_link, client_factory):
    path = request_change_link()
    with time_machine.travel(clock.now() + timedelta(minutes=61)):
        assert client_factory().get(path).status_code == 410
    assert phone.get(path).status_code == 200
    form = {"password": "another password"} | PASSWORD_FIELD
    assert phone.post("/settings/password", data=form).status_code == 302
    assert phone.get(path).status_code == 410


def test_taken_email_is_revealed_only_through_link(
    merchant, other_tenant, phone, request_change_link, client_factory
):
    old_email, taken_email, pages = merchant.user.email, other_tenant.user.email, []
    for email in (NEW_EMAIL, taken_email):
        path = request_change_link(email)
        pages.append(phone.get("/settings/email/change").page_text.replace(email, ""))
    assert pages[0] == pages[1]
    assert "already has its own login" in phone.post(path, data=PASSWORD_FIELD).page_text
    assert is_logged_in(client_factory(old_email))


def test_link_does_not_bypass_two_factor(merchant, request_change_link, client_factory):
    path, other_client = request_change_link(), client_factory()
    merchant.user.totp_secret = pyotp.random_base32()
    db.session.commit()
    assert other_client.post(path, data=PASSWORD_FIELD).location == "/login/code"
    assert not is_logged_in(other_client)


def test_email_channel_moves_to_new_address(merchant, phone, request_change_link):
    old_email = merchant.user.email
    with account_scope(merchant.account.id):
        create_member_channel(list_memberships(merchant.user)[0])
        channel_id = find_channel("email", old_email).id
        db.session.commit()
    phone.post(request_change_link(), data=PASSWORD_FIELD)
    with account_scope(merchant.account.id):
        db.session.expire_all()
        moved_channel = find_channel("email", NEW_EMAIL)
        assert (moved_channel.id, moved_channel.destination, bool(moved_channel.verified_at)) == (
            channel_id,
            NEW_EMAIL,
            True,
        )
        assert find_channel("email", old_email) is None


def test_paused_channel_at_new_address_is_resumed(merchant, phone, request_change_link):
    with account_scope(merchant.account.id):
        create_member_channel(list_memberships(merchant.user)[0])
        recipient = find_channel("email", merchant.user.email).recipient
        insert_channel(CHANNEL_KINDS["email"], NEW_EMAIL, recipient).paused = True
        db.session.commit()
    phone.post(request_change_link(), data=PASSWORD_FIELD)
    with account_scope(merchant.account.id):
        db.session.expire_all()
        assert not find_channel("email", NEW_EMAIL).paused


def test_email_change_resets_channel_failures(merchant, phone, request_change_link):
    with account_scope(merchant.account.id):
        create_member_channel(list_memberships(merchant.user)[0])
        channel = find_channel("email", merchant.user.email)
        for _attempt in range(CIRCUIT_FAILURE_THRESHOLD):
            channel_health.record_channel_failure(
                channel.id, TransientError("mailbox_full"), clock.now()
            )
        channel_health.record_channel_failure(
            channel.id, UnauthorizedError("no_such_mailbox"), clock.now()
        )
        assert find_open_incident("channel", channel.subject)
        db.session.commit()
    phone.post(request_change_link(), data=PASSWORD_FIELD)
    with account_scope(merchant.account.id):
        db.session.expire_all()
        assert is_usable(channel, merchant.account, clock.now())
        assert channel.cooldown_until is None
        assert not find_open_incident("channel", channel.subject)
