"""Runs a private PostgreSQL and Redis on Unix sockets that other users cannot open."""

import os
import pwd
import shutil
import signal
import stat
import subprocess
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import psycopg
from click import ClickException
from redis import Redis, RedisError

from jobs.local import executables
from jobs.local.data_directory import DataDirectory
from jobs.supervisor import ChildProcess, Supervisor, set_parent_death_signal

SERVER_URL_SETTINGS = ("DATABASE_URL", "REDIS_URL")
_START_TIMEOUT_SECONDS = 300  # recovery after a crash can be long
_MAX_FAILED_STARTS = 10
_POSTGRES_SETTINGS = (
    "listen_addresses=",
    "max_connections=200",
    "max_wal_size=2GB",
    "random_page_cost=1.1",
    # Statements and error details can hold buyers' data.
    "log_min_error_statement=panic",
    "log_error_verbosity=terse",
    "log_checkpoints=off",
)


def get_socket_directory(directory: DataDirectory) -> Path:
    """Return a directory under /tmp, because a socket's path is limited to about 100 bytes."""
    return Path("/tmp") / f"lojaviva-{directory.fingerprint}"


def get_server_urls(directory: DataDirectory) -> dict[str, str]:
    socket_directory = get_socket_directory(directory)
    return {
        "DATABASE_URL": f"postgresql://lojaviva@/postgres?host={socket_directory}&port=5432",
        "REDIS_URL": f"unix://{socket_directory}/redis.sock",
    }


@contextmanager
def run_temporary_servers(directory: Path) -> Iterator[dict[str, str]]:
    """Run servers without fsync and yield their URLs by setting name."""
    with run_servers(DataDirectory(directory), SERVER_URL_SETTINGS, durable=False):
        yield get_server_urls(DataDirectory(directory))


@contextmanager
def run_servers(
    directory: DataDirectory, setting_names: Collection[str], durable: bool = True
) -> Iterator[Supervisor]:
    """Run the servers whose URL settings are in `setting_names`; yield once they accept clients."""
    socket_directory, urls = get_socket_directory(directory), get_server_urls(directory)
    _create_private_directory(socket_directory)
    try:
        with Supervisor(directory.record_process) as supervisor:
            if "REDIS_URL" in setting_names:
                supervisor.start_children(_build_redis_process(directory))
                _wait_for_server(
                    supervisor, directory.path / "redis.log", Redis.from_url(urls["REDIS_URL"]).ping
                )
            if "DATABASE_URL" in setting_names:
                supervisor.start_children(_build_postgres_process(directory, durable))
                connect = partial(psycopg.connect, urls["DATABASE_URL"])
                _wait_for_server(
                    supervisor, directory.path / "postgres.log", lambda: connect().close()
                )
            yield supervisor
    finally:
        shutil.rmtree(socket_directory, ignore_errors=True)


def _get_server_user() -> pwd.struct_passwd | None:
    """Return the unprivileged user to run PostgreSQL as, or None if this process is not root."""
    if os.geteuid() != 0:
        return None
    try:
        return pwd.getpwnam("postgres")
    except KeyError:
        return pwd.getpwnam("nobody")


def _create_private_directory(path: Path) -> None:
    """Recreate `path` as an empty directory that only the servers' user can enter."""
    shutil.rmtree(path, ignore_errors=True)
    try:
        path.mkdir(mode=stat.S_IRWXU)
    except FileExistsError:
        raise ClickException(f"{path} belongs to another user: remove it.") from None
    if user := _get_server_user():
        os.chown(path, user.pw_uid, user.pw_gid)


def _build_redis_process(directory: DataDirectory) -> ChildProcess:
    program, socket_directory = executables.find_redis_server(), get_socket_directory(directory)
    if not program:
        raise ClickException(
            "Redis is not installed: install redis-server, or set REDIS_URL (not for --demo)."
        )
    # Redis only triggers workers, so persistence is off.
    command = [
        program,
        "--port",
        "0",
        "--unixsocket",
        f"{socket_directory}/redis.sock",
        "--save",
        "",
    ]

    def start_server() -> None:
        _redirect_output(directory.path / "redis.log")
        os.chdir(socket_directory)
        os.execve(program, [*command, "--loglevel", "warning"], {"LC_ALL": "C"})

    return ChildProcess("redis", start_server)


