"""The result of one installation check. Its text is for the operator, in English like the CLI."""

from dataclasses import dataclass
from enum import StrEnum, auto

from app.core.http.errors import UpstreamError


class Severity(StrEnum):
    FAILED = auto()  # alerts depend on it
    WARNING = auto()
    UNTESTED = auto()  # optional and not set, or impossible to test from here
    OK = auto()


@dataclass(frozen=True)
class Finding:
    """`detail` and `next_step` must contain no secret, because they are stored and printed."""

    severity: Severity
    detail: str
    next_step: str = ""  # names the setting, if one is the cause


def describe_request_error(error: UpstreamError, setting: str) -> Finding:
    """Return the failure of a request to the URL in `setting` that got no usable response."""
    next_steps = {
        "address_refused": f"Correct {setting}, or add its address to LOJAVIVA_ALLOWED_NETWORKS.",
        "tls_error": f"Give the server at {setting} a valid certificate for its name, or trust its "
        "issuer with LOJAVIVA_CA_BUNDLE.",
    }
    return Finding(
        Severity.FAILED,
        f"The request failed ({error.code}).",
        next_steps.get(error.code, f"Check {setting}, and that this machine can reach it."),
    )
