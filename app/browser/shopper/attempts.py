"""Repeats a failed path in a fresh browser, on another product, so that a failure is evidence."""

import time
from collections.abc import Callable, Collection, Iterable, Sequence

from app.browser.shopper.chromium import Chromium
from app.browser.shopper.protocol import (
    ACCESS_FAULTS,
    INCONCLUSIVE_FAULTS,
    Fault,
    RunRequest,
    SavedPath,
    Step,
    StepReport,
)
from app.browser.shopper.script import AttemptPlan, ShopperScript
from app.browser.shopper.tab import Tab

MAX_ATTEMPT_COUNT = 4
_MAX_PRODUCT_COUNT = 3  # tried for a shipping quote, which not every product needs
# Products with variations take other code through these steps than simple products do.
OPTION_STEPS = (Step.PRODUCT, Step.VARIATION, Step.ADD_TO_CART, Step.CART)
# A checkout that breaks while it loads fails at one or another of these, by timing.
_CHECKOUT_STEPS = (Step.CHECKOUT, Step.PAYMENT, Step.PAY_BUTTON)


def run_attempts(
    request: RunRequest, launch: Callable[[], Chromium], send_step: Callable[[StepReport], None]
) -> SavedPath:
    """Run the script until each failure of a known step has been repeated or has passed.

    The last browser is left running, since killing the sandbox costs less than a shutdown.
    """
    scripts: list[ShopperScript] = []
    plan: AttemptPlan | None = AttemptPlan()
    # A slow shop would use up the run's time on the search for a shipping quote.
    search_deadline = time.monotonic() + 2 * request.timeout_ms / 1000
    browser = None
    while plan and len(scripts) < MAX_ATTEMPT_COUNT:
        if browser:
            browser.close()
        browser = launch()
        scripts.append(ShopperScript(Tab(browser, request), request, plan, send_step))
        scripts[-1].run_steps()
        if scripts[-1].path.has_replaced_checkout and not request.path.has_replaced_checkout:
            return scripts[-1].path  # another attempt would open that checkout again
        if (
            len(scripts) >= _MAX_PRODUCT_COUNT
            or scripts[-1].has_repeated_product
            or time.monotonic() > search_deadline
        ):
            for script in scripts:
                script.path.is_shipping_explored = True
        plan = _plan_next_attempt(request, scripts)
    return max(scripts, key=_rank_attempt).path


def list_open_failures(reports: Sequence[StepReport], path: SavedPath) -> list[StepReport]:
    """Return the failures that no pass of the same step has disproved.

    If products with variations have worked, a simple product's pass does not cover them.
    """

    def is_disproved(failure: StepReport) -> bool:
        needs_options = path.has_options and failure.has_options and failure.step in OPTION_STEPS
        return any(
            other.step is failure.step
            and not other.fault
            and (other.has_options or not needs_options)
            for other in reports
        )

    return [report for report in reports if report.fault and not is_disproved(report)]


def is_confirmed(
    failure: StepReport, reports: Iterable[StepReport], known_steps: Collection[Step]
) -> bool:
    """Whether enough attempts have failed at the same step, or on the same checkout page."""
    is_quote_absent = _is_quote_absent(failure)
    steps = _CHECKOUT_STEPS if failure.step in _CHECKOUT_STEPS else (failure.step,)
    attempts = {
        other.attempt
        for other in reports
        if other.step in steps
        and other.step in known_steps
        and other.fault not in (None, *INCONCLUSIVE_FAULTS)
        and _is_quote_absent(other) == is_quote_absent
    }
    required_count = _MAX_PRODUCT_COUNT if is_quote_absent else 2
    is_conclusive = failure.step in known_steps and failure.fault not in INCONCLUSIVE_FAULTS
    return is_conclusive and len(attempts) >= required_count


def _is_quote_absent(report: StepReport) -> bool:
    return (report.step, report.fault) == (Step.SHIPPING, Fault.MISSING)


def _rank_attempt(script: ShopperScript) -> tuple[bool, ...]:
    passed_steps = {report.step for report in script.reports if not report.fault}
    return (
        Step.CART in passed_steps,
        not script.has_failed,
        Step.SHIPPING in passed_steps,
        Step.VARIATION in passed_steps,
    )


def _plan_next_attempt(request: RunRequest, scripts: Sequence[ShopperScript]) -> AttemptPlan | None:
    reports = [report for script in scripts for report in script.reports]
    plan = AttemptPlan(
        index=len(scripts),
        avoided_urls=[script.product_url for script in scripts],
        avoided_titles=[script.product_title for script in scripts],
    )
    failures = [
        failure
        for failure in list_open_failures(reports, request.path)
        if failure.step in request.known_steps and failure.fault not in INCONCLUSIVE_FAULTS
    ]
    if not failures:
        return plan if _needs_other_product(request, scripts, reports) else None
    if any(is_confirmed(failure, reports, request.known_steps) for failure in failures):
        return None
    failure = failures[0]
    if failure.attempt == len(scripts) - 1:
        plan.needs_options = failure.has_options and failure.step in OPTION_STEPS
        return plan
    steps = list(Step)
    if any(
        report.fault in INCONCLUSIVE_FAULTS
        and steps.index(report.step) <= steps.index(failure.step)
        for report in scripts[-1].reports
    ):
        return None
    if failure.step is Step.SHIPPING and len(scripts) < _MAX_PRODUCT_COUNT:
        return plan
    # No other product could take the step, so only the one that failed can confirm it.
    return AttemptPlan(index=len(scripts), product_url=scripts[failure.attempt].product_url)


def _needs_other_product(
    request: RunRequest, scripts: Sequence[ShopperScript], reports: Sequence[StepReport]
) -> bool:
    """Whether a payment method is missing, or another product may get a first shipping quote."""
    method_lists = [report.payment_methods for report in reports if report.payment_methods]
    if len(scripts) == len(method_lists) == 1 and {*request.known_payment_methods} - {
        *method_lists[0]
    }:
        return True
    return (
        not scripts[0].path.is_shipping_explored
        and any(report.step is Step.CART and not report.fault for report in reports)
        and not any(report.step is Step.SHIPPING for report in reports)
        and not any(report.fault in (*ACCESS_FAULTS, Fault.CAPTCHA) for report in reports)
    )
