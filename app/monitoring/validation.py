"""Validates a monitor's settings, from a form or from the API."""

from dataclasses import asdict, replace
from typing import Any
from urllib.parse import urlsplit

from flask_babel import gettext as _
from pydantic import ValidationError
from pydantic.alias_generators import to_snake
from pydantic_core import ErrorDetails

from app.accounts.models import Store
from app.accounts.plans import Plan
from app.core.api import Schema
from app.core.errors import PlanLimitError, ServiceError
from app.core.i18n import localize_text
from app.core.text import to_single_line
from app.core.urls import is_same_server, normalize_url
from app.incidents.models import StoreComponent
from app.monitoring.kinds.base import AnyMonitorKind
from app.monitoring.kinds.registry import KINDS
from app.monitoring.models import Monitor, is_root_url
from app.monitoring.policy import POLICY_LIMITS, CheckPolicy

MAX_NAME_LENGTH = 100


def get_kind(name: str) -> AnyMonitorKind:
    if name not in KINDS:
        raise ServiceError(
            _("Choose one of these kinds: %(kinds)s.", kinds=", ".join(KINDS)), "kind"
        )
    return KINDS[name]


def get_min_interval(kind: AnyMonitorKind, plan: Plan) -> int:
    return plan.min_interval_seconds * kind.min_interval_factor


def get_default_policy(kind: AnyMonitorKind, plan: Plan) -> CheckPolicy:
    interval = max(kind.policy.interval_seconds, get_min_interval(kind, plan))
    return replace(kind.policy, interval_seconds=interval)


def apply_settings(monitor: Monitor, store: Store, plan: Plan, params: dict[str, Any]) -> None:
    """Apply `params` only if all are valid. An absent key is unchanged; None resets the default."""
    kind = KINDS[monitor.kind]
    params = kind.complete_changes(params) if kind.complete_changes else params
    url = (params.get("url", monitor.url) or ("" if kind.needs_url else store.url)).strip()
    target = normalize_url(url)
    _validate_secrets_origin(monitor, target, params)
    policy = _validate_policy(monitor, kind, plan, params)
    config = _validate_config(monitor, kind, params)
    if kind.prepare_config:
        config = kind.prepare_config(store, target, config)
    name = params.get("name", monitor.name) or ""
    if monitor.url and name in _list_default_names(kind, monitor.url, store):
        name = ""
    monitor.component = _get_component(kind, target, store)
    monitor.name = to_single_line(name, MAX_NAME_LENGTH) or _build_default_name(kind, url, store)
    monitor.url, monitor.target, monitor.host = url, target, urlsplit(target).hostname or ""
    for field, value in policy.items():
        setattr(monitor, field, value)
    values = config.model_dump(mode="json", by_alias=False)
    monitor.secrets = {
        name: value for name in kind.secret_fields if (value := values.pop(name))
    } or None
    monitor.config = values


def get_public_settings(monitor: Monitor) -> dict[str, Any]:
    """For the audit log and forms: no secrets."""
    common = {
        name: getattr(monitor, name) for name in ("store_id", "kind", "name", "url", "paused")
    }
    return monitor.config | common | asdict(monitor.policy)


def _validate_secrets_origin(monitor: Monitor, target: str, params: dict[str, Any]) -> None:
    """Reject moving stored secrets to another server, where a team member could read them."""
    kept_secrets = (monitor.secrets or {}).keys() - params.keys()
    if kept_secrets and not is_same_server(monitor.target, target):
        message = _(
            "The saved headers and body are only sent to %(host)s. "
            "Type them again for this address, or add a new monitor.",
            host=monitor.host,
        )
        raise ServiceError(message, "url")


def _validate_policy(
    monitor: Monitor, kind: AnyMonitorKind, plan: Plan, params: dict[str, Any]
) -> dict[str, int]:
    default_policy, policy = get_default_policy(kind, plan), {}
    for field, (minimum, maximum) in POLICY_LIMITS.items():
        value = params.get(field, getattr(monitor, field))
        policy[field] = value = getattr(default_policy, field) if value is None else value
        if not minimum <= value <= maximum:
            message = _("Use a number from %(least)d to %(most)d.", least=minimum, most=maximum)
            raise ServiceError(message, field)
    interval, min_interval = policy["interval_seconds"], get_min_interval(kind, plan)
    if interval < min_interval and interval != monitor.interval_seconds:
        message = _("Your plan checks every %(seconds)d seconds at most.", seconds=min_interval)
        raise PlanLimitError(message, "interval_seconds")
    return policy


def _validate_config(monitor: Monitor, kind: AnyMonitorKind, params: dict[str, Any]) -> Schema:
    kind_params = {
        name: value for name, value in params.items() if name not in ("url", "name", *POLICY_LIMITS)
    }
    for name, value in kind_params.items():
        if name not in kind.config.model_fields and value is not None:
            raise ServiceError(_("This kind of monitor has no such setting."), name)
    values = (monitor.config or {}) | (monitor.secrets or {}) | kind_params
    try:
        config: Schema = kind.config.model_validate(
            {name: value for name, value in values.items() if value is not None}
        )
    except ValidationError as invalid:
        error = invalid.errors()[0]
        field = to_snake(str(error["loc"][0])) if error["loc"] else None
        raise ServiceError(_format_validation_error(error), field) from None
    return config


def _format_validation_error(error: ErrorDetails) -> str:
    if error["type"] == "value_error":
        return str(error["ctx"]["error"])
    if error["type"] == "string_too_long":
        return _("Use at most %(most)d characters.", most=error["ctx"]["max_length"])
    return _("Fill this in.") if error["type"] == "missing" else _("This value is not valid.")


def _get_component(kind: AnyMonitorKind, target: str, store: Store) -> StoreComponent | None:
    if kind.verifies_checkout:
        return StoreComponent.CHECKOUT
    is_store_url = target.rstrip("/") == normalize_url(store.url).rstrip("/")
    is_home_page = kind.is_page_fetch and (is_store_url or is_root_url(target))
    return StoreComponent.WEBSITE if is_home_page else None


def _list_default_names(kind: AnyMonitorKind, url: str, store: Store) -> list[str]:
    """Return the default name in each language, since any member may have saved the monitor."""
    return list(localize_text(lambda: _build_default_name(kind, url, store)).values())


def _build_default_name(kind: AnyMonitorKind, url: str, store: Store) -> str:
    short_url = url.split("://", 1)[-1].partition("?")[0].rstrip("/")
    if kind.is_page_fetch:
        return to_single_line(short_url, MAX_NAME_LENGTH)
    return to_single_line(
        f"{kind.label}: {short_url if kind.needs_url else store.name}", MAX_NAME_LENGTH
    )
