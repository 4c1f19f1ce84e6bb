"""Fixtures for settings, and for the app on temporary PostgreSQL and Redis servers."""

import os
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest
from jinja2 import StrictUndefined, Undefined
from sqlalchemy import event, text

from app.core.db import Model, db
from app.core.migrate import upgrade_database
from app.core.settings import reload_settings
from app.core.tenancy import all_accounts
from app.core.work.queue import get_redis
from app.factory import create_app
from jobs.local.servers import run_temporary_servers
from tests.support.client import Client
from tests.support.environment import OFFLINE_ENVIRONMENT


class UnprintableUndefined(StrictUndefined):
    """Raises when a template prints or iterates over an undefined variable or attribute.

    Conditions such as `{% if caller %}` stay allowed, because optional values rely on them.
    """

    __slots__ = ()
    __bool__, __hash__ = Undefined.__bool__, Undefined.__hash__
    __eq__, __ne__ = Undefined.__eq__, Undefined.__ne__


def pytest_configure():
    """Also cover module- and session-scoped fixtures, which run before `configure`."""
    os.environ.update(OFFLINE_ENVIRONMENT)
    reload_settings()


@pytest.fixture(autouse=True)
def configure(monkeypatch):
    """Return a function that overrides settings for this test: `configure(LOJAVIVA_X="y")`.

    By default loopback is allowed, every provider URL is a closed loopback port, and staff need
    no second factor.
    """

    def set_variables(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, str(value))
        reload_settings()

    set_variables(
        LOJAVIVA_STAFF_MUST_USE_TOTP="false",
        **OFFLINE_ENVIRONMENT,
        LOJAVIVA_ALLOWED_NETWORKS="127.0.0.0/8,::1/128",
    )
    yield set_variables
    monkeypatch.undo()
    reload_settings()


@pytest.fixture(scope="session")
def servers():
    with tempfile.TemporaryDirectory() as directory, run_temporary_servers(Path(directory)) as urls:
        yield urls


@pytest.fixture(scope="session")
def flask_app(servers, tmp_path_factory):
    os.environ.update(servers, LOJAVIVA_DATA_DIR=str(tmp_path_factory.mktemp("data")))
    reload_settings()
    upgrade_database()
    app = create_app()
    app.testing = True
    app.jinja_env.undefined = UnprintableUndefined
    app.test_client_class = Client
    yield app
    with app.app_context():
        db.engine.dispose()


@pytest.fixture
def app(flask_app):
    """Push an app context with no account in scope, and empty both servers afterwards."""
    with flask_app.app_context():
        yield flask_app
    with flask_app.app_context():
        clear_database_and_redis()


def clear_database_and_redis():
    deletes = "".join(f'DELETE FROM "{table}";' for table in Model.metadata.tables)
    db.session.rollback()
    with all_accounts():
        db.session.execute(text(f"SET LOCAL session_replication_role = replica; {deletes}"))
        db.session.commit()
    db.session.expunge_all()
    get_redis().flushdb()


@contextmanager
def record_queries():
    statements = []

    def record_statement(connection, cursor, statement, *rest):
        statements.append(statement)

    event.listen(db.engine, "before_cursor_execute", record_statement)
    try:
        yield statements
    finally:
        event.remove(db.engine, "before_cursor_execute", record_statement)
