"""Backup and restore. A backup is a zip file of a manifest, a database dump and optional keys."""

import json
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from zipfile import BadZipFile, ZipFile

from alembic.script import ScriptDirectory
from click import ClickException
from cryptography.fernet import InvalidToken
from sqlalchemy import inspect

from app.core import clock
from app.core.db import get_database_url
from app.core.migrate import build_alembic_config, upgrade_database
from app.core.secrets import (
    KEY_FILE,
    KeySettings,
    get_cipher,
    get_encryption_keys,
    get_secret_key,
    save_keys,
)
from app.core.settings import load_settings
from app.core.signing_key import copy_secret_key
from jobs.local import executables
from jobs.startup import connect_as_owner, get_schema_revision

_MANIFEST_FILE = "manifest.json"
_DUMP_FILE = "database.dump"


def write_backup(target: Path, with_keys: bool) -> None:
    """Write a backup to `target` atomically, readable only by its owner."""
    manifest = {
        "taken_at": clock.now().isoformat(),
        "revision": get_schema_revision(),
        "key_check": get_cipher().encrypt(b"Lojaviva").decode(),
    }
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".lojaviva-") as directory:
        temporary_path = Path(directory) / "draft"
        with temporary_path.open("wb") as file:
            temporary_path.chmod(0o600)
            with ZipFile(file, "w") as archive:
                archive.writestr(_MANIFEST_FILE, json.dumps(manifest))
                if with_keys:
                    keys = {
                        "secret_key": get_secret_key(),
                        "encryption_keys": get_encryption_keys(),
                    }
                    archive.writestr(KEY_FILE, json.dumps(keys))
                with (
                    archive.open(_DUMP_FILE, "w", force_zip64=True) as dump,
                    _run_postgres_tool(
                        "pg_dump", "--format=custom", stdout=subprocess.PIPE
                    ) as process,
                ):
                    assert process.stdout
                    shutil.copyfileobj(process.stdout, dump)
            os.fsync(file.fileno())
        temporary_path.replace(target)


@contextmanager
def open_backup(source: Path) -> Iterator[ZipFile]:
    """Open `source` and verify its checksums, so that a corrupt file changes nothing."""
    corrupt_error = ClickException(f"{source} is not a Lojaviva backup, or is damaged.")
    try:
        archive = ZipFile(source)
    except BadZipFile:
        raise corrupt_error from None
    with archive:
        if not {_MANIFEST_FILE, _DUMP_FILE} <= set(archive.namelist()) or archive.testzip():
            raise corrupt_error
        yield archive


def restore_backup(archive: ZipFile) -> str:
    """Restore `archive` into an empty database and return the backup's ISO timestamp."""
    manifest = json.loads(archive.read(_MANIFEST_FILE))
    scripts = ScriptDirectory.from_config(build_alembic_config())
    if manifest["revision"] not in {script.revision for script in scripts.walk_revisions()}:
        raise ClickException("This backup is from a later release: upgrade Lojaviva first.")
    with connect_as_owner() as connection:
        if inspect(connection).get_table_names():
            raise ClickException(
                "This installation has data: restore into a new data directory or database."
            )
        _restore_keys(archive, manifest["key_check"])
        # A dump has the restricted role's grants, but roles belong to the server.
        connection.exec_driver_sql(scripts.get_revision("0001").module.ROLE)
    options = ("--single-transaction", "--no-owner", "--no-comments")
    with (
        archive.open(_DUMP_FILE) as dump,
        _run_postgres_tool("pg_restore", *options, stdin=subprocess.PIPE) as process,
        suppress(BrokenPipeError),  # its stderr reports why it stopped reading
    ):
        assert process.stdin
        shutil.copyfileobj(dump, process.stdin)
    upgrade_database()
    with connect_as_owner() as connection:
        copy_secret_key(connection, _get_backup_secret_key(archive))
        connection.exec_driver_sql("ANALYZE")
    return str(manifest["taken_at"])


def _get_backup_secret_key(archive: ZipFile) -> str:
    """Return the secret key in `archive`, or the current one if `archive` has no keys."""
    if KEY_FILE not in archive.namelist():
        return get_secret_key()
    return str(json.loads(archive.read(KEY_FILE))["secret_key"])


def _restore_keys(archive: ZipFile, key_check: str) -> None:
    key_settings = load_settings(KeySettings)
    if KEY_FILE in archive.namelist() and not (
        key_settings.encryption_keys and key_settings.secret_key
    ):
        save_keys(**json.loads(archive.read(KEY_FILE)))
    try:
        get_cipher().decrypt(key_check)
    except InvalidToken:
        raise ClickException(
            "This backup needs the keys that it was taken under: set LOJAVIVA_ENCRYPTION_KEYS to "
            "them, or put their keys.json in the data directory."
        ) from None


@contextmanager
def _run_postgres_tool(
    name: str, *arguments: str, stdin: int | None = None, stdout: int | None = None
) -> Iterator[subprocess.Popen[bytes]]:
    url = get_database_url()
    # The password stays off the command line, which any user can read.
    safe_url = url._replace(drivername="postgresql", password=None).render_as_string()
    environment = os.environ | ({"PGPASSWORD": url.password} if url.password else {})
    command = [str(_find_compatible_tool(name)), "--no-password", "--dbname", safe_url, *arguments]
    # Unbuffered, closing stdin cannot raise BrokenPipeError after the tool has exited.
    buffer_size = 0 if stdin else -1
    with tempfile.TemporaryFile("w+") as errors:
        with subprocess.Popen(
            command, env=environment, stdin=stdin, stdout=stdout, stderr=errors, bufsize=buffer_size
        ) as process:
            yield process
        if process.returncode:
            errors.seek(0)
            raise ClickException(errors.readline().strip() or f"{name} was interrupted.")


def _find_compatible_tool(name: str) -> Path:
    """Return the oldest installed `name` whose major version is at least the server's.

    An older tool rejects the server, and a newer one may write SQL that the server cannot run.
    """
    with connect_as_owner() as connection:
        major = int(connection.exec_driver_sql("SHOW server_version_num").scalar_one()) // 10000
    paths_by_version = {
        version: path
        for version, path in executables.find_postgres_versions(name).items()
        if version >= major
    }
    if not paths_by_version:
        raise ClickException(f"{name} {major} is not installed: install PostgreSQL's client.")
    return paths_by_version[min(paths_by_version)]
