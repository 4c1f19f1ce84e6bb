"""Scenario that simulates each kind of sales anomaly.

It uses a second account, so that the demo account's sales figures are unaffected.
"""

import random
from collections.abc import Callable
from datetime import datetime, timedelta
from functools import partial

from flask_babel import gettext as _
from flask_babel import lazy_gettext as _l
from sqlalchemy import delete, select, update

from app.accounts.models import Account, Membership, Store, User
from app.accounts.services import create_account, list_memberships
from app.accounts.stores import create_store, delete_store, select_stores
from app.connections.models import Connection
from app.core import clock
from app.core.db import db
from app.core.i18n import localize_text
from app.core.settings import get_settings
from app.core.tenancy import account_scope, get_current_account_id
from app.demo.base import Button, Scenario, SimulatorRegistry
from app.incidents.models import Incident, OutageScope
from app.incidents.services import IncidentDetails, open_incident, resolve_incident
from app.insights.models import ApiFeed, SalesAnomalyState
from app.insights.sales_anomalies import worker
from app.monitoring.services import create_monitor
from app.orders import rollups
from app.orders.inbox import ingest_orders
from app.orders.models import Order, Origin
from app.orders.sources import register_connection
from app.platforms.types import Buyer, Item, Marketplace, OrderStatus, OrderVersion

ACCOUNT_NAME = "Vendas em silêncio (dados inventados)"
WOOCOMMERCE, SHOPEE, SHEIN = map(Marketplace, ("woocommerce", "shopee", "shein"))
HOUR = timedelta(hours=1)
# Orders arrive at a constant rate, so that each simulation works at any time of day.
ORDER_INTERVAL = HOUR
HISTORY = timedelta(days=16)
SALES_GAP = 16 * HOUR


