"""Runs the real `lojaviva up` with its own data directory, Postgres and Redis."""

import json
import os
import re
import subprocess
import sys
from contextlib import ExitStack

import pytest
import requests

from tests.support.environment import OFFLINE_ENVIRONMENT
from tests.support.factories import PASSWORD
from tests.support.servers import find_free_port, wait_until
from tests.support.translations import PROJECT_ROOT

CLI_COMMAND = [sys.executable, "-m", "jobs"]


class ApiSession(requests.Session):
    """An authenticated session whose request paths are relative to /api/v1."""

    def __init__(self, url, account_id, token):
        super().__init__()
        self.url, self.account_id, self.token = url, account_id, token
        self.trust_env = False
        self.headers["Authorization"] = f"Bearer {token}"

    def request(self, method, path, **options):
        return super().request(method, f"{self.url}/api/v1{path}", **{"timeout": 60} | options)


class Installation:
    def __init__(self, directory, demo=False, checkout=PROJECT_ROOT, **environment):
        self.checkout = checkout  # the source that its commands run
        directory.mkdir(parents=True, exist_ok=True)
        self.data_dir, self._log = directory / "data", directory / "up.log"
        self.port, self.demo, self.process = find_free_port(), demo, None
        self.url = f"http://127.0.0.1:{self.port}"
        setting_prefixes = ("LOJAVIVA_", "DATABASE_URL", "REDIS_URL")
        self.environment = {
            **{
                name: value
                for name, value in os.environ.items()
                if not name.startswith(setting_prefixes)
            },
            **OFFLINE_ENVIRONMENT,
            "LOJAVIVA_DATA_DIR": str(self.data_dir),
            "LOJAVIVA_ALLOWED_NETWORKS": "127.0.0.0/8",
            **{name: str(value) for name, value in environment.items()},
        }

    def start(self):
        arguments = ["up", "--port", str(self.port), *(["--demo"] if self.demo else [])]
        with self._log.open("w") as log:
            self.process = self.spawn_command(*arguments, stdout=log, stderr=log)
        wait_until(lambda: "is ready" in self.log or self.process.poll() is not None, 150)
        assert self.process.poll() is None, self.log
        return self

    def stop(self):
        if self.process:
            self.process.terminate()
            return self.process.wait(90)
        return None

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.stop()

    @property
    def log(self):
        return self._log.read_text()

    def get_demo_output(self, label):
        """Return the value that the demo printed for `label`: login, password or controls."""
        return re.search(rf"^Demo {label}.*: (\S+)$", self.log, re.MULTILINE)[1]

    def spawn_command(self, *arguments, **options):
        """Start a long-running CLI command, such as a second worker. The caller stops it."""
        return subprocess.Popen(
            [*CLI_COMMAND, *arguments], cwd=self.checkout, env=self.environment, **options
        )

    def run_command(self, *arguments):
        command = [*CLI_COMMAND, *map(str, arguments)]
        return subprocess.run(
            command,
            cwd=self.checkout,
            env=self.environment,
            capture_output=True,
            text=True,
            timeout=150,
        )

    def create_account(self, email="merchant@example.com", plan="unlimited"):
        """Create an account whose owner has `PASSWORD`, and return its `ApiSession`."""
        options = ["--name", "Merchant", "--email", email, "--password", PASSWORD, "--plan", plan]
        result = self.run_command("account", "create", *options)
        assert result.returncode == 0, result.stderr
        created = json.loads(result.stdout)
        return ApiSession(self.url, created["accountId"], created["apiToken"])


@pytest.fixture
def installation(tmp_path_factory):
    """`installation(demo=False, LOJAVIVA_X="y")` starts one, and stops it after the test."""
    with ExitStack() as stack:

        def start(**options):
            directory = tmp_path_factory.mktemp("installation")
            return stack.enter_context(Installation(directory, **options)).start()

        yield start
