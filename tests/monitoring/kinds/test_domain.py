from datetime import timedelta

import pytest

from app.core import clock
from app.core.db import db
from app.core.errors import ServiceError
from app.core.tenancy import select_for_account
from app.demo.simulators.rdap import RdapSimulator
from app.incidents.models import Incident, IncidentEvent
from tests.support.monitors import check_monitor, make_monitor

DOMAIN = "loja-inventada.com.br"


@pytest.fixture
def registry(serve, configure):
    registry = RdapSimulator()
    configure(**registry.build_environment(serve(registry.app)))
    return registry


@pytest.fixture
def monitor(merchant, registry):
    return make_monitor(merchant, f"www.{DOMAIN}", "domain")


def test_it_warns_twice_and_resolves_on_renewal(monitor, registry):
    for days, reason in [(90, "paid"), (15, "expiring"), (1, "last_days"), (366, "paid")]:
        registry.expiries[DOMAIN] = clock.now() + timedelta(days=days)
        assert check_monitor(monitor, check_count=2).reason.name == f"domain_{reason}"

    incident = db.session.scalars(select_for_account(Incident)).one()
    assert (incident.kind, incident.title["en"]) == ("domain", f"Renew the domain {DOMAIN} today")
    events = db.session.scalars(select_for_account(IncidentEvent).order_by(IncidentEvent.id))
    event_types = [event.type for event in events if not event.type.startswith("check")]
    assert event_types == ["opened", "updated", "resolved"]


@pytest.mark.parametrize("status", [404, 429, 503])
def test_a_failed_look_up_is_unknown(monitor, registry, status):
    registry.failure_status = status
    assert check_monitor(monitor, check_count=3).status == "unknown"
    assert db.session.scalars(select_for_account(Incident)).all() == []


@pytest.mark.parametrize("url", ["inventada.myshopify.com", "http://127.0.0.1", "shop.example"])
def test_it_rejects_a_url_with_no_renewable_domain(merchant, url):
    with pytest.raises(ServiceError, match="no domain of its own"):
        make_monitor(merchant, url, "domain")
