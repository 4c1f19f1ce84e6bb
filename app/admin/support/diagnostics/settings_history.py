"""Reconstructs past settings from the account's audit log."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, time, timedelta
from itertools import groupby
from typing import Any

import msgspec
from flask_babel import gettext as _
from flask_babel import ngettext
from sqlalchemy import ColumnElement

from app.accounts.models import AuditEntry
from app.accounts.permissions import get_current_account
from app.admin.support.services import PLAN_NAMES
from app.alerts import messages
from app.alerts.messages import describe_recipient, describe_window
from app.alerts.models import Channel, ChannelUsage, MaintenanceWindow, Recipient
from app.core import formats
from app.core.db import db
from app.core.tenancy import select_for_account
from app.incidents.models import IncidentCategory

AuditHistory = list[AuditEntry]

_DELETION_SUFFIXES = (".deleted", ".removed")


@dataclass(frozen=True)
class HistoricalSetting:
    """One row of the list of past settings."""

    icon: str
    name: str
    text: str
    change: AuditEntry | None = None  # the last change before the time under diagnosis
    changed_since: bool = False


def load_histories(subject: str, *where: ColumnElement[bool]) -> dict[int, AuditHistory]:
    """Return the entries whose action starts with `subject`, by subject id, oldest first."""
    query = select_for_account(AuditEntry).where(
        AuditEntry.action.startswith(f"{subject}."), *where
    )
    entries = db.session.scalars(query.order_by(AuditEntry.subject_id, AuditEntry.id))
    return {id_ or 0: list(history) for id_, history in groupby(entries, lambda e: e.subject_id)}


def load_monitor_histories(store_id: int) -> dict[int, AuditHistory]:
    return load_histories("monitor", AuditEntry.settings["store_id"].as_string() == str(store_id))


def load_monitor_history(monitor_id: int | None) -> AuditHistory:
    return load_histories("monitor", AuditEntry.subject_id == monitor_id).get(monitor_id or 0, [])


def find_entry_at(history: AuditHistory, at: datetime) -> AuditEntry | None:
    return next((e for e in reversed(history) if e.at <= at and e.settings), None)


def is_deletion(entry: AuditEntry) -> bool:
    return entry.action.endswith(_DELETION_SUFFIXES)


def iter_intervals(
    history: AuditHistory, predicate: Callable[[AuditEntry], bool]
) -> Iterator[tuple[AuditEntry, datetime | None]]:
    """Yield the first entry and the end time of each interval in which `predicate` is true."""
    start_entry = None
    for entry in history:
        if start_entry and (is_deletion(entry) or not predicate(entry)):
            yield start_entry, entry.at
            start_entry = None
        elif not start_entry and predicate(entry) and not is_deletion(entry):
            start_entry = entry
    if start_entry:
        yield start_entry, None


def list_settings_at(
    monitors: Sequence[AuditHistory], store_id: int | None, at: datetime
) -> list[HistoricalSetting]:
    return [
        _get_plan_setting(at),
        *(setting for history in monitors for setting in _iter_monitor_settings(history, at)),
        *_iter_recipient_settings(at),
        *_iter_channel_settings(at),
        *_iter_maintenance_settings(store_id, at),
    ]


def _build_setting(
    icon: str, name: str, text: str, history: AuditHistory, at: datetime
) -> HistoricalSetting:
    return HistoricalSetting(
        icon, name, text, find_entry_at(history, at), any(entry.at > at for entry in history)
    )


def _has_existed_at(history: AuditHistory, at: datetime) -> bool:
    """Allow for rows with no creation entry, such as an owner's initial email channel."""
    is_created_later = any(e.action.endswith(".created") and e.at > at for e in history)
    return not is_created_later and not any(
        is_deletion(entry) and entry.at <= at for entry in history
    )


