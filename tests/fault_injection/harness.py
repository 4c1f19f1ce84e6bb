"""The installation under test, and a handle on each of its processes."""

import json
import re
import subprocess
import sys
from contextlib import contextmanager, suppress
from typing import override

import psutil
import psycopg
import requests
from redis import Redis

from jobs.local.data_directory import DataDirectory
from jobs.local.servers import get_server_urls
from tests.fault_injection.cluster import PASSWORD
from tests.support.installation import ApiSession, Installation

_METRICS_TOKEN = "invented-metrics-token"


class Harness(Installation):
    """An installation that exposes only the descendants of the process that it started."""

    def __init__(self, directory, source, **environment):
        environment |= {
            "LOJAVIVA_METRICS_TOKEN": _METRICS_TOKEN,
            "LOJAVIVA_STAFF_MUST_USE_TOTP": False,
        }
        super().__init__(directory, **environment)
        self.source = source
        self._servers = get_server_urls(DataDirectory(self.data_dir))
        self._connection = None

    @override
    def stop(self):
        if self._connection:
            self._connection.close()
        return super().stop()

    def spawn_command(self, *arguments, **options):
        command = [sys.executable, "-m", "tests.fault_injection.cluster", *arguments]
        return subprocess.Popen(command, cwd=self.source, env=self.environment, **options)

    @override
    def start(self):
        if self.process:  # `start` truncates the log
            self.data_dir.with_name(f"up-{self.process.pid}.log").write_text(self.log)
        return super().start()

    def open_api_session(self, merchant):
        credentials_by_name = json.loads((self.data_dir / "merchants.json").read_text())
        return ApiSession(self.url, *credentials_by_name[merchant])

    @contextmanager
    def log_in(self, email):
        """Yield a session with the cookies of the user who has `email`."""
        with requests.Session() as browser:
            browser.trust_env = False
            self.submit_form(browser, "/login", email=email, password=PASSWORD)
            yield browser

    def submit_form(self, browser, path, page_path=None, **fields):
        """Post `fields` to `path` with the CSRF token of `page_path`, and return the redirect."""
        page = browser.get(self.url + (page_path or path)).text
        fields["csrf_token"] = re.search(r'name="csrf_token"[^>]*value="([^"]+)"', page)[1]
        response = browser.post(self.url + path, fields, allow_redirects=False)
        assert response.is_redirect, f"POST {path} answered {response.status_code}"
        return response.headers["Location"]

    def get_probe(self, path, timeout=30):
        """Request `/healthz`, `/readyz` or `/metrics` on a new connection."""
        with requests.Session() as session:
            session.trust_env = False
            headers = {"Authorization": f"Bearer {_METRICS_TOKEN}"}
            return session.get(self.url + path, headers=headers, timeout=timeout)

    def get_metric(self, series):
        pattern = rf"^lojaviva_{re.escape(series)} (\S+)$"
        return float(re.search(pattern, self.get_probe("/metrics").text, re.MULTILINE)[1])

    def list_processes(self, role):
        """Return the live processes of a server, `web`, `scheduler` or a worker group."""
        # It runs for every message, so only the servers, which have no PID file, need a scan.
        pids = [int(path.read_text()) for path in self.data_dir.parent.glob(f"{role}*.pid")]
        matches = []
        for pid in pids or [child.pid for child in self.list_descendants(recursive=False)]:
            with suppress(psutil.Error):
                child = psutil.Process(pid)
                has_role = child.ppid() == self.process.pid and (
                    pids or child.name().startswith(role)
                )
                if has_role and child.status() not in (psutil.STATUS_ZOMBIE, psutil.STATUS_STOPPED):
                    matches.append(child)
        return sorted(matches, key=lambda process: process.pid)

    def list_descendants(self, recursive=True):
        with suppress(psutil.Error):
            return psutil.Process(self.process.pid).children(recursive)
        return []

    def find_caller(self, role, port):
        """Return the process of `role` that has a TCP connection open from the local `port`."""
        for process in self.list_processes(role):
            with suppress(psutil.Error):
                if any(socket.laddr.port == port for socket in process.net_connections("tcp4")):
                    return process
        return None

    def connect_redis(self):
        return Redis.from_url(self._servers["REDIS_URL"], socket_timeout=5)

    def query(self, statement, *values):
        """Return the rows of `statement`, or none while Postgres is unavailable."""
        try:
            if not self._connection or self._connection.closed:
                self._connection = psycopg.connect(self._servers["DATABASE_URL"], autocommit=True)
            return self._connection.execute(statement, values).fetchall()
        except psycopg.OperationalError:
            return []
