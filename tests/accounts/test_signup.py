"""Sign-up, email verification and the email queue."""

from datetime import timedelta

import pytest
import time_machine
from sqlalchemy import select, text

from app.accounts import credentials
from app.accounts.credentials import list_users_by_email
from app.accounts.models import QueuedEmail
from app.accounts.services import create_user, list_memberships
from app.accounts.signals import email_verified
from app.core import clock
from app.core.db import count_rows, db
from app.core.errors import ServiceError
from app.core.tenancy import all_accounts
from tests.accounts.conftest import is_logged_in
from tests.accounts.email_helpers import deliver_queued_emails, extract_link, get_latest_link_path
from tests.support.factories import PASSWORD


@pytest.fixture
def sign_up(client_factory):
    def submit_form(email="ana@example.com", password=PASSWORD, **extra_fields):
        return client_factory(email, password, "/signup", name="Ana", **extra_fields)

    return submit_form


def test_signup_logs_in_and_prompts_for_verification(sign_up, mailbox):
    ana = sign_up(" Ana@Example.COM ", browser_time_zone="America/Manaus")
    assert "confirm ana@example.com. Look for our link" in ana.get("/stores").page_text
    [membership] = list_memberships(list_users_by_email("ana@example.com")[0])
    assert (membership.role, membership.account.time_zone) == ("owner", "America/Manaus")


def test_verification_requires_post_and_is_single_use(sign_up, mailbox):
    ana, received_memberships = sign_up(), []
    assert mailbox.messages == []  # the request did not wait for the mail server
    path = get_latest_link_path(mailbox)
    with email_verified.connected_to(received_memberships.append):
        ana.get(path)
        assert received_memberships == []
        ana.post(path)
    assert len(received_memberships) == 1
    assert "open the link" not in ana.get("/stores").page_text
    assert ana.get(path).status_code == 410


def test_verification_without_session_requires_password(sign_up, client_factory, mailbox):
    sign_up()
    path, other = get_latest_link_path(mailbox), client_factory()
    assert other.post(path, data={"current_password": "a stranger's"}).status_code == 422
    assert other.post(path, data={"current_password": PASSWORD}).status_code == 302
    assert is_logged_in(other)


def test_email_correction_invalidates_previous_link(sign_up, mailbox):
    ana = sign_up("ana@exmaple.com")
    stale_path = get_latest_link_path(mailbox)
    ana.post("/settings/email", data={"email": "ana@example.com", "current_password": PASSWORD})
    assert deliver_queued_emails(mailbox)[-1]["To"] == "ana@example.com"
    assert ana.post(stale_path).status_code == 410


def test_signup_does_not_reveal_registered_emails(merchant, sign_up, client_factory):
    taken, free = sign_up(merchant.user.email, "other password"), sign_up("merchant@example.org")
    assert taken.login_response.location == free.login_response.location
    assert taken.get("/stores").page_text == free.get("/stores").page_text.replace(".org", ".com")
    assert "merchant shop" in client_factory(merchant.user.email).get("/stores").page_text


def test_login_computes_one_hash_regardless_of_user_count(
    merchant, sign_up, client_factory, monkeypatch
):
    sign_up(merchant.user.email, "other password")
    hash_calls, hash_password = [], credentials._hash_password
    monkeypatch.setattr(
        credentials, "_hash_password", lambda *args: hash_calls.append(1) or hash_password(*args)
    )
    client_factory(merchant.user.email, "wrong password")
    client_factory("nobody@example.com", "wrong password")
    assert len(hash_calls) == 2


def test_verifying_duplicate_signup_merges_into_existing_user(
    merchant, sign_up, client_factory, mailbox
):
    duplicate_client = sign_up(merchant.user.email, "other password")
    response = duplicate_client.post(get_latest_link_path(mailbox), follow_redirects=True)
    assert "You already had a login" in response.page_text
    assert list_users_by_email(merchant.user.email) == [merchant.user]
    assert len(list_memberships(merchant.user)) == 2
    assert not is_logged_in(client_factory(merchant.user.email, "other password"))


def test_signup_with_existing_credentials_logs_in(merchant, sign_up):
    assert "merchant shop" in sign_up(merchant.user.email).get("/stores").page_text


@pytest.mark.parametrize(
    ("email", "password", "field"),
    [
        ("merchant@example.com", PASSWORD, "email"),
        ("a@", PASSWORD, "email"),
        ("a@b.com", "x", "password"),
    ],
)
def test_create_user_rejects_invalid_field(merchant, email, password, field):
    with pytest.raises(ServiceError) as error:
        create_user("Ana", email, password, verified=True)
    assert error.value.field == field


def test_email_links_use_base_url(app, mailbox, configure, other_tenant):
    configure(LOJAVIVA_BASE_URL="http://127.0.0.1:8123")
    client = app.test_client().attach_csrf_token()
    headers = {"X-Forwarded-Host": "other.example"}
    client.post("/forgot-password", data={"email": other_tenant.user.email}, headers=headers)
    assert extract_link(deliver_queued_emails(mailbox)[0]).startswith(
        "http://127.0.0.1:8123/reset-password/"
    )


def test_queued_email_is_encrypted_and_retried(sign_up, mailbox):
    sign_up()
    mailbox.rcpt_error = "451 try later"
    assert deliver_queued_emails(mailbox) == []
    with all_accounts():
        assert b"ana@" not in db.session.scalar(text("SELECT contents FROM account_mails"))
    mailbox.rcpt_error = None
    with time_machine.travel(clock.now() + timedelta(seconds=10)):
        assert len(deliver_queued_emails(mailbox)) == 1
    with all_accounts():
        assert count_rows(select(QueuedEmail)) == 0
