"""Locates the PostgreSQL and Redis executables.

`scripts/setup` runs this file as a script, which exits with 1 if the named program is missing.
"""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path

MIN_POSTGRES_VERSION = 15
# Debian, Red Hat and Homebrew keep PostgreSQL off the PATH.
_POSTGRES_DIRECTORY_PATTERNS = (
    "usr/lib/postgresql/*/bin",
    "usr/pgsql-*/bin",
    "opt/homebrew/opt/postgresql*/bin",
    "usr/local/opt/postgresql*/bin",
    "home/linuxbrew/.linuxbrew/opt/postgresql*/bin",
)
# Where `scripts/setup` puts what it takes from conda-forge.
_CONDA_BIN_DIRECTORY = str(Path(sys.prefix) / "servers/bin")


def find_executable(*names: str) -> str | None:
    path = os.pathsep.join([*os.get_exec_path(), _CONDA_BIN_DIRECTORY, "/usr/sbin"])
    return next(filter(None, (shutil.which(name, path=path) for name in names)), None)


def find_redis_server() -> str | None:
    return find_executable("redis-server", "valkey-server")


@cache
def find_postgres_versions(program: str = "initdb") -> dict[int, Path]:
    """Return the path of `program` by major version, for each supported version installed."""
    directories = [
        directory
        for pattern in _POSTGRES_DIRECTORY_PATTERNS
        for directory in Path("/").glob(pattern)
    ]
    directories += [Path(directory) for directory in (*os.get_exec_path(), _CONDA_BIN_DIRECTORY)]
    paths_by_version: dict[int, Path] = {}
    for path in dict.fromkeys((directory / program).resolve() for directory in directories):
        if os.access(path, os.X_OK):
            output = subprocess.run([path, "--version"], capture_output=True, text=True).stdout
            if (major := re.search(r"\) (\d+)", output)) and int(major[1]) >= MIN_POSTGRES_VERSION:
                paths_by_version.setdefault(int(major[1]), path)
    return paths_by_version


if __name__ == "__main__":
    program_name = sys.argv[1]
    lookups: dict[str, Callable[[], object]] = {
        "postgres": find_postgres_versions,
        "redis": find_redis_server,
    }
    sys.exit(
        0
        if (lookups[program_name]() if program_name in lookups else find_executable(*sys.argv[1:]))
        else 1
    )
