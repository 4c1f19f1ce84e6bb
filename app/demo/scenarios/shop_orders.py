"""Scenario with the demo store's orders. Extends the storefront of the `shop` scenario."""

from flask_babel import gettext as _
from flask_babel import lazy_gettext as _l

from app.accounts.stores import select_stores
from app.connections import services
from app.core import clock
from app.core.db import db
from app.core.urls import build_absolute_url
from app.demo.base import Button, Scenario, SimulatorRegistry
from app.demo.simulators.marketplaces.base import Line
from app.demo.simulators.marketplaces.sales_generator import generate_sales
from app.demo.simulators.store_apis.woocommerce import WooCommerceApiSimulator
from app.platforms.registry import ADAPTERS
from app.platforms.woocommerce.client import build_seller

HISTORY_DAYS = 92
SALES_PER_DAY = 4
KEY, SECRET = "ck_" + "0" * 40, "cs_" + "0" * 40


def build_scenario(simulators: SimulatorRegistry) -> Scenario:
    shop, url = simulators.apps["shop"].extensions["shop"], simulators.get_url("shop")
    api = WooCommerceApiSimulator(shop)
    api.mount_on_storefront(shop)
    api.keys[KEY] = SECRET
    generate_sales(api, SALES_PER_DAY, HISTORY_DAYS, clock.now())
    api.outbox.clear()
    return Scenario(
        title=_l("The shop's own orders"),
        description=_l(
            "Empório Sabiá is connected as WooCommerce, with three months of invented orders."
        ),
        buttons=[
            Button(_l("Make a sale in the shop"), lambda: _create_sale(api)),
            Button(_l("Refund the latest sale"), lambda: _refund_latest_sale(api)),
        ],
        get_status=lambda: _(
            "To connect it again, paste %(key)s and %(secret)s", key=KEY, secret=SECRET
        ),
        seed=lambda: _connect_store(url),
        tick=lambda: _generate_recent_sales(api),
    )


def _connect_store(url: str) -> None:
    store = db.session.scalars(select_stores().filter_by(url=url).limit(1)).one()
    services.connect_seller(ADAPTERS["woocommerce"], build_seller(url, KEY, SECRET), store.id)


def _create_sale(api: WooCommerceApiSimulator) -> None:
    api.create_sale(Line(api.products[0]), serial=int(clock.now().timestamp()) * 10)
    _deliver_webhooks(api)


def _refund_latest_sale(api: WooCommerceApiSimulator) -> None:
    api.refund_sale(api.list_sales()[-1])
    _deliver_webhooks(api)


def _generate_recent_sales(api: WooCommerceApiSimulator) -> None:
    generate_sales(api, SALES_PER_DAY, 9, clock.now())
    if api.outbox:
        _deliver_webhooks(api)


def _deliver_webhooks(api: WooCommerceApiSimulator) -> None:
    """Deliver pending webhooks to the store's current connection, or drop them if it has none."""
    connection = db.session.scalar(services.select_connections().filter_by(marketplace=api.slug))
    if connection:
        key = connection.webhook_key
        api.webhook_url = build_absolute_url(
            "webhooks.receive_webhook", marketplace=api.slug, webhook_key=key
        )
        api.webhook_secret = connection.webhook_secret
    api.deliver_webhooks(drop=0 if connection else 1)
