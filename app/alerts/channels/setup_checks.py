"""The context and helpers of each kind's `check_setup`, which `lojaviva doctor` runs."""

from dataclasses import dataclass
from typing import Any

from app.core.findings import Finding, Severity, describe_request_error
from app.core.http import client
from app.core.http.errors import UpstreamError
from app.core.settings import SettingsSection


@dataclass(frozen=True)
class SetupContext:
    callback_url: str  # empty if the kind has no callback
    replace_webhook: bool = False  # whether to overwrite a webhook that has another URL


class SetupError(Exception):
    """Ends a kind's check with `finding`, because the remaining steps depend on the failed one."""

    def __init__(self, finding: Finding) -> None:
        super().__init__(finding.detail)
        self.finding = finding


def require_settings(section: SettingsSection, *field_names: str) -> None:
    """Raise `SetupError` unless every field is set. A provider with none set is optional."""
    prefix = section.model_config.get("env_prefix", "")
    missing = [f"{prefix}{name}".upper() for name in field_names if not getattr(section, name)]
    if len(missing) == len(field_names):
        next_step = f"To offer it, set {', '.join(missing)}."
        raise SetupError(Finding(Severity.UNTESTED, "It is not set up.", next_step))
    if missing:
        next_step = f"Set {', '.join(missing)}."
        raise SetupError(Finding(Severity.FAILED, "It is only partly set up.", next_step))


def request_provider(
    method: str, url: str, url_setting: str, **options: Any
) -> client.HttpResponse:
    """Return the response, or raise `SetupError` on a network error, a 5xx or a rate limit."""
    try:
        response = client.send_request(method, url, max_bytes=2**21, **options)
    except UpstreamError as error:
        raise SetupError(describe_request_error(error, url_setting)) from None
    if response.status >= 500 or response.status == 429:
        raise SetupError(describe_request_error(response.to_error(), url_setting))
    return response
