"""The two stock monitor kinds.

Fetching a catalog takes too long for the executor that all accounts share. So a scheduled check
only requests a fetch and repeats the last result, and the stock worker reports the new result
through `submit_fetch_result`.
"""

from collections.abc import Iterator
from datetime import datetime, timedelta
from functools import partial
from typing import Any

import msgspec
from flask_babel import gettext as _
from flask_babel import lazy_gettext as _l
from sqlalchemy import select
from wtforms import Form, StringField
from wtforms.validators import Optional

from app.accounts.models import Store
from app.core.db import db
from app.core.forms import GroupedIntegerField
from app.core.i18n import TranslatableText
from app.core.request_fields import HeadersField, validate_headers
from app.core.tenancy import all_accounts
from app.monitoring.discovery.findings import Findings, MonitorProposal
from app.monitoring.engine.submission import submit_result
from app.monitoring.kinds.base import CheckTarget, KindState, MonitorKind
from app.monitoring.models import MonitorState
from app.monitoring.policy import CheckPolicy
from app.monitoring.results import REASONS, CheckResult
from app.platforms.storefront.base import StorefrontSite
from app.stock import results, services
from app.stock.feeds import FeedConfig, StockConfig
from app.stock.models import SourceKind

_OVERDUE_AFTER = timedelta(hours=1)
_DEFAULT_POLICY = CheckPolicy(900, failures_to_open=3, successes_to_recover=1, timeout_ms=30_000)


def _build_path_field(
    label: TranslatableText, hint: TranslatableText, default: str = ""
) -> StringField:
    attributes = {"autocapitalize": "none", "spellcheck": "false"}
    return StringField(label, default=default, description=hint, render_kw=attributes)


class _FeedMappingFields(Form):
    items_path = _build_path_field(
        _l("Where the list of products is"),
        _l("Like data.products. Leave it empty if the answer is the list itself."),
    )
    sku_path = _build_path_field(_l("Field with the SKU"), "", "sku")
    quantity_path = _build_path_field(
        _l("Field with the quantity"), _l("Like stock.available."), "quantity"
    )
    title_path = _build_path_field(_l("Field with the product's name"), "", "name")
    updated_at_path = _build_path_field(_l("Field with the time of the last update (optional)"), "")
    next_page_path = _build_path_field(_l("Field with the address of the next page (optional)"), "")
    headers = HeadersField()


class StockFields(Form):
    stale_after_minutes = GroupedIntegerField(
        _l("Alert me after this many minutes without reading the stock"), [Optional()], default=60
    )
    frozen_after_hours = GroupedIntegerField(
        _l("Alert me after this many hours with no change in the stock (optional)"),
        [Optional()],
        description=_l("If empty, we learn how often it usually changes."),
    )


class FeedFields(_FeedMappingFields, StockFields):
    pass


class StockState(KindState):
    site: StorefrontSite | None = msgspec.field(default=None, name="shop")
    # Each `StockLevel.lookup_key` that differs from its key, kept while the item is hidden.
    lookup_keys: dict[str, str] = msgspec.field(default_factory=dict)
    # When the pending fetch was first requested.
    requested_at: datetime | None = msgspec.field(default=None, name="asked_at")


def check_stock(target: CheckTarget[StockConfig, StockState]) -> CheckResult:
    target.state.requested_at = target.state.requested_at or target.now
    if target.now - target.state.requested_at > _OVERDUE_AFTER:
        return results.OVERDUE()
    return CheckResult.decode_json(target.context)


def submit_fetch_result(monitor_id: int, result: CheckResult, fetched: StockState) -> None:
    """Store a fetch's `result` as a check of its monitor, and the `fetched` state. Commits."""

    def update_state(state: StockState) -> None:
        state.requested_at, state.site, state.lookup_keys = None, fetched.site, fetched.lookup_keys

    submit_result(monitor_id, result, StockState, update_state)


def _load_last_result(target: CheckTarget[StockConfig, StockState]) -> bytes:
    query = select(MonitorState.reason, MonitorState.detail).filter_by(monitor_id=target.monitor_id)
    with all_accounts():
        code, detail = db.session.execute(query).one_or_none() or (None, None)
        db.session.commit()
    reason = results.FIRST_FETCH_PENDING if code is None else REASONS[code]
    return CheckResult(reason, detail or {}).encode_json()


def _request_fetch(
    kind: SourceKind, target: CheckTarget[StockConfig, StockState], _result: CheckResult
) -> None:
    if target.state.requested_at:
        services.request_monitor_fetch(target.monitor_id, kind)


def _propose_stock(findings: Findings) -> Iterator[MonitorProposal]:
    if findings.products and findings.has_catalog:
        description = _(
            "A warning when any product runs out or disappears, or runs low if we can see how many "
            "are left."
        )
        yield MonitorProposal(
            "stock", findings.home, _("Shop's stock"), description, "stock", priority=40
        )


def _prepare_feed_config(_store: Store, _url: str, config: FeedConfig) -> FeedConfig:
    validate_headers(config.headers)
    return config


# `requests_per_check` is 0 because the stock worker consumes the host's quota per request.
_SHARED_OPTIONS: dict[str, Any] = {
    "reasons": results.ALL_REASONS,
    "state": StockState,
    "load_context": _load_last_result,
    "check": check_stock,
    "policy": _DEFAULT_POLICY,
    "requests_per_check": 0,
    "panel_template": "stock/_panel.html",
}
STOREFRONT_KIND: MonitorKind[StockConfig, StockState] = MonitorKind(
    name="stock",
    label=_l("Stock"),
    description=_l("Tells you when a product in your shop runs low, runs out or disappears."),
    position=40,
    propose=_propose_stock,
    config=StockConfig,
    form=StockFields,
    on_checked=partial(_request_fetch, SourceKind.STOREFRONT),
    **_SHARED_OPTIONS,
)
FEED_KIND: MonitorKind[FeedConfig, StockState] = MonitorKind(
    name="stock_feed",
    label=_l("Stock in another system (JSON)"),
    description=_l("Reads the stock from your ERP, or from any address that answers JSON."),
    position=90,
    config=FeedConfig,
    form=FeedFields,
    secret_fields=frozenset({"headers"}),
    prepare_config=_prepare_feed_config,
    on_checked=partial(_request_fetch, SourceKind.FEED),
    **_SHARED_OPTIONS,
)
