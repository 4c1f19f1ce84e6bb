"""The JSON API kind: sends a request and evaluates assertions on the response.

A method that could change the target is sent only after the account's ownership token is found on
the target's server.
"""

import hmac
from datetime import datetime, timedelta
from typing import Any, Literal, get_args
from urllib.parse import urljoin

from flask_babel import gettext as _
from flask_babel import lazy_gettext as _l
from msgspec import field
from pydantic import Field
from wtforms import Form, SelectField, TextAreaField
from wtforms.validators import Optional

from app.accounts.models import Store
from app.core.api import Schema, Text
from app.core.errors import ServiceError
from app.core.forms import GroupedIntegerField
from app.core.http.probe_types import ProbeCoroutine, ProbeRequest, ProbeResponse
from app.core.json_bodies import decode_json_body
from app.core.request_fields import (
    Headers,
    HeadersField,
    Lines,
    LinesField,
    validate_headers,
)
from app.core.signing_key import get_signing_key
from app.monitoring.kinds.base import CheckTarget, KindState, MonitorKind
from app.monitoring.policy import CheckPolicy
from app.monitoring.reasons.common import OK
from app.monitoring.results import BLOCKED, CheckResult, Detail, Outcome, Reason
from app.monitoring.rules.json_assertions import Assertion, validate_assertion
from app.monitoring.rules.responses import (
    detect_bot_challenge,
    detect_network_error,
    detect_response_error,
)

Method = Literal["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE"]
OWNERSHIP_TOKEN_PATH = "/.well-known/lojaviva.txt"
_VERIFICATION_TTL = timedelta(days=1)
_SAFE_METHODS = ("GET", "HEAD")
_CONTACT_MAINTAINER_ADVICE = _l(
    "Send the incident's view-only link to whoever looks after that system."
)


def _format_assertion_failure(detail: Detail) -> str:
    if detail["found"] is None:
        return _(
            "We expected “%(rule)s”, but that field is not in the answer.", rule=detail["rule"]
        )
    return _("We expected “%(rule)s”, but found “%(found)s”.", **detail)


WRONG_STATUS = Reason(
    600,
    "wrong_status",
    Outcome.FAIL,
    _l("Unexpected answer"),
    _l("It answered with code %(status)s instead of %(expected)s."),
    _CONTACT_MAINTAINER_ADVICE,
)
NOT_JSON = Reason(
    601,
    "not_json",
    Outcome.FAIL,
    _l("Unexpected answer"),
    _l("It answered, but not in JSON."),
    _CONTACT_MAINTAINER_ADVICE,
)
ASSERTION_FAILED = Reason(
    602,
    "assertion_failed",
    Outcome.FAIL,
    _l("Unexpected answer"),
    _format_assertion_failure,
    _CONTACT_MAINTAINER_ADVICE,
)
OWNERSHIP_NOT_VERIFIED = Reason(
    610,
    "ownership_not_proved",
    Outcome.UNKNOWN,
    _l("Waiting for proof"),
    _l("This check could change the site, so it waits until you show that the site is yours."),
    _l("Put a file at %(proof_url)s with this text in it: %(proof)s"),
    title=_l("Show that the site of %(name)s is yours"),
    incident_kind=BLOCKED,
)


class ApiConfig(Schema):
    method: Method = "GET"
    headers: Headers = Field(default_factory=dict)
    body: Text | None = Field(None, max_length=20_000)
    expected_status: int | None = Field(None, ge=100, le=599)
    assertions: Lines = Field(default_factory=list)
    proof: str = Field("", json_schema_extra={"readOnly": True})


class ApiState(KindState):
    verified_at: float = field(default=0, name="proved_at")  # Unix time of the ownership check


class ApiFields(Form):
    method = SelectField(
        _l("Method"),
        choices=get_args(Method),
        description=_l(
            "For anything but GET and HEAD, we first ask you to show that the site is yours."
        ),
    )
    headers = HeadersField()
    body = TextAreaField(_l("Body (optional)"))
    expected_status = GroupedIntegerField(
        _l("Expected code (optional)"),
        [Optional()],
        description=_l("Any from 200 to 299 if empty."),
    )
    assertions = LinesField(
        _l("What the answer must say (optional)"),
        description=_l("One rule per line, like status = ok, items[0].stock > 0 or id exists."),
    )


