"""The inbox, through which orders of every origin are saved.

An `InboxEntry` holds a batch of order versions until it is processed or becomes a dead letter. No
function here commits.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import batched
from uuid import uuid4

import psycopg
import structlog
from sqlalchemy.exc import DataError, IntegrityError

from app.core import clock
from app.core.db import db
from app.core.tenancy import get_current_account_id, select_for_account
from app.core.text import to_single_line
from app.core.work.queue import Task, enqueue_after_commit
from app.orders import copies, payloads, rollups, sources, store_identity
from app.orders.duplicates import DuplicateResolver
from app.orders.erasure_filter import ERASED_PAYLOAD, ErasedBuyerFilter, is_erased, strip_buyer
from app.orders.models import InboxEntry, Origin
from app.orders.signals import orders_saved
from app.orders.upsert import UpsertOutcome, UpsertStatus, remove_versions, upsert_orders
from app.platforms.types import Marketplace, OrderVersion

BATCH_SIZE = 500
PROCESS_INBOX_TASK = Task("orders.process_inbox", "sync-orders", "Save received orders")

# Errors caused by an order's data. Any other exception makes the worker retry the whole entry.
_DATA_ERRORS = (
    psycopg.DataError,
    psycopg.IntegrityError,
    psycopg.errors.ProgramLimitExceeded,
    DataError,
    IntegrityError,
    ArithmeticError,
    ValueError,
)

log = structlog.get_logger()


def generate_correlation_id() -> str:
    return uuid4().hex


def enqueue_orders(
    versions: Sequence[OrderVersion],
    origin: Origin,
    reference: str | None = None,
    correlation_id: str | None = None,
    *,
    is_type_checked: bool = False,
) -> str:
    """Store `versions` for a worker to save, and return the correlation id.

    Pass `is_type_checked` if a schema or `payloads.has_valid_types` has checked them all.
    """
    correlation_id = correlation_id or generate_correlation_id()
    for _, entry in _build_entries(versions, origin, reference, correlation_id, is_type_checked):
        entry.due_at = entry.received_at
        db.session.add(entry)
        enqueue_after_commit(PROCESS_INBOX_TASK)
    return correlation_id


def ingest_orders(
    versions: Sequence[OrderVersion],
    origin: Origin,
    reference: str | None = None,
    correlation_id: str | None = None,
) -> list[UpsertOutcome]:
    """Store and save `versions` in the caller's transaction, and return each one's outcome.

    The account's order lock is held until the commit, so pass about `BATCH_SIZE` at a time.
    """
    correlation_id = correlation_id or generate_correlation_id()
    outcomes = dict.fromkeys(
        range(len(versions)), UpsertOutcome(UpsertStatus.REJECTED, cause="not_saved")
    )
    for batch, entry in _build_entries(versions, origin, reference, correlation_id):
        outcomes.update(zip(batch, process_entry(entry), strict=True))
        db.session.add(entry)
    return list(outcomes.values())


def save_unreadable_payload(
    marketplace: Marketplace,
    origin: Origin,
    payload: bytes,
    cause: str,
    detail: str = "",
    *,
    order_number: str | None = None,
    store_id: int | None = None,
    reference: str | None = None,
    correlation_id: str | None = None,
) -> InboxEntry:
    """Store JSON that an adapter failed to parse as a dead letter. A replay parses it again."""
    numbers = [to_single_line(order_number, payloads.MAX_ID_LENGTH)] if order_number else []
    if numbers and is_erased(marketplace, numbers[0]):
        payload = ERASED_PAYLOAD
    entry = InboxEntry(
        account_id=get_current_account_id(),
        origin=origin,
        marketplace=marketplace,
        reference=reference,
        correlation_id=correlation_id or generate_correlation_id(),
        order_numbers=numbers,
        payload=payload,
        raw=True,
        store_id=store_id,
        received_at=clock.now(),
    )
    db.session.add(entry)
    mark_dead_letter(entry, cause, detail)
    return entry


def revert_batch(reference: str) -> bool:
    """Undo one batch that `ingest_orders` saved with `reference`. Return False if none is left."""
    rollups.lock_orders()
    entry = db.session.scalar(
        select_for_account(InboxEntry).filter_by(reference=reference).limit(1)
    )
    if entry is None:
        return False
    if entry.processed_at:
        remove_versions(payloads.decode_versions(entry.payload), entry.correlation_id)
    db.session.delete(entry)
    return True


def _build_entries(
    versions: Sequence[OrderVersion],
    origin: Origin,
    reference: str | None,
    correlation_id: str,
    is_type_checked: bool = False,
) -> Iterator[tuple[Sequence[int], InboxEntry]]:
    """Yield (indexes into `versions`, entry) for batches of one marketplace each.

    A version with a wrongly typed field becomes a dead letter instead.
    """
    are_all_valid = is_type_checked or payloads.has_valid_types(versions)
    by_marketplace = defaultdict(list)
    for index, version in enumerate(versions):
        if are_all_valid or payloads.has_valid_types([version]):
            by_marketplace[version.marketplace].append(index)
        else:
            save_unreadable_payload(
                version.marketplace,
                origin,
                payloads.encode_versions([version]),
                "wrong_type",
                order_number=str(version.original_order_id),
                reference=reference,
                correlation_id=correlation_id,
            )
    for indexes in by_marketplace.values():
        for batch in batched(indexes, BATCH_SIZE):
            yield (
                batch,
                build_entry([versions[i] for i in batch], origin, reference, correlation_id),
            )


def build_entry(
    versions: list[OrderVersion],
    origin: Origin,
    reference: str | None,
    correlation_id: str,
    received_at: datetime | None = None,
) -> InboxEntry:
    """Build an unsaved entry. Passing `received_at` marks it as split from an existing one."""
    entry = InboxEntry(
        account_id=get_current_account_id(),
        origin=origin,
        marketplace=versions[0].marketplace,
        reference=reference,
        correlation_id=correlation_id,
        order_numbers=[
            to_single_line(v.original_order_id, payloads.MAX_ID_LENGTH) for v in versions
        ],
        payload=payloads.encode_versions(versions),
        received_at=received_at or clock.now(),
    )
    if not received_at:
        log.info("orders_received", **_get_log_context(entry), orders=len(versions))
    return entry


def _get_log_context(entry: InboxEntry) -> dict[str, str | int]:
    return {
        "correlation_id": entry.correlation_id,
        "account_id": entry.account_id,
        "marketplace": str(entry.marketplace),
        "origin": str(entry.origin),
    }


def process_entry(entry: InboxEntry) -> list[UpsertOutcome]:
    """Save an entry's orders. Each rejected one becomes a separate dead letter."""
    rollups.lock_orders()
    outcomes, new = _save_entry(entry)
    orders_saved.send(entry, new=new)
    return outcomes


