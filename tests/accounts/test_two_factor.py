"""Two-factor authentication."""

from datetime import timedelta

import pyotp
import pytest
import time_machine

from app.accounts.models import StaffRole
from app.core import clock
from app.demo.scenarios import staff
from tests.accounts.conftest import is_logged_in
from tests.accounts.email_helpers import get_latest_link_path
from tests.support.factories import PASSWORD

EMAIL, SETTINGS_PATH = "merchant@example.com", "/settings/two-step"


def enable_two_factor(client):
    authenticator = pyotp.TOTP(client.get(SETTINGS_PATH).page.css_first(".copy code").text())
    form = {"code": authenticator.at(clock.now()), "current_password": PASSWORD}
    return authenticator, client.post(SETTINGS_PATH, data=form).page.css_first("pre").text().split()


@pytest.fixture
def log_in_with_code(client_factory):
    def attempt_login(code):
        client = client_factory(EMAIL)
        assert not is_logged_in(client)
        client.post(client.login_response.location, data={"code": code})
        return is_logged_in(client)

    return attempt_login


def test_totp_and_recovery_codes_are_single_use(merchant, log_in_with_code):
    authenticator, recovery_codes = enable_two_factor(merchant.client)
    with time_machine.travel(clock.now() + timedelta(minutes=5), tick=False):
        code = authenticator.at(clock.now())
        assert [log_in_with_code(f"{code[:3]} {code[3:]}"), log_in_with_code(code)] == [True, False]
    assert [log_in_with_code(recovery_codes[0].upper()), log_in_with_code(recovery_codes[0])] == [
        True,
        False,
    ]
    assert "7 recovery codes left" in merchant.client.get(SETTINGS_PATH).page_text


def test_setup_requires_valid_code(merchant):
    response = merchant.client.post(
        SETTINGS_PATH, data={"code": "código", "current_password": PASSWORD}
    )
    assert (response.status_code, merchant.user.totp_secret) == (422, None)


def test_code_attempts_are_rate_limited(merchant, client_factory):
    enable_two_factor(merchant.client)
    client = client_factory(EMAIL)
    status_codes = [client.post("/login/code", data={"code": "0"}).status_code for _ in range(11)]
    assert status_codes == [422] * 10 + [429]


def test_reset_and_signup_do_not_bypass_two_factor(
    merchant, anonymous_client, client_factory, mailbox
):
    enable_two_factor(merchant.client)
    assert not is_logged_in(client_factory(EMAIL, path="/signup", name="Again"))
    anonymous_client.post("/forgot-password", data={"email": EMAIL})
    response = anonymous_client.post(
        get_latest_link_path(mailbox), data={"password": "a new password"}
    )
    assert response.location == "/login/code"
    assert not is_logged_in(anonymous_client)


def test_disabling_requires_password(merchant, client_factory):
    enable_two_factor(merchant.client)
    merchant.client.post(
        SETTINGS_PATH, data={"operation": "off", "current_password": "wrong password"}
    )
    assert merchant.user.totp_secret
    merchant.client.post(SETTINGS_PATH, data={"operation": "off", "current_password": PASSWORD})
    assert is_logged_in(client_factory(EMAIL))


def test_two_factor_is_required_for_staff_by_default(
    merchant, other_tenant, configure, monkeypatch
):
    monkeypatch.delenv("LOJAVIVA_STAFF_MUST_USE_TOTP")
    configure()
    merchant.user.staff_role = StaffRole.SUPPORT
    with other_tenant.enter_scope(), merchant.client.session_transaction() as session:
        session["support_view"] = [other_tenant.account.id, clock.now().timestamp() + 600]
    assert merchant.client.get("/stores").location == SETTINGS_PATH
    assert merchant.client.get("/admin/").location == SETTINGS_PATH
    assert merchant.client.post("/support-view/stop").location == SETTINGS_PATH
    enable_two_factor(merchant.client)
    assert merchant.client.post("/support-view/stop").location == "/start"
    response = merchant.client.post(
        SETTINGS_PATH, data={"operation": "off", "current_password": PASSWORD}
    )
    assert "Staff must keep" in response.page_text


def test_demo_staff_need_no_second_factor():
    assert staff.build_scenario(None).environment == {"LOJAVIVA_STAFF_MUST_USE_TOTP": "false"}