def complete_changes(changes: dict[str, Any]) -> dict[str, Any]:
    """Remove the stored body when `changes` select a method that sends none."""
    is_bodiless = "method" in changes and changes["method"] in (None, *_SAFE_METHODS)
    return {"body": None} | changes if is_bodiless else changes


def prepare_config(store: Store, url: str, config: ApiConfig) -> ApiConfig:
    validate_headers(config.headers)
    if config.body and config.method in _SAFE_METHODS:
        raise ServiceError(
            _("GET and HEAD send no body. Remove it or choose another method."), "body"
        )
    if config.assertions and config.method == "HEAD":
        raise ServiceError(_("HEAD brings no answer to check. Choose GET."), "method")
    for rule in config.assertions:
        try:
            validate_assertion(rule)
        except ValueError:
            message = _(
                "We do not understand “%(rule)s”. Write one condition per line, like status = ok "
                "or items[0].stock > 0, with no * or filters.",
                rule=rule,
            )
            raise ServiceError(message, "assertions") from None
    return config.model_copy(update={"proof": build_ownership_token(store.account_id)})


def check_json_api(target: CheckTarget[ApiConfig, ApiState]) -> ProbeCoroutine[CheckResult]:
    config = target.config
    if config.method not in _SAFE_METHODS and (
        unverified_result := (
            yield from verify_ownership(target.url, config.proof, target.now, target.state)
        )
    ):
        return unverified_result
    headers = {"Accept": "application/json"}
    if config.body:
        headers["Content-Type"] = "application/json"
    response = yield ProbeRequest(
        url=target.url,
        method=config.method,
        headers=headers | config.headers,
        body=config.body.encode() if config.body else None,
        follow_redirects=config.expected_status not in range(300, 400),
    )
    return _detect_status_error(response, config.expected_status) or _evaluate_assertions(
        response, config.assertions
    )


def _detect_status_error(response: ProbeResponse, expected: int | None) -> CheckResult | None:
    if expected is None:
        return detect_response_error(response)
    if response.status == expected and not response.error:
        return None
    wrong_status = WRONG_STATUS(status=response.status, expected=expected)
    return detect_network_error(response) or detect_bot_challenge(response) or wrong_status


def _evaluate_assertions(response: ProbeResponse, rules: list[str]) -> CheckResult:
    if not rules:
        return OK()
    try:
        document = decode_json_body(response.body, response.headers.get("content-type"))
    except ValueError:
        return NOT_JSON()
    for rule in rules:
        assertion = Assertion.parse(rule)
        if not assertion.is_satisfied_by(document):
            return ASSERTION_FAILED(rule=rule, found=assertion.format_actual_value(document))
    return OK()


def build_ownership_token(account_id: int) -> str:
    digest = hmac.digest(get_signing_key().encode(), f"site-owner:{account_id}".encode(), "sha256")
    return f"lojaviva-{digest.hex()[:32]}"


def verify_ownership(
    url: str, token: str, now: datetime, state: ApiState
) -> ProbeCoroutine[CheckResult | None]:
    """Return None if the server has `token`. Repeated daily, so removing the file revokes it."""
    if now.timestamp() - state.verified_at < _VERIFICATION_TTL.total_seconds():
        return None
    token_url = urljoin(url, OWNERSHIP_TOKEN_PATH)
    # An open redirect on a third party's site must not count as a file on that site.
    response = yield ProbeRequest(url=token_url, follow_redirects=False)
    if error_result := detect_network_error(response):
        return error_result
    if response.status == 200 and token.encode() in response.body:
        state.verified_at = now.timestamp()
        return None
    return OWNERSHIP_NOT_VERIFIED(proof_url=token_url, proof=token)


KIND = MonitorKind(
    name="api",
    label=_l("Another system (JSON)"),
    description=_l("Calls a system that your shop depends on and checks what it answers."),
    position=80,
    check=check_json_api,
    config=ApiConfig,
    form=ApiFields,
    secret_fields=frozenset({"headers", "body"}),
    policy=CheckPolicy(interval_seconds=300),
    title=_l("%(name)s is not answering as it should"),
    complete_changes=complete_changes,
    prepare_config=prepare_config,
    state=ApiState,
    reasons=[WRONG_STATUS, NOT_JSON, ASSERTION_FAILED, OWNERSHIP_NOT_VERIFIED],
)
