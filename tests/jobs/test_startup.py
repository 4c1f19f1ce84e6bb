"""Tests of what the commands import, and of their checks of the schema revision."""

import subprocess
import sys

import pytest
from click import ClickException

from jobs import startup

LIST_MODULES_SCRIPT = """
import atexit, sys
from jobs.cli import main
atexit.register(lambda: print(*sys.modules, file=sys.stderr))
main()
"""


def run_python(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, check=True)


@pytest.mark.parametrize("command", [[], ["up"], ["backup"]])
def test_help_does_not_import_the_application(command):
    result = run_python("-c", LIST_MODULES_SCRIPT, *command, "--help")
    assert result.stdout.startswith("Usage: lojaviva")
    modules = set(result.stderr.split())
    assert "click" in modules
    assert not modules & {"flask", "sqlalchemy", "redis", "pydantic"}


def test_the_services_are_imported_before_a_fork_but_the_demo_is_not():
    result = run_python("-c", "import sys, jobs.processes; print(*sys.modules)")
    modules = set(result.stdout.split())
    assert {"jobs.web", "jobs.worker", "jobs.scheduler", "jobs.tasks.orders"} <= modules
    assert "app.demo" not in modules


@pytest.mark.parametrize(
    ("revision", "message"),
    [(None, "not up to date"), ("0013", "not up to date"), ("9999", "9999, from a later release")],
)
def test_it_rejects_any_other_schema_revision(app, monkeypatch, revision, message):
    startup.check_database(app)
    monkeypatch.setattr(startup, "get_schema_revision", lambda: revision)
    with pytest.raises(ClickException, match=message):
        startup.check_database(app)


def test_it_does_not_migrate_the_schema_of_a_later_release(app, monkeypatch):
    monkeypatch.setattr(startup, "get_schema_revision", lambda: "9999")
    with pytest.raises(ClickException, match="from a later release"):
        startup.migrate_schema()
