"""Decides what a run proves. It is pure, and trusts only what was observed.

A step is down if it has passed before, failed in two attempts and passed in no comparable one.
Every other failure is unknown.
"""

from collections.abc import Sequence
from urllib.parse import urlsplit

from msgspec import field

from app.browser import reasons
from app.browser.sandbox import RunReport
from app.browser.shopper.attempts import OPTION_STEPS, is_confirmed, list_open_failures
from app.browser.shopper.protocol import (
    INCONCLUSIVE_FAULTS,
    Device,
    Fault,
    SavedPath,
    Step,
    StepReport,
)
from app.core.http.probe_types import NetworkErrorCode, ProbeResponse, Timings
from app.monitoring.kinds.base import KindState
from app.monitoring.results import CheckResult, Detail, Outcome, Reason, ResponseSummary
from app.monitoring.rules.responses import detect_page_error
from app.monitoring.storefront.payment_methods import normalize_method
from app.platforms.storefront.base import format_postcode

# By a part of Chromium's error name. The first match applies.
_NETWORK_ERROR_BY_NAME = {
    "CERT_DATE": NetworkErrorCode.CERTIFICATE_EXPIRED,
    "CERT_COMMON_NAME": NetworkErrorCode.CERTIFICATE_WRONG_HOST,
    "CERT_": NetworkErrorCode.CERTIFICATE_UNTRUSTED,
    "SSL_": NetworkErrorCode.TLS,
    "TOO_MANY_REDIRECTS": NetworkErrorCode.REDIRECT_LOOP,
    "TIMED_OUT": NetworkErrorCode.TIMEOUT,
    "INVALID_": NetworkErrorCode.INVALID_RESPONSE,
    "": NetworkErrorCode.CONNECTION_LOST,
}
_CHECKOUT_LOGIN = (Step.CHECKOUT, Fault.LOGIN_REQUIRED)
_OPTIONAL_STEPS = {Step.VARIATION, Step.SHIPPING}  # not every product has them


class BrowserState(KindState):
    """The baseline: what has worked, and for which URL, device and postcode."""

    scope: str = ""
    path: SavedPath = field(default_factory=SavedPath)
    known_steps: list[Step] = field(default_factory=list)
    payment_methods: list[str] = field(default_factory=list)  # as the checkout labels them

    def reset_baseline(self) -> None:
        self.known_steps, self.payment_methods = [], []
        self.path.features, self.path.has_options = [], False

    def enter_scope(self, url: str, device: Device, postcode: str) -> None:
        """Reset the baseline if it was recorded with other settings."""
        if self.scope != (scope := f"{url} {device} {postcode}"):
            self.scope = scope
            self.path = SavedPath(has_replaced_checkout=self.path.has_replaced_checkout)
            self.reset_baseline()


def evaluate_run(
    report: RunReport, state: BrowserState, device: Device, postcode: str
) -> CheckResult:
    """Return the result of `report`, and add the steps that passed to `state`."""
    state.path.has_replaced_checkout |= bool(report.path and report.path.has_replaced_checkout)
    failures = list_open_failures(report.steps, state.path)
    for failure in failures:
        if is_confirmed(failure, report.steps, state.known_steps):
            return _describe_failure(failure, report, device, postcode)
    if report.path is None:
        return reasons.BROWSER_FAILED()
    return _evaluate_progress(report, report.path, failures, state, device, postcode)


def _evaluate_progress(
    report: RunReport,
    path: SavedPath,
    failures: Sequence[StepReport],
    state: BrowserState,
    device: Device,
    postcode: str,
) -> CheckResult:
    """Evaluate a completed run in which none of `failures` is confirmed."""
    passed_steps = {step.step for step in report.steps if not step.fault}
    # A checkout button that leads to a login form works, so its later failure is evidence.
    working_steps = passed_steps | {
        item.step for item in failures if (item.step, item.fault) == _CHECKOUT_LOGIN
    }
    known_failures = [item for item in failures if item.step in state.known_steps]
    required_steps = {Step.CART, *state.known_steps} - _OPTIONAL_STEPS
    state.known_steps = [step for step in Step if step in {*working_steps, *state.known_steps}]
    # One attempt that fails a known step, and none that passes it, proves neither state.
    if any(item.fault not in INCONCLUSIVE_FAULTS for item in known_failures):
        return _describe_progress(reasons.PARTLY_TESTED, report, failures)
    if path.product_urls:
        state.path = path
    # A later step's pass does not make up for one that our browser could not test.
    if {
        item.step for item in known_failures if item.fault is not Fault.NOT_OFFERED
    } - working_steps:
        return _describe_progress(reasons.PARTLY_TESTED, report, failures)
    labels = list(dict.fromkeys(label for step in report.steps for label in step.payment_methods))
    if labels:
        if missing := _find_missing_methods(state.payment_methods, labels):
            return reasons.PAYMENT_MISSING(missing=missing, step=Step.PAYMENT)
        state.payment_methods = labels
    obstruction = next(filter(_is_obstruction, failures), None)
    if Step.CHECKOUT not in passed_steps or obstruction:
        if not working_steps >= required_steps:
            return _describe_progress(reasons.PARTLY_TESTED, report, failures)
        detail = _build_failure_detail(obstruction, device, postcode) if obstruction else {}
        return _describe_progress(reasons.KNOWN_STEPS_PASSED, report, failures, detail)
    # `payments`, `shipping` and `reached` are the keys that `get_checkout_coverage` reads.
    return reasons.CAN_BUY(
        device=device,
        steps=[step for step in Step if step in passed_steps],
        payments=labels,
        shipping="quoted" if Step.SHIPPING in passed_steps else "untested",
        reached="checkout",
    )


