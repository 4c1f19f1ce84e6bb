"""The registry of monitor kinds. It is empty until the features' `wiring` modules fill it."""

from collections import ChainMap
from collections.abc import Callable

from app.monitoring.kinds.base import AnyMonitorKind
from app.monitoring.results import register_reasons

# The kinds that users can create, by name, in `position` order.
KINDS: dict[str, AnyMonitorKind] = {}
# The kinds that the engine runs: those, and internal ones such as the canary.
RUNNABLE_KINDS: ChainMap[str, AnyMonitorKind] = ChainMap({}, KINDS)


def register_kind(kind: AnyMonitorKind) -> None:
    """Register `kind` and its reasons. Registering the same object again has no effect."""
    if RUNNABLE_KINDS.get(kind.name, kind) is not kind:
        raise ValueError(f"another monitor kind has name={kind.name!r}")
    register_reasons(kind.reasons)
    if kind.position is None:
        RUNNABLE_KINDS[kind.name] = kind
    elif kind.name not in KINDS:
        offered_kinds = sorted([*KINDS.values(), kind], key=lambda other: other.position or 0)
        KINDS.clear()
        KINDS.update({other.name: other for other in offered_kinds})


def get_default_kind_name() -> str:
    """Return the first kind offered, which the form and the API default to."""
    return next(iter(KINDS))


def list_kind_names(predicate: Callable[[AnyMonitorKind], bool]) -> list[str]:
    """Return the names of the kinds with a capability, to filter monitors in a query."""
    return [name for name, kind in RUNNABLE_KINDS.items() if predicate(kind)]