def process_entries(entries: Sequence[InboxEntry]) -> None:
    """Like `process_entry`, with one update of the rollups and one signal per correlation id.

    A data error in the rollups is not isolated to its order: it fails all of `entries`.
    """
    rollups.lock_orders()
    new_versions: dict[str, list[OrderVersion]] = defaultdict(list)
    with rollups.defer_new_orders():
        for entry in entries:
            new_versions[entry.correlation_id] += _save_entry(entry)[1]
    for correlation_id, entry in {entry.correlation_id: entry for entry in entries}.items():
        orders_saved.send(entry, new=new_versions[correlation_id])


def _save_entry(entry: InboxEntry) -> tuple[list[UpsertOutcome], list[OrderVersion]]:
    """Return each version's outcome, and the versions that created an order."""
    received_versions = payloads.decode_versions(entry.payload)
    versions = store_identity.apply_first_store_ids(received_versions)
    if entry.origin in (Origin.POLL, Origin.WEBHOOK):  # other origins may have no time of day
        versions = store_identity.reassign_duplicate_orders(versions)
    if versions != received_versions:
        entry.payload = payloads.encode_versions(versions)
    all_sources = sources.load_source_records()
    duplicate_resolver = DuplicateResolver(entry, all_sources)
    versions = duplicate_resolver.resolve_incoming(copies.cancel_redundant_copies(versions))
    kind, _, producer_id = (entry.reference or "").partition(":")
    if kind == "connection":
        versions = sources.assign_connection_sources(versions, int(producer_id))
    errors = [payloads.get_validation_error(version) for version in versions]
    saved_outcomes = iter(
        _save_versions([v for v, error in zip(versions, errors, strict=True) if not error], entry)
    )
    outcomes = [
        UpsertOutcome(UpsertStatus.REJECTED, cause=error) if error else next(saved_outcomes)
        for error in errors
    ]
    _record_outcomes(entry, versions, outcomes)
    new = [v for v, o in zip(versions, outcomes, strict=True) if o.result is UpsertStatus.NEW]
    updated = [v for v, o in zip(versions, outcomes, strict=True) if o.change]
    duplicate_resolver.resolve_stored(new + updated)
    before_and_after = [order for outcome in outcomes for order in outcome.change or ()]
    copies.update_nearby_copies(new + updated + before_and_after, all_sources, entry)
    counts = Counter(str(outcome.result) for outcome in outcomes)
    log.info("orders_saved", **_get_log_context(entry), **counts)
    return outcomes, new


def mark_dead_letter(entry: InboxEntry, cause: str, detail: str = "") -> None:
    entry.release()
    entry.dead_at, entry.cause, entry.detail = clock.now(), cause, to_single_line(detail, 500)
    log.warning("orders_dead_letter", **_get_log_context(entry), cause=cause)


def _save_versions(versions: list[OrderVersion], entry: InboxEntry) -> list[UpsertOutcome]:
    """Upsert `versions`, bisecting on a data error to isolate the invalid ones."""
    if not versions:
        return []
    try:
        with db.session.begin_nested():
            return upsert_orders(versions, entry.arrived_at, entry.correlation_id)
    except _DATA_ERRORS:
        if len(versions) == 1:
            log.exception("order_not_saved", **_get_log_context(entry))
            return [UpsertOutcome(UpsertStatus.REJECTED, cause="not_saved")]
    half = len(versions) // 2
    return _save_versions(versions[:half], entry) + _save_versions(versions[half:], entry)


def _record_outcomes(
    entry: InboxEntry, versions: list[OrderVersion], outcomes: list[UpsertOutcome]
) -> None:
    """Complete `entry`, strip erased buyers from its payload, and create the dead letters."""
    causes = [outcome.cause for outcome in outcomes]
    erased_buyers = ErasedBuyerFilter() if any(causes) else None
    scrubbed_versions = [
        strip_buyer(v)
        if o.erased or (o.cause and erased_buyers and erased_buyers.get_erased_at(v))
        else v
        for v, o in zip(versions, outcomes, strict=True)
    ]
    if scrubbed_versions != versions:
        entry.payload = payloads.encode_versions(scrubbed_versions)
    if len(causes) == 1 and causes[0]:
        return mark_dead_letter(entry, causes[0])
    entry.release()
    entry.processed_at, entry.cause, entry.detail = clock.now(), None, None
    for version, cause in zip(scrubbed_versions, causes, strict=True):
        if cause:
            provenance = entry.origin, entry.reference, entry.correlation_id
            dead_letter = build_entry([version], *provenance, received_at=entry.received_at)
            db.session.add(dead_letter)
            mark_dead_letter(dead_letter, cause)
    return None
