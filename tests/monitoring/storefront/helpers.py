from app.core import clock
from app.core.curl import run_probe
from app.core.db import db
from app.core.http.probe_types import ProbeRequest
from app.core.tenancy import select_for_account
from app.incidents.models import Incident
from app.monitoring.kinds.base import CheckTarget
from app.monitoring.kinds.checkout import CheckoutConfig, check_checkout
from app.monitoring.storefront.checkout_probe import CheckoutState
from app.platforms.registry import STOREFRONTS, detect_storefront
from app.platforms.storefront.pages import StorefrontPage

PLATFORMS_WITH_CART = ["woocommerce", "nuvemshop", "shopify", "vtex"]
PLATFORMS = [*PLATFORMS_WITH_CART, "other"]
COFFEE_PATHS = {
    "woocommerce": "/produto/cafe-especial/",
    "nuvemshop": "/produtos/cafe-especial/",
    "shopify": "/products/cafe-especial",
    "vtex": "/cafe-especial/p",
    "other": "/loja/cafe-especial",
}


def detect_adapter(simulator):
    """Return the storefront adapter detected for `simulator`, and its site."""

    def probe_home_page():
        return (
            yield from detect_storefront(
                StorefrontPage((yield ProbeRequest(url=simulator.url + "/")))
            )
        )

    site = run_probe(probe_home_page())
    return STOREFRONTS[site.platform], site


def run_checkout(simulator, state=None):
    """Run one checkout check without the database. `state` is updated in place."""
    target = CheckTarget(
        f"{simulator.url}/", CheckoutConfig(), clock.now(), state or CheckoutState()
    )
    return run_probe(check_checkout(target))


def list_open_incidents(monitor=None):
    query = select_for_account(Incident).where(Incident.resolved_at.is_(None))
    if monitor:
        query = query.where(Incident.monitor_id == monitor.id)
    return db.session.scalars(query).all()


def get_incident_text(monitor):
    """Return the title, cause and advice of the monitor's only open incident."""
    (incident,) = list_open_incidents(monitor)
    return " | ".join(part["en"] for part in (incident.title, incident.cause, incident.advice))
