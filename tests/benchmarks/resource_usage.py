"""Measures a running installation from outside."""

import tempfile
from collections import Counter
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import psycopg

from jobs.local.data_directory import DataDirectory
from jobs.local.servers import get_server_urls
from tests.support.installation import Installation


@contextmanager
def run_installation(**environment):
    with tempfile.TemporaryDirectory() as directory:
        Path(directory).chmod(0o755)  # as root, Postgres runs as another user
        with Installation(Path(directory), **environment) as installation:
            yield installation.start()


def connect_database(installation):
    url = get_server_urls(DataDirectory(installation.data_dir))["DATABASE_URL"]
    return psycopg.connect(url, autocommit=True)


def list_process_tree(pid):
    parent = psutil.Process(pid)
    return [parent, *parent.children(recursive=True)]


def get_cpu_seconds(pid):
    """Return CPU seconds by program for `pid` and its descendants, exited ones included."""
    spent = Counter()
    for process in list_process_tree(pid):
        with suppress(psutil.NoSuchProcess):
            spent[_get_program_name(process)] += sum(process.cpu_times()[:4])
    return spent


def get_memory_megabytes(pid):
    """Proportional set size, by program."""
    used = Counter()
    for process in list_process_tree(pid):
        with suppress(psutil.NoSuchProcess):
            used[_get_program_name(process)] += process.memory_full_info().pss / 2**20
    return used


def _get_program_name(process):
    name = process.name()
    return next((known for known in ("postgres", "redis") if known in name), "python")
