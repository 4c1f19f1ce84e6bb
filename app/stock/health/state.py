"""The health data of one stock source, stored as JSON in `StockSource.health`."""

from collections.abc import Sequence
from datetime import datetime

import msgspec

from app.platforms.health import BuyerClaim, Metric, Penalty, PenaltyKind
from app.stock.models import StockSource


class Observation[Value](msgspec.Struct, frozen=True):
    value: Value
    observed_at: datetime


class AccountReport(msgspec.Struct):
    """The last successful observation of each section. None if there has been none."""

    suspension: Observation[bool] | None = None
    metrics: Observation[Sequence[Metric]] | None = None
    penalties: Observation[Sequence[Penalty]] | None = None
    claims: Observation[Sequence[BuyerClaim]] | None = None
    # When the sections other than `suspension` were last requested, successfully or not.
    requested_at: datetime | None = None

    def get_suspension_time(self) -> datetime | None:
        """Return when a suspension was last observed, or None if the account is not suspended."""
        if self.suspension and self.suspension.value:
            return self.suspension.observed_at
        if self.penalties and any(
            penalty.kind is PenaltyKind.SUSPENSION for penalty in self.penalties.value
        ):
            return self.penalties.observed_at
        return None


class HealthState(msgspec.Struct):
    report: AccountReport = msgspec.field(default_factory=AccountReport)
    # Listing counts. `buyable_count` is None until a marketplace's first complete fetch.
    buyable_count: int | None = None
    stopped_count: int = 0
    # By incident kind: the keys of the items in the open incident.
    alerted_keys: dict[str, list[str]] = {}


def load_state(source: StockSource) -> HealthState:
    return msgspec.convert(source.health or {}, HealthState)


def save_state(source: StockSource, state: HealthState) -> None:
    source.health = msgspec.json.decode(msgspec.json.encode(state))
