"""The `up`, `web`, `worker`, `scheduler` and `migrate` commands."""

import click

lazy from jobs import processes
lazy from jobs.local.environment import ensure_servers
lazy from jobs.startup import migrate_schema

port_option = click.option("--port", type=click.IntRange(1, 65535), default=8000, show_default=True)


@click.command("up")
@port_option
@click.option("--demo", is_flag=True, help="Add simulated shops and an account to try them with.")
def run_all(port: int, demo: bool) -> None:
    """Run everything on this machine, until Ctrl-C."""
    processes.run_installation(port, demo)


@click.command("web")
@click.option("--host", default="127.0.0.1", show_default=True)
@port_option
def start_web(host: str, port: int) -> None:
    """Serve the pages and the API."""
    processes.run_web_service(host, port)


@click.command("worker")
@click.argument("groups", nargs=-1)
def start_workers(groups: tuple[str, ...]) -> None:
    """Run the workers of GROUPS, such as `checks`; by default, all of them."""
    processes.run_worker_service(groups)


@click.command("scheduler")
def start_scheduler() -> None:
    """Enqueue tasks when they are due. Running two is safe."""
    processes.run_scheduler_service()


@click.command("migrate")
def migrate_database() -> None:
    """Bring the database up to this release."""
    with ensure_servers(run_migrations=False):
        migrate_schema()
    click.echo("The database is up to date.")
