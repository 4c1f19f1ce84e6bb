"""Serves the app with gunicorn."""

import signal
import socket
from typing import override

from click import ClickException
from flask import Flask
from gunicorn.app.base import BaseApplication
from gunicorn.config import Config
from gunicorn.glogging import Logger
from pydantic import Field

from app.core.settings import SettingsSection, load_settings
from app.monitoring.heartbeats.downtime import start_uptime_recorder
from jobs.slow_clients import CONNECTION_THREADS, BufferingMiddleware, TimeoutWorker
from jobs.supervisor import set_parent_death_signal


class WebSettings(SettingsSection):
    web_processes: int = Field(2, ge=1, le=64)


class _RedactingLogger(Logger):
    """Omits the request lines that gunicorn logs, because some URL paths contain secrets."""

    @override
    def setup(self, cfg: Config) -> None:
        self.error_log.propagate = True
        self.error_log.setLevel("WARNING")

    @override
    def warning(self, message: str, *args: object, **options: object) -> None:
        if not message.startswith("Invalid request"):
            super().warning(message, *args, **options)

    @override
    def exception(self, message: str, *args: object, **options: object) -> None:
        super().exception(message.partition("%")[0].strip())


class WebServer(BaseApplication):
    def __init__(self, app: Flask, host: str, port: int) -> None:
        self._app = app
        self._options = {
            "bind": f"[{host}]:{port}" if ":" in host else f"{host}:{port}",
            "workers": load_settings(WebSettings).web_processes,
            "worker_class": TimeoutWorker,
            "threads": CONNECTION_THREADS,
            "graceful_timeout": 5,
            # An orphaned worker would keep the port bound.
            "post_fork": lambda arbiter, worker: set_parent_death_signal(signal.SIGKILL),
            "post_worker_init": lambda worker: start_uptime_recorder(app),
            "logger_class": _RedactingLogger,
            "control_socket_disable": True,
        }
        super().__init__()

    @override
    def load_config(self) -> None:
        for name, value in self._options.items():
            self.cfg.set(name, value)

    @override
    def load(self) -> BufferingMiddleware:
        return BufferingMiddleware(self._app)


def require_free_port(host: str, port: int) -> None:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        socket.create_server((host, port), family=family).close()
    except OSError as error:
        reason = str(error.strerror).partition(" (")[0].lower()
        raise ClickException(
            f"Cannot listen on {host} port {port} ({reason}): choose another with --port."
        ) from None
