"""Fetches a marketplace account's health as part of its stock fetch.

Errors are logged and not raised. These endpoints need optional app permissions, so their failure
must neither discard the stock nor open the circuit breaker that order sync shares.
"""

from collections.abc import Callable
from datetime import timedelta

import structlog
from msgspec.structs import replace

from app.core import clock
from app.core.db import db
from app.core.http.errors import RateLimitedError, UpstreamError
from app.core.tenancy import select_for_account
from app.platforms.adapter_helpers import MALFORMED_JSON_ERRORS
from app.platforms.base import Seller
from app.platforms.health import HealthSupport
from app.platforms.types import StockLevel
from app.stock.health.rules import MODERATED_REASONS
from app.stock.health.state import Observation, load_state
from app.stock.models import StockItem, StockSource

# Metrics, penalties and claims are fetched once per this many stock intervals.
INTERVALS_PER_REPORT = 4
MAX_STOP_DETAILS = 20

log = structlog.get_logger()


class HealthFetch:
    """One fetch. The constructor reads the database; the methods only call the platform."""

    def __init__(self, source: StockSource, support: HealthSupport, interval: timedelta) -> None:
        self.support, self.report = support, load_state(source).report
        self._source_id, self._is_rate_limited = source.id, False
        requested_at = self.report.requested_at
        self._is_report_due = (
            requested_at is None or clock.now() - requested_at >= INTERVALS_PER_REPORT * interval
        )
        moderated_query = (
            select_for_account(StockItem)
            .with_only_columns(StockItem.listing_id, StockItem.stop_reason)
            .where(StockItem.source_id == source.id, StockItem.stop_reason.in_(MODERATED_REASONS))
        )
        self._known_moderations = set(map(tuple, db.session.execute(moderated_query)))

    def fetch_report(self, seller: Seller) -> None:
        """Update `report`. A section that fails keeps its previous observation."""
        support, report = self.support, self.report
        suspension = self._observe(support.fetch_is_suspended, seller)
        report.suspension = suspension or report.suspension
        # If the first call failed, the API is probably unavailable.
        if not self._is_report_due or (support.fetch_is_suspended and not suspension):
            return
        report.requested_at = clock.now()
        report.metrics = self._observe(support.fetch_metrics, seller) or report.metrics
        report.penalties = self._observe(support.fetch_penalties, seller) or report.penalties
        report.claims = self._observe(support.fetch_claims, seller) or report.claims

    def add_stop_details(self, seller: Seller, levels: list[StockLevel]) -> list[StockLevel]:
        """Return `levels` with the platform's explanation of each newly moderated listing."""
        listing_ids = {
            level.listing_id
            for level in levels
            if level.listing_id
            and level.stop_reason in MODERATED_REASONS
            and (level.listing_id, level.stop_reason) not in self._known_moderations
        }
        if not (listing_ids and (fetch_details := self.support.fetch_stop_details)):
            return levels
        requested_ids = sorted(listing_ids)[:MAX_STOP_DETAILS]
        details = self._observe(lambda seller: fetch_details(seller, requested_ids), seller)
        return [
            replace(level, stop_detail=details.value[level.listing_id])
            if details and level.listing_id and level.listing_id in details.value
            else level
            for level in levels
        ]

    def _observe[Value](
        self, fetch: Callable[[Seller], Value] | None, seller: Seller
    ) -> Observation[Value] | None:
        if fetch is None or self._is_rate_limited:
            return None
        try:
            return Observation(fetch(seller), clock.now())
        except UpstreamError as error:
            self._is_rate_limited = isinstance(error, RateLimitedError)
            log.info("health_fetch_failed", source_id=self._source_id, cause=error.code)
        except MALFORMED_JSON_ERRORS:
            log.exception("health_response_malformed", source_id=self._source_id)
        return None
