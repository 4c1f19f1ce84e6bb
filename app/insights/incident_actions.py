"""The shortcuts that Today offers for an incident: a link to the marketplace, and acceptance."""

from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple
from urllib.parse import quote

from flask import Blueprint, Flask, abort, flash, url_for
from flask.typing import ResponseReturnValue
from flask_babel import gettext as _
from wtforms import DateTimeLocalField
from wtforms.validators import InputRequired

from app.accounts.permissions import Permission, require_permission
from app.core.db import db
from app.core.forms import Form
from app.core.tenancy import get_for_account_or_404, select_for_account
from app.core.ui import redirect_page
from app.incidents.models import Incident
from app.insights.shipping import select_by_deadline
from app.insights.stock import OVERSELL_INCIDENT, Inventory
from app.insights.today import TodayPage
from app.monitoring.models import Monitor
from app.monitoring.services import accept_change, can_accept_change, select_monitors
from app.orders.models import Order
from app.platforms.descriptor import Platform
from app.platforms.installed import PLATFORMS
from app.platforms.types import Marketplace
from app.stock.health import messages, rules
from app.stock.health.services import acknowledge_price_drops, acknowledge_stops
from app.stock.health.state import load_state
from app.stock.incidents import HealthKind
from app.stock.models import StockItem, StockSource

blueprint = Blueprint("incident_actions", __name__, url_prefix="/today/incidents")


class AcceptChangeForm(Form):
    seen_at = DateTimeLocalField(validators=[InputRequired()], format="%Y-%m-%dT%H:%M:%S.%f%z")


class ExternalLink(NamedTuple):
    label: str
    url: str


@dataclass(frozen=True)
class IncidentShortcuts:
    detail: str | None = None  # what the shortcuts apply to
    link: ExternalLink | None = None
    can_accept: bool = False


def register(app: Flask) -> None:
    app.register_blueprint(blueprint)


def build_panel_link(platform: Platform, order_number: str | None = None) -> ExternalLink | None:
    """Link to the order in the seller's panel, or else to the panel's home page."""
    url = platform.seller_panel_url
    if platform.order_url_template and order_number:
        url = platform.order_url_template.format(number=quote(order_number, safe=""))
    return ExternalLink(_("Open at %(name)s", name=platform.label), url) if url else None


@blueprint.app_template_global()
def build_order_panel_link(marketplace: Marketplace, number: str | None) -> ExternalLink | None:
    """Like `build_panel_link`, but None unless the link opens that order."""
    platform = PLATFORMS[marketplace]
    return build_panel_link(platform, number) if platform.order_url_template and number else None


def find_oversold_listing_link(code: str, now: datetime) -> ExternalLink | None:
    """Link to a listing of the SKU `code` that is still on sale, preferring a marketplace's."""
    inventory = Inventory(now)
    query = select_for_account(StockItem).where(
        *inventory.build_listing_filters([code]),
        StockItem.in_stock,
        StockItem.url.is_not(None),
        StockItem.source_id.not_in(inventory.feed_ids),
    )
    items = db.session.scalars(query.order_by(StockItem.id).limit(20)).all()
    item = max(items, key=lambda item: item.source.is_marketplace, default=None)
    return _build_listing_link(item) if item else None


@blueprint.app_template_global()
def load_incident_shortcuts(incident: Incident, today: TodayPage) -> IncidentShortcuts:
    if incident.kind == "ship_by" and (order := _find_first_confirmed_order(today)):
        link = build_panel_link(PLATFORMS[order.marketplace], order.original_order_id)
        return IncidentShortcuts(link=link)
    if incident.kind == OVERSELL_INCIDENT.kind and (risks := today.oversold.first):
        return IncidentShortcuts(link=find_oversold_listing_link(risks[0].code, today.now))
    return _load_change_shortcuts(incident, today.now)


