"""The JSON API of monitoring."""

from collections.abc import Iterator
from datetime import datetime
from typing import Annotated, Any

from apiflask import APIBlueprint
from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    RootModel,
    TypeAdapter,
    WrapValidator,
    create_model,
)
from pydantic.alias_generators import to_camel

from app.accounts.models import Store
from app.accounts.permissions import Permission, require_permission
from app.core.api import Id, PageQuery, PaginatedList, Schema, Text, create_api_blueprint
from app.core.db import db
from app.core.errors import ServiceError
from app.core.pagination import paginate_query
from app.core.tenancy import get_for_account_or_404
from app.monitoring import services
from app.monitoring.kinds.registry import KINDS, get_default_kind_name
from app.monitoring.models import Monitor, Status
from app.monitoring.summary import summarize_monitor
from app.monitoring.validation import MAX_NAME_LENGTH, get_public_settings

MAX_BATCH_SIZE = 1000


class _CommonSettings(Schema):
    url: Text | None = None
    name: Text | None = Field(None, max_length=MAX_NAME_LENGTH)
    interval_seconds: int | None = None
    failures_to_open: int | None = None
    successes_to_recover: int | None = None
    timeout_ms: int | None = None
    slow_ms: int | None = None


class _NewMonitor(_CommonSettings):
    store_id: Id
    kind: str


class _MonitorChanges(_CommonSettings):
    paused: bool | None = None


class MonitorOut(Schema):
    """Also holds the settings of the monitor's kind, except its secrets."""

    model_config = ConfigDict(extra="allow")

    id: int
    store_id: int
    kind: str
    name: str
    url: str
    interval_seconds: int
    failures_to_open: int
    successes_to_recover: int
    timeout_ms: int
    slow_ms: int
    paused: bool
    status: Status
    reason: str | None
    reason_text: str
    last_checked_at: datetime | None


class MonitorsOut(RootModel[MonitorOut | list[MonitorOut]]):
    pass


class MonitorList(PaginatedList[MonitorOut]):
    pass


class MonitorQuery(PageQuery):
    store_id: Id | None = None


def create_blueprint() -> APIBlueprint:  # noqa: C901 (it counts each view)
    """Build the routes. Their schemas list each kind's settings, so register the kinds first."""
    blueprint = create_api_blueprint("monitors", __name__)

    @blueprint.post("/monitors")
    @require_permission(Permission.MANAGE)
    @blueprint.input(_build_create_schema())
    @blueprint.output(MonitorsOut, 201)
    def create_monitors(json_data: RootModel[_NewMonitor | Iterator[_NewMonitor]]) -> MonitorsOut:
        """One monitor, or a list of them that is created whole or not at all."""
        body, stores = json_data.root, dict[int, Store]()
        if isinstance(body, Iterator):
            drafts = [_build_monitor(item, stores, f"{index}.") for index, item in enumerate(body)]
        else:
            drafts = [_build_monitor(body, stores)]
        created = [_serialize_monitor(monitor) for monitor in services.add_monitors(drafts)]
        db.session.commit()
        return MonitorsOut(created if isinstance(body, Iterator) else created[0])

    @blueprint.get("/monitors")
    @require_permission(Permission.VIEW_STORE)
    @blueprint.input(MonitorQuery, "query")
    @blueprint.output(MonitorList)
    def list_monitors(query_data: MonitorQuery) -> dict[str, object]:
        monitors = services.select_monitors()
        if query_data.store_id:
            monitors = monitors.where(Monitor.store_id == query_data.store_id)
        page = paginate_query(monitors, query_data.page, query_data.limit)
        return vars(page) | {
            "data": list(map(_serialize_monitor, page.data)),
            "total_pages": page.total_pages,
        }

    @blueprint.get("/monitors/<int:monitor_id>")
    @require_permission(Permission.VIEW_STORE)
    @blueprint.output(MonitorOut)
    def get_monitor(monitor_id: int) -> MonitorOut:
        return _serialize_monitor(get_for_account_or_404(Monitor, monitor_id))

    @blueprint.patch("/monitors/<int:monitor_id>")
    @require_permission(Permission.MANAGE)
    @blueprint.input(_add_kind_fields("MonitorChanges", _MonitorChanges))
    @blueprint.output(MonitorOut)
    def update_monitor(monitor_id: int, json_data: _MonitorChanges) -> MonitorOut:
        monitor = get_for_account_or_404(Monitor, monitor_id)
        if changes := _dump_set_fields(json_data, "paused"):
            services.update_monitor(monitor, **changes)
        if json_data.paused is not None:
            (services.pause_monitor if json_data.paused else services.resume_monitor)(monitor)
        db.session.commit()
        return _serialize_monitor(monitor)

    @blueprint.post("/monitors/<int:monitor_id>/check")
    @require_permission(Permission.MANAGE)
    @blueprint.output(MonitorOut, 202)
    def request_check(monitor_id: int) -> MonitorOut:
        monitor = get_for_account_or_404(Monitor, monitor_id)
        services.request_check(monitor)
        db.session.commit()
        return _serialize_monitor(monitor)

    @blueprint.delete("/monitors/<int:monitor_id>")
    @require_permission(Permission.MANAGE)
    @blueprint.output({}, 204)
    def delete_monitor(monitor_id: int) -> str:
        services.delete_monitor(get_for_account_or_404(Monitor, monitor_id))
        db.session.commit()
        return ""

    return blueprint


