"""Runs the Alembic migrations."""

from alembic import command
from alembic.config import Config

from app.core.paths import MIGRATIONS_DIRECTORY


def build_alembic_config() -> Config:
    config = Config()
    config.set_main_option("script_location", str(MIGRATIONS_DIRECTORY).replace("%", "%%"))
    return config


def upgrade_database(revision: str = "head") -> None:
    command.upgrade(build_alembic_config(), revision)
