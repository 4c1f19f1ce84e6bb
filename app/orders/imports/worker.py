"""Runs imports. Each batch commits with its offset in the file, so a crash repeats none."""

from collections import Counter
from datetime import datetime
from itertools import batched, islice

import structlog
from msgspec import convert, to_builtins
from msgspec.structs import asdict, replace
from sqlalchemy import ARRAY, ColumnElement, Text, cast, delete, exists, insert
from sqlalchemy.orm import aliased

from app.accounts.permissions import get_current_account
from app.core import clock
from app.core.db import db
from app.core.tenancy import select_for_account
from app.core.work.leases import LEASE_DURATION, Claim, LeaseRunner
from app.core.work.queue import shutdown_event
from app.orders import inbox, payloads, rollups, sources, store_identity, upsert
from app.orders.changes import build_order_change
from app.orders.imports import numbering, services, source_selection, uploads
from app.orders.imports.models import Import, ImportStatus, RejectedRow
from app.orders.merge import get_namespace
from app.orders.models import InboxEntry, OrderSource, Origin
from app.orders.signals import import_undone
from app.orders.upsert import UpsertStatus
from app.platforms.spreadsheets.errors import ImportErrorCode, ImportErrorDetails
from app.platforms.spreadsheets.parser import ParsedOrder, ParseOptions
from app.platforms.spreadsheets.parser_process import SpooledResult, parse_in_subprocess
from app.platforms.types import OrderVersion

MAX_ATTEMPTS = 5  # consecutive attempts without progress
MAX_SAVED_REJECTED_ROWS = 10_000
_MAX_WARNINGS = 20
MAX_SAVED_CHANGES = 100

log = structlog.get_logger()


def run_due_imports() -> int:
    return LeaseRunner(
        Import, run_import, Import.account_id, where=_build_account_idle_filter, max_threads=1
    ).run()


def build_due_condition(now: datetime) -> ColumnElement[bool]:
    return Import.has_due_rows(now, _build_account_idle_filter(now))


def _build_account_idle_filter(now: datetime) -> ColumnElement[bool]:
    """Match imports of accounts with none running, so that no account occupies every worker."""
    other = aliased(Import)
    is_leased = other.lease.is_not(None) & (other.due_at > now)
    return ~exists().where(other.account_id == Import.account_id, is_leased)


def run_import(claim: Claim[Import]) -> None:
    job = _lock_import(claim)
    if job is None:
        return
    if job.attempts > MAX_ATTEMPTS:
        _finish_import(job, ImportErrorDetails(ImportErrorCode.INTERRUPTED))
        return
    if job.is_undone:
        _undo_import(claim)
        return
    job.status, options = ImportStatus.RUNNING, _build_parser_options(job)
    db.session.commit()
    with parse_in_subprocess(uploads.iter_chunks(job), options) as spooled:
        if spooled.crash_report:
            log.warning("parser_crashed", import_id=job.id, crash=spooled.crash_report)
        if not _save_parse_result(claim, spooled):
            return
        if job.previous_mappings is not None and spooled.order_count and not job.processed_count:
            _remove_versions(claim)
        _save_batches(claim, spooled, job.processed_count, _assign_numbers(job, spooled))


def _lock_import(claim: Claim[Import]) -> Import | None:
    rollups.lock_orders()  # lock order: account, then import, as in an erasure
    return claim.lock_row()


def _build_parser_options(job: Import) -> ParseOptions:
    """Build the options, copying saved layouts once so that a resumed import parses identically."""
    if "mappings" not in job.options:
        layouts = db.session.scalars(services.select_saved_layouts())
        job.options = job.options | {"mappings": [layout.mapping for layout in layouts]}
    account = get_current_account()
    if not job.processed_count:  # later imports read it too, to match their rows with this one's
        job.options = job.options | {"time_zone": account.time_zone}
    return replace(
        convert({"time_zone": account.time_zone} | job.options, ParseOptions),
        currency=account.currency,
        store_id=job.store_id,
        uploaded_at=job.created_at,
    )


