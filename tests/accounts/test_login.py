"""Login, sessions and password reset."""

from datetime import timedelta

import pytest
import time_machine

from app.core import clock
from tests.accounts.conftest import is_logged_in
from tests.accounts.email_helpers import deliver_queued_emails, get_latest_link_path
from tests.support.factories import PASSWORD

EMAIL = "merchant@example.com"


def advance_time(**duration):
    return time_machine.travel(clock.now() + timedelta(**duration))


def test_language_follows_browser_until_selected(anonymous_client):
    headers = {"Accept-Language": "pt-BR,en;q=0.5"}
    assert "Esqueci minha senha" in anonymous_client.get("/login", headers=headers).page_text
    anonymous_client.post("/language", data={"language": "en"})
    assert "I forgot my password" in anonymous_client.get("/login", headers=headers).page_text


def test_wrong_password_and_unknown_email_get_same_response(merchant, client_factory):
    wrong, unknown = (
        client_factory(EMAIL, "wrong").login_response,
        client_factory("nobody@example.com").login_response,
    )
    assert (wrong.status_code, wrong.page_text) == (422, unknown.page_text)


def test_login_redirects_only_to_local_paths(merchant, client_factory):
    assert client_factory().get("/stores?page=2").location == "/login?next=/stores?page%3D2"
    assert client_factory(EMAIL, path="/login?next=/stores").login_response.location == "/stores"
    for external_url in ("//a.example", "/\\a.example", "https://a.example", "/\t/a.example"):
        assert merchant.client.get("/login", query_string={"next": external_url}).location == "/"


@pytest.fixture
def redis_down(servers, configure, tmp_path):
    configure(REDIS_URL=f"unix://{tmp_path}/gone")
    yield
    configure(REDIS_URL=servers["REDIS_URL"])


def test_login_rate_limit_works_without_redis(merchant, client_factory, redis_down):
    assert [client_factory(EMAIL, "guess").login_response.status_code for _ in range(11)] == [
        422
    ] * 10 + [429]
    assert not is_logged_in(client_factory(EMAIL))
    with advance_time(minutes=16):
        assert is_logged_in(client_factory(EMAIL))


def test_logout_revokes_copied_cookie_but_not_other_sessions(merchant, client_factory):
    phone, laptop, cookie_copy = client_factory(EMAIL), client_factory(EMAIL), client_factory()
    cookie_copy.set_cookie("lojaviva", phone.get_cookie("lojaviva").value)
    assert is_logged_in(cookie_copy)
    phone.post("/logout")
    assert [is_logged_in(client) for client in (phone, cookie_copy, laptop)] == [False, False, True]


def test_only_idle_session_expires(merchant, client_factory):
    used, idle = client_factory(EMAIL), client_factory(EMAIL)
    with advance_time(days=20):
        assert is_logged_in(used)
    with advance_time(days=40):
        assert (is_logged_in(used), is_logged_in(idle)) == (True, False)


def test_password_change_ends_other_sessions(merchant, client_factory):
    phone, laptop = client_factory(EMAIL), client_factory(EMAIL)
    change = {"current_password": "wrong password", "password": " a new password "}
    assert phone.post("/settings/password", data=change).status_code == 422
    phone.post("/settings/password", data=change | {"current_password": PASSWORD})
    assert (is_logged_in(phone), is_logged_in(laptop)) == (True, False)
    assert is_logged_in(client_factory(EMAIL, " a new password "))
    assert not is_logged_in(client_factory(EMAIL))


@pytest.fixture
def reset_path(merchant, anonymous_client, mailbox):
    anonymous_client.post("/forgot-password", data={"email": EMAIL})
    return get_latest_link_path(mailbox)


def test_reset_link_is_single_use(reset_path, anonymous_client, client_factory):
    laptop = client_factory(EMAIL)
    assert anonymous_client.post(reset_path, data={"password": "a new password"}).status_code == 302
    assert (is_logged_in(anonymous_client), is_logged_in(laptop)) == (True, False)
    assert client_factory().post(reset_path, data={"password": "and another"}).status_code == 410


def test_expired_or_altered_reset_link_is_rejected(reset_path, anonymous_client):
    assert anonymous_client.get(reset_path.replace(".", "x.", 1)).status_code == 410
    assert anonymous_client.get(reset_path.replace("reset-password", "verify")).status_code == 410
    with advance_time(minutes=61):
        assert anonymous_client.get(reset_path).status_code == 410


def test_reset_request_does_not_reveal_registered_emails(merchant, anonymous_client, mailbox):
    known, unknown = (
        anonymous_client.post(
            "/forgot-password", data={"email": email}, follow_redirects=True
        ).page_text
        for email in (EMAIL, "nobody@example.com")
    )
    assert known == unknown
    assert [message["To"] for message in deliver_queued_emails(mailbox)] == [EMAIL]


def test_reset_of_unverified_user_revokes_sessions_and_tokens(
    client_factory, anonymous_client, mailbox
):
    third_party = client_factory("ana@example.com", path="/signup", name="Not Ana")
    page = third_party.post("/settings/tokens", data={"name": "kept"}).page
    bearer = {"Authorization": f"Bearer {page.css_first('#new-token code').text()}"}
    assert anonymous_client.get("/api/v1/stores", headers=bearer).status_code == 200
    deliver_queued_emails(mailbox)
    anonymous_client.post("/forgot-password", data={"email": "ana@example.com"})
    anonymous_client.post(get_latest_link_path(mailbox), data={"password": "a new password"})
    assert not is_logged_in(third_party)
    assert anonymous_client.get("/api/v1/stores", headers=bearer).status_code == 401
