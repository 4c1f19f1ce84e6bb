"""Alembic's environment: runs migrations as the database owner, one process at a time.

Under the `alembic` command it also loads the models and starts the private servers, so that
`alembic revision --autogenerate` and `alembic check` work from a checkout.
"""

from typing import Literal

from alembic import context
from alembic.autogenerate.api import AutogenContext
from alembic.operations.ops import MigrationScript
from sqlalchemy import Enum, NullPool, TypeDecorator, create_engine
from sqlalchemy.dialects.postgresql import JSONB

from app.core.db import Model, get_database_url
lazy from jobs.local.environment import ensure_servers
lazy from jobs.startup import load_app


def run_migrations() -> None:
    with create_engine(get_database_url(), poolclass=NullPool).begin() as connection:
        connection.exec_driver_sql("SELECT pg_advisory_xact_lock(hashtext('lojaviva.migrate'))")
        # A long wait for a table lock would block every query queued behind it.
        connection.exec_driver_sql("SET LOCAL lock_timeout = '15s'")
        # Partitions are created at run time and have no model.
        partitions = set(
            connection.exec_driver_sql(
                "SELECT relname FROM pg_class WHERE relispartition"
            ).scalars()
        )
        context.configure(
            connection=connection,
            target_metadata=Model.metadata,
            include_name=lambda name, _type, _parents: name not in partitions,
            process_revision_directives=assign_revision_id,
            render_item=render_column_type,
        )
        context.run_migrations()


def assign_revision_id(_context: object, _revision: object, scripts: list[MigrationScript]) -> None:
    """Number a new migration after the current head, with four digits."""
    scripts[0].rev_id = f"{int(context.script.get_current_head() or 0) + 1:04}"


def render_column_type(
    item_type: str, item: object, autogen_context: AutogenContext
) -> str | Literal[False]:
    """Render our types as their storage types, so that a migration imports no application code.

    Returning False selects Alembic's default rendering.
    """
    if item_type != "type":
        return False
    if isinstance(item, Enum):
        return f"sa.String({item.length})"
    if isinstance(item, TypeDecorator):
        if isinstance(item.impl_instance, JSONB):
            autogen_context.imports.add("from sqlalchemy.dialects import postgresql")
            return "postgresql.JSONB()"
        return f"sa.{item.impl_instance!r}"
    return False


if context.config.cmd_opts is None:  # called by `upgrade_database`
    run_migrations()
else:
    with ensure_servers(run_migrations=False):
        load_app()  # imports every model
        run_migrations()
