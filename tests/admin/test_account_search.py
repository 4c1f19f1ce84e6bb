"""The support search and the account health lists."""

from datetime import timedelta

import pytest

from app.accounts.models import Role
from app.admin.support import queries
from app.admin.support.queries import search_accounts
from app.alerts.outbox.channel_health import is_usable
from app.alerts.services.channels import remove_channel
from app.connections.services import connect_seller
from app.core import clock
from app.core.db import db
from app.core.tenancy import all_accounts
from app.incidents.models import OutageScope
from app.platforms.base import Seller
from app.platforms.registry import ADAPTERS
from tests.admin.helpers import create_order_dead_letter
from tests.alerts.helpers import (
    PHONE_NUMBER,
    create_verified_channel,
    get_owner_email_channel,
    get_owner_recipient,
)
from tests.support.orders import build_order_version, save_orders


def test_search_matches_every_identifier_kind(alert_timeline, merchant, other_tenant, twilio):
    merchant.account.name = "Ateliê da Conceição"
    create_verified_channel("sms", PHONE_NUMBER)
    save_orders(build_order_version("2000008765"), build_order_version("#1001"))
    incident = alert_timeline.open_incident(send=False)
    searches_by_kind = {
        "account": [
            "atelie da CONCEICAO",
            "Conceição",
            f"https://x/admin/accounts/{merchant.account.id}",
        ],
        "user": ["Merchant@Example.com", "merchant@"],
        "channel": ["(11) 91234-5678", "+55 11 912345678", "11912345678"],
        "store": ["https://www.Merchant.example/produto?x=1", "merchant shop"],
        "order": [
            "2000008765",
            "#2000008765",
            "1001",
            create_order_dead_letter().correlation_id,
            "broken-1",
        ],
        "incident": [f"#{incident.id}", f"https://x/incidents/{incident.id}"],
    }
    for kind, searches in searches_by_kind.items():
        for search_text in searches:
            account_ids = {
                hit.account.id for hit in search_accounts(search_text) if hit.kind == kind
            }
            assert account_ids == {merchant.account.id}, search_text


@pytest.mark.parametrize(
    "search_text", ["%%%", "(((a", "\\bmer", "m.*t", "9" * 40, "support@", "\0", "²³"]
)
def test_search_treats_special_characters_as_text(support_client, search_text):
    response = support_client.get("/admin/", query_string={"q": search_text})
    assert response.status_code == 200
    assert not response.page.css("#hits")


@pytest.mark.parametrize(
    "change",
    [{}, {"paused": True}, {"failing": True}, {"verified_at": None}, {"consecutive_failures": 5}],
)
def test_unreachable_list_agrees_with_is_usable(mailbox, merchant, change):
    channel = get_owner_email_channel()
    for name, value in change.items():
        setattr(channel, name, value)
    with all_accounts():
        listed = db.session.scalars(queries.select_unreachable_accounts(clock.now())).all()
    assert bool(listed) == bool(change) == (not is_usable(channel, merchant.account, clock.now()))


def test_unreachable_list_ignores_packer_and_over_plan_channels(support_client, merchant, twilio):
    def is_listed():
        return "merchant account" in support_client.get("/admin/account-health").page_text

    remove_channel(get_owner_email_channel())
    create_verified_channel("sms", PHONE_NUMBER)
    assert not is_listed()
    merchant.account.plan = "free"
    assert is_listed()
    merchant.account.plan, get_owner_recipient().membership.role = "pro", Role.PACKER
    assert is_listed()


def test_health_lists_show_broken_connections_and_blocked_monitors(
    alert_timeline, support_client, merchant, other_tenant
):
    def get_list_text(name):
        return support_client.get(f"/admin/account-health?list={name}").page_text

    connection = connect_seller(ADAPTERS["shopee"], Seller("1", {}))
    assert "Nobody is on this list" in get_list_text("connections")
    connection.connected_at -= timedelta(hours=1)
    assert "Running late" in get_list_text("connections")
    alert_timeline.open_incident("Turned away", kind="blocked", outage=OutageScope.NONE, send=False)
    assert "Turned away" in get_list_text("blocked")
    assert "outsider" not in get_list_text("blocked") + get_list_text("connections")
