import pytest
from werkzeug import Request, Response

from app.core.db import db
from app.core.tenancy import select_for_account
from app.incidents.models import Incident, IncidentEvent
from tests.support.monitors import make_monitor

HEALTHY_HTML = (
    "<html><head><title>Loja</title></head><body><h1>Loja</h1><p>Comprar</p></body></html>"
)


class StubStorefront:
    """Returns the same response to every request."""

    def __init__(self):
        self.requests = []
        self.recover()

    def set_response(self, status=200, body=HEALTHY_HTML, **headers):
        self.response = status, body, {name.replace("_", "-"): v for name, v in headers.items()}

    def recover(self):
        self.set_response()

    def start_outage(self):
        self.set_response(503, "Service Unavailable")

    @Request.application
    def __call__(self, request):
        self.requests.append(request)
        status, body, headers = self.response
        return Response(body() if callable(body) else body, status, headers, mimetype="text/html")


@pytest.fixture
def stub_storefront(serve):
    shop = StubStorefront()
    shop.url = serve(shop)
    return shop


@pytest.fixture
def monitor(merchant, stub_storefront):
    return make_monitor(merchant, stub_storefront.url, name="Home")


def list_incidents():
    return db.session.scalars(select_for_account(Incident).order_by(Incident.id)).all()


def list_incident_events(incident):
    events = select_for_account(IncidentEvent).where(IncidentEvent.incident_id == incident.id)
    return db.session.scalars(events.order_by(IncidentEvent.id)).all()
