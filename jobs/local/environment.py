"""Selects a command's servers: the configured ones, those of a running `up`, or its own."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from click import ClickException

from app.core.settings import get_settings
from jobs.local.data_directory import DataDirectory
from jobs.local.servers import get_server_urls, run_servers
from jobs.startup import migrate_schema, override_settings, validate_server_urls


def get_data_directory() -> DataDirectory:
    return DataDirectory(get_settings().data_dir)


def get_demo_directory() -> DataDirectory:
    return DataDirectory(get_settings().data_dir / "demo")


def switch_to_demo() -> None:
    """Use the demo's data directory and private servers, ignoring the configured URLs."""
    directory = get_demo_directory().path
    override_settings({"LOJAVIVA_DATA_DIR": str(directory), "DATABASE_URL": "", "REDIS_URL": ""})


def configure_private_urls(directory: DataDirectory) -> list[str]:
    """Point unset server URLs at the private servers and return those settings' names."""
    validate_server_urls()
    configured_urls = {
        "DATABASE_URL": get_settings().database_url,
        "REDIS_URL": get_settings().redis_url,
    }
    private = {
        name: url for name, url in get_server_urls(directory).items() if not configured_urls[name]
    }
    override_settings(private | {"LOJAVIVA_DATA_DIR": str(directory.path)})
    return list(private)


def use_running_servers() -> None:
    """Configure the server URLs. Fail if one is unset and `up` is not serving."""
    directory = get_data_directory()
    if (private := configure_private_urls(directory)) and not directory.is_locked("serving"):
        raise ClickException(f"Set {' and '.join(private)}, or run `lojaviva up` instead.")


@contextmanager
def ensure_servers(run_migrations: bool = True) -> Iterator[None]:
    """Run the private servers for the block, unless they are configured or `up` runs them."""
    directory = get_data_directory()
    private = configure_private_urls(directory)
    while private and not directory.is_locked("serving"):
        with directory.acquire_lock("servers") as acquired:
            if acquired:
                directory.stop_orphaned_processes()
                with run_servers(directory, private):
                    if run_migrations and "DATABASE_URL" in private:
                        migrate_schema()
                    yield
                return
        time.sleep(0.2)  # `up` is starting, or another command is about to finish
    yield
