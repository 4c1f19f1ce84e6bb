"""The result of a check, and the reasons that explain it to the user."""

from collections.abc import Callable, Iterable, Mapping
from datetime import datetime
from enum import IntEnum
from typing import Any

import msgspec
from msgspec import Struct

from app.core.http.probe_types import NetworkErrorCode, Timings
from app.core.i18n import TranslatableText

# The JSON values that a reason's messages interpolate. Each reason defines its own keys.
type Detail = Mapping[str, Any]
# Text with `%(placeholders)s`, or a function for plurals, dates and money.
type MessageTemplate = TranslatableText | Callable[[Detail], str]

# The incident kinds that every monitor kind can open.
DOWN, UNSTABLE, BLOCKED = "down", "unstable", "blocked"

# Reasons by code. Empty until the features' `wiring` modules call `register_reasons`.
REASONS: dict[int, Reason] = {}


class Outcome(IntEnum):
    PASS = 0
    SLOW = 1
    FAIL = 2
    UNKNOWN = 3


class Reason:
    """Why a check ended as it did. Calling a reason with its detail builds a `CheckResult`.

    Stored checks contain `code`, so a code is never reused. Ranges: 0-99 common, 200 product,
    300 checkout, 400 certificate, 500 domain, 600 JSON API, 700 heartbeat, 800 stock,
    900 browser.
    Message templates receive the result's detail and the monitor's `name`.

    This is not a dataclass, so that msgspec serializes it through a hook, as its code.
    """

    def __init__(
        self,
        code: int,
        name: str,
        outcome: Outcome,
        label: TranslatableText,
        cause: MessageTemplate | None = None,
        advice: MessageTemplate | None = None,
        title: MessageTemplate | None = None,
        incident_kind: str | None = None,
        skips_confirmation: bool = False,
        site_wide: bool = False,
        is_downtime: bool = False,
        clears_failures: bool = False,
    ) -> None:
        self.code = code
        self.name = name  # the API's `reason`
        self.outcome = outcome
        self.label = label  # short and without placeholders, for lists and past checks
        self.cause = cause  # defaults to `label`
        self.advice = advice
        self.title = title  # of the incident; defaults to the monitor kind's
        # A failure with an incident kind is a business event: it alerts, but the monitor is
        # `degraded`. An unknown outcome may set `BLOCKED`.
        self.incident_kind = incident_kind
        self.skips_confirmation = skips_confirmation  # opens an incident at the first failure
        # The server gave no usable response. A store's site-wide failures share one alert.
        self.site_wide = site_wide
        # Counts against uptime. Every outage does; a business event only if it sets this.
        self.is_downtime = is_downtime or (outcome is Outcome.FAIL and incident_kind is None)
        # An unknown outcome in which all that used to pass has passed. It resolves incidents.
        self.clears_failures = clears_failures

    def __repr__(self) -> str:
        return f"Reason({self.code}, {self.name!r})"

    def __call__(self, **detail: object) -> CheckResult:
        return CheckResult(self, detail)

    def format_cause(self, detail: Detail) -> str:
        return render_message(self.cause or self.label, detail)


class ResponseSummary(Struct, gc=False):
    """The last HTTP response of a check, without its headers and body."""

    url: str
    status: int
    error: NetworkErrorCode | None
    timings: Timings


class CheckResult(Struct):
    """The output of an executor. A kind sets the first three fields, the executor the others."""

    reason: Reason
    detail: dict[str, Any] = {}  # small JSON; `excerpt` is copied to the incident's evidence
    should_notify: bool = False  # notify again if this result changes an open incident
    duration_ms: int = 0
    response: ResponseSummary | None = None
    kind_state: dict[str, Any] | None = None  # the state to store; None if the check was aborted
    attachment: bytes = b""  # for the kind's `on_checked`; too large for `detail`
    max_due_at: datetime | None = None  # the next check is due by then, whatever the interval

    @property
    def outcome(self) -> Outcome:
        return self.reason.outcome

    @property
    def network_error(self) -> NetworkErrorCode | None:
        return self.response.error if self.response else None

    def encode_json(self) -> bytes:
        return msgspec.json.encode(self, enc_hook=lambda reason: reason.code)

    @classmethod
    def decode_json(cls, document: bytes) -> CheckResult:
        return msgspec.json.decode(document, type=cls, dec_hook=lambda _type, code: REASONS[code])


def register_reasons(reasons: Iterable[Reason]) -> None:
    """Make `reasons` resolvable by code. Registering the same object again has no effect."""
    for reason in reasons:
        if REASONS.setdefault(reason.code, reason) is not reason:
            raise ValueError(f"{reason!r} has the same code as {REASONS[reason.code]!r}")


def render_message(template: MessageTemplate | None, detail: Detail) -> str:
    if template is None:
        return ""
    return template(detail) if callable(template) else str(template) % detail
