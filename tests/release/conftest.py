"""An installation of commit 5a495af, upgraded to the current code.

All imports from `app` and `jobs` that the upgrade tests need are in this module.
"""

import json
import shutil
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

import psycopg
import pytest
import time_machine
from cryptography.fernet import Fernet
from flask.testing import FlaskClient
from redis import Redis
from rq import Queue
from rq.serializers import JSONSerializer
from sqlalchemy import make_url
from werkzeug import Request, Response

from app.core.db import db
from app.core.migrate import upgrade_database
from app.core.settings import reload_settings
from app.factory import create_app
from jobs.scheduler import enqueue_due_tasks
from jobs.task_registry import list_schedules
from tests.support.monitors import run_due_checks
from tests.support.servers import serve_wsgi_app

FIXTURE_DIRECTORY = Path(__file__).parent / "fixtures"
ISSUED = json.loads((FIXTURE_DIRECTORY / "issued.json").read_text())
RELEASED_REVISION = "0013"
METRICS_TOKEN = "invented-metrics-token"


@dataclass
class LoopbackServer:
    """Acts as the account's webhook receiver, and as its WooCommerce store."""

    webhooks: list[tuple[dict[str, str], bytes]] = field(default_factory=list)

    @Request.application
    def __call__(self, request):
        if request.path == "/receiver":
            self.webhooks.append((dict(request.headers), request.get_data()))
            return Response(status=204)
        store, credentials = ISSUED["woocommerce"], request.authorization
        if not credentials or credentials.parameters != {
            "username": store["key"],
            "password": store["secret"],
        }:
            return Response(status=401)
        order = store["pending_order"]
        body = order if request.path.endswith(f"/orders/{order['id']}") else []
        return Response(json.dumps(body), mimetype="application/json", headers={"X-WP-Total": "0"})


class Installation:
    def __init__(self, application, redis_url, released_row_counts, server):
        self.application = application
        self.redis = Redis.from_url(redis_url)
        self.released_row_counts = released_row_counts
        self.server = server

    def create_client(self):
        return FlaskClient(self.application, self.application.response_class)

    def call_api(self, method, path, body=None, token=ISSUED["api_token"]):
        headers = {"Authorization": f"Bearer {token}"}
        return self.create_client().open(path, method=method, json=body, headers=headers)

    def get_json(self, path):
        response = self.call_api("GET", path)
        assert response.status_code == 200, f"GET {path}: {response.text}"
        return response.json

    def run_queues(self, *queue_names):
        """Run one scheduler tick, then the jobs that it left in each of `queue_names`."""
        with self.application.app_context():
            enqueue_due_tasks(list_schedules())
        for name in queue_names:
            queue = Queue(name, connection=self.redis, serializer=JSONSerializer)
            for job in queue.jobs:
                queue.remove(job)
                with self.application.app_context():
                    job.func(*job.args)

    def run_due_checks(self):
        with self.application.app_context():
            run_due_checks()


def count_rows_by_table(connection):
    tables = connection.execute(
        "SELECT relname FROM pg_class WHERE relkind IN ('r', 'p') AND NOT relispartition"
        " AND relnamespace = 'public'::regnamespace"
    ).fetchall()
    return {
        table: connection.execute(f'SELECT count(*) FROM "{table}"').fetchone()[0]
        for (table,) in tables
    }


def redirect_to_server(connection, server_url):
    """Replace the encrypted URLs, whose ports were ephemeral, with `server_url`."""
    keys = json.loads((FIXTURE_DIRECTORY / "data_directory/keys.json").read_text())
    cipher = Fernet(keys["encryption_keys"][0])
    connection.execute(
        "UPDATE channels SET address = %s WHERE kind = 'webhook'",
        [cipher.encrypt(json.dumps(f"{server_url}/receiver").encode())],
    )
    condition = "WHERE marketplace = 'woocommerce'"
    [(ciphertext,)] = connection.execute(f"SELECT credentials FROM connections {condition}")
    credentials = json.loads(cipher.decrypt(ciphertext)) | {"url": server_url}
    connection.execute(
        f"UPDATE connections SET credentials = %s {condition}",
        [cipher.encrypt(json.dumps(credentials).encode())],
    )


def execute_statements(database_url, *statements):
    with psycopg.connect(database_url, autocommit=True) as connection:
        for statement in statements:
            connection.execute(statement)


@pytest.fixture(scope="module")
def upgraded_template(flask_app, servers, tmp_path_factory):
    """Load the fixture at the released revision, migrate it, and keep a template database.

    `flask_app` sets `REDIS_URL` for the whole session: request metrics are flushed by a timer
    that can fire after this fixture's teardown.
    """
    data_directory = tmp_path_factory.mktemp("release") / "data"
    shutil.copytree(FIXTURE_DIRECTORY / "data_directory", data_directory)
    admin_url, server = servers["DATABASE_URL"], LoopbackServer()
    database_url = make_url(admin_url).set(database="release").render_as_string(False)
    execute_statements(admin_url, "CREATE DATABASE release")
    try:
        with pytest.MonkeyPatch.context() as patch, serve_wsgi_app(server) as server_url:
            patch.setenv("DATABASE_URL", database_url)
            patch.setenv("LOJAVIVA_DATA_DIR", str(data_directory))
            patch.setenv("LOJAVIVA_METRICS_TOKEN", METRICS_TOKEN)
            reload_settings()
            upgrade_database(RELEASED_REVISION)
            with psycopg.connect(database_url) as connection:
                # The dump is not in foreign key order.
                connection.execute("SET LOCAL session_replication_role = replica")
                connection.execute((FIXTURE_DIRECTORY / "database.sql").read_bytes())
                row_counts = count_rows_by_table(connection)
                redirect_to_server(connection, server_url)
            upgrade_database()
            execute_statements(admin_url, "CREATE DATABASE release_template TEMPLATE release")
            application = create_app()
            application.testing = True
            yield Installation(application, servers["REDIS_URL"], row_counts, server)
            with application.app_context():
                db.engine.dispose()
    finally:
        reload_settings()
        execute_statements(
            admin_url,
            "DROP DATABASE IF EXISTS release WITH (FORCE)",
            "DROP DATABASE IF EXISTS release_template",
        )


@pytest.fixture
def frozen_clock():
    timestamp = datetime.fromisoformat(ISSUED["frozen_at"]).timestamp()
    with time_machine.travel(timestamp, tick=False) as traveller:
        yield traveller


@pytest.fixture
def upgraded(upgraded_template, servers, frozen_clock):
    """A new copy of the upgraded database, at the time when the fixture was dumped."""
    execute_statements(
        servers["DATABASE_URL"],
        "DROP DATABASE release WITH (FORCE)",
        "CREATE DATABASE release TEMPLATE release_template",
    )
    upgraded_template.server.webhooks.clear()
    upgraded_template.redis.flushdb()
    yield upgraded_template
    upgraded_template.redis.flushdb()
