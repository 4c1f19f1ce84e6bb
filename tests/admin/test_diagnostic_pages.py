"""The pages that diagnose alerts and orders."""

from datetime import time, timedelta

import pytest

from app.alerts.services.channels import remove_channel
from app.connections.services import connect_seller
from app.core import clock
from app.core.db import db
from app.incidents.models import OutageScope
from app.incidents.queries import select_incidents
from app.monitoring.services import delete_monitor, update_monitor
from app.orders.inbox import enqueue_orders
from app.orders.models import Origin
from app.platforms.base import Seller
from app.platforms.registry import ADAPTERS
from tests.admin.helpers import (
    build_account_path,
    build_missing_alert_params,
    create_order_dead_letter,
)
from tests.alerts.helpers import (
    create_partner_channel,
    get_owner_email_channel,
    get_owner_recipient,
    update_owner_policy,
)
from tests.support.monitors import check_monitor, make_monitor
from tests.support.orders import build_order_version, save_orders


def request_diagnosis(client, merchant, target_time=None, **overrides):
    return client.get(
        build_account_path(merchant, "/no-alert"),
        query_string=build_missing_alert_params(merchant.store, target_time, **overrides),
    )


def get_cause(response):
    return response.page.css_first("#diagnosis").attributes["data-cause"]


def test_diagnosis_filters_by_recipient(alert_timeline, support_client, merchant, mailbox):
    partner = create_partner_channel()
    update_owner_policy(quiet_from=time(11), quiet_until=time(13), wake_for=[])
    alert_timeline.open_incident()
    assert (
        get_cause(
            request_diagnosis(support_client, merchant, recipient_id=get_owner_recipient().id)
        )
        == "quiet_hours"
    )
    assert (
        get_cause(request_diagnosis(support_client, merchant, recipient_id=partner.recipient_id))
        == "accepted"
    )
    assert get_cause(request_diagnosis(support_client, merchant)) == "accepted"


def test_time_before_first_monitor_is_diagnosed_as_no_monitor(
    alert_timeline, support_client, merchant, stub_storefront
):
    before = clock.now()
    alert_timeline.advance_time(minutes=5)
    check_monitor(make_monitor(merchant, stub_storefront.url))
    assert get_cause(request_diagnosis(support_client, merchant, before)) == "no_monitor"
    assert get_cause(request_diagnosis(support_client, merchant)) == "all_passed"
    assert (
        get_cause(request_diagnosis(support_client, merchant, category="orders")) == "no_incident"
    )


def test_diagnosis_uses_settings_at_target_time(
    alert_timeline, support_client, merchant, stub_storefront
):
    stub_storefront.status, failure_time = 503, clock.now()
    update_owner_policy(quiet_from=time(22), quiet_until=time(7))
    monitor = check_monitor(make_monitor(merchant, stub_storefront.url, failures_to_open=5), 3)
    alert_timeline.advance_time(hours=2)
    update_monitor(monitor, failures_to_open=2)
    update_owner_policy(quiet_from=None, quiet_until=None)
    delete_monitor(monitor)
    remove_channel(get_owner_email_channel())
    support_client.post(build_account_path(merchant, "/plan"), data={"plan": "free"})
    response = request_diagnosis(support_client, merchant, failure_time)
    assert get_cause(response) == "below_threshold"
    assert "3 of the 5 needed" in response.page_text
    settings_text = response.page.css_first("#past-settings").text()
    for setting in ("after 5 failures", "22:00–07:00", "Unlimited plan", "merchant@example.com"):
        assert setting in settings_text


def test_suspension_outranks_resulting_coverage_gap(
    alert_timeline, support_client, merchant, stub_storefront
):
    monitor = check_monitor(make_monitor(merchant, stub_storefront.url))
    support_client.post(build_account_path(merchant, "/suspend"), data={"reason": "Unpaid"})
    alert_timeline.advance_time(hours=2)
    support_client.post(build_account_path(merchant, "/restore"), data={})
    check_monitor(monitor)
    assert (
        get_cause(request_diagnosis(support_client, merchant, clock.now() - timedelta(hours=1)))
        == "suspended"
    )


def test_diagnosis_ignores_incidents_of_other_categories(
    alert_timeline, support_client, merchant, mailbox
):
    alert_timeline.open_incident("Coffee is running out", kind="stock", outage=OutageScope.NONE)
    assert get_cause(request_diagnosis(support_client, merchant)) == "no_monitor"
    assert get_cause(request_diagnosis(support_client, merchant, category="stock")) == "accepted"


def test_missing_channel_is_diagnosed(alert_timeline, support_client, merchant):
    remove_channel(get_owner_email_channel())
    alert_timeline.open_incident()
    assert get_cause(request_diagnosis(support_client, merchant)) == "no_channel"


@pytest.mark.parametrize(
    "invalid_params", [{"day": "2199-01-01"}, {"day": "soon"}, {"time": ""}, {"margin": "99999"}]
)
def test_invalid_parameters_are_rejected(support_client, merchant, invalid_params):
    assert request_diagnosis(support_client, merchant, **invalid_params).status_code == 422


def test_diagnosis_is_scoped_to_account_in_url(
    alert_timeline, support_client, merchant, other_tenant
):
    assert (
        request_diagnosis(support_client, merchant, store_id=other_tenant.store.id).status_code
        == 422
    )
    incident = alert_timeline.open_incident(send=False)
    assert (
        support_client.get(
            build_account_path(other_tenant, f"/incidents/{incident.id}")
        ).status_code
        == 404
    )


def test_incident_page_explains_sent_alert(
    alert_timeline, support_client, merchant, stub_storefront, mailbox
):
    stub_storefront.status = 503
    check_monitor(make_monitor(merchant, stub_storefront.url), 3)
    alert_timeline.advance_time(minutes=1)
    incident = db.session.scalar(select_incidents())
    customer_message = (
        support_client.get(build_account_path(merchant, f"/incidents/{incident.id}"))
        .page.css_first("#customer-message")
        .text()
    )
    for expected_text in (
        "failed 3 checks",
        "merchant@example.com: sent at Mar 12, 2031 12:00",
        "still open",
    ):
        assert expected_text in customer_message


def test_order_diagnosis_reports_pipeline_stage(support_client, merchant):
    def get_order_cause(number):
        response = support_client.get(
            build_account_path(merchant, "/order"), query_string={"number": number}
        )
        assert "Conceição" not in response.text
        return get_cause(response)

    save_orders(build_order_version("1", pack_id="900"), build_order_version("#2", "cancelled"))
    enqueue_orders([build_order_version("3")], Origin.API)
    dead_letter = create_order_dead_letter("4")
    expected = ["saved", "saved", "not_revenue", "waiting", "dead", "no_source"]
    assert [get_order_cause(number) for number in ("#1", "900", "2", "3", "4", "5")] == expected
    assert get_order_cause(dead_letter.correlation_id) == "dead"
    connection = connect_seller(ADAPTERS["shopee"], Seller("1", {}))
    assert get_order_cause("5") == "reading"
    connection.backfill_percent = None
    assert get_order_cause("5") == "never_seen"
    connection.auth_failed_at = clock.now()
    assert get_order_cause("5") == "disconnected"
