"""Fetches the stock sources that are due, in a thread pool separate from the check runner."""

import structlog
from sqlalchemy import ColumnElement, select, true

from app.accounts.permissions import get_current_account
from app.connections.models import Connection
from app.core import clock
from app.core.db import POOL_CAPACITY, db
from app.core.work.leases import Claim, LeaseRunner, ThreadQuota
from app.monitoring.models import Monitor
from app.monitoring.reasons.common import INTERNAL_ERROR
from app.monitoring.results import CheckResult
from app.stock import freshness, persistence, results, services
from app.stock.fetch import FetchInterruptedError, FetchPlan, build_fetch_plan, compute_fingerprint
from app.stock.health import services as health
from app.stock.kinds import submit_fetch_result
from app.stock.models import SourceKind, StockSource
from app.stock.paging import is_below_page_limit
from app.stock.queries import lock_stock
from app.stock.results import MAX_ITEMS, StockFetchError, StockSnapshot

_THREAD_COUNT, _MAX_FETCHES_PER_ACCOUNT = 16, 3
_MAX_ATTEMPTS = 3
# Separate from the order sync's, which a fetch that takes minutes must not use up.
_THREAD_QUOTA = ThreadQuota(shared_threads=POOL_CAPACITY // 2, reserved_per_runner=1)

log = structlog.get_logger()


def fetch_due_sources(provider: str, extra_filter: ColumnElement[bool] | None = None) -> int:
    where = (StockSource.provider == provider) & (true() if extra_filter is None else extra_filter)
    group_column = StockSource.account_id
    return LeaseRunner(
        StockSource,
        _process_source,
        group_column,
        lambda now: where,
        _THREAD_COUNT,
        _MAX_FETCHES_PER_ACCOUNT,
        thread_quota=_THREAD_QUOTA,
    ).run()


def _process_source(claim: Claim[StockSource]) -> None:
    if not (source := claim.lock_row()):
        return
    _account = get_current_account()  # the session caches it only while it is referenced
    owner_model, owner_id = type(source.owner), source.owner.id
    plan, fingerprint = build_fetch_plan(source), compute_fingerprint(source)
    is_replaced, is_suspended = _is_replaced(source), _is_suspended(source)
    db.session.commit()
    try:
        outcome = None if is_replaced or is_suspended else _run_fetch(plan, claim, source.attempts)
    except FetchInterruptedError:
        return  # the lease expires, and another worker retries
    if not (source := _lock_source(claim, owner_model, owner_id)):
        return
    result = None
    if fingerprint != compute_fingerprint(source):  # the monitor was edited during the fetch
        source.release(clock.now())
    else:
        result = (
            None if _is_suspended(source) else _save_outcome(source, plan, outcome, fingerprint)
        )
        source.release(clock.now() + plan.interval if source.connection_id else None)
    source.attempts = 0
    db.session.commit()
    if result and source.monitor_id:
        _send_result_to_monitor(source.monitor_id, result, plan)


def _lock_source(
    claim: Claim[StockSource], owner_model: type[Monitor | Connection], owner_id: int
) -> StockSource | None:
    """Lock and reload the source. The owner is locked first, in the same order as its deletion."""
    db.session.expire_all()
    owner_query = select(owner_model.id).where(owner_model.id == owner_id)
    db.session.execute(owner_query.with_for_update(read=True, key_share=True))
    lock_stock()
    return claim.lock_row()


def _is_suspended(source: StockSource) -> bool:
    return bool(
        get_current_account().suspended_at or (source.monitor and source.monitor.is_inactive)
    )


def _is_replaced(source: StockSource) -> bool:
    if source.kind is not SourceKind.STOREFRONT or source.store_id is None:
        return False
    return (
        db.session.scalar(services.select_connected_sources(source.store_id).limit(1)) is not None
    )


def _run_fetch(
    plan: FetchPlan, claim: Claim[StockSource], attempts: int
) -> StockSnapshot | CheckResult:
    if attempts > _MAX_ATTEMPTS:  # the fetch keeps killing the worker: stop sending requests
        return StockFetchError(INTERNAL_ERROR()).result
    try:
        snapshot = plan.fetch_snapshot()
    except StockFetchError as error:
        return error.result
    except FetchInterruptedError:
        raise
    except Exception:
        log.exception("stock_read_crashed", source_id=claim.id)
        db.session.rollback()
        return StockFetchError(INTERNAL_ERROR()).result
    return results.TOO_LARGE() if len(snapshot.levels) > MAX_ITEMS else snapshot


def _save_outcome(
    source: StockSource,
    plan: FetchPlan,
    outcome: StockSnapshot | CheckResult | None,
    fingerprint: str | None,
) -> CheckResult | None:
    now = clock.now()
    if _is_replaced(source):
        persistence.mark_replaced(source, now)
        return results.REPLACED()
    if outcome is None:
        return None
    if source.fingerprint != fingerprint:
        persistence.reset_source(source, now)
    source.fingerprint, source.replaced = fingerprint, False
    if plan.health_fetch:
        health.record_report(source, plan.health_fetch)
    # An empty catalogue is valid at first, but losing every item at once is most likely an error.
    if isinstance(outcome, StockSnapshot) and not outcome.levels and persistence.has_items(source):
        outcome = results.EMPTY()
    if isinstance(outcome, CheckResult):
        freshness.record_failure(source, outcome, plan.config, plan.failures_to_open, now)
        if plan.health_fetch:
            health.reconcile_stored_rows(source, now)
        return outcome
    if source.connection and source.store_id:
        persistence.copy_public_baseline(source, outcome.levels, now)
    page_size = outcome.unconfirmed_page_size
    source.complete = page_size is None or is_below_page_limit(page_size, source.max_page_size)
    source.max_page_size = max(source.max_page_size, page_size or 0)
    diff = persistence.save_levels(source, outcome.levels, now)
    freshness.record_success(
        source,
        diff.has_level_changes,
        outcome.updated_at,
        plan.config,
        plan.interval,
        now,
    )
    if source.connection and source.store_id:
        persistence.replace_public_sources(source.store_id, now)
    persistence.publish_changes(source, diff)
    return results.FROZEN() if source.frozen else results.FETCHED(items=len(outcome.levels))


def _send_result_to_monitor(monitor_id: int, result: CheckResult, plan: FetchPlan) -> None:
    """Save `result` in a short transaction, because the check runner may wait on this row."""
    submit_fetch_result(monitor_id, result, plan.kind_state)