def _is_obstruction(failure: StepReport) -> bool:
    """Whether `failure` rules out a pass even if its step has never worked."""
    if failure.step is Step.SHIPPING:
        return failure.fault in (Fault.REJECTED, Fault.REQUEST_FAILED)
    # Many checkouts list their methods, or enable their button, only after contact data.
    return (
        failure.step in (Step.PAYMENT, Step.PAY_BUTTON)
        and failure.fault not in INCONCLUSIVE_FAULTS
        and (failure.step, failure.fault)
        not in ((Step.PAYMENT, Fault.MISSING), (Step.PAY_BUTTON, Fault.DISABLED))
    )


def _find_missing_methods(known_labels: Sequence[str], labels: Sequence[str]) -> list[str]:
    """Return the known labels that are gone. A label that was only reworded is not missing."""
    methods, known_methods = (
        {*map(normalize_method, labels)},
        {*map(normalize_method, known_labels)},
    )
    missing = [label for label in known_labels if normalize_method(label) not in methods]
    added = [label for label in labels if normalize_method(label) not in known_methods]
    # One recognized method, such as a card, is no rewording of another, such as Pix.
    lost_count = sum(normalize_method(label) != label for label in missing)
    unrecognized_count = sum(normalize_method(label) == label for label in added)
    is_reworded = len(missing) <= len(added) and lost_count <= unrecognized_count
    return [] if is_reworded else missing


def _detect_document_error(failure: StepReport, report: RunReport) -> CheckResult | None:
    """Apply the HTTP checks' rules to the page on which `failure` occurred."""
    if not (document := failure.document):
        return None
    error = None
    if document.network_error and document.status < 400:
        error = report.errors_by_host.get(urlsplit(document.url).hostname or "") or next(
            code for name, code in _NETWORK_ERROR_BY_NAME.items() if name in document.network_error
        )
    response = ProbeResponse(
        url=document.url,
        status=document.status or 200,
        headers=document.headers | {"content-type": "text/html; charset=utf-8"},
        body=document.html.encode(),
        error=error,
    )
    result = detect_page_error(response)
    if result:
        result.response = ResponseSummary(response.url, document.status, error, Timings())
    return result


def _build_failure_detail(failure: StepReport, device: Device, postcode: str) -> dict[str, object]:
    return {
        "step": failure.step,
        "fault": failure.fault,
        "device": device,
        "postcode": format_postcode(postcode),
        "said": failure.note,
    }


def _describe_failure(
    failure: StepReport, report: RunReport, device: Device, postcode: str
) -> CheckResult:
    detail = _build_failure_detail(failure, device, postcode)
    result = reasons.REASON_BY_STEP[failure.step](**detail)
    has_cart = any(step.step is Step.CART and not step.fault for step in report.steps)
    if failure.has_options and has_cart and failure.step in OPTION_STEPS:
        result.detail["only_options"] = True
    if cause := _detect_document_error(failure, report):
        if cause.outcome is not Outcome.FAIL:
            return cause
        if failure.fault in (Fault.PAGE_ERROR, Fault.MISSING):
            result.detail |= cause.detail | {"why": cause.reason.code, "fault": Fault.PAGE_ERROR}
            result.response = cause.response
    return result


def _describe_progress(
    reason: Reason, report: RunReport, failures: Sequence[StepReport], detail: Detail | None = None
) -> CheckResult:
    """Return `reason` with the last page that passed, unless bot protection ended the run."""
    last = failures[-1] if failures else None
    cause = _detect_document_error(last, report) if last else None
    if cause and cause.outcome is Outcome.UNKNOWN:
        return cause
    passed_steps = {step.step for step in report.steps if not step.fault}
    milestones = (Step.CHECKOUT, Step.CART, Step.PRODUCT, Step.HOME)
    progress = {
        "reached": next((step for step in milestones if step in passed_steps), None),
        "fault": last.fault if last else None,
    }
    if progress["fault"] is Fault.CAPTCHA:
        return reasons.CAPTCHA(**progress)
    return reason(**{**progress, **(detail or {})})
