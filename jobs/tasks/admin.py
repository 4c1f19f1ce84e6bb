"""Tasks that maintain the canary, check the installation, and export and delete accounts."""

from datetime import timedelta

from app.admin.operations import canary, disk_space, doctor
from app.admin.privacy import deletion, exports
from app.core.db import db
from app.core.tenancy import all_accounts
from app.core.work.queue import Task, TaskSchedule


def set_up_canary() -> str:
    canary.set_up_canary()
    db.session.commit()
    return "the canary is in place"


def check_disk_space() -> str:
    return f"{disk_space.warn_operators()} operators warned"


def run_doctor() -> str:
    return f"{len(doctor.run_doctor())} findings stored"


def build_exports() -> str:
    return "Worked on an export" if exports.build_next_export() else "No export was due"


def delete_expired_exports() -> str:
    with all_accounts():
        exports.purge_expired_exports()
        db.session.commit()
    return "Deleted any expired exports"


def delete_accounts() -> str:
    return f"Removed {deletion.purge_deleted_accounts()} accounts"


SCHEDULES = [
    TaskSchedule(
        Task("admin.set_up_canary", "housekeeping", "Ensure that the canary exists"),
        interval=timedelta(minutes=1),
    ),
    TaskSchedule(
        Task("admin.check_disk_space", "housekeeping", "Warn operators of low disk space"),
        interval=timedelta(minutes=1),
    ),
    TaskSchedule(doctor.RUN_DOCTOR_TASK, due_condition=doctor.has_requested_run),
    TaskSchedule(exports.BUILD_EXPORTS_TASK, due_condition=exports.has_due_exports),
    TaskSchedule(deletion.PURGE_ACCOUNTS_TASK, due_condition=deletion.has_pending_deletions),
    TaskSchedule(
        Task(
            "admin.delete_expired_exports",
            exports.BUILD_EXPORTS_TASK.queue,
            "Delete old account exports",
        ),
        interval=timedelta(hours=1),
    ),
]
