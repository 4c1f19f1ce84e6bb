"""A single incident, and so a single alert, for a changing set of items."""

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from flask_babel import ngettext

from app.accounts.permissions import get_current_account
from app.core.i18n import TranslatableText, localize_text
from app.core.urls import build_path
from app.incidents.services import (
    IncidentDetails,
    find_open_incident,
    open_incident,
    resolve_incident,
    update_incident,
)

MAX_LISTED_ITEMS = 5
_SUBJECT = "account"


@dataclass(frozen=True, kw_only=True)
class AggregateIncident[Item]:
    kind: str
    endpoint: str
    format_title: Callable[[int], str]
    format_cause: Callable[[Sequence[Item]], str]
    advice: TranslatableText
    recovery_message: TranslatableText
    closed_message: Any  # used when it ends without recovery; not notified

    def reconcile_items[Key: Hashable](
        self,
        items: Mapping[Key, Item],
        state: dict[str, Any],
        now: datetime,
        have_recovered: Callable[[Collection[Key]], bool],
    ) -> None:
        """Open, update or resolve the incident to match `items`, saving their keys in `state`.

        An update notifies only if a key was added. When `items` is empty, `have_recovered` receives
        the previous keys and decides whether the resolution is a recovery.
        """
        notified_keys, incident = (
            set(state.get(self.kind, ())),
            find_open_incident(self.kind, _SUBJECT),
        )
        state[self.kind] = list(items)
        if not items:
            if incident:
                is_recovered = have_recovered(notified_keys)
                message = localize_text(
                    lambda: str(self.recovery_message if is_recovered else self.closed_message)
                )
                resolve_incident(incident, now, message, notify=is_recovered)
        elif incident is None:
            open_incident(self._build_details(list(items.values())), now)
        elif notified_keys != items.keys():
            new_items_first = [
                items[key] for key in sorted(items, key=lambda key: key in notified_keys)
            ]
            update_incident(
                incident,
                self._build_details(new_items_first),
                now,
                bool(items.keys() - notified_keys),
            )

    def _build_details(self, items: Sequence[Item]) -> IncidentDetails:
        return IncidentDetails(
            kind=self.kind,
            subject=_SUBJECT,
            title=localize_text(lambda: self.format_title(len(items))),
            cause=localize_text(lambda: self.format_cause(items), get_current_account().time_zone),
            advice=localize_text(lambda: str(self.advice)),
            path=build_path(self.endpoint),
        )


def format_truncated_list[Item](items: Sequence[Item], format_item: Callable[[Item], str]) -> str:
    text = "; ".join(map(format_item, items[:MAX_LISTED_ITEMS])) + "."
    if (omitted_count := len(items) - MAX_LISTED_ITEMS) > 0:
        return text + " " + ngettext("And %(num)d more.", "And %(num)d more.", omitted_count)
    return text
