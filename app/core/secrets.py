"""The installation's keys, and helpers for encryption, tokens and secret comparison."""

import hashlib
import json
import os
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, TypedDict

import msgspec
from cryptography.fernet import Fernet, MultiFernet
from pydantic import Field
from sqlalchemy import Column, Dialect, LargeBinary, TypeDecorator

from app.core.settings import CommaSeparated, SettingsSection, get_settings, load_settings

KEY_FILE = "keys.json"
# Values of `mapped_column(info=...)`. A secret column is left out of account exports.
SECRET = {"is_secret": True}
NOT_SECRET = {"is_secret": False}  # for a column whose name only suggests a secret


class _KeyFile(TypedDict):
    secret_key: str
    encryption_keys: list[str]


class KeySettings(SettingsSection):
    """Unset keys are generated once and saved in the data directory."""

    secret_key: str = Field("", repr=False)
    # The first key encrypts and any key decrypts, which allows key rotation.
    encryption_keys: CommaSeparated[str] = Field((), repr=False)


def get_secret_key() -> str:
    return (
        load_settings(KeySettings).secret_key
        or _load_or_create_keys(get_settings().data_dir)["secret_key"]
    )


def get_encryption_keys() -> tuple[str, ...]:
    return load_settings(KeySettings).encryption_keys or tuple(
        _load_or_create_keys(get_settings().data_dir)["encryption_keys"]
    )


def get_cipher() -> MultiFernet:
    return MultiFernet([Fernet(key) for key in get_encryption_keys()])


def generate_token(prefix: str = "") -> str:
    return prefix + secrets.token_urlsafe(32)


def hash_token(token: str) -> str:
    """Return the SHA-256 of `token`. Tokens are long and random, so a fast hash suffices."""
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


def is_matching_secret(expected: str | bytes, actual: str) -> bool:
    """Compare in constant time. `actual` may be non-ASCII; an empty `expected` never matches."""
    expected_bytes = expected.encode() if isinstance(expected, str) else expected
    return bool(expected_bytes) and secrets.compare_digest(
        expected_bytes, actual.encode(errors="replace")
    )


class EncryptedJSON(TypeDecorator[Any]):
    """A JSON column encrypted at rest. Assign a new value: mutation is not tracked."""

    impl = LargeBinary
    cache_ok = True

    def process_bind_param(self, value: Any, dialect: Dialect) -> bytes | None:
        return None if value is None else get_cipher().encrypt(json.dumps(value).encode())

    def process_result_value(self, value: bytes | None, dialect: Dialect) -> Any:
        return None if value is None else json.loads(get_cipher().decrypt(value))


def is_secret_column(column: Column[Any]) -> bool:
    """Return whether `column` is declared `SECRET`, as the type `EncryptedJSON` also does."""
    return isinstance(column.type, EncryptedJSON) or bool(column.info.get("is_secret"))


def save_keys(secret_key: str, encryption_keys: list[str]) -> None:
    """Replace the key file, retaining its old encryption keys so that rows still decrypt."""
    data_dir = get_settings().data_dir
    merged_keys = dict.fromkeys(
        [*encryption_keys, *_load_or_create_keys(data_dir)["encryption_keys"]]
    )
    with _write_temporary_key_file(data_dir, secret_key, list(merged_keys)) as temporary_path:
        temporary_path.replace(data_dir / KEY_FILE)
    _load_or_create_keys.cache_clear()


@cache
def _load_or_create_keys(data_dir: Path) -> _KeyFile:
    path = data_dir / KEY_FILE
    if not path.exists():
        new_key_file = _write_temporary_key_file(
            data_dir, generate_token(), [Fernet.generate_key().decode()]
        )
        # `os.link` is atomic and never overwrites, so concurrent processes get the same keys.
        with new_key_file as temporary_path, suppress(FileExistsError):
            os.link(temporary_path, path)
    return msgspec.json.decode(path.read_bytes(), type=_KeyFile)


@contextmanager
def _write_temporary_key_file(
    data_dir: Path, secret_key: str, encryption_keys: list[str]
) -> Iterator[Path]:
    data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=data_dir) as directory:
        temporary_path = Path(directory) / KEY_FILE
        temporary_path.touch(0o600)
        with temporary_path.open("w") as file:
            json.dump({"secret_key": secret_key, "encryption_keys": encryption_keys}, file)
            file.flush()
            os.fsync(file.fileno())
        yield temporary_path
        directory_fd = os.open(data_dir, os.O_RDONLY)
        os.fsync(directory_fd)  # or a power loss could keep encrypted rows and lose their key
        os.close(directory_fd)
