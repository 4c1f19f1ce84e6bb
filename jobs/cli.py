"""The `lojaviva` command."""

import os
import sys
from collections.abc import Callable
from typing import override

import click
lazy from pydantic import ValidationError
lazy from redis import RedisError
lazy from sqlalchemy.exc import OperationalError

from jobs.commands import doctor, maintenance, services
lazy from app.core.errors import ServiceError
lazy from app.core.logs import configure_logging
lazy from app.core.text import to_single_line
lazy from jobs.commands import users
lazy from jobs.startup import describe_invalid_setting


class _LazyGroup(click.Group):
    """A group that calls `load_command` only when its subcommand is listed or invoked."""

    def __init__(self, name: str, summary: str, load_command: Callable[[], click.Command]) -> None:
        super().__init__(name, help=summary)
        self._load_command = load_command

    @override
    def list_commands(self, ctx: click.Context) -> list[str]:
        self.add_command(self._load_command())
        return super().list_commands(ctx)

    @override
    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        self.add_command(self._load_command())
        return super().get_command(ctx, cmd_name)


@click.group(
    "lojaviva",
    commands=[
        services.run_all,
        services.start_web,
        services.start_workers,
        services.start_scheduler,
        services.migrate_database,
        _LazyGroup("account", "Merchants' accounts.", lambda: users.create_merchant),
        _LazyGroup("staff", "Support agents and operators.", lambda: users.create_staff),
        doctor.check_installation,
        maintenance.create_backup,
        maintenance.restore_installation,
        maintenance.manage_keys,
    ],
)
@click.version_option(package_name="lojaviva")
def run_cli() -> None:
    """Alerts small merchants when their shop cannot sell, and gathers their orders."""
    configure_logging()


def main() -> None:
    os.umask(0o077)
    try:
        run_cli(prog_name="lojaviva")
    # An `except` clause per type would resolve its lazy import on every exit, even from --help.
    except Exception as error:
        if message := _describe_error(error):
            sys.exit(f"Error: {message}")
        raise


def _describe_error(error: Exception) -> str | None:
    """Return a one-line message if the operator can fix `error`, or None if it is a bug."""
    match error:
        case ServiceError():
            return error.message
        case ValidationError():
            return describe_invalid_setting(error)
        case OperationalError():
            reason = to_single_line(str(error.orig), 200)
            return f"Cannot use the database at DATABASE_URL: {reason}"
        case RedisError():
            return f"Cannot use Redis at REDIS_URL: {error}"
        case OSError() if error.filename is not None:
            return f"Cannot use {error.filename}: {error.strerror}."
    return None
