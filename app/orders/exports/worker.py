"""Builds exports in the background, one per account at a time."""

from collections.abc import Iterator
from datetime import datetime
from tempfile import TemporaryFile

from flask_babel import gettext as _
from sqlalchemy import ColumnElement

from app.core import clock
from app.core.db import db
from app.core.errors import ServiceError
from app.core.i18n import override_locale
from app.core.work.leases import LEASE_DURATION, Claim, LeaseRunner
from app.core.work.queue import shutdown_event
from app.orders.exports import files, services
from app.orders.exports.files import ExportRow, ExportSpec
from app.orders.exports.models import OrderExport
from app.orders.queries.pagination import iter_order_batches

MAX_ATTEMPTS = 3


class _ExportInterruptedError(Exception):
    """The lease was lost or the worker is shutting down. The export starts again later."""


def build_due_exports() -> int:
    return LeaseRunner(
        OrderExport,
        _build_export,
        OrderExport.account_id,
        where=OrderExport.build_account_idle_filter,
        max_threads=1,
    ).run()


def build_due_condition(now: datetime) -> ColumnElement[bool]:
    return OrderExport.has_due_rows(now, OrderExport.build_account_idle_filter(now))


def _build_export(claim: Claim[OrderExport]) -> None:
    export = claim.lock_row()
    if export is None:
        return
    spec = services.get_spec(export)
    with override_locale(spec.language, spec.time_zone), TemporaryFile() as file:
        try:
            if export.attempts > MAX_ATTEMPTS:
                raise ServiceError(_("We could not prepare this file. Please try again."))
            files.write_export(spec, _iter_rows(claim, spec), file)
            if export := claim.lock_row():
                services.save_file(export, file)
        except ServiceError as error:
            if export := claim.lock_row():
                export.error = error.message
                export.release()
        except _ExportInterruptedError:
            if export := claim.lock_row():
                export.attempts -= 1
                export.release(clock.now())
    db.session.commit()


def _iter_rows(claim: Claim[OrderExport], spec: ExportSpec) -> Iterator[ExportRow]:
    """Yield the orders, committing the progress before each batch."""
    processed_count = 0
    for batch in iter_order_batches(spec.filters, order_ids=spec.order_ids):
        export = claim.lock_row()
        if export is None or shutdown_event.is_set():
            raise _ExportInterruptedError
        export.processed_count, export.due_at = processed_count, clock.now() + LEASE_DURATION
        db.session.commit()
        yield from batch
        processed_count += len(batch)
