"""Measures the data directory's free space, and emails the operators before it runs out."""

import shutil

import structlog
from flask_babel import gettext as _
from sqlalchemy import select

from app.accounts.email_queue import AccountEmail, enqueue_email
from app.accounts.models import StaffRole, User
from app.core import formats
from app.core.db import db
from app.core.i18n import override_locale
from app.core.settings import get_settings
from app.core.tenancy import all_accounts
from app.core.urls import build_absolute_url
from app.core.work.queue import get_redis

# The thresholds of the DiskFilling and DiskAlmostFull rules.
LOW_FREE_BYTES = 5 * 2**30
MIN_FREE_BYTES = 2**30
_WARNING_INTERVAL_SECONDS = 86_400

log = structlog.get_logger()


def measure_free_bytes() -> int:
    data_dir = get_settings().data_dir.expanduser().resolve()
    # There may be no data directory if settings supply the keys and the servers.
    return shutil.disk_usage(next(p for p in (data_dir, *data_dir.parents) if p.exists())).free


def warn_operators() -> int:
    """Email the operators once a day per threshold that is crossed. Return the email count."""
    free_bytes = measure_free_bytes()
    if free_bytes >= LOW_FREE_BYTES:
        return 0
    log.warning("disk_space_low", free_bytes=free_bytes)
    dedupe_key = f"lojaviva:disk-warning:{'critical' if free_bytes < MIN_FREE_BYTES else 'low'}"
    if get_redis().exists(dedupe_key):
        return 0
    with all_accounts():
        operators = db.session.scalars(select(User).filter_by(staff_role=StaffRole.OPERATOR)).all()
        for operator in operators:
            with override_locale(operator.language or "pt_BR"):
                enqueue_email(_build_warning_email(operator.email, free_bytes))
        db.session.commit()
    if operators:
        get_redis().set(dedupe_key, 1, ex=_WARNING_INTERVAL_SECONDS)
    return len(operators)


def format_disk_warning(free_bytes: int) -> str:
    return _(
        "Only %(size)s GB are free on the data directory's disk. Free some space: when it is full, "
        "checks stop and orders are refused.",
        size=formats.format_number(free_bytes / 1e9, 1),
    )


def _build_warning_email(address: str, free_bytes: int) -> AccountEmail:
    return AccountEmail(
        to=address,
        subject=_("Lojaviva's disk is almost full"),
        text=format_disk_warning(free_bytes),
        action=_("Open the health page"),
        link=build_absolute_url("health.show_health"),
        footer=_("You receive this because you are an operator of this installation."),
    )
