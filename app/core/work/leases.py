"""A work queue in Postgres rows, with leases, and the thread pool that processes it.

Claiming a row moves its `due_at` to the end of the lease, so the row becomes due again if the
worker dies. A result is saved only if the row still has the claim's lease.
"""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from threading import Lock
from typing import Any
from uuid import UUID, uuid4

import psycopg
import structlog
from flask import current_app
from flask.ctx import AppContext
from sqlalchemy import ColumnElement, SQLColumnExpression, exists, select, true, tuple_, update
from sqlalchemy.exc import OperationalError
from sqlalchemy.orm import Mapped, aliased, mapped_column

from app.core import clock
from app.core.db import TenantRow, db
from app.core.tenancy import account_scope, all_accounts
from app.core.work.queue import should_stop

LEASE_DURATION = timedelta(seconds=30)
_TRANSACTION_RETRY_DELAY_SECONDS = 0.2
_MAX_CLAIM_AGE_SECONDS = _TRANSACTION_RETRY_TIMEOUT_SECONDS = 20
_RENEW_INTERVAL_SECONDS = 10
_POLL_INTERVAL_SECONDS = 0.2
# Ends a busy run well within its RQ timeout. The scheduler then enqueues the next one.
_MAX_RUN_SECONDS = 600

log = structlog.get_logger()


class LeasedRow(TenantRow):
    """Mixin for a table of work items. The table needs a partial index on `due_at`."""

    due_at: Mapped[datetime | None]  # None when there is nothing left to do
    lease: Mapped[UUID | None]
    attempts: Mapped[int] = mapped_column(default=0)  # counted on claim, so a crash counts too

    @classmethod
    def has_due_rows(cls, now: datetime, *where: ColumnElement[bool]) -> ColumnElement[bool]:
        return exists().where(cls.due_at <= now, *where)

    @classmethod
    def build_account_idle_filter(cls, now: datetime) -> ColumnElement[bool]:
        """Match rows of accounts with none leased, so that no account occupies every worker."""
        other = aliased(cls)
        is_leased = other.lease.is_not(None) & (other.due_at > now)
        return ~exists().where(other.account_id == cls.account_id, is_leased)

    def release(self, due_at: datetime | None = None) -> None:
        self.lease = None
        self.due_at = due_at


@dataclass(frozen=True)
class Claim[Row: LeasedRow]:
    """A worker's lease on one row."""

    model: type[Row]
    id: int
    account_id: int
    lease: UUID
    destination: Any
    claimed_at_monotonic: float = field(default_factory=time.monotonic, compare=False)

    def is_live(self) -> bool:
        """Return whether the claim is younger than `_MAX_CLAIM_AGE_SECONDS`.

        Check it before a non-idempotent call: an older lease may belong to another worker.
        """
        return time.monotonic() - self.claimed_at_monotonic < _MAX_CLAIM_AGE_SECONDS

    def lock_row(self) -> Row | None:
        """Lock and return the row, or return None if another worker has taken the lease."""
        query = select(self.model).where(self.model.id == self.id, self.model.lease == self.lease)
        locking_query = query.with_for_update(of=self.model, key_share=True)
        return db.session.scalar(locking_query.execution_options(populate_existing=True))


def claim_due_rows[Row: LeasedRow](
    model: type[Row],
    where: ColumnElement[bool],
    limit: int,
    destination: SQLColumnExpression[Any] | None = None,
    should_claim: Callable[[Any], bool] = lambda destination: True,
) -> list[Claim[Row]]:
    """Lease up to `limit` due rows of any account, oldest first, and commit.

    A row is skipped if `should_claim` returns false for its `destination` value.
    """
    now, lease = clock.now(), uuid4()
    query = (
        select(model.id, model.account_id, model.account_id if destination is None else destination)
        .where(model.due_at <= now, where)
        .order_by(model.due_at)
        .limit(limit)
        .with_for_update(of=model, skip_locked=True, key_share=True)
    )
    with all_accounts():
        rows = db.session.execute(query)
        claims = [
            Claim(model, row_id, account_id, lease, row_destination)
            for row_id, account_id, row_destination in rows
            if should_claim(row_destination)
        ]
        if claims:
            db.session.execute(
                update(model)
                .where(model.id.in_([claim.id for claim in claims]))
                .values(lease=lease, due_at=now + LEASE_DURATION, attempts=model.attempts + 1)
                .execution_options(synchronize_session=False)
            )
        db.session.commit()
    return claims


def renew_leases[Row: LeasedRow](claims: Sequence[Claim[Row]]) -> None:
    """Extend the leases and commit. Locked rows are skipped: they cannot be claimed anyway."""
    model = claims[0].model
    lease_filter = tuple_(model.id, model.lease).in_([(claim.id, claim.lease) for claim in claims])
    unlocked_ids = (
        select(model.id).where(lease_filter).with_for_update(skip_locked=True, key_share=True)
    )
    with all_accounts():
        db.session.execute(
            update(model)
            .where(model.id.in_(unlocked_ids))
            .values(due_at=clock.now() + LEASE_DURATION)
            .execution_options(synchronize_session=False)
        )
        db.session.commit()


def retry_transaction(transaction: Callable[[], object]) -> None:
    """Retry `transaction` across a Postgres restart, so that a result is not lost.

    Losing it would repeat an outbound call that has already succeeded.
    """
    deadline = time.monotonic() + _TRANSACTION_RETRY_TIMEOUT_SECONDS
    while True:
        try:
            transaction()
            return
        except OperationalError, psycopg.OperationalError:
            db.session.rollback()
            if time.monotonic() > deadline:
                raise
            time.sleep(_TRANSACTION_RETRY_DELAY_SECONDS)


