"""The database schema and row-level security."""

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import select, text
from sqlalchemy.exc import DBAPIError, ProgrammingError

from app.accounts.models import Account, Store
from app.core.db import Model, db
from app.core.tenancy import all_accounts

READABLE_TABLES = text("""
    SELECT relname, relrowsecurity, relispartition FROM pg_class c
    WHERE relnamespace = 'public'::regnamespace AND relkind IN ('r', 'p', 'v')
      AND has_table_privilege('lojaviva_tenant', c.oid, 'SELECT')
""")


def test_models_and_migrations_agree(app):
    with all_accounts():
        partitions = set(
            db.session.scalars(text("SELECT relname FROM pg_class WHERE relispartition"))
        )
        options = {"include_name": lambda name, kind, parents: name not in partitions}
        context = MigrationContext.configure(db.session.connection(), opts=options)
        assert compare_metadata(context, Model.metadata) == []


def test_every_tenant_table_is_under_row_level_security(app):
    for name, has_row_security, is_partition in db.session.execute(READABLE_TABLES):
        assert not is_partition, name
        assert has_row_security or "account_id" not in Model.metadata.tables[name].c, name


def test_a_query_with_no_scope_gets_no_rows(other_tenant):
    assert db.session.scalars(select(Store)).all() == []
    assert db.session.scalars(select(Account)).all() == []
    with all_accounts():
        assert db.session.scalars(select(Store)).all() == [other_tenant.store]
    assert db.session.scalars(select(Store)).all() == []


def test_a_query_without_an_account_filter_gets_only_its_own_rows(merchant, other_tenant):
    assert db.session.scalars(select(Store)).all() == [merchant.store]


def test_a_scope_that_could_not_be_entered_is_not_left_open(merchant, other_tenant):
    with pytest.raises(DBAPIError):
        db.session.execute(text("SELECT 1 / 0"))
    with pytest.raises(DBAPIError), all_accounts():
        pass
    db.session.rollback()

    assert db.session.scalars(select(Store)).all() == [merchant.store]


def test_a_row_cannot_be_written_into_another_account(merchant, other_tenant):
    db.session.add(Store(account_id=other_tenant.account.id, name="Planted", url="planted.example"))
    with pytest.raises(ProgrammingError, match="row-level security"):
        db.session.flush()
