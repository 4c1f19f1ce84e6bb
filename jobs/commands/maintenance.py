"""The `backup`, `restore` and `keys` commands."""

from pathlib import Path

import click
lazy from cryptography.fernet import Fernet

lazy from app.admin.operations import liveness
lazy from app.admin.operations.doctor import record_backup
lazy from app.admin.operations.key_rotation import reencrypt_all_columns
lazy from app.core.db import db
lazy from app.core.secrets import (
    KeySettings,
    generate_token,
    get_encryption_keys,
    get_secret_key,
    save_keys,
)
lazy from app.core.settings import get_settings, load_settings
lazy from jobs.backups import open_backup, restore_backup, write_backup
lazy from jobs.local.environment import ensure_servers, get_data_directory
lazy from jobs.startup import load_checked_app


@click.command("backup")
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--without-keys", is_flag=True, help="Leave out the keys that decrypt credentials.")
def create_backup(file: Path, without_keys: bool) -> None:
    """Save everything to FILE. Lojaviva may be running."""
    if not file.parent.is_dir():
        raise click.ClickException(f"The directory {file.parent} does not exist.")
    _require_installation()
    with ensure_servers():
        app = load_checked_app()
        write_backup(file, with_keys=not without_keys)
        with app.app_context():
            record_backup()
            db.session.commit()
    if without_keys:
        click.echo(f"Saved {file}. It cannot be restored without today's keys: keep them too.")
    else:
        click.echo(f"Saved {file}. It holds the keys to merchants' credentials: keep it secret.")


@click.command("restore")
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
def restore_installation(file: Path) -> None:
    """Load the backup in FILE into a new data directory or an empty database."""
    with open_backup(file) as archive, ensure_servers(run_migrations=False):
        taken_at = restore_backup(archive)
    click.echo(f"Restored the backup taken at {taken_at}.")


@click.group("keys")
def manage_keys() -> None:
    """The keys that sign sessions and encrypt credentials."""


@manage_keys.command("new")
def print_new_keys() -> None:
    """Print fresh keys, as settings."""
    click.echo(f"LOJAVIVA_SECRET_KEY={generate_token()}")
    click.echo(f"LOJAVIVA_ENCRYPTION_KEYS={Fernet.generate_key().decode()}")


@manage_keys.command("rotate")
def rotate_keys() -> None:
    """Encrypt everything again: under a new key, or the first of LOJAVIVA_ENCRYPTION_KEYS."""
    _require_installation()
    uses_key_file = not load_settings(KeySettings).encryption_keys
    with ensure_servers(), load_checked_app().app_context():
        if uses_key_file:
            if (
                get_data_directory().is_locked("serving")
                or liveness.get_liveness().is_scheduler_alive
            ):
                raise click.ClickException("Stop Lojaviva first: it would not know the new key.")
            save_keys(get_secret_key(), [Fernet.generate_key().decode(), *get_encryption_keys()])
        click.echo(f"Encrypted {reencrypt_all_columns()} values under the newest key.")


def _require_installation() -> None:
    """Reject a mistyped data directory, in which the command would create an empty database."""
    directory = get_data_directory().path
    if not get_settings().database_url and not (directory / "postgres").exists():
        raise click.ClickException(f"There is no data in {directory}: check LOJAVIVA_DATA_DIR.")
