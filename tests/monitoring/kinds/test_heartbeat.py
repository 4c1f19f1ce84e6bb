from datetime import timedelta

import pytest
import time_machine

from app.core import clock
from app.core.db import db
from app.core.tenancy import all_accounts, select_for_account
from app.incidents.models import Incident
from app.monitoring.heartbeats import downtime
from app.monitoring.history.queries import aggregate_since_day
from app.monitoring.models import WebUptimeInterval
from tests.support.monitors import check_monitor, make_monitor, run_due_checks


@pytest.fixture
def monitor(merchant):
    return make_monitor(merchant, kind="heartbeat", name="Backup", period_minutes=60)


@pytest.fixture
def ping_url(merchant, monitor):
    return merchant.api.get(f"/api/v1/monitors/{monitor.id}/ping-address").json["url"]


def test_it_alerts_when_the_calls_stop_and_recovers_at_the_next(app, monitor, ping_url):
    with time_machine.travel(clock.now()) as time:
        assert check_monitor(monitor).reason.name == "no_ping_yet"
        app.test_client().get(ping_url)
        time.shift(timedelta(minutes=69))
        assert check_monitor(monitor).status == "healthy"

        time.shift(timedelta(minutes=2))
        check_monitor(monitor, check_count=2)
        incident = db.session.scalars(select_for_account(Incident)).one()
        assert incident.title["en"] == "Backup has stopped running"

        app.test_client().post(ping_url)
        run_due_checks()
        assert incident.resolved_at


def test_a_routine_can_report_its_own_failure(app, monitor, ping_url):
    assert app.test_client().post(f"{ping_url}/fail").text == "OK"
    run_due_checks()
    assert db.session.scalars(select_for_account(Incident)).one().title["en"] == "Backup failed"


def test_only_the_signed_ping_url_works(app, merchant, monitor, ping_url):
    assert ping_url in merchant.client.get(f"/monitors/{monitor.id}").text
    assert app.test_client().get(ping_url[:-5]).status_code == 404


@pytest.mark.parametrize(
    ("downtime_minutes", "reasons"),
    [
        ((59, 61), ["ping_unheard", "ping_late"]),
        ((10, 20), ["ping_late", "ping_late"]),  # long before its call was due
        ((59, 500), ["ping_unheard", "ping_unheard"]),
    ],
)
def test_a_ping_due_during_web_downtime_is_not_late(
    app, monitor, ping_url, downtime_minutes, reasons
):
    start, seen = clock.now(), []
    with time_machine.travel(start) as time:
        app.test_client().get(ping_url)
        for minute in (72, 135):
            time.move_to(start + timedelta(minutes=minute))
            with all_accounts():
                for interval in ((-5, downtime_minutes[0]), (downtime_minutes[1], minute)):
                    began, ended = (start + timedelta(minutes=n) for n in interval)
                    if began < ended:
                        db.session.add(WebUptimeInterval(started_at=began, seen_at=ended))
            seen.append(check_monitor(monitor).reason.name)
    assert seen == reasons


def test_it_records_the_time_in_which_no_web_process_reported(app):
    start, recorder = clock.now(), downtime.UptimeRecorder()
    timestamps = [start + timedelta(seconds=n) for n in (0, 5, 10, 70, 75)]
    for timestamp in timestamps:
        with time_machine.travel(timestamp, tick=False):
            recorder.record_liveness()
    assert downtime.list_downtime_since(start) == [
        (timestamps[2], timestamps[3]),
        (timestamps[4], None),
    ]


@pytest.mark.parametrize(
    ("user_agent", "reason"),
    [
        ("WhatsApp/2.23.20.0 A", "no_ping_yet"),
        ("TelegramBot (like TwitterBot)", "no_ping_yet"),
        ("Slackbot-LinkExpanding 1.0 (+https://api.slack.com/robots)", "no_ping_yet"),
        ("curl/8.5.0", "on_time"),
        ("backup-bot/1.0", "on_time"),
    ],
)
def test_a_link_preview_is_not_a_ping(app, monitor, ping_url, user_agent, reason):
    assert app.test_client().get(ping_url, headers={"User-Agent": user_agent}).status_code == 200
    assert check_monitor(monitor).reason.name == reason


def test_a_missing_first_ping_opens_one_incident(app, monitor, ping_url):
    with time_machine.travel(clock.now()) as time:
        check_monitor(monitor)
        time.shift(timedelta(minutes=69))
        assert check_monitor(monitor).reason.name == "no_ping_yet"
        time.shift(timedelta(minutes=2))
        assert check_monitor(monitor, check_count=3).reason.name == "never_pinged"
        incident = db.session.scalars(select_for_account(Incident)).one()
        assert incident.title["en"] == "Backup has never called us"

        app.test_client().get(ping_url)
        assert check_monitor(monitor, check_count=3).status == "healthy"
        assert incident.resolved_at


def test_missed_pings_count_as_downtime(app, monitor, ping_url):
    start = clock.now()
    with time_machine.travel(start) as time:
        app.test_client().get(ping_url)
        time.shift(timedelta(minutes=71))
        check_monitor(monitor)
        time.shift(timedelta(seconds=30))
        check_monitor(monitor)
        assert aggregate_since_day(monitor, start.date(), clock.now()).down_seconds >= 30