def _add_kind_fields[Base: Schema](name: str, base: type[Base], **fields: Any) -> type[Base]:
    """Extend `base` with every kind's settings, all optional: the monitor's kind validates them."""
    annotations: dict[str, Any] = {}
    for kind in KINDS.values():
        for field_name, field in kind.config.model_fields.items():
            annotations[field_name] = field.annotation | annotations.get(field_name)
    kind_fields: dict[str, Any] = {key: (value, None) for key, value in annotations.items()}
    return create_model(name, __base__=base, **kind_fields, **fields)


def _build_create_schema() -> type[BaseModel]:
    """Return the schema of one new monitor or a list of them."""
    kind_field = Field(get_default_kind_name(), json_schema_extra={"enum": list(KINDS)})
    # These types are built at run time, so mypy cannot check them.
    single: Any = _add_kind_fields("MonitorIn", _NewMonitor, kind=(str, kind_field))
    # A batch is checked first and then built one monitor at a time, because until its kind has
    # validated it, a monitor may hold thousands of strings.
    discarded: Any = Annotated[single, AfterValidator(lambda _monitor: None)]
    batch: Any = Annotated[list[discarded], Field(max_length=MAX_BATCH_SIZE, fail_fast=True)]
    batch_adapter = TypeAdapter[object](batch)

    def validate_one_or_many(value: object, _handler: object) -> object:
        """Validate by the shape of `value`: a union would report the errors of both shapes."""
        if isinstance(value, list):
            batch_adapter.validate_python(value)
            return map(single.model_validate, value)
        return single.model_validate(value)

    root: Any = Annotated[single | batch, WrapValidator(validate_one_or_many)]
    return create_model("MonitorsIn", __base__=RootModel[root])


def _build_monitor(body: _NewMonitor, stores: dict[int, Store], field_prefix: str = "") -> Monitor:
    if body.store_id not in stores:
        stores[body.store_id] = get_for_account_or_404(Store, body.store_id)
    settings = _dump_set_fields(body, "store_id", "kind")
    try:
        return services.build_monitor(stores[body.store_id], body.kind, settings)
    except ServiceError as error:
        error.field = error.field and field_prefix + error.field
        raise


def _dump_set_fields(body: Schema, *without: str) -> dict[str, Any]:
    return body.model_dump(by_alias=False, exclude_unset=True, exclude=set(without))


def _serialize_monitor(monitor: Monitor) -> MonitorOut:
    summary = summarize_monitor(monitor)
    return MonitorOut(
        id=monitor.id,
        status=monitor.status,
        reason=summary.reason,
        reason_text=summary.cause,
        last_checked_at=monitor.state.last_checked_at,
        **{to_camel(name): value for name, value in get_public_settings(monitor).items()},
    )
