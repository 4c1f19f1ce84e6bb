"""Starts the long-running processes: all of them for `up`, or one service for production.

Imports are eager, so that everything is loaded before a fork and the children share it. Only the
demo is lazy: `up --demo` loads it in the parent, and no other command loads it at all.
"""

import logging
import os
import socket
from collections.abc import Collection
from contextlib import ExitStack
from functools import partial

import click
from flask import Flask

from app.admin.operations.liveness import check_readiness
from app.core.db import db
from app.core.settings import get_settings
from app.core.work.queue import get_redis
from jobs.local.environment import (
    configure_private_urls,
    get_data_directory,
    switch_to_demo,
    use_running_servers,
)
from jobs.local.servers import run_servers
from jobs.scheduler import run_scheduler
from jobs.startup import (
    check_database,
    load_app,
    load_checked_app,
    migrate_schema,
    override_settings,
    prepare_to_fork,
)
from jobs.supervisor import ChildProcess, Supervisor, exit_on_signals, supervise_processes
from jobs.task_registry import get_queues_by_group
from jobs.web import WebServer, require_free_port
from jobs.worker import build_worker_processes
lazy from app.demo.runner import DemoRunner

LOOPBACK_HOST = "127.0.0.1"


def run_installation(port: int, demo: bool) -> None:
    """Run the private servers and every service until a stop signal arrives."""
    exit_on_signals()
    _set_default_base_url(port)
    if demo:
        logging.getLogger().setLevel(logging.WARNING)  # keeps the printed login visible
        switch_to_demo()
    directory = get_data_directory()
    private_settings = configure_private_urls(directory)
    with ExitStack() as stack:
        if not stack.enter_context(directory.acquire_lock("up")):
            raise click.ClickException(f"Lojaviva is already running on {directory.path}.")
        stack.enter_context(directory.acquire_lock("servers", wait=True))
        directory.stop_orphaned_processes()
        require_free_port(LOOPBACK_HOST, port)
        demo_runner = DemoRunner() if demo else None
        override_settings(demo_runner.build_environment() if demo_runner else {})
        app = load_app()
        servers = stack.enter_context(run_servers(directory, private_settings))
        get_redis().ping()
        migrate_schema()
        check_database(app)
        stack.enter_context(directory.acquire_lock("serving", wait=True))
        if demo_runner:
            click.echo(demo_runner.prepare_demo(app))
        prepare_to_fork(app)
        services = stack.enter_context(Supervisor(directory.record_process))
        services.start_children(*_build_child_processes(app, port, demo_runner))
        supervise_processes(servers, services, until=partial(_is_ready, app, port, demo_runner))
        click.echo(f"Lojaviva is ready at {get_settings().base_url} (data in {directory.path})")
        supervise_processes(servers, services)


def run_web_service(host: str, port: int) -> None:
    _set_default_base_url(port)
    require_free_port(host, port)
    WebServer(_load_service_app(), host, port).run()


def run_worker_service(groups: Collection[str]) -> None:
    """Supervise the workers of `groups`, or of every group if it is empty."""
    exit_on_signals()
    app, all_groups = _load_service_app(), get_queues_by_group()
    if unknown := set(groups) - set(all_groups):
        raise click.ClickException(f"{min(unknown)} is not a group: use {', '.join(all_groups)}.")
    with Supervisor() as supervisor:
        supervisor.start_children(*build_worker_processes(app, set(groups) or all_groups))
        supervise_processes(supervisor)


def run_scheduler_service() -> None:
    exit_on_signals()
    run_scheduler(_load_service_app())


def _set_default_base_url(port: int) -> None:
    if not os.environ.get("LOJAVIVA_BASE_URL"):
        override_settings({"LOJAVIVA_BASE_URL": f"http://{LOOPBACK_HOST}:{port}"})


def _build_child_processes(
    app: Flask, port: int, demo_runner: DemoRunner | None
) -> list[ChildProcess]:
    return [
        *([ChildProcess("demo", partial(demo_runner.run, app))] if demo_runner else []),
        ChildProcess("web", lambda: WebServer(app, LOOPBACK_HOST, port).run()),
        ChildProcess("scheduler", partial(run_scheduler, app)),
        *build_worker_processes(app, get_queues_by_group()),
    ]


def _is_ready(app: Flask, port: int, demo_runner: DemoRunner | None) -> bool:
    with socket.socket() as probe:
        if probe.connect_ex((LOOPBACK_HOST, port)) or (
            demo_runner and not demo_runner.started.is_set()
        ):
            return False
    with app.app_context():
        is_ready = all(check_readiness().values())
        db.session.close()
        db.engine.dispose()  # a child forked later must not inherit a connection
    return is_ready


def _load_service_app() -> Flask:
    use_running_servers()
    app = load_checked_app()
    prepare_to_fork(app)
    return app
