"""The demo's sales anomaly simulations."""

from sqlalchemy import select

from app.core.db import db
from app.core.tenancy import all_accounts
from app.demo.scenarios.sales_anomalies import AnomalySimulation, run_simulation
from app.incidents.models import Incident


def test_a_simulation_replaces_the_previous_one_in_a_second_account(
    merchant, woocommerce_storefront
):
    expected_titles = {
        AnomalySimulation.simulate_store_sales_gap: (
            "Your shop is quiet while your other channels sell"
        ),
        AnomalySimulation.simulate_total_sales_gap: "All your channels are quiet",
        AnomalySimulation.simulate_stale_sync: "We cannot see whether Shopee is selling",
        AnomalySimulation.simulate_unpaid_orders: (
            "Many orders on Ateliê Sereno (loja inventada) are going unpaid"
        ),
        AnomalySimulation.simulate_outage: "The shop was down (invented)",
    }
    for simulation, title in expected_titles.items():
        run_simulation(simulation, woocommerce_storefront.url)
        db.session.commit()
        with all_accounts():
            [incident] = db.session.scalars(select(Incident))
        assert incident.title["en"] == title
        assert incident.account_id != merchant.account.id
