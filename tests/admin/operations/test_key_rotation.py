"""Encryption key checks, key rotation and backups."""

import json
from zipfile import ZipFile

import pytest
from click import ClickException
from cryptography.fernet import Fernet

from app.admin.operations import key_rotation
from app.core.db import db
from app.core.errors import ServiceError
from app.core.secrets import KEY_FILE, get_cipher, get_encryption_keys, save_keys
from jobs.backups import open_backup, restore_backup, write_backup

OLD_KEY, NEW_KEY = (Fernet.generate_key().decode() for _ in range(2))


def test_mismatched_key_is_rejected(app, configure):
    configure(LOJAVIVA_ENCRYPTION_KEYS=OLD_KEY)
    key_rotation.require_matching_key()
    configure(LOJAVIVA_ENCRYPTION_KEYS=NEW_KEY)
    with pytest.raises(ServiceError, match="encrypted with another key"):
        key_rotation.require_matching_key()


def test_old_key_is_unnecessary_after_rotation(merchant, other_tenant, configure, monkeypatch):
    monkeypatch.setattr(key_rotation, "_BATCH_SIZE", 1)
    initial_key = get_encryption_keys()[0]
    configure(LOJAVIVA_ENCRYPTION_KEYS=OLD_KEY)
    key_rotation.require_matching_key()
    merchant.user.totp_secret, other_tenant.user.totp_secret = "one", "two"
    db.session.commit()
    configure(LOJAVIVA_ENCRYPTION_KEYS=f"{NEW_KEY},{OLD_KEY},{initial_key}")
    assert key_rotation.reencrypt_all_columns() >= 3
    configure(LOJAVIVA_ENCRYPTION_KEYS=NEW_KEY)
    db.session.expire_all()
    key_rotation.require_matching_key()
    assert (merchant.user.totp_secret, other_tenant.user.totp_secret) == ("one", "two")


def test_save_keys_retains_existing_keys(configure, tmp_path):
    configure(LOJAVIVA_DATA_DIR=tmp_path)
    ciphertext = get_cipher().encrypt(b"credential")
    save_keys("secret", [NEW_KEY])
    assert get_encryption_keys()[0] == NEW_KEY
    assert get_cipher().decrypt(ciphertext) == b"credential"
    assert (tmp_path / KEY_FILE).stat().st_mode & 0o777 == 0o600


def test_backup_can_exclude_keys(app, tmp_path):
    write_backup(tmp_path / "backup.zip", with_keys=False)
    assert get_encryption_keys()[0].encode() not in (tmp_path / "backup.zip").read_bytes()
    with ZipFile(tmp_path / "backup.zip") as archive:
        assert get_cipher().decrypt(json.loads(archive.read("manifest.json"))["key_check"])


def test_restore_rejects_non_empty_database(app, tmp_path):
    write_backup(tmp_path / "backup.zip", with_keys=True)
    with (
        open_backup(tmp_path / "backup.zip") as archive,
        pytest.raises(ClickException, match="has data"),
    ):
        restore_backup(archive)


@pytest.mark.parametrize("corrupt", [lambda b: b[:-30], lambda b: b.replace(b"rows", b"cows")])
def test_corrupt_backup_is_rejected(tmp_path, corrupt):
    path = tmp_path / "backup.zip"
    with ZipFile(path, "w") as archive:
        archive.writestr("manifest.json", "{}")
        archive.writestr("database.dump", "rows")
    path.write_bytes(corrupt(path.read_bytes()))
    with pytest.raises(ClickException, match="damaged"), open_backup(path):
        pass