def _get_plan_setting(at: datetime) -> HistoricalSetting:
    account = get_current_account()
    history = load_histories("account", AuditEntry.action == "account.plan_changed").get(
        account.id, []
    )
    plan = next((entry.settings["previous"] for entry in history if entry.at > at), account.plan)
    return _build_setting("chart", _("Plan"), str(PLAN_NAMES[plan]), history, at)


def _iter_monitor_settings(history: AuditHistory, at: datetime) -> Iterator[HistoricalSetting]:
    if (entry := find_entry_at(history, at)) and not is_deletion(entry):
        settings = entry.settings
        interval_text = formats.format_duration(timedelta(seconds=settings["interval_seconds"]))
        rule = ngettext(
            "Checked every %(every)s; alerts at the first failure",
            "Checked every %(every)s; alerts after %(num)d failures in a row",
            settings["failures_to_open"],
            every=interval_text,
        )
        inactive_label = (
            _("Paused")
            if settings["paused"]
            else _("Over the plan")
            if settings["over_plan"]
            else ""
        )
        yield _build_setting(
            "activity", settings["name"], _join_labels(inactive_label, rule), history, at
        )


def _iter_recipient_settings(at: datetime) -> Iterator[HistoricalSetting]:
    histories = load_histories("recipient")
    names = {row.id: row.name for row in db.session.scalars(select_for_account(Recipient))}
    for id_ in sorted(names.keys() | histories.keys()):
        if _has_existed_at(history := histories.get(id_, []), at):
            entry = find_entry_at(history, at)
            settings = entry.settings if entry else {"categories": list(IncidentCategory)}
            recipient = Recipient(**_parse_settings(settings, quiet_from=time, quiet_until=time))
            name = names.get(id_) or _("Someone since removed")
            yield _build_setting("user", name, describe_recipient(recipient), history, at)


def _iter_channel_settings(at: datetime) -> Iterator[HistoricalSetting]:
    histories = load_histories("channel", AuditEntry.action != "channel.replayed")
    channels_by_id = {row.id: row for row in db.session.scalars(select_for_account(Channel))}
    for id_ in sorted(channels_by_id.keys() | histories.keys()):
        history, channel = histories.get(id_, []), channels_by_id.get(id_)
        if not _has_existed_at(history, at) or (channel and channel.created_at > at):
            continue
        settings = entry.settings if (entry := find_entry_at(history, at)) else {}
        last_settings = history[-1].settings if history else {}
        kind_and_label = (
            (channel.kind, channel.label)
            if channel
            else (last_settings.get("kind"), last_settings.get("address"))
        )
        is_unverified = channel and (channel.verified_at is None or channel.verified_at > at)
        text = _join_labels(
            _("Not confirmed") if is_unverified else "",
            _("Paused") if settings.get("paused") else "",
            str(messages.USAGE_LABELS[settings.get("usage", ChannelUsage.ALWAYS)]),
        )
        yield _build_setting(
            "bell",
            messages.format_destination(kind_and_label[0] or "", kind_and_label[1] or ""),
            text,
            history,
            at,
        )


def _iter_maintenance_settings(store_id: int | None, at: datetime) -> Iterator[HistoricalSetting]:
    for history in load_histories("maintenance").values():
        entry = find_entry_at(history, at)
        if entry and not is_deletion(entry) and entry.settings["store_id"] in (None, store_id):
            types = {"starts_at": datetime, "ends_at": datetime, "from_time": time}
            window = MaintenanceWindow(**_parse_settings(entry.settings, **types, until_time=time))
            if window.ends_at is None or window.ends_at > at - timedelta(days=1):
                yield _build_setting(
                    "wrench", _("Maintenance"), describe_window(window), history, at
                )


def _parse_settings(settings: dict[str, Any], **types: type) -> dict[str, Any]:
    """Return `settings` with each key in `types` converted from JSON to that type."""
    return settings | {
        name: msgspec.convert(settings.get(name), value_type | None)
        for name, value_type in types.items()
    }


def _join_labels(*parts: str) -> str:
    return " · ".join(filter(None, parts))