class AnomalySimulation:
    """Generates orders of a store and Shopee (API origin) and of Shein (spreadsheet origin)."""

    def __init__(self, store: Store) -> None:
        self.store, self.now = store, clock.now()

    def simulate_store_sales_gap(self) -> None:
        self._generate_history(shop_until=self.now - SALES_GAP)

    def simulate_total_sales_gap(self) -> None:
        self._generate_history(self.now - SALES_GAP, self.now - SALES_GAP)

    def simulate_stale_sync(self) -> None:
        stopped_at = self.now - SALES_GAP
        self._generate_history(shopee_until=stopped_at)
        times = {"connected_at": stopped_at, "synced_at": stopped_at, "auth_failed_at": stopped_at}
        identity = {
            "account_id": get_current_account_id(),
            "seller_id": "invented",
            "credentials": {},
        }
        connection = Connection(marketplace=SHOPEE, **identity, **times)
        db.session.add(connection)
        register_connection(connection)

    def simulate_unpaid_orders(self) -> None:
        self._generate_history(shop_until=self.now - 12 * ORDER_INTERVAL)
        unpaid = [self.now - ORDER_INTERVAL * n for n in range(12)]
        self._ingest_sales(WOOCOMMERCE, unpaid, OrderStatus.PENDING_PAYMENT)

    def simulate_outage(self) -> None:
        start, end = self.now - 7 * HOUR, self.now - HOUR
        self._generate_history(shop_until=start)
        self._ingest_sales(WOOCOMMERCE, [start + HOUR, end + HOUR / 5, self.now])
        details = IncidentDetails(
            kind="down",
            subject=f"store:{self.store.id}",
            store_id=self.store.id,
            title=localize_text(lambda: _("The shop was down (invented)")),
            cause=localize_text(lambda: _("For six hours its server hardly answered.")),
            advice=localize_text(lambda: _("Talk to whoever hosts it.")),
            outage=OutageScope.FULL,
        )
        if incident := open_incident(details, start):
            resolve_incident(incident, end, localize_text(lambda: _("The shop is working.")))

    def _generate_history(
        self, shop_until: datetime | None = None, shopee_until: datetime | None = None
    ) -> None:
        ends = {WOOCOMMERCE: shop_until, SHOPEE: shopee_until}
        for marketplace, until in ends.items():
            self._ingest_sales(
                marketplace,
                [
                    (until or self.now) - ORDER_INTERVAL * n
                    for n in range(HISTORY // ORDER_INTERVAL)
                ],
            )
        self._ingest_sales(SHEIN, [self.now - HOUR * 30 * n for n in range(2, 9)])

    def _ingest_sales(
        self,
        marketplace: Marketplace,
        times: list[datetime],
        status: OrderStatus = OrderStatus.DELIVERED,
    ) -> None:
        origin = Origin.SPREADSHEET if marketplace is SHEIN else Origin.API
        ingest_orders([self._build_order(marketplace, at, status) for at in times], origin)

    def _build_order(
        self, marketplace: Marketplace, at: datetime, status: OrderStatus
    ) -> OrderVersion:
        number = str(int(at.timestamp()) % 10**7)
        cents = random.Random(number).choice([3990, 5990, 8990, 14990])
        return OrderVersion(
            marketplace=marketplace,
            original_order_id=number,
            store_id=self.store.id if marketplace is WOOCOMMERCE else None,
            status=status,
            original_status=status,
            placed_at=at,
            occurred_at=at,
            total_cents=cents,
            currency="BRL",
            buyer=Buyer(name="Ana Exemplo"),
            items=(Item(title="Cesta inventada", quantity=1, unit_price_cents=cents),),
        )


def build_scenario(simulators: SimulatorRegistry) -> Scenario:
    simulations = {
        _l("The shop goes quiet"): AnomalySimulation.simulate_store_sales_gap,
        _l("Everything goes quiet"): AnomalySimulation.simulate_total_sales_gap,
        _l("Our sync goes stale"): AnomalySimulation.simulate_stale_sync,
        _l("Orders go unpaid"): AnomalySimulation.simulate_unpaid_orders,
        _l("Show what an outage cost"): AnomalySimulation.simulate_outage,
    }
    base_url = get_settings().base_url
    return Scenario(
        title=_l("Sales silence and what it cost"),
        description=_l(
            "Each button stages its story afresh in a second account, “Vendas em silêncio”."
            " Press one, switch to that account and open its incidents."
        ),
        links={
            _l("Switch account"): f"{base_url}/accounts",
            _l("Incidents"): f"{base_url}/incidents",
            _l("Sales watch"): f"{base_url}/orders/watch",
        },
        buttons=[
            Button(label, partial(run_simulation, simulate, simulators.get_url("shop")))
            for label, simulate in simulations.items()
        ],
    )


def run_simulation(simulate: Callable[[AnomalySimulation], None], shop_url: str) -> None:
    """Reset the second account, run `simulate` in it and evaluate its sales immediately."""
    with account_scope(_get_or_create_second_account().id):
        _delete_account_data()
        store = create_store("Ateliê Sereno (loja inventada)", shop_url)
        store.platform, store.postcode = "woocommerce", "01310100"
        create_monitor(store, "checkout", shop_url, "Checkout")
        simulate(AnomalySimulation(store))
        # Mark the API feed as real-time: sources with delayed orders are not evaluated.
        account_filter = {"account_id": get_current_account_id()}
        db.session.execute(update(ApiFeed).filter_by(**account_filter).values(delay_seconds=0))
        state = db.session.scalars(select(SalesAnomalyState).filter_by(**account_filter)).one()
        state.release(worker.evaluate_account(state, clock.now()))


def _get_or_create_second_account() -> Account:
    members = select(User).join(Membership).where(Membership.account_id == get_current_account_id())
    owner = db.session.scalars(members.order_by(Membership.id).limit(1)).one()
    accounts = [
        membership.account
        for membership in list_memberships(owner)
        if membership.account.name == ACCOUNT_NAME
    ]
    return accounts[0] if accounts else create_account(ACCOUNT_NAME, owner, "unlimited")


def _delete_account_data() -> None:
    rollups.lock_orders()
    order_ids = select(Order.id).filter_by(account_id=get_current_account_id())
    rollups.subtract_orders(db.session.scalars(order_ids).all())
    for model in (SalesAnomalyState, Incident, Connection, Order, ApiFeed):
        db.session.execute(delete(model).where(model.account_id == get_current_account_id()))
    for store in db.session.scalars(select_stores()).all():
        delete_store(store)
