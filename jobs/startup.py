"""Startup steps shared by the commands: validate settings, load the app, check the database."""

import gc
import os
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, suppress

from alembic.script import ScriptDirectory
from click import ClickException
from cryptography.fernet import InvalidToken
from flask import Flask
from pydantic import ValidationError
from redis import ConnectionPool
from sqlalchemy import Connection, NullPool, create_engine, inspect, make_url, select
from sqlalchemy.exc import ArgumentError
from sqlalchemy.orm import configure_mappers

from app.admin.operations.key_rotation import require_matching_key
from app.admin.operations.models import KeyCheck
from app.core.db import db, get_database_url
from app.core.migrate import build_alembic_config, upgrade_database
from app.core.secrets import get_cipher, get_secret_key
from app.core.settings import SettingsSection, get_settings, load_settings, reload_settings
from app.core.signing_key import copy_secret_key, get_signing_key
from app.factory import create_app
from jobs.task_registry import list_schedules


def override_settings(variables: Mapping[str, str]) -> None:
    """Set `variables` in the environment, which child processes inherit, and reload settings."""
    os.environ.update(variables)
    reload_settings()


def validate_server_urls() -> None:
    try:
        backend = make_url(get_settings().database_url or "postgresql://").get_backend_name()
    except ValidationError:
        raise
    except ArgumentError, ValueError:
        backend = None
    if backend not in ("postgresql", "postgres"):
        raise ClickException("DATABASE_URL must look like postgresql://user:password@host/name.")
    try:
        ConnectionPool.from_url(get_settings().redis_url or "redis://")
    except ValueError:
        raise ClickException("REDIS_URL must look like redis://:password@host:6379/0.") from None


def load_app() -> Flask:
    """Create the app and validate every setting, so that errors surface before any fork."""
    app = create_app()
    list_schedules()
    for section in _iter_settings_sections():
        load_settings(section)
    try:
        get_cipher()
    except ValueError:
        raise ClickException(
            "LOJAVIVA_ENCRYPTION_KEYS must list keys of 32 bytes each, in URL-safe base64."
        ) from None
    configure_mappers()
    return app


def prepare_to_fork(app: Flask) -> None:
    """Close pooled connections and freeze the heap, which forked children then share."""
    with app.app_context():
        db.engine.dispose()
    gc.collect()
    gc.freeze()  # a collection in a child would copy every shared page
    gc.set_threshold(20_000)  # a batch makes many objects and few cycles


def connect_as_owner() -> AbstractContextManager[Connection]:
    """Open a transaction as the database owner, outside the app's pool and tenant role."""
    return create_engine(get_database_url(), poolclass=NullPool).begin()


def get_schema_revision() -> str | None:
    with connect_as_owner() as connection:
        if not inspect(connection).has_table("alembic_version"):
            return None
        return connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar()


def _reject_later_schema(revision: str | None) -> None:
    """Reject an unknown `revision`: a later release may have renamed what this code queries."""
    scripts = ScriptDirectory.from_config(build_alembic_config())
    if revision and revision not in {script.revision for script in scripts.walk_revisions()}:
        raise ClickException(
            f"The database is at revision {revision}, from a later release: "
            "upgrade Lojaviva, or restore a backup."
        )


def migrate_schema() -> None:
    """Apply pending migrations, unless the database belongs to a later release."""
    _reject_later_schema(get_schema_revision())
    upgrade_database()
    # A process without the installation's keys leaves the copy to `check_database`.
    with connect_as_owner() as connection, suppress(InvalidToken):
        if connection.scalar(select(KeyCheck.__table__.c.ciphertext)):
            copy_secret_key(connection, get_secret_key())


def check_database(app: Flask) -> None:
    """Require exactly this release's schema revision, and the key that encrypted the data."""
    revision = get_schema_revision()
    _reject_later_schema(revision)
    if revision != ScriptDirectory.from_config(build_alembic_config()).get_current_head():
        raise ClickException("The database is not up to date: run `lojaviva migrate` first.")
    with app.app_context():
        require_matching_key()
        get_signing_key()


def load_checked_app() -> Flask:
    app = load_app()
    check_database(app)
    return app


def describe_invalid_setting(error: ValidationError) -> str:
    """Name the invalid variable, omitting its value, which may be a secret."""
    details = error.errors()[0]
    name = str(details["loc"][0]) if details["loc"] else error.title
    for section in _iter_settings_sections():
        if section.__name__ == error.title and name in section.model_fields:
            name = section.model_config.get("env_prefix", "") + name
            break
    reason = details["msg"].splitlines()[0].removeprefix("Value error, ")
    if details["type"] == "url_parsing":
        reason = "it must be a whole address, as in scheme://host"
    return f"{name.upper()} is not valid: {reason}."


def _iter_settings_sections(
    parent: type[SettingsSection] = SettingsSection,
) -> Iterator[type[SettingsSection]]:
    for section in parent.__subclasses__():
        yield section
        yield from _iter_settings_sections(section)
