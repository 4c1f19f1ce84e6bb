"""The pure rules of the browser check: the blocklist, the evidence and the minimum order."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from app.browser import reasons
from app.browser.evaluation import BrowserState, evaluate_run
from app.browser.kind import KIND
from app.browser.runs import merge_attempts
from app.browser.sandbox import RunReport
from app.browser.shopper.blocklist import (
    can_be_checkout,
    is_checkout_url,
    is_order_request,
    is_tracker_host,
)
from app.browser.shopper.protocol import (
    INCONCLUSIVE_FAULTS,
    Device,
    DocumentSnapshot,
    Fault,
    SavedPath,
    Step,
    StepReport,
)
from app.browser.shopper.script import compute_minimum_quantity
from app.monitoring.results import CheckResult, Outcome
from app.monitoring.transitions import HealthState, advance_state


@pytest.mark.parametrize(
    ("method", "path", "body", "expected"),
    [
        ("POST", "/?wc-ajax=checkout", "", True),
        ("GET", "/wp-json/wc/store/v1/checkout?_locale=site", "", True),
        ("GET", "/?rest_route=%2Fwc%2Fstore%2Fv1%2Fcheckout", "", True),
        ("POST", "/wp-json/wc/store/v1/batch", r'{"path":"\/wc\/store\/v1\/checkout"}', True),
        ("POST", "/finalizar/", "woocommerce-process-checkout-nonce=1", True),
        ("POST", "/?wc-ajax=ppc-create-order", "", True),
        ("GET", "/index.php?route=checkout/confirm.confirm", "", True),
        ("GET", "/index.php?route=extension/opencart/payment/cod.confirm", "", True),
        ("PUT", "/rest/V1/guest-carts/a/order", "", True),
        ("GET", "/index.php?main_page=checkout_process", "", True),
        ("POST", "/caixa", "confirm_order=true", True),
        ("POST", "/graphql", "mutation { placeOrder }", True),
        ("POST", "/?wc-ajax=update_order_review", "woocommerce-process-checkout-nonce=1", False),
        ("POST", "/wp-json/wc/store/v1/cart/update-customer", "{}", False),
        ("POST", "/index.php?route=checkout/cart.add", "product_id=1", False),
        ("GET", "/index.php?route=checkout/checkout", "", False),
        ("GET", "/checkout/", "", False),
    ],
)
def test_order_requests(method, path, body, expected):
    assert is_order_request(method, f"https://shop.example{path}", body) is expected


def test_tracker_hosts():
    assert is_tracker_host("WWW.google-analytics.com.")
    assert not is_tracker_host("not-hotjar.com")


@pytest.mark.parametrize(
    ("notice", "expected"),
    [("Pedido mínimo de R$ 1.000,00; faltam R$ 950,10", 21), ("Minimum of 3 items", 3)],
)
def test_minimum_quantity(notice, expected):
    assert compute_minimum_quantity(notice, "R$ 49,90") == expected


def build_attempt(attempt, failed_step=None, fault=None, methods=("Pix", "Boleto"), **evidence):
    reports = []
    for step in Step:
        if step is failed_step:
            return [*reports, StepReport(attempt=attempt, step=step, fault=fault, **evidence)]
        labels = list(methods) if step is Step.PAYMENT else []
        reports.append(StepReport(attempt=attempt, step=step, payment_methods=labels))
    return reports


def evaluate_attempts(*attempts, known_steps=Step, is_complete=True):
    state = BrowserState(known_steps=list(known_steps), payment_methods=["Pix", "Boleto"])
    steps = [step for attempt in attempts for step in attempt]
    report = RunReport(steps, SavedPath() if is_complete else None)
    return evaluate_run(report, state, Device.PHONE, "01310100")


@settings(derandomize=True, deadline=None)
@given(st.sampled_from(Step), st.sampled_from(Fault))
def test_only_a_repeated_failure_of_a_known_step_is_down(step, fault):
    first, second, third = (build_attempt(index, step, fault) for index in range(3))
    is_down = evaluate_attempts(first, second, third).outcome is Outcome.FAIL
    assert is_down is (fault not in INCONCLUSIVE_FAULTS)
    assert evaluate_attempts(first, second, known_steps=()).outcome is not Outcome.FAIL
    assert evaluate_attempts(first).outcome is not Outcome.FAIL
    assert evaluate_attempts(first, build_attempt(1)).outcome is Outcome.PASS


def test_every_result_has_a_message_after_serialization(app):
    for step in Step:
        for fault in Fault:
            result = evaluate_attempts(build_attempt(0, step, fault), build_attempt(1, step, fault))
            stored = CheckResult.decode_json(result.encode_json())
            assert stored.reason.format_cause(stored.detail).endswith(".")


def test_failures_at_different_steps_of_the_checkout_page_confirm_each_other():
    first = build_attempt(0, Step.CHECKOUT, Fault.REJECTED)
    second = build_attempt(1, Step.PAY_BUTTON, Fault.MISSING)
    assert evaluate_attempts(first, second).reason.name == "browser_pay_button_failed"


def test_aborted_run_is_unknown():
    assert evaluate_attempts(build_attempt(0), is_complete=False).reason is reasons.BROWSER_FAILED


def test_bot_challenge_is_not_an_outage():
    document = DocumentSnapshot("https://shop.example/", 403, {"cf-mitigated": "challenge"})
    attempts = [build_attempt(n, Step.CART, Fault.PAGE_ERROR, document=document) for n in (0, 1)]
    assert evaluate_attempts(*attempts).reason.name == "blocked"


@pytest.mark.parametrize(
    ("methods", "missing"),
    [
        (["Boleto"], ["Pix"]),
        (["Boleto", "Cartão de crédito"], ["Pix"]),
        (["Pix (5% off)", "Boleto"], None),
        (["Pix", "Pague no banco"], None),
    ],
)
def test_vanished_payment_method(methods, missing):
    result = evaluate_attempts(build_attempt(0, methods=methods), build_attempt(1, methods=methods))
    assert result.detail.get("missing") == missing


@pytest.mark.parametrize(
    ("step", "fault", "expected"),
    [
        (Step.PAYMENT, Fault.REJECTED, "shows no way to pay"),
        (Step.PAY_BUTTON, Fault.COVERED, "covers the pay button"),
        (Step.PAY_BUTTON, Fault.HIDDEN, "has no pay button"),
        (Step.SHIPPING, Fault.REJECTED, "no shipping to postcode 01310-100"),
    ],
)
def test_observed_failure_without_a_baseline_is_unknown_and_named(app, step, fault, expected):
    reports = [report for report in build_attempt(0) if report.step is not step]
    reports.append(StepReport(attempt=0, step=step, fault=fault))
    result = evaluate_attempts(reports, known_steps=())
    assert result.outcome is Outcome.UNKNOWN
    assert expected in result.reason.format_cause(result.detail)


@pytest.mark.parametrize("fault", [Fault.UNSAFE, Fault.CAPTCHA, Fault.OVERLOADED])
def test_known_step_that_could_not_be_tested_is_no_pass(fault):
    result = evaluate_attempts(build_attempt(0, Step.PAY_BUTTON, fault))
    assert result.outcome is Outcome.UNKNOWN
    assert not result.reason.clears_failures


@pytest.mark.parametrize("limit", [Fault.UNSAFE, Fault.LOGIN_REQUIRED])
def test_incident_of_a_partly_tested_shop_resolves_when_its_known_steps_pass(limit):
    baseline, broken = (Step.CHECKOUT, limit), (Step.ADD_TO_CART, Fault.UNRESPONSIVE)
    overloaded = (Step.CART, Fault.OVERLOADED)
    state, health, history = BrowserState(), HealthState(), []
    for failure in (baseline, broken, baseline, broken, broken, overloaded, baseline):
        steps = [*build_attempt(0, *failure), *build_attempt(1, *failure)]
        result = evaluate_run(RunReport(steps, SavedPath()), state, Device.PHONE, "01310100")
        health = advance_state(health, result.reason, KIND.policy)
        history.append(health.open_incident_kind)
    assert history == [None, None, None, None, "down", "down", None]
    assert health.status == "unknown"


def test_evidence_of_the_failed_step_is_its_failure_even_if_another_product_passed():
    reports = [*build_attempt(0, Step.CART, Fault.CART_EMPTY), *build_attempt(1)]
    for failed_step, expected in ((None, []), (Step.CART, [Fault.CART_EMPTY])):
        merged = merge_attempts(reports, failed_step)
        assert [report.fault for report in merged if report.fault] == expected


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("/caixa/", True),
        ("/?page_id=7", True),
        ("/checkout/cart/", True),
        ("/carrinho/", False),
        ("/index.php?route=checkout/cart", False),
        ("/produto/vaso?added=1", False),
        ("/?product=cesta", False),
    ],
)
def test_unknown_page_can_be_the_checkout(path, expected):
    known_urls = ["https://shop.example/produto/vaso/", "https://shop.example/?product=cesta"]
    assert can_be_checkout(f"https://shop.example{path}", known_urls) is expected


def test_checkout_that_led_to_a_login_form_and_then_fails_is_down():
    state, outcomes = BrowserState(), []
    for fault in (Fault.LOGIN_REQUIRED, Fault.LOGIN_REQUIRED, Fault.PAGE_ERROR):
        steps = [*build_attempt(0, Step.CHECKOUT, fault), *build_attempt(1, Step.CHECKOUT, fault)]
        result = evaluate_run(RunReport(steps, SavedPath()), state, Device.PHONE, "01310100")
        outcomes.append(result.outcome)
    assert outcomes == [Outcome.UNKNOWN, Outcome.UNKNOWN, Outcome.FAIL]


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("finalizar-compra/", True),
        ("index.php?route=checkout/checkout", True),
        ("index.php?language=pt-br&route=checkout%2Fcheckout", True),
        ("index.php?route=extension/module/d_quickcheckout", True),
        ("index.php?route=checkout/cart", False),
        ("index.php?route=checkout/cart/add", False),
        ("index.php?route=extension/opencart/checkout/shipping.quote", False),
    ],
)
def test_it_distinguishes_the_checkout_from_the_cart(path, expected):
    assert is_checkout_url(f"https://shop.example/{path}") == expected