def _save_parse_result(claim: Claim[Import], spooled: SpooledResult) -> bool:
    """Record the parse result on the import. Return whether to go on and save its orders."""
    job, result = claim.lock_row(), spooled.result
    if job is None:
        return False
    if result.failure:
        job.sample = to_builtins(result.preview)
        _finish_import(job, result.failure)
        return False
    if job.order_count is None:
        job.options = job.options | {"signature": result.signature}
        job.warnings = to_builtins(result.warnings[:_MAX_WARNINGS])
        if prompt := _find_prompt(job, spooled):
            job.warnings = []
            _finish_import(job, prompt)
            return False
        job.order_count, job.mapped = spooled.order_count, result.mapped
        job.marketplaces = to_builtins(result.marketplaces)
        _record_rejected_rows(job, result.rejected_rows)
    db.session.commit()
    return True


def _find_prompt(job: Import, spooled: SpooledResult) -> ImportErrorDetails | None:
    """Return what the user must answer before the parsed orders are saved, if anything."""
    result = spooled.result
    if details := result.find_ambiguous_total():
        return details
    if job.is_interactive and result.unknown_statuses:
        job.sample = {"statuses": result.unknown_statuses}
        return ImportErrorDetails(ImportErrorCode.UNKNOWN_STATUS)
    if not source_selection.select_source(job, spooled):
        marketplace = result.sample_orders[0].marketplace
        return ImportErrorDetails(ImportErrorCode.WHICH_SOURCE, value=marketplace)
    return None


def _undo_import(claim: Claim[Import]) -> None:
    has_removed = _remove_versions(claim)
    if job := _lock_import(claim):
        job.warnings = []
        if not has_removed and (job.new or job.updated):
            job.options = {key: value for key, value in job.options.items() if key != "undone"}
            job.warnings = to_builtins([ImportErrorDetails(ImportErrorCode.TOO_OLD_TO_UNDO)])
        import_undone.send(job)
        _finish_import(job, None)


def _remove_versions(claim: Claim[Import]) -> bool:
    """Remove the order versions and inbox entries of the import. Return whether it had any."""
    if (job := _lock_import(claim)) is None:
        return False
    import_id, reference = job.id, _get_inbox_reference(job)
    order_ids = upsert.list_imported_order_ids(import_id)
    correlation_id = inbox.generate_correlation_id()
    for batch in batched(order_ids, inbox.BATCH_SIZE):
        if (job := _lock_import(claim)) is None:
            return False
        upsert.remove_import_versions(import_id, batch, correlation_id)
        _commit_progress(job)
    if order_ids:
        db.session.execute(
            delete(InboxEntry).filter_by(account_id=job.account_id, reference=reference)
        )
        return True
    # Versions without `import_id` can be identified only through their inbox entries.
    if job.is_undone and _has_shared_versions(job):
        return False
    has_removed = False
    while (job := _lock_import(claim)) and inbox.revert_batch(reference):
        has_removed = True
        _commit_progress(job)
    return has_removed


def _has_shared_versions(job: Import) -> bool:
    """Return whether another import may have saved one of the versions of `job`.

    Without `import_id`, equal rows of two files are stored as one version. `job.unchanged` covers
    earlier imports whose inbox entries have expired.
    """
    reference = _get_inbox_reference(job)
    entries = select_for_account(InboxEntry).filter_by(origin=Origin.SPREADSHEET, raw=False)
    own_query = entries.filter_by(reference=reference).with_only_columns(
        InboxEntry.payload, InboxEntry.order_numbers
    )
    for payload, numbers in db.session.execute(own_query).all():
        versions = {v for v in payloads.decode_versions(payload) if v.import_id is None}
        other_query = entries.with_only_columns(InboxEntry.payload).where(
            InboxEntry.reference != reference,
            InboxEntry.order_numbers.op("&&")(cast(numbers, ARRAY(Text))),
        )
        if versions and (
            job.unchanged
            or any(
                not versions.isdisjoint(payloads.decode_versions(other_payload))
                for other_payload in db.session.scalars(other_query)
            )
        ):
            return True
    return False


def _commit_progress(job: Import) -> None:
    job.due_at, job.attempts = clock.now() + LEASE_DURATION, 0
    db.session.commit()


def _get_inbox_reference(job: Import) -> str:
    return f"import:{job.id}"


def _assign_numbers(job: Import, spooled: SpooledResult) -> dict[int, str]:
    """Return the numbers of the orders that have none in the file, by index."""
    if not spooled.result.has_generated_numbers:
        return {}
    if job.store_id:
        rollups.lock_orders()  # for `apply_first_store_ids`
    orders = (
        order
        for batch in spooled.iter_batches(0, inbox.BATCH_SIZE)
        for order in zip(
            batch, store_identity.apply_first_store_ids(_build_versions(job, batch)), strict=True
        )
    )
    versions = (
        (index, version)
        for index, (parsed_order, version) in enumerate(orders)
        if parsed_order.has_generated_number
    )
    return numbering.assign_numbers(versions, job.id)