def _find_first_confirmed_order(today: TodayPage) -> Order | None:
    """Skip the orders that only a file shows, which the `ship_by` incident leaves out."""
    if (first_deadline := today.workload.first_deadline) is None:
        return None
    query = select_by_deadline(today.now, include_files=False)
    return db.session.scalar(query.where(Order.ship_by >= first_deadline).limit(1))


def _load_change_shortcuts(incident: Incident, now: datetime) -> IncidentShortcuts:
    """Return the shortcuts of a monitor's incident or of a stock source's health incident."""
    if incident.kind not in HealthKind:
        return IncidentShortcuts(can_accept=_find_changed_monitor(incident) is not None)
    source = _find_source(incident)
    if source is None:
        return IncidentShortcuts()
    if incident.kind in (HealthKind.LISTING, HealthKind.PRICE):
        item = _find_changed_item(source, incident.kind)
        # Several changes are accepted on the source's page, which shows them all.
        is_single = len(load_state(source).alerted_keys.get(incident.kind, ())) == 1
        if item is None:
            return IncidentShortcuts()
        return IncidentShortcuts(item.title, _build_listing_link(item), is_single)
    if source.connection is None:
        return IncidentShortcuts()
    platform, claims = source.connection.adapter.platform, load_state(source).report.claims
    if (
        incident.kind == HealthKind.CLAIM
        and claims
        and (due := rules.filter_claims(claims.value, now))
    ):
        claim = min(due, key=lambda claim: claim.due_at)
        order_link = build_panel_link(platform, claim.order_number)
        return IncidentShortcuts(messages.format_claim(claim), order_link)
    return IncidentShortcuts(link=build_panel_link(platform))


@blueprint.post("/<int:incident_id>/accept")
@require_permission(Permission.MANAGE)
def accept_incident(incident_id: int) -> ResponseReturnValue:
    incident, form = get_for_account_or_404(Incident, incident_id), AcceptChangeForm()
    if not (form.validate_on_submit() and form.seen_at.data):
        abort(400)
    if _accept_incident_change(incident, form.seen_at.data):
        db.session.commit()
        flash(_("Understood. From now on we compare with how it is today."))
    return redirect_page(url_for("today.show_today"))


def _accept_incident_change(incident: Incident, seen_at: datetime) -> bool:
    """Accept the change as intentional, and return whether the incident has one to accept.

    A stock source's changes after `seen_at` were not on the page, and are not accepted.
    """
    if incident.resolved_at:
        return False
    if incident.kind in (HealthKind.LISTING, HealthKind.PRICE):
        if source := _find_source(incident):
            is_stop = incident.kind == HealthKind.LISTING
            (acknowledge_stops if is_stop else acknowledge_price_drops)(source, seen_at, None)
        return source is not None
    if monitor := _find_changed_monitor(incident):
        accept_change(monitor)
    return monitor is not None


def _find_changed_monitor(incident: Incident) -> Monitor | None:
    if incident.monitor_id is None:
        return None
    monitor = db.session.scalar(select_monitors().where(Monitor.id == incident.monitor_id))
    return monitor if monitor and can_accept_change(monitor) else None


def _find_source(incident: Incident) -> StockSource | None:
    source_id = incident.subject.removeprefix("stock:")  # the inverse of `build_subject`
    if not source_id.isdecimal():
        return None
    return db.session.scalar(select_for_account(StockSource).filter_by(id=int(source_id)))


def _find_changed_item(source: StockSource, kind: str) -> StockItem | None:
    query = select_for_account(StockItem).filter_by(source_id=source.id, watched=True)
    if kind == HealthKind.LISTING:
        query = query.where(StockItem.stopped_at.is_not(None))
    else:
        keys = load_state(source).alerted_keys.get(kind, [])
        query = query.where(StockItem.key.in_(keys[:1]))
    return db.session.scalar(query.order_by(StockItem.key).limit(1))


def _build_listing_link(item: StockItem) -> ExternalLink | None:
    return ExternalLink(_("Open the listing"), item.url) if item.url else None