@dataclass
class ThreadQuota:
    """Limits the busy threads of all the runners in a process that are given this instance.

    A runner's first thread for each of `reserved_per_runner` destinations is not counted, so
    runners that hang cannot stop another.
    """

    shared_threads: int
    reserved_per_runner: int
    _counts_by_runner: dict[int, int] = field(default_factory=dict)
    _lock: Lock = field(default_factory=Lock)

    def is_spent(self) -> bool:
        return sum(self._counts_by_runner.values()) >= self.shared_threads

    def try_set_load(self, runner_id: int, load: Counter[Any]) -> bool:
        """Record a runner's busy threads by destination, unless that would exceed the quota."""
        shared_count = load.total() - min(len(+load), self.reserved_per_runner)
        with self._lock:
            counts = self._counts_by_runner | {runner_id: shared_count}
            if sum(counts.values()) > self.shared_threads:
                return False
            self._counts_by_runner = {id_: count for id_, count in counts.items() if count}
            return True


@dataclass
class LeaseRunner[Row: LeasedRow]:
    """Processes due rows in a thread pool, with a concurrency limit per `destination`.

    `handler` runs in the row's account scope. It makes its outbound call with no open transaction,
    then calls `claim.lock_row()`, releases the row and commits.
    """

    model: type[Row]
    handler: Callable[[Claim[Row]], None]
    destination: SQLColumnExpression[Any]
    where: Callable[[datetime], ColumnElement[bool]] = lambda now: true()
    max_threads: int = 32
    max_per_destination: int = 1
    # How long to wait for more completions before claiming again, so that claims are batched.
    linger_seconds: float = 0
    # Hooks for bulk operations. Both run on the runner's thread, with no account scope.
    after_claim: Callable[[list[Claim[Row]]], None] = lambda claims: None
    after_work: Callable[[], None] = lambda: None
    thread_quota: ThreadQuota | None = None
    # Matching rows are claimed after all others, and never take the last quarter of the threads.
    low_priority_filter: ColumnElement[bool] | None = None

    def run(self) -> int:
        """Process rows until none is due or running, and return their count."""
        running: dict[Future[None], Claim[Row]] = {}
        started_at = renewed_at = time.monotonic()
        processed_count = 0
        with ExitStack() as exit_stack, ThreadPoolExecutor(self.max_threads) as pool:
            exit_stack.callback(self.after_work)  # also runs if this loop raises
            exit_stack.callback(self._try_set_load, Counter())
            while True:
                can_claim = time.monotonic() - started_at < _MAX_RUN_SECONDS and not should_stop()
                claims = self._claim_rows(running.values()) if can_claim else []
                self.after_claim(claims)
                for claim in claims:
                    running[pool.submit(self._process_claim, current_app.app_context(), claim)] = (
                        claim
                    )
                if not running:
                    return processed_count
                wait(running, 0 if claims else _POLL_INTERVAL_SECONDS, FIRST_COMPLETED)
                done, _ = wait(running, self.linger_seconds)
                self.after_work()
                running = {future: claim for future, claim in running.items() if future not in done}
                processed_count += len(done)
                if running and time.monotonic() - renewed_at > _RENEW_INTERVAL_SECONDS:
                    renew_leases(list(running.values()))
                    renewed_at = time.monotonic()

    def _try_set_load(self, load: Counter[Any]) -> bool:
        return not self.thread_quota or self.thread_quota.try_set_load(id(self), load)

    def _claim_rows(self, running: Iterable[Claim[Row]]) -> list[Claim[Row]]:
        load = Counter(claim.destination for claim in running)
        self._try_set_load(load)
        available_slots = self.max_threads - load.total()
        if not available_slots:
            return []

        def is_full(destination: Any) -> bool:
            # Once half of the threads are busy, allow one each, so hung destinations cannot take
            # all.
            limit = self.max_per_destination if 2 * load.total() < self.max_threads else 1
            return load[destination] >= limit

        def reserve_slot(destination: Any) -> bool:
            if is_full(destination) or not self._try_set_load(load + Counter([destination])):
                return False
            load[destination] += 1
            return True

        # With the quota spent, rows of busy destinations must not hide those of idle ones.
        is_quota_spent = self.thread_quota is not None and self.thread_quota.is_spent()
        full_destinations = [name for name in load if is_quota_spent or is_full(name)]
        where = self.where(clock.now()) & self.destination.not_in(full_destinations)

        def claim_rows(condition: ColumnElement[bool], limit: int) -> list[Claim[Row]]:
            return claim_due_rows(self.model, condition, limit, self.destination, reserve_slot)

        if self.low_priority_filter is None:
            return claim_rows(where, available_slots)
        # Two queries, because sorting by priority would evaluate `where` for the whole backlog.
        claims = claim_rows(where & ~self.low_priority_filter, available_slots)
        remaining_slots = available_slots - len(claims) - self.max_threads // 4
        if remaining_slots > 0:
            claims += claim_rows(where & self.low_priority_filter, remaining_slots)
        return claims

    def _process_claim(self, context: AppContext, claim: Claim[Row]) -> None:
        try:
            with context, account_scope(claim.account_id):
                self.handler(claim)
        except Exception:
            # The row is retried when its lease expires.
            log.exception("work_failed", table=self.model.__name__, row_id=claim.id)