def _build_postgres_process(directory: DataDirectory, durable: bool) -> ChildProcess:
    data, socket_directory = directory.path / "postgres", get_socket_directory(directory)
    if not data.exists():
        _create_cluster(data, durable)
    program = _find_postgres_directory(int((data / "PG_VERSION").read_text())) / "postgres"
    options = [f"--{setting}" for setting in _POSTGRES_SETTINGS] + ([] if durable else ["-F"])

    def start_server() -> None:
        _redirect_output(directory.path / "postgres.log")
        # These lock files name a dead process whose pid may have been reused. Shared memory still
        # prevents a second server on the same directory.
        for stale in (data / "postmaster.pid", socket_directory / ".s.PGSQL.5432.lock"):
            stale.unlink(missing_ok=True)
        with _open_accessible_path(data) as path:
            if _get_server_user():
                owner = data.stat()
                os.setgroups([])
                os.setgid(owner.st_gid)
                os.setuid(owner.st_uid)
                set_parent_death_signal(signal.SIGINT)
            os.chdir("/")
            command = [
                str(program),
                "-D",
                path,
                "-k",
                str(socket_directory),
                "-p",
                "5432",
                *options,
            ]
            os.execve(program, command, {"LC_ALL": "C"})

    return ChildProcess(
        "postgres", start_server, stop_signal=signal.SIGINT, stop_timeout_seconds=60
    )


def _create_cluster(data: Path, durable: bool) -> None:
    """Run initdb in a temporary directory and rename it to `data`, so that creation is atomic."""
    temporary_path, user = data.with_suffix(".new"), _get_server_user()
    initdb = _find_postgres_directory() / "initdb"
    _create_private_directory(temporary_path)
    with _open_accessible_path(temporary_path) as path:
        command = [str(initdb), "-D", path, "-U", "lojaviva", "-A", "trust", "-E", "UTF8"]
        result = subprocess.run(
            [*command, "--locale=C", *([] if durable else ["--no-sync"])],
            user=user and user.pw_uid,
            group=user and user.pw_gid,
            extra_groups=[] if user else None,
            cwd="/",
            close_fds=False,
            capture_output=True,
            text=True,
        )
    if result.returncode:
        raise ClickException(f"PostgreSQL could not create its directory: {result.stderr.strip()}")
    temporary_path.rename(data)


def _find_postgres_directory(major: int | None = None) -> Path:
    versions = executables.find_postgres_versions()
    if initdb := versions.get(major or max(versions, default=0)):
        return initdb.parent
    required_version = major or f"{executables.MIN_POSTGRES_VERSION} or newer"
    raise ClickException(
        f"PostgreSQL {required_version} is not installed: "
        "install it, or set DATABASE_URL (not for --demo)."
    )


@contextmanager
def _open_accessible_path(data: Path) -> Iterator[str]:
    """Yield a path to `data` that the servers' user can open even under a parent such as /root."""
    descriptor = os.open(data, os.O_RDONLY)
    os.set_inheritable(descriptor, True)
    descriptor_path = Path(f"/proc/self/fd/{descriptor}")
    try:
        yield str(descriptor_path if _get_server_user() and descriptor_path.exists() else data)
    finally:
        os.close(descriptor)


def _redirect_output(path: Path) -> None:
    with path.open("a") as file:
        for descriptor in (1, 2):
            os.dup2(file.fileno(), descriptor)


def _wait_for_server(supervisor: Supervisor, log: Path, connect: Callable[[], object]) -> None:
    deadline, failure_count = time.monotonic() + _START_TIMEOUT_SECONDS, 0
    while time.monotonic() < deadline and failure_count < _MAX_FAILED_STARTS:
        with suppress(psycopg.OperationalError, RedisError):
            connect()
            return
        time.sleep(0.03)
        failure_count += supervisor.restart_exited_children()
    raise ClickException(f"The private {log.stem} server did not start: {log} says why.")
