"""Incident pages for members, and the public page of a share link."""

from datetime import timedelta

from flask import Blueprint, Response, abort, flash, render_template, request, url_for
from flask.typing import ResponseReturnValue
from flask_babel import gettext as _

from app.accounts.permissions import (
    Permission,
    get_current_account,
    get_viewer,
    public,
    require_permission,
)
from app.core import clock
from app.core.db import MAX_ID, count_rows, db
from app.core.i18n import get_language, get_localized_text, set_locale
from app.core.pagination import get_requested_page
from app.core.tenancy import get_for_account_or_404
from app.core.ui import redirect_page
from app.incidents import extensions, groups, queries, services
from app.incidents.models import Incident

blueprint = Blueprint("incidents", __name__, url_prefix="/incidents")
blueprint.add_app_template_filter(queries.collapse_repeats)

# Recovery messages and their receipts are still recorded after an incident is resolved.
POLLING_PERIOD_AFTER_RESOLUTION = timedelta(minutes=30)


@blueprint.get("")
@require_permission(Permission.VIEW_STORE)
def list_incidents() -> ResponseReturnValue:
    return render_template("incidents/index.html", **_build_list_context())


@blueprint.get("/rows")
@require_permission(Permission.VIEW_STORE)
def list_incident_rows() -> ResponseReturnValue:
    return render_template("incidents/_rows.html", **_build_list_context())


@blueprint.get("/<int:incident_id>")
@require_permission(Permission.VIEW_STORE)
def show_incident(incident_id: int) -> ResponseReturnValue:
    return render_template("incidents/show.html", **_build_timeline_context(incident_id))


@blueprint.get("/<int:incident_id>/timeline")
@require_permission(Permission.VIEW_STORE)
def show_timeline(incident_id: int) -> ResponseReturnValue:
    return render_template("incidents/_timeline.html", **_build_timeline_context(incident_id))


@blueprint.post("/<int:incident_id>/acknowledge")
@require_permission(Permission.MANAGE)
def acknowledge_incident(incident_id: int) -> ResponseReturnValue:
    services.acknowledge_incidents(
        [get_for_account_or_404(Incident, incident_id)], _get_actor_name()
    )
    return _commit_and_show_incident(incident_id, _("Noted. We will tell you when it is resolved."))


@blueprint.post("/<int:incident_id>/snooze")
@require_permission(Permission.MANAGE)
def snooze_incident(incident_id: int) -> ResponseReturnValue:
    incident = get_for_account_or_404(Incident, incident_id)
    services.snooze_incidents(
        [incident], _get_actor_name(), request.form.get("minutes", 0, type=int)
    )
    return _commit_and_show_incident(
        incident_id, _("Snoozed. We will remind you if it is still open.")
    )


@blueprint.post("/<int:incident_id>/share")
@require_permission(Permission.MANAGE)
def share_incident(incident_id: int) -> ResponseReturnValue:
    services.create_share_link(get_for_account_or_404(Incident, incident_id))
    return _commit_and_show_incident(incident_id, _("The link is ready to forward."))


@blueprint.post("/<int:incident_id>/unshare")
@require_permission(Permission.MANAGE)
def unshare_incident(incident_id: int) -> ResponseReturnValue:
    services.revoke_share_link(get_for_account_or_404(Incident, incident_id))
    return _commit_and_show_incident(incident_id, _("The link no longer works."))


def _build_list_context() -> dict[str, object]:
    states: dict[str, queries.IncidentState] = {"open": "open", "resolved": "resolved"}
    state = states.get(request.args.get("status", ""))
    filters = {name: _parse_id_argument(name) for name in ("store_id", "monitor_id")}
    return {
        "page": groups.paginate_groups(state, get_requested_page(), 25, **filters),
        "state": state,
        "open_count": count_rows(groups.select_open_group_ids()),
    }


def _parse_id_argument(name: str) -> int | None:
    value = request.args.get(name, 0, type=int)
    return value if 0 < value <= MAX_ID else None


def _build_timeline_context(incident_id: int) -> dict[str, object]:
    incident = get_for_account_or_404(Incident, incident_id)
    [group] = groups.load_groups([incident.group_id])
    resolved_at, is_group_page = group.resolved_at, group.incident is incident
    page_extensions = extensions.collect_extensions(incident)
    lines = queries.list_event_rows(incident) + [
        line for extension in page_extensions for line in extension.lines
    ]
    return {
        "incident": incident,
        "title": group.title if is_group_page else get_localized_text(incident.title),
        "period": group if is_group_page else incident,
        "group": group,
        "members": groups.list_members(incident) if group.incident_count > 1 else [],
        "lines": sorted(lines, key=lambda line: line.at),
        "cards": [extension.card for extension in page_extensions],
        "live": resolved_at is None or clock.now() - resolved_at < POLLING_PERIOD_AFTER_RESOLUTION,
        "share_link": None if get_viewer().is_support else services.get_share_link(incident),
    }


def _get_actor_name() -> str:
    user = get_viewer().user
    return (user.name or user.email) if user else ""


def _commit_and_show_incident(incident_id: int, message: str) -> ResponseReturnValue:
    db.session.commit()
    flash(message)
    return redirect_page(url_for("incidents.show_incident", incident_id=incident_id))


public_blueprint = Blueprint("incident_links", __name__)


@public_blueprint.after_request
def add_noindex_header(response: Response) -> Response:
    response.headers["X-Robots-Tag"] = "noindex"
    return response


@public_blueprint.get("/shared/<token>")
@public
def show_shared_incident(token: str) -> ResponseReturnValue:
    incident = services.authenticate_share_link(token) or abort(404)
    require_active_account()
    set_locale(get_language(), get_current_account().time_zone)
    lines = queries.build_public_timeline(incident)
    return render_template("incidents/linked.html", incident=incident, lines=lines)


def require_active_account() -> None:
    """Abort with 404 if the account is suspended, as it also is while it is being deleted."""
    if get_current_account().suspended_at:
        abort(404)
