"""Installation-wide state. The restricted database role has no grant on these tables."""

from datetime import datetime

from sqlalchemy.dialects.postgresql import JSONB
from sqlalchemy.orm import Mapped, mapped_column

from app.core import clock
from app.core.db import Model
from app.core.secrets import EncryptedJSON


class PausedQueue(Model):
    __tablename__ = "paused_queues"

    name: Mapped[str] = mapped_column(primary_key=True)
    paused_by: Mapped[str]
    paused_at: Mapped[datetime] = mapped_column(default=clock.now)


class KeyCheck(Model):
    """One encrypted value, which a process decrypts to verify its encryption keys."""

    __tablename__ = "key_checks"

    id: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    ciphertext: Mapped[str] = mapped_column(EncryptedJSON)


class DoctorReport(Model):
    """The findings of the last `lojaviva doctor` run, in one row."""

    __tablename__ = "doctor_reports"

    id: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    requested_at: Mapped[datetime | None]  # set while a run by a worker is pending
    checked_at: Mapped[datetime | None]
    findings: Mapped[list[dict[str, str]]] = mapped_column(JSONB, default=list)


class BackupRecord(Model):
    """When `lojaviva backup` last succeeded, in one row."""

    __tablename__ = "backup_records"

    id: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    taken_at: Mapped[datetime]


class ClockWatermark(Model):
    """The latest time that any process has reported, in one row."""

    __tablename__ = "clock_watermarks"

    id: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    latest_at: Mapped[datetime]
