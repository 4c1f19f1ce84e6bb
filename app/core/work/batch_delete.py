"""Deletes rows in batches, to keep transactions and locks short."""

from sqlalchemy import Select, delete

from app.core.db import TenantRow, db
from app.core.tenancy import all_accounts

BATCH_SIZE = 1000


def delete_in_batches(model: type[TenantRow], ids: Select[int]) -> int:
    """Delete the rows selected by `ids` in all accounts, and return their count.

    Commits after each batch.
    """
    batch = (
        delete(model).where(model.id.in_(ids.limit(BATCH_SIZE).correlate(None))).returning(model.id)
    )
    batch = batch.execution_options(synchronize_session=False)
    deleted_count = 0
    with all_accounts():
        while deleted_ids := db.session.scalars(batch).all():
            db.session.commit()
            deleted_count += len(deleted_ids)
        db.session.commit()
    return deleted_count
