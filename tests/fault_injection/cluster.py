"""Runs `lojaviva up` with replicated processes, each of which writes a PID file for the harness."""

import json
import os
import signal
from dataclasses import replace
from functools import partial

from app.accounts import api_tokens
from app.accounts.models import StaffRole
from app.accounts.services import create_account, create_user
from app.core.db import db
from app.core.settings import get_settings
from app.core.tenancy import account_scope
from jobs import cli, processes
from jobs.supervisor import set_parent_death_signal
from tests.fault_injection.machine import CLOCK_VARIABLES

REPLICATED_PROCESSES = ("scheduler", "checks", "deliveries", "sync")
MERCHANTS = ("ana", "bia")  # invented
HEAVY_MERCHANT = "clara"  # invented; on the free plan
OPERATOR_EMAIL = "operator@example.com"
PASSWORD = "correct horse battery"


def build_replicated_processes(build_default_processes, app, port, demo):
    _create_accounts(app)
    children = build_default_processes(app, port, demo)
    replicas = [
        replace(p, name=f"{p.name} replica")
        for p in children
        if p.name.startswith(REPLICATED_PROCESSES)
    ]
    return [
        replace(process, run=partial(_run_with_pid_file, process))
        for process in children + replicas
    ]


def _run_with_pid_file(process):
    os.environ["PGAPPNAME"] = str(os.getpid())
    # Outside the data directory, whose disk may be full.
    temporary_file = get_settings().data_dir.parent / f"{process.name}.draft"
    temporary_file.write_text(str(os.getpid()))
    temporary_file.replace(temporary_file.with_suffix(".pid"))
    process.run()


def _create_accounts(app):
    record = get_settings().data_dir / "merchants.json"
    if record.exists():
        return
    with app.app_context():
        operator = create_user("operator", OPERATOR_EMAIL, PASSWORD, verified=True)
        operator.language, operator.staff_role = "en", StaffRole.OPERATOR
        plans = dict.fromkeys(MERCHANTS, "unlimited") | {HEAVY_MERCHANT: "free"}
        record.write_text(json.dumps({name: _create_account(name, plans[name]) for name in plans}))
        db.session.close()
        db.engine.dispose()


def _create_account(name, plan):
    user = create_user(name, f"{name}@example.com", PASSWORD, verified=True)
    user.language = "en"
    account = create_account(name, user, plan)
    with account_scope(account.id):
        _, token = api_tokens.issue_token("fault injection")
    db.session.commit()
    return account.id, token


def _execute_with_clock(execve, program, arguments, environment):
    """Pass the private clock to Postgres and Redis, which otherwise inherit no variable."""
    variables = {name: os.environ[name] for name in CLOCK_VARIABLES if name in os.environ}
    execve(program, arguments, environment | variables)


if __name__ == "__main__":
    os.execve = partial(_execute_with_clock, os.execve)
    set_parent_death_signal(signal.SIGTERM)
    processes._build_child_processes = partial(
        build_replicated_processes, processes._build_child_processes
    )
    cli.main()
