"""Builds and runs the fetch of each kind of stock source.

Storefront and feed fetches send one request at a time, and leave half of the host quota to checks.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from hashlib import sha256
from urllib.parse import urlsplit

from msgspec import convert
from pydantic import PositiveFloat

from app.accounts.models import Store
from app.accounts.permissions import get_current_account, get_current_plan
from app.accounts.stores import get_crawler_signature
from app.connections.adapter_calls import call_adapter
from app.core import clock
from app.core.curl import RedirectPolicy, run_probe
from app.core.db import db
from app.core.html import HtmlTooComplexError
from app.core.http.errors import UpstreamError
from app.core.http.probe_types import OriginHeaders, ProbeCoroutine, ProbeRequest, ProbeResponse
from app.core.settings import SettingsSection, load_settings
from app.core.work.queue import shutdown_event
from app.monitoring.engine.leases import consume_host_quota, get_external_host
from app.monitoring.models import Monitor
from app.monitoring.reasons.common import HTML_TOO_DEEP
from app.monitoring.rules.responses import detect_page_error
from app.monitoring.settings import get_monitoring_settings
from app.monitoring.storefront.results import classify_storefront_error
from app.platforms.base import Adapter, Seller
from app.platforms.registry import STOREFRONTS, detect_storefront
from app.platforms.storefront.base import StorefrontError, StorefrontErrorCode, StorefrontSite
from app.platforms.storefront.pages import StorefrontPage
from app.platforms.types import StockLevel
from app.stock import bulk_items, feeds, results
from app.stock.bulk_items import ItemRow
from app.stock.feeds import FeedConfig, StockConfig
from app.stock.health.fetch import HealthFetch
from app.stock.kinds import StockState
from app.stock.models import SourceKind, StockItem, StockSource
from app.stock.results import StockFetchError, StockSnapshot

_MAX_FETCH_SECONDS = 1800
_REASON_BY_ERROR_CODE = {
    StorefrontErrorCode.CATALOG_CHANGED: results.CATALOGUE_CHANGED,
    StorefrontErrorCode.CATALOG_TOO_LARGE: results.TOO_LARGE,
    StorefrontErrorCode.NO_CATALOG: results.NO_CATALOGUE,
}


class StockSyncSettings(SettingsSection):
    stock_sync_minutes: PositiveFloat = 15


@dataclass(frozen=True)
class FetchPlan:
    """Everything that one fetch needs, so that it runs outside a database transaction."""

    fetch_snapshot: Callable[[], StockSnapshot]
    interval: timedelta
    config: StockConfig = field(default_factory=StockConfig)
    failures_to_open: int = 3
    kind_state: StockState = field(default_factory=StockState)  # receives the detected site
    health_fetch: HealthFetch | None = None  # receives the account report


def build_fetch_plan(source: StockSource) -> FetchPlan:
    if source.monitor:
        return _build_monitor_fetch_plan(source.monitor, source)
    connection_id, support = source.owner.id, source.health_support
    interval = timedelta(minutes=load_settings(StockSyncSettings).stock_sync_minutes)
    health_fetch = HealthFetch(source, support, interval) if support else None

    def fetch_levels(adapter: Adapter, seller: Seller) -> list[StockLevel]:
        if health_fetch is None:
            return adapter.fetch_stock(seller)
        health_fetch.fetch_report(seller)  # first: a suspended seller's stock fetch may fail
        return health_fetch.add_stop_details(seller, adapter.fetch_stock(seller))

    def fetch_snapshot() -> StockSnapshot:
        try:
            return StockSnapshot(call_adapter(connection_id, fetch_levels))
        except UpstreamError:
            raise StockFetchError(results.PLATFORM_FAILED()) from None

    return FetchPlan(fetch_snapshot, interval, health_fetch=health_fetch)


def compute_fingerprint(source: StockSource) -> str | None:
    """Hash the monitor's URL and JSON paths.

    A different hash means a different catalogue, whose differences must not be reported as changes.
    """
    if not source.monitor:
        return None
    paths = [source.monitor.config.get(f"{name}_path") for name in ("items", "sku", "quantity")]
    return sha256(repr([source.monitor.target, *paths]).encode()).hexdigest()


def _build_monitor_fetch_plan(monitor: Monitor, source: StockSource) -> FetchPlan:
    plan, kind_state = get_current_plan(), StockState()
    config: StockConfig
    probe: ProbeCoroutine[StockSnapshot]
    if source.kind is SourceKind.FEED:
        config = FeedConfig.model_validate(monitor.config | (monitor.secrets or {}))
        probe = feeds.fetch_feed(monitor.target, config, get_current_account().time_zone)
    else:
        config, kind_state = (
            StockConfig.model_validate(monitor.config),
            convert(monitor.state.kind_state, StockState),
        )
        is_same_site = source.fingerprint == compute_fingerprint(source)
        needs_stored_rows = is_same_site and can_hide_sold_out(kind_state)
        stored_rows = (
            bulk_items.load_rows(StockItem.source_id == source.id) if needs_stored_rows else []
        )
        probe = fetch_storefront_stock(monitor.target, kind_state, stored_rows)
    timeout_seconds, is_quota_limited = monitor.timeout_ms / 1000, not plan.can_exceed_host_quota
    signature = get_crawler_signature(db.session.get_one(Store, monitor.store_id))
    return FetchPlan(
        lambda: run_throttled(probe, timeout_seconds, is_quota_limited, signature),
        timedelta(seconds=max(monitor.interval_seconds, plan.min_interval_seconds)),
        config,
        monitor.failures_to_open,
        kind_state,
    )


def can_hide_sold_out(kind_state: StockState) -> bool:
    storefront = STOREFRONTS.get(kind_state.site.platform if kind_state.site else "")
    return bool(storefront and storefront.find_sold_out_keys)


def fetch_storefront_stock(
    url: str, kind_state: StockState, stored_rows: Sequence[ItemRow]
) -> ProbeCoroutine[StockSnapshot]:
    """Fetch the public catalogue. `stored_rows` is needed only if `can_hide_sold_out`."""
    try:
        page = StorefrontPage((yield ProbeRequest(url=url)))
        if error_result := detect_page_error(page.response, url):
            raise StockFetchError(error_result)
        site = kind_state.site = yield from detect_storefront(page, kind_state.site)
        levels = yield from STOREFRONTS[site.platform].fetch_stock(site)
        known_keys = {row.key: kind_state.lookup_keys.get(row.key, row.key) for row in stored_rows}
        hidden_levels = yield from _fetch_hidden_levels(site, stored_rows, levels, known_keys)
        known_keys |= {level.key: level.lookup_key or level.key for level in levels}
        kind_state.lookup_keys = {key: value for key, value in known_keys.items() if key != value}
        return StockSnapshot(levels + hidden_levels)
    except StorefrontError as error:
        reason = _REASON_BY_ERROR_CODE.get(error.error_code) if error.error_code else None
        raise StockFetchError(
            reason() if reason else classify_storefront_error(error, has_worked=False)
        ) from None
    except HtmlTooComplexError:
        raise StockFetchError(HTML_TOO_DEEP()) from None


def _fetch_hidden_levels(
    site: StorefrontSite,
    stored_rows: Sequence[ItemRow],
    levels: list[StockLevel],
    lookup_keys: dict[str, str],
) -> ProbeCoroutine[list[StockLevel]]:
    """Return the stored items that the storefront omits from `levels` for being sold out."""
    find_sold_out_keys, listed_keys = (
        STOREFRONTS[site.platform].find_sold_out_keys,
        {level.key for level in levels},
    )
    unlisted_rows = [row for row in stored_rows if row.key not in listed_keys]
    sold_out_keys = (
        (yield from find_sold_out_keys(site, [lookup_keys[row.key] for row in unlisted_rows]))
        if find_sold_out_keys
        else set()
    )
    return [
        StockLevel(
            key=row.key,
            sku=row.sku,
            title=row.title,
            quantity=None,
            in_stock=False,
            url=row.url,
            picture_url=row.picture_url,
        )
        for row in unlisted_rows
        if lookup_keys[row.key] in sold_out_keys
    ]


class FetchInterruptedError(Exception):
    """The worker is stopping."""


@dataclass
class _QuotaRedirectPolicy(RedirectPolicy):
    """Counts one request against the quota of `host` and of each other redirect target."""

    host: str
    is_over_quota: bool = False

    def consume_quota(self, host: str) -> bool:
        max_requests = max(1, get_monitoring_settings().host_requests_per_minute // 2)
        self.is_over_quota = consume_host_quota(host, 1) >= max_requests
        return not self.is_over_quota

    def can_follow(self, url: str) -> bool:
        host = get_external_host(url, self.host)
        return not host or self.consume_quota(host)


def run_throttled[Result](
    probe: ProbeCoroutine[Result],
    request_timeout_seconds: float,
    is_quota_limited: bool,
    signature: OriginHeaders | None = None,
) -> Result:
    """Run `probe` to completion, waiting for the next minute whenever a host quota is exhausted."""
    started_at = clock.now()
    try:
        request = next(probe)
        while not shutdown_event.is_set():
            if (clock.now() - started_at).total_seconds() > _MAX_FETCH_SECONDS:
                raise StockFetchError(results.TOO_LARGE())
            if response := _send_within_quota(
                request, request_timeout_seconds, is_quota_limited, signature
            ):
                request = probe.send(response)
            else:
                shutdown_event.wait(60 - clock.now().second)
    except StopIteration as stop:
        result: Result = stop.value
        return result
    raise FetchInterruptedError


def _send_within_quota(
    request: ProbeRequest,
    timeout_seconds: float,
    is_quota_limited: bool,
    signature: OriginHeaders | None,
) -> ProbeResponse | None:
    """Send `request`, or return None if a host quota is exhausted."""
    if not is_quota_limited:
        return run_probe(_send_request(request), timeout_seconds, origin_headers=signature)
    redirect_policy = _QuotaRedirectPolicy(urlsplit(request.url).hostname or "")
    response = (
        run_probe(_send_request(request), timeout_seconds, redirect_policy, signature)
        if redirect_policy.consume_quota(redirect_policy.host)
        else None
    )
    return None if redirect_policy.is_over_quota else response


def _send_request(request: ProbeRequest) -> ProbeCoroutine[ProbeResponse]:
    return (yield request)
