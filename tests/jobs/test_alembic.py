"""Tests of the `alembic` command, on a copy of the migrations and a private database."""

import os
import shutil
import subprocess
import sys

from app.core.paths import MIGRATIONS_DIRECTORY

PROBE_MODEL = """
import enum, sqlalchemy as sa
from app.core.db import Model, build_enum_type
from app.core.secrets import EncryptedJSON
from app.orders.models import Order
sa.Table(
    "probes",
    Model.metadata,
    sa.Column("id", sa.BigInteger, primary_key=True),
    sa.Column("color", build_enum_type(enum.StrEnum("Color", "red"))),
    sa.Column("secret", EncryptedJSON()),
    sa.Column("buyer", Order.__table__.c.buyer.type),
)
"""


def test_autogenerate_writes_the_next_migration_with_only_the_model_change(tmp_path):
    shutil.copytree(MIGRATIONS_DIRECTORY, tmp_path / "migrations")
    shutil.copy(MIGRATIONS_DIRECTORY.parent / "alembic.ini", tmp_path)
    versions = tmp_path / "migrations/versions"
    next_number = len(list(versions.glob("*.py"))) + 1
    # One process for all the commands, because loading the application is slow.
    script = f"""{PROBE_MODEL}
import os
from alembic.config import main
from app.core.settings import reload_settings
for command in ("upgrade head", "revision --autogenerate -m probes", "upgrade head", "check"):
    os.environ.update(DATABASE_URL="", REDIS_URL="")
    reload_settings()
    main(["-c", {str(tmp_path / "alembic.ini")!r}, *command.split()])
"""
    environment = os.environ | {"LOJAVIVA_DATA_DIR": str(tmp_path / "data")}
    result = subprocess.run(
        [sys.executable, "-c", script], env=environment, capture_output=True, text=True
    )

    assert result.returncode == 0, result.stdout + result.stderr
    assert "No new upgrade operations detected" in result.stdout
    source = (versions / f"{next_number:04}_probes.py").read_text()
    assert source.count(" op.") == source.count("op.create_table(") == 1
    assert "app." not in source
