from app.core.db import db
from app.demo.scenarios import shop as scenario
from app.monitoring.services import request_check, select_monitors
from tests.support.monitors import run_due_checks

# These faults leave every HTTP response healthy. tests/browser covers the check that sees them.
FRONT_END_FAULT_LABELS = (
    "Break the Buy button's script",
    "Cover products with an invisible pop-up",
    "Hide the Buy button on phones",
)


def collect_outcomes():
    monitors = db.session.scalars(select_monitors()).all()
    for monitor in monitors:
        request_check(monitor)
    run_due_checks()
    return {monitor.reason.outcome.name for monitor in monitors}


def test_it_notices_what_each_button_does(merchant, woocommerce_storefront):
    scenario.create_monitors(woocommerce_storefront, woocommerce_storefront.url)
    recovery_button, *fault_buttons = scenario.FaultControls(woocommerce_storefront).build_buttons()
    for button in fault_buttons:
        assert collect_outcomes() == {"PASS"}, f"before {button.label}"
        button.action()
        is_front_end_fault = str(button.label) in FRONT_END_FAULT_LABELS
        assert (collect_outcomes() == {"PASS"}) == is_front_end_fault, str(button.label)
        recovery_button.action()


def test_it_is_a_shop_that_a_person_can_browse(woocommerce_storefront):
    shopper = woocommerce_storefront.app.test_client()
    assert "Café Especial 250g" in shopper.get("/").text
    assert "Pix</li>" in shopper.post("/?carrinho", data={"add-to-cart": "10"}).text
    woocommerce_storefront.payments.clear()
    assert "Não há métodos de pagamento" in shopper.get("/?carrinho").text
