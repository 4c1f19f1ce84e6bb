"""The state machine of one SKU at one source, and which transitions notify. No I/O."""

from datetime import datetime, timedelta
from enum import StrEnum

from msgspec import Struct
from msgspec.structs import replace

# A single absence may be an item that moved between two pages during the fetch.
ABSENCES_UNTIL_MISSING = 2
RECOVERED_STATE_DURATION = timedelta(days=1)


class State(StrEnum):
    """Item states, most urgent first."""

    OUT = "out"
    MISSING = "missing"
    LOW = "low"
    RECOVERED = "recovered"
    NORMAL = "normal"


class StockChange(StrEnum):
    WORSENED = "worse"
    RESTOCKED = "back"  # it can be bought again, though it may still be low
    NO_LONGER_LOW = "eased"  # notifies only if it resolves the incident


class ItemState(Struct, frozen=True, gc=False):
    state: State
    since: datetime
    alerted: bool = False  # this state was notified and is part of the open incident
    absences: int = 0  # consecutive complete fetches that omitted the item


Transition = tuple[ItemState, StockChange | None]
UNAVAILABLE_STATES = (State.OUT, State.MISSING)
_HEALTHY_STATES = (State.NORMAL, State.RECOVERED)


def classify_level(quantity: int | None, in_stock: bool, threshold: int) -> State:
    """Classify by `in_stock` first: an uncounted or backordered product is not sold out."""
    if not in_stock:
        return State.OUT
    return State.LOW if quantity is not None and 0 < quantity <= threshold else State.NORMAL


def apply_level(
    before: ItemState | None, level: State, should_alert: bool, now: datetime
) -> Transition:
    """Apply a fetch that listed the item. `should_alert` means watched and on sale."""
    if before is None:
        return ItemState(level, now), None
    if level is State.NORMAL and before.state in _HEALTHY_STATES:
        is_recovery_over = (
            before.state is State.RECOVERED and now - before.since >= RECOVERED_STATE_DURATION
        )
        return ItemState(level, now) if is_recovery_over else ItemState(
            before.state, before.since
        ), None
    if level is before.state:
        return ItemState(level, before.since, before.alerted and should_alert), None
    if level is State.OUT or before.state in _HEALTHY_STATES:
        return ItemState(level, now, should_alert), StockChange.WORSENED if should_alert else None
    change = (
        StockChange.RESTOCKED if before.state in UNAVAILABLE_STATES else StockChange.NO_LONGER_LOW
    )
    is_notified = before.alerted and should_alert
    after = (
        ItemState(level, now, is_notified)
        if level is State.LOW
        else ItemState(State.RECOVERED, now)
    )
    return after, change if is_notified else None


def apply_absence(before: ItemState, should_alert: bool, now: datetime) -> Transition:
    """Apply a complete fetch that omitted the item."""
    if before.state is State.MISSING:
        return before, None
    if before.absences + 1 < ABSENCES_UNTIL_MISSING:
        return replace(before, absences=before.absences + 1), None
    return ItemState(
        State.MISSING, now, should_alert
    ), StockChange.WORSENED if should_alert else None


def apply_rule_change(
    before: ItemState, level: State, should_alert: bool, now: datetime
) -> ItemState:
    """Apply a rule edit. The stock is unchanged, so there is no `StockChange` to notify."""
    if before.state in UNAVAILABLE_STATES or (level is State.LOW) == (before.state is State.LOW):
        return replace(before, alerted=before.alerted and should_alert)
    return ItemState(level, now, absences=before.absences)