def _save_batches(
    claim: Claim[Import], spooled: SpooledResult, start: int, numbers: dict[int, str]
) -> None:
    correlation_id = inbox.generate_correlation_id()
    for batch in spooled.iter_batches(start, inbox.BATCH_SIZE):
        job = _lock_import(claim)
        if job is None:
            return
        if shutdown_event.is_set():
            job.release(clock.now())
            db.session.commit()
            return
        for index, parsed_order in enumerate(batch, job.processed_count):
            if number := numbers.get(index):
                parsed_order.order = replace(parsed_order.order, original_order_id=number)
        _save_batch(job, _reject_dissimilar_orders(job, batch), correlation_id)
        job.processed_count += len(batch)
        _commit_progress(job)
    if job := _lock_import(claim):
        _finish_import(
            job, None if job.order_count else next(iter(spooled.result.rejected_rows), None)
        )


def _build_versions(job: Import, batch: list[ParsedOrder]) -> list[OrderVersion]:
    versions = [replace(parsed_order.order, import_id=job.id) for parsed_order in batch]
    if job.source_id and (source := db.session.get(OrderSource, job.source_id)):
        versions = [v if v.relayed else sources.assign_source(v, source) for v in versions]
    return versions


def _reject_dissimilar_orders(job: Import, batch: list[ParsedOrder]) -> list[ParsedOrder]:
    """Return `batch` without the orders that would replace another sale of an inferred source."""
    if not job.has_inferred_source:
        return batch
    namespace = get_namespace(_build_versions(job, batch[:1])[0])
    numbers = source_selection.list_dissimilar_numbers(batch, namespace)
    errors = [
        ImportErrorDetails(ImportErrorCode.NUMBER_IN_USE, "", number, parsed.sheet, parsed.row)
        for parsed in batch
        if (number := parsed.order.original_order_id) in numbers
    ]
    _record_rejected_rows(job, errors)
    return [parsed for parsed in batch if parsed.order.original_order_id not in numbers]


def _save_batch(job: Import, batch: list[ParsedOrder], correlation_id: str) -> None:
    versions = _build_versions(job, batch)
    outcomes = inbox.ingest_orders(
        versions, Origin.SPREADSHEET, _get_inbox_reference(job), correlation_id
    )
    counts = Counter(outcome.result for outcome in outcomes)
    changes = (
        build_order_change(o.order_id, *o.change) for o in outcomes if o.change and o.order_id
    )
    if new_changes := list(islice(changes, MAX_SAVED_CHANGES - len(job.changes))):
        job.changes = job.changes + to_builtins(new_changes)
    job.new += counts[UpsertStatus.NEW]
    job.updated += counts[UpsertStatus.UPDATED]
    job.unchanged += counts[UpsertStatus.UNCHANGED]
    _record_rejected_rows(
        job,
        [
            ImportErrorDetails(
                ImportErrorCode.NOT_SAVED,
                outcome.cause,
                sheet=parsed_order.sheet,
                row=parsed_order.row,
            )
            for parsed_order, outcome in zip(batch, outcomes, strict=True)
            if outcome.cause
        ],
    )


def _record_rejected_rows(job: Import, errors: list[ImportErrorDetails]) -> None:
    if saved_errors := errors[: max(MAX_SAVED_REJECTED_ROWS - job.rejected_row_count, 0)]:
        owner = {"account_id": job.account_id, "import_id": job.id}
        db.session.execute(insert(RejectedRow), [asdict(error) | owner for error in saved_errors])
    job.rejected_row_count += len(errors)


def _finish_import(job: Import, failure: ImportErrorDetails | None) -> None:
    job.status = ImportStatus.FAILED if failure else ImportStatus.DONE
    job.failure, job.finished_at = to_builtins(failure), clock.now()
    job.release()
    if job.has_erased_buyer and not job.pending_prompt:
        db.session.flush()
        uploads.discard_uploads(Import.id == job.id)
    db.session.commit()
    cause = failure and failure.cause.value
    log.info(
        "import_finished",
        import_id=job.id,
        orders=job.processed_count,
        rejected_rows=job.rejected_row_count,
        cause=cause,
    )
