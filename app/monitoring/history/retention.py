"""Creates and drops the daily partitions of checks, and prunes roll-ups by each account's plan."""

from datetime import date, datetime, timedelta

from sqlalchemy import delete, text

from app.accounts.models import Account
from app.accounts.plans import PLANS, is_past_retention
from app.core.db import db
from app.core.tenancy import all_accounts
from app.monitoring.models import (
    CheckDay,
    CheckGap,
    CheckHour,
    HostQuota,
    NetworkFault,
    StoreUptimeHour,
)
from app.monitoring.settings import get_monitoring_settings

PARTITION_DAYS_AHEAD = 3
HOURLY_RETENTION_DAYS = 35
STORE_UPTIME_RETENTION_DAYS = 91  # a status page's 90 days, in any time zone
_LIST_PARTITIONS_SQL = text(
    "SELECT inhrelid::regclass::text FROM pg_inherits WHERE inhparent = 'checks'::regclass"
)


def create_partitions(today: date) -> int:
    """Commits. Attaching, unlike creating in place, blocks no reader or writer of checks."""
    days = {today + timedelta(days=ahead) for ahead in range(PARTITION_DAYS_AHEAD + 1)}
    with all_accounts():
        db.session.execute(text("SELECT pg_advisory_xact_lock(hashtext('lojaviva.partitions'))"))
        missing = days - _list_partitions().keys()
        for day in missing:
            name, next_day = f"checks_{day:%Y%m%d}", day + timedelta(days=1)
            db.session.execute(
                text(
                    f"CREATE TABLE {name} (LIKE checks); ALTER TABLE checks ATTACH PARTITION {name}"
                    f" FOR VALUES FROM ('{day} 00:00Z') TO ('{next_day} 00:00Z')"
                )
            )
        db.session.commit()
    return len(missing)


def drop_old_partitions(today: date) -> int:
    """Drop expired partitions, whose checks are already in the roll-ups. Commits."""
    oldest = today - timedelta(days=get_monitoring_settings().raw_check_days)
    with all_accounts():
        # Check runners would queue behind a waiting DROP, so it times out and is retried later.
        db.session.execute(text("SET LOCAL lock_timeout = '500ms'"))
        old = [name for day, name in _list_partitions().items() if day < oldest]
        for name in old:
            db.session.execute(text(f"DROP TABLE IF EXISTS {name}"))
        db.session.commit()
    return len(old)


def prune_roll_ups(now: datetime) -> None:
    """Delete expired roll-ups, gaps, host quotas and network faults. Commits."""
    max_history = timedelta(days=max(plan.history_days for plan in PLANS.values()))
    with all_accounts():
        for statement in (
            delete(CheckHour).where(CheckHour.hour < now - timedelta(days=HOURLY_RETENTION_DAYS)),
            delete(StoreUptimeHour).where(
                StoreUptimeHour.hour < now - timedelta(days=STORE_UPTIME_RETENTION_DAYS)
            ),
            delete(CheckDay).where(
                CheckDay.account_id == Account.id, is_past_retention(CheckDay.day, now)
            ),
            delete(CheckGap).where(
                CheckGap.account_id == Account.id, is_past_retention(CheckGap.ended_at, now)
            ),
            delete(HostQuota).where(HostQuota.minute < now - timedelta(days=1)),
            delete(NetworkFault).where(NetworkFault.ended_at < now - max_history),
        ):
            db.session.execute(statement.execution_options(synchronize_session=False))
            db.session.commit()


def _list_partitions() -> dict[date, str]:
    return {
        date.fromisoformat(name[-8:]): name for name in db.session.scalars(_LIST_PARTITIONS_SQL)
    }
