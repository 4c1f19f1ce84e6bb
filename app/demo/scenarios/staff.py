"""Scenario with a login for each staff role and a button that creates a dead letter."""

from flask_babel import gettext as _
from flask_babel import lazy_gettext as _l

from app.accounts.credentials import find_verified_user
from app.accounts.models import StaffRole
from app.accounts.services import create_user
from app.core.settings import get_settings
from app.demo.base import Button, Scenario, SimulatorRegistry, derive_password
from app.orders.inbox import save_unreadable_payload
from app.orders.models import Origin
from app.platforms.types import Marketplace

EMAILS = {role: f"{role}@example.com" for role in StaffRole}


def create_staff_users() -> None:
    for role, email in EMAILS.items():
        if find_verified_user(email) is None:
            create_user(f"Demo {role}", email, derive_password(), verified=True).staff_role = role


def receive_malformed_order() -> None:
    payload = b'{"order_sn": "DEMO-BROKEN", "order_status": "READY_TO_SHIP", "buyer": "Invented"}'
    save_unreadable_payload(
        Marketplace("shopee"), Origin.WEBHOOK, payload, "unreadable", order_number="DEMO-BROKEN"
    )


def format_logins() -> str:
    return _(
        "Log in as %(support)s or %(operator)s, with the password %(password)s.",
        support=EMAILS[StaffRole.SUPPORT],
        operator=EMAILS[StaffRole.OPERATOR],
        password=derive_password(),
    )


def build_scenario(_simulators: SimulatorRegistry) -> Scenario:
    return Scenario(
        title=_l("Support and operator"),
        description=_l(
            "The staff's side. Use a private window, to stay logged in as the merchant too."
        ),
        links={_l("Open the support console"): f"{get_settings().base_url}/admin/"},
        buttons=[Button(_l("Receive an order that cannot be read"), receive_malformed_order)],
        get_status=format_logins,
        seed=create_staff_users,
        environment={"LOJAVIVA_STAFF_MUST_USE_TOTP": "false"},
    )
