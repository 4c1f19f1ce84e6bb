"""Navigation menus.

Features register entries in their `wiring.py`. An entry is shown only if the access rule of its
view admits the current user.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from flask import Flask, current_app, g, request, url_for
from flask_babel import gettext as _
from flask_login import current_user

from app.accounts.permissions import find_viewer, get_access_rule
from app.core.i18n import TranslatableText

MenuSection = Literal["main", "staff", "stores", "alerts", "account", "user"]


@dataclass(frozen=True)
class MenuEntry:
    section: MenuSection
    endpoint: str
    label: TranslatableText
    icon: str
    order: int = 50
    description: TranslatableText | None = None
    # Paths outside the entry's own URL under which it is still the current entry.
    extra_paths: tuple[str, ...] = ()

    @property
    def url(self) -> str:
        return url_for(self.endpoint)

    def get_match_length(self) -> int:
        """Return the length of this entry's longest prefix of the request path, or 0."""
        prefixes = (self.url.rstrip("/"), *self.extra_paths)
        return max(
            len(prefix) if f"{request.path}/".startswith(f"{prefix}/") else 0 for prefix in prefixes
        )


@dataclass(frozen=True)
class Menu:
    entries: list[MenuEntry]
    current: MenuEntry | None
    is_staff: bool

    @property
    def in_settings(self) -> bool:
        if self.current:
            return self.current.section not in ("main", "staff")
        return request.path.startswith(url_for("home.show_settings"))


def register_entries(app: Flask, entries: Iterable[MenuEntry]) -> None:
    app.extensions.setdefault("menu_entries", []).extend(entries)


def _get_registered_entries() -> list[MenuEntry]:
    entries: list[MenuEntry] = current_app.extensions["menu_entries"]
    return entries


def list_entries(section: MenuSection) -> list[MenuEntry]:
    entries = [
        entry
        for entry in _get_registered_entries()
        if entry.section == section and _can_access_entry(entry)
    ]
    return sorted(entries, key=lambda entry: entry.order)


def list_settings_groups() -> list[tuple[str, list[MenuEntry]]]:
    titles: dict[MenuSection, str] = {
        "stores": _("Shops and sales"),
        "alerts": _("Alerts"),
        "account": _("Account"),
        "user": _("You"),
    }
    return [
        (title, entries) for section, title in titles.items() if (entries := list_entries(section))
    ]


def build_menu() -> Menu | None:
    """Return None on public pages, and for a non-staff user with no account."""
    if not g.get("signed_in"):
        return None
    is_staff = request.path.startswith("/admin") or find_viewer() is None
    if is_staff and not current_user.staff_role:
        return None
    visible_entries = list_entries("staff" if is_staff else "main")
    settings_entries = [
        entry for entry in _get_registered_entries() if entry.section not in ("main", "staff")
    ]
    best_match = max(
        visible_entries + settings_entries, key=MenuEntry.get_match_length, default=None
    )
    return Menu(
        visible_entries,
        best_match if best_match and best_match.get_match_length() else None,
        is_staff,
    )


def _can_access_entry(entry: MenuEntry) -> bool:
    access = get_access_rule(entry.endpoint)
    if access.staff_roles:
        return current_user.staff_role in access.staff_roles
    viewer = find_viewer()
    return not access.permission or bool(viewer and viewer.has_permission(access.permission))
