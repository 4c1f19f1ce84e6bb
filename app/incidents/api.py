"""The JSON API for incidents. `GET /incidents/ID` is in `app.alerts.api`."""

from datetime import datetime
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field

from app.accounts.permissions import Permission, get_viewer, require_permission
from app.core import clock
from app.core.api import Id, PageQuery, PaginatedList, Schema, Text, create_api_blueprint
from app.core.db import db
from app.core.i18n import get_localized_text
from app.core.pagination import Page, paginate_query
from app.core.tenancy import get_for_account_or_404
from app.incidents import queries, services
from app.incidents.models import Incident

blueprint = create_api_blueprint("incidents", __name__)

LocalizedText = Annotated[
    str, BeforeValidator(lambda v: get_localized_text(v) if isinstance(v, dict) else v)
]


def _discard_past_time(timestamp: datetime | None) -> datetime | None:
    return timestamp if timestamp and timestamp > clock.now() else None


class IncidentQuery(PageQuery):
    status: queries.IncidentState | None = None
    store_id: Id | None = None
    monitor_id: Id | None = None
    kind: Text | None = None


class IncidentOut(Schema):
    id: int
    group_id: int
    store_id: int | None
    monitor_id: int | None
    kind: str
    title: LocalizedText
    cause: LocalizedText
    advice: LocalizedText
    started_at: datetime
    opened_at: datetime
    resolved_at: datetime | None
    acknowledged_at: datetime | None
    snoozed_until: Annotated[datetime | None, AfterValidator(_discard_past_time)]


class IncidentList(PaginatedList[IncidentOut]):
    pass


class SnoozeIn(Schema):
    minutes: int = Field(ge=1, le=services.MAX_SNOOZE_MINUTES)


class ShareLinkOut(Schema):
    url: str


@blueprint.get("/incidents")
@require_permission(Permission.VIEW_STORE)
@blueprint.input(IncidentQuery, "query")
@blueprint.output(IncidentList)
def list_incidents(query_data: IncidentQuery) -> Page[Incident]:
    filters = query_data.model_dump(include={"store_id", "monitor_id", "kind"}, by_alias=False)
    query = queries.select_incidents(query_data.status, **filters)
    return paginate_query(query, query_data.page, query_data.limit)


@blueprint.post("/incidents/<int:incident_id>/acknowledge")
@require_permission(Permission.MANAGE)
@blueprint.output(IncidentOut)
def acknowledge_incident(incident_id: int) -> Incident:
    incident = get_for_account_or_404(Incident, incident_id)
    services.acknowledge_incidents([incident], _format_token_name())
    db.session.commit()
    return incident


@blueprint.post("/incidents/<int:incident_id>/snooze")
@require_permission(Permission.MANAGE)
@blueprint.input(SnoozeIn)
@blueprint.output(IncidentOut)
def snooze_incident(incident_id: int, json_data: SnoozeIn) -> Incident:
    incident = get_for_account_or_404(Incident, incident_id)
    services.snooze_incidents([incident], _format_token_name(), json_data.minutes)
    db.session.commit()
    return incident


@blueprint.post("/incidents/<int:incident_id>/share")
@require_permission(Permission.MANAGE)
@blueprint.output(ShareLinkOut, 201)
def share_incident(incident_id: int) -> dict[str, str | None]:
    incident = get_for_account_or_404(Incident, incident_id)
    services.create_share_link(incident)
    db.session.commit()
    return {"url": services.get_share_link(incident)}


@blueprint.delete("/incidents/<int:incident_id>/share")
@require_permission(Permission.MANAGE)
@blueprint.output({}, 204)
def unshare_incident(incident_id: int) -> str:
    services.revoke_share_link(get_for_account_or_404(Incident, incident_id))
    db.session.commit()
    return ""


def _format_token_name() -> str:
    token = get_viewer().token
    return f"API ({token.name})" if token else "API"
