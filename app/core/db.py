"""The SQLAlchemy session, the declarative base, and helpers for tenant tables."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any, ClassVar, cast

import msgspec
import psycopg
from flask import Flask
from flask_sqlalchemy import SQLAlchemy
from sqlalchemy import (
    URL,
    BigInteger,
    ColumnElement,
    DateTime,
    Enum,
    ForeignKey,
    ForeignKeyConstraint,
    Identity,
    MetaData,
    Select,
    SQLColumnExpression,
    Text,
    func,
    literal,
    make_url,
    select,
)
from sqlalchemy.dialects.postgresql import ARRAY, JSONB
from sqlalchemy.orm import DeclarativeBase, Mapped, QueryableAttribute, mapped_column

from app.core.settings import get_settings

MAX_ID = 2**63 - 1

POOL_CAPACITY = 16  # database connections per process
_IDLE_CONNECTIONS = 4

# An expression that makes the planner use indexes until the transaction ends. A connection keeps
# the plans of its prepared statements and foreign key checks, and one made for a nearly empty table
# would scan it for each row of a burst, until the table is next analyzed.
DISABLE_SEQUENTIAL_SCANS_SQL = "set_config('enable_seqscan', 'off', true)"
# Until the transaction ends, a prepared statement is planned once instead of for each call. It
# suits statements that always read the same index. Use it with `DISABLE_SEQUENTIAL_SCANS_SQL`.
FORCE_GENERIC_PLANS_SQL = "set_config('plan_cache_mode', 'force_generic_plan', true)"


class Model(DeclarativeBase):
    metadata = MetaData(
        naming_convention={
            "pk": "%(table_name)s_pkey",
            "fk": "%(table_name)s_%(column_0_N_name)s_fkey",
            "uq": "%(table_name)s_%(column_0_N_name)s_key",
            "ix": "%(table_name)s_%(column_0_N_name)s_idx",
        }
    )
    type_annotation_map: ClassVar = {
        int: BigInteger,
        str: Text,
        datetime: DateTime(timezone=True),
        dict[str, Any]: JSONB(none_as_null=True),
        dict[str, str]: JSONB(none_as_null=True),
    }


# Without `expire_on_commit`, reading an attribute after a commit opens no transaction, which could
# otherwise stay open during a slow outbound call.
db = SQLAlchemy(metadata=Model.metadata, session_options={"expire_on_commit": False})


class TenantRow:
    """Mixin for a table owned by an account. Its migration calls `protect_tenant_table`."""

    id: Mapped[int] = mapped_column(Identity(), primary_key=True, sort_order=-2)
    account_id: Mapped[int] = mapped_column(
        ForeignKey("accounts.id", ondelete="CASCADE"), sort_order=-1
    )


def build_tenant_foreign_key(
    table: str, column: str, optional: bool = False
) -> ForeignKeyConstraint:
    """Return a foreign key from `column` to `table` that cannot cross accounts.

    `table` needs a unique (account_id, id). Deleting the parent deletes the row, or sets `column`
    to NULL if `optional`.
    """
    return ForeignKeyConstraint(
        ["account_id", column],
        [f"{table}.account_id", f"{table}.id"],
        ondelete=f"SET NULL ({column})" if optional else "CASCADE",
    )


def build_enum_type(enum_class: type) -> Enum:
    """Return a type that stores a `StrEnum` as text, so a new member needs no migration."""
    return Enum(
        enum_class, native_enum=False, length=40, values_callable=lambda e: [m.value for m in e]
    )


def count_rows(query: Select[*tuple[Any, ...]]) -> int:
    count_query = select(func.count()).select_from(query.order_by(None).subquery())
    return db.session.execute(count_query).scalar_one()


def match_any_id(id_column: SQLColumnExpression[int], ids: Select[Any]) -> ColumnElement[bool]:
    """Like `id_column IN (ids)`, but Postgres evaluates `ids` first and then uses the index."""
    return id_column == func.any(func.array(ids.correlate(None).scalar_subquery()))


def match_any_value[Value](
    column: QueryableAttribute[Value], values: Iterable[Value]
) -> ColumnElement[bool]:
    """Like `column IN (values)`, with one array parameter for any number of `values`."""
    return column == func.any(literal(list(values), ARRAY(column.type)))


def get_driver_connection() -> psycopg.Connection[Any]:
    """Return the session's psycopg connection, with its transaction and scope, for COPY."""
    return cast("psycopg.Connection[Any]", db.session.connection().connection.driver_connection)


def get_database_url() -> URL:
    return make_url(get_settings().database_url).set(drivername="postgresql+psycopg")


def init_app(app: Flask) -> None:
    app.config["SQLALCHEMY_DATABASE_URI"] = get_database_url()
    app.config["SQLALCHEMY_ENGINE_OPTIONS"] = {
        "pool_pre_ping": True,
        "pool_size": _IDLE_CONNECTIONS,
        "max_overflow": POOL_CAPACITY - _IDLE_CONNECTIONS,
        "hide_parameters": True,  # errors are logged, and parameters may hold buyers' data
        "json_serializer": msgspec.json.encode,
        "json_deserializer": msgspec.json.decode,
    }
    db.init_app(app)
