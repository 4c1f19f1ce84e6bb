"""What the engine and the registry guarantee to any kind, shown with a synthetic one."""

from dataclasses import replace

import pytest
from sqlalchemy import select, text

from app.accounts.models import AuditEntry
from app.core.api import Schema
from app.core.db import db
from app.monitoring import services
from app.monitoring.engine import leases
from app.monitoring.engine.submission import submit_result
from app.monitoring.kinds import certificate, domain, heartbeat, json_api, page
from app.monitoring.kinds.base import KindState, MonitorKind
from app.monitoring.kinds.registry import KINDS, register_kind
from app.monitoring.models import IS_HOME_PAGE, Monitor, is_home_page
from app.monitoring.reasons import common, storefront
from app.monitoring.results import REASONS, Outcome, Reason, register_reasons
from app.stock import results as stock_results
from tests.monitoring.conftest import list_incident_events, list_incidents
from tests.support.monitors import check_monitor, make_monitor, run_due_checks

GONE = Reason(
    30_000,
    "gone",
    Outcome.FAIL,
    "Gone",
    "%(what)s is gone",
    incident_kind="p",
    skips_confirmation=True,
)


class Config(Schema):
    key: str | None = None


class State(KindState):
    run_count: int = 0
    key_length: int = 0
    is_gone: bool = False
    should_crash: bool = False


def check_from_state(target):
    target.state.run_count += 1
    target.state.key_length = len(target.config.key)
    assert not target.state.should_crash
    return GONE(what="Ca\x00fé") if target.state.is_gone else common.OK()


@pytest.fixture
def monitor(merchant, monkeypatch):
    kind = MonitorKind(
        name="synthetic",
        label="Synthetic",
        description="",
        check=check_from_state,
        config=Config,
        state=State,
        secret_fields=frozenset({"key"}),
        needs_url=False,
        requests_per_check=0,
    )
    monkeypatch.setitem(KINDS, kind.name, kind)
    monkeypatch.setitem(REASONS, GONE.code, GONE)
    leases._resolve_kind_and_policy.cache_clear()
    return make_monitor(merchant, "", kind.name, key="hunter2")


def test_it_stores_state_and_encrypts_secrets(merchant, monitor):
    services.update_monitor(monitor, name="Renamed")
    assert check_monitor(monitor, 2).state.kind_state == {"run_count": 2, "key_length": 7}
    stored = db.session.scalar(text("SELECT monitors::text FROM monitors"))
    audited = db.session.scalars(select(AuditEntry.settings)).all()
    shown = merchant.api.get("/api/v1/monitors").text
    assert "hunter2" not in f"{stored}{audited}{shown}"


def test_a_business_event_opens_an_incident_without_being_down(monitor):
    with services.edit_kind_state(monitor, State) as state:
        state.is_gone = True
    run_due_checks()
    (incident,) = list_incidents()
    assert (monitor.status, incident.kind) == ("degraded", "p")
    assert incident.cause["en"] == "Café is gone"
    with services.edit_kind_state(monitor, State) as state:
        state.is_gone = False
    check_monitor(monitor, 2)
    assert list_incident_events(incident)[-1].evidence == {"recovered": True}


def test_a_crash_is_unknown_and_stores_no_state(monitor):
    with services.edit_kind_state(monitor, State) as state:
        state.should_crash = True
    assert (check_monitor(monitor).status, monitor.reason.name) == ("unknown", "our_error")
    assert monitor.state.kind_state == {"should_crash": True}


def test_a_submitted_result_counts_as_a_check_unless_the_monitor_is_paused(monitor):
    def increment_run_count(state):
        state.run_count += 1

    submit_result(monitor.id, GONE(what="Mel"), State, increment_run_count)
    db.session.expire_all()
    assert (monitor.status, monitor.state.kind_state) == ("degraded", {"run_count": 1})
    services.pause_monitor(monitor)
    db.session.commit()
    submit_result(monitor.id, GONE(what="Mel"), State, increment_run_count)
    db.session.expire_all()
    assert (monitor.state.kind_state, monitor.state.due_at) == ({"run_count": 1}, None)
    assert len(list_incidents()) == 1


def test_the_api_lists_the_kinds_in_order(app):
    schemas = app.test_client().get("/api/v1/openapi.json").json["components"]["schemas"]
    (kind,) = (
        schema["properties"]["kind"]
        for name, schema in schemas.items()
        if name.endswith("MonitorIn")
    )
    assert kind["enum"] == [
        *("page", "product", "checkout", "browser", "stock", "certificate"),
        *("domain", "heartbeat", "api", "stock_feed"),
    ]


@pytest.mark.parametrize(
    "module", [common, storefront, certificate, domain, heartbeat, json_api, stock_results]
)
def test_every_reason_of_a_module_is_registered(app, module):
    reasons = [value for value in vars(module).values() if isinstance(value, Reason)]
    assert reasons
    assert [REASONS.get(reason.code) for reason in reasons] == reasons


def test_a_duplicate_name_or_code_is_rejected(app):
    with pytest.raises(ValueError, match="name='page'"):
        register_kind(replace(page.KIND))
    with pytest.raises(ValueError, match="same code"):
        register_reasons([Reason(common.OK.code, "other", Outcome.PASS, "Other")])


def test_sql_and_python_agree_on_the_home_page(merchant):
    monitors = [make_monitor(merchant, f"a.example{path}") for path in ("", "/?x=1", "/sale")]
    monitors.append(make_monitor(merchant, "a.example", "product"))
    home_pages = [monitor for monitor in monitors if is_home_page(monitor.kind, monitor.target)]
    query = select(Monitor).where(IS_HOME_PAGE).order_by(Monitor.id)
    assert home_pages == db.session.scalars(query).all() == monitors[:2]
