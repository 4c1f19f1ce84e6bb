"""Values that the release derived from the secret key survive a change of that key."""

import json

import pytest
from cryptography.fernet import Fernet

from app.admin.operations.key_rotation import reencrypt_all_columns
from app.core.secrets import KEY_FILE
from jobs import startup
from jobs.backups import open_backup, restore_backup, write_backup
from tests.release import test_upgrade
from tests.release.conftest import FIXTURE_DIRECTORY, execute_statements

RELEASED_KEYS = json.loads((FIXTURE_DIRECTORY / "data_directory" / KEY_FILE).read_text())
[OLD_ENCRYPTION_KEY] = RELEASED_KEYS["encryption_keys"]
NEW_SECRET_KEY, NEW_ENCRYPTION_KEY = "another invented secret key", Fernet.generate_key().decode()


def assert_issued_values_work(installation):
    assert installation.create_client().get(test_upgrade.LINKS["heartbeat"]).status_code == 200
    test_upgrade.test_alert_link_shows_and_acknowledges_its_incident(installation)
    test_upgrade.test_new_monitor_expects_the_published_ownership_token(installation)
    test_upgrade.test_woocommerce_webhook_secret_is_unchanged(installation)
    test_upgrade.test_erased_buyer_stays_erased(installation, "email", False)


def test_values_survive_a_new_secret_key_and_key_rotation(upgraded, configure):
    configure(LOJAVIVA_SECRET_KEY=RELEASED_KEYS["secret_key"])
    startup.migrate_schema()
    configure(
        LOJAVIVA_SECRET_KEY=NEW_SECRET_KEY,
        LOJAVIVA_ENCRYPTION_KEYS=f"{NEW_ENCRYPTION_KEY},{OLD_ENCRYPTION_KEY}",
    )
    with upgraded.application.app_context():
        reencrypt_all_columns()
    configure(LOJAVIVA_ENCRYPTION_KEYS=NEW_ENCRYPTION_KEY)
    assert_issued_values_work(upgraded)


def test_migration_without_the_installations_keys_copies_nothing(upgraded, configure):
    configure(LOJAVIVA_SECRET_KEY=NEW_SECRET_KEY, LOJAVIVA_ENCRYPTION_KEYS=NEW_ENCRYPTION_KEY)
    startup.migrate_schema()
    configure(LOJAVIVA_SECRET_KEY="", LOJAVIVA_ENCRYPTION_KEYS=OLD_ENCRYPTION_KEY)
    startup.check_database(upgraded.application)
    configure(LOJAVIVA_SECRET_KEY=NEW_SECRET_KEY)
    assert upgraded.create_client().get(test_upgrade.LINKS["heartbeat"]).status_code == 200


@pytest.mark.parametrize("is_copied", [False, True])
def test_values_survive_a_restore_under_a_new_secret_key(
    upgraded, configure, servers, tmp_path, is_copied
):
    """Before the copy, the key is only in the backup's key file, as in a released backup."""
    if is_copied:
        startup.migrate_schema()
    write_backup(tmp_path / "backup.zip", with_keys=not is_copied)
    execute_statements(
        servers["DATABASE_URL"], "DROP DATABASE release WITH (FORCE)", "CREATE DATABASE release"
    )
    configure(LOJAVIVA_SECRET_KEY=NEW_SECRET_KEY, LOJAVIVA_ENCRYPTION_KEYS=OLD_ENCRYPTION_KEY)
    with open_backup(tmp_path / "backup.zip") as archive:
        restore_backup(archive)
    assert_issued_values_work(upgraded)
