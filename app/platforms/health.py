"""The optional health capabilities of a marketplace, and the data that they return."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum, auto

from msgspec import Struct

from app.platforms.base import Seller


class MetricKind(StrEnum):
    LATE_DISPATCH = auto()
    CANCELLATIONS = auto()
    CLAIMS = auto()
    RETURNS = auto()
    NON_FULFILMENT = auto()
    ORDER_DEFECTS = auto()


class Metric(Struct, frozen=True):
    """A reputation rate, where lower is better."""

    kind: MetricKind
    percent: float
    limit_percent: float
    is_exceeded: bool


class PenaltyKind(StrEnum):
    SUSPENSION = auto()
    HIDDEN_FROM_SEARCH = auto()
    REDUCED_VISIBILITY = auto()
    ORDER_LIMIT = auto()
    LISTING_RESTRICTION = auto()
    LOST_BENEFITS = auto()
    SUSPENSION_RISK = auto()
    POINTS = auto()
    OTHER = auto()


class Penalty(Struct, frozen=True):
    """A sanction in force, or one award of penalty points."""

    key: str
    kind: PenaltyKind
    starts_at: datetime | None = None
    ends_at: datetime | None = None
    points: int = 0


class BuyerClaim(Struct, frozen=True):
    """A claim or return request that the seller must answer by `due_at`."""

    key: str
    order_number: str | None
    due_at: datetime


@dataclass(frozen=True, kw_only=True)
class HealthSupport:
    """What a marketplace reports about a seller. Each function returns complete data or raises."""

    fetch_is_suspended: Callable[[Seller], bool] | None = None
    fetch_metrics: Callable[[Seller], Sequence[Metric]] | None = None
    fetch_penalties: Callable[[Seller], Sequence[Penalty]] | None = None
    fetch_claims: Callable[[Seller], Sequence[BuyerClaim]] | None = None
    # Takes the ids of at most 20 moderated listings. Returns the platform's explanations by id.
    fetch_stop_details: Callable[[Seller, Sequence[str]], Mapping[str, str]] | None = None
    # The `UnauthorizedError` codes with which the API rejects all calls of a suspended seller.
    suspension_error_codes: Collection[str] = ()
