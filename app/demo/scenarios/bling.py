"""Scenario with a Bling account, connected with a private app, that relays several channels."""

from io import BytesIO

from flask import Response, send_file
from flask_babel import gettext as _
from flask_babel import lazy_gettext as _l

from app.connections import services
from app.connections.authorization import build_return_url
from app.core import clock
from app.core.db import db
from app.demo.base import Button, Scenario, SimulatorRegistry
from app.demo.scenarios import marketplaces
from app.demo.simulators.marketplaces.bling import CHANNEL_IDS, BlingSimulator, Origin
from app.demo.simulators.marketplaces.sales_generator import generate_sales
from app.demo.simulators.marketplaces.shopee import ShopeeSimulator

SALES_PER_DAY = 1.5
_SHOPEE_DAYS = 5
_MAGALU_COMMISSION_PERCENT = 16


def build_scenario(simulators: SimulatorRegistry) -> Scenario:
    bling = BlingSimulator()
    bling.stock.update(marketplaces.STOCK)
    _generate_channel_sales(bling, marketplaces.HISTORY_DAYS)
    _import_shopee_sales(bling)
    bling.outbox.clear()

    @bling.app.get("/export.csv", endpoint="export")
    def download_export() -> Response:
        return send_file(
            BytesIO(bling.render_export()), as_attachment=True, download_name="pedidos_venda.csv"
        )

    url = simulators.register_app(bling.slug, bling.app)
    app_keys = {"client_id": bling.app_id, "client_secret": bling.app_secret}

    def connect_bling() -> None:
        """Also run after a restart, because the simulator keeps its tokens in memory."""
        bling.return_url = build_return_url(bling.slug)
        marketplaces.connect_marketplace(bling, app_keys)

    def resume_connection() -> None:
        bling.return_url = build_return_url(bling.slug)
        query = services.select_connections().filter_by(marketplace=bling.slug)
        if connection := db.session.scalar(query):
            bling.webhook_url = connection.webhook_url
            if not bling.calls["token"]:
                connect_bling()

    def create_magalu_sale() -> None:
        bling.create_sale(serial=int(clock.now().timestamp()) * 40)
        generate_recent_sales()

    def generate_recent_sales() -> None:
        _generate_channel_sales(bling, 9)
        bling.deliver_webhooks()

    return Scenario(
        title="Bling",
        description=_l(
            "A simulated Bling with invented orders from Magalu, a wholesale shop and Shopee."
            " Those from Shopee also come directly, and count once."
        ),
        links={"Bling (CSV)": f"{url}/export.csv"},
        environment=bling.build_environment(url),
        buttons=[Button(_l("Make a sale on Magalu"), create_magalu_sale)],
        get_status=lambda: _(
            "Client ID: %(client_id)s. Client secret: %(client_secret)s.", **app_keys
        ),
        seed=connect_bling,
        resume=resume_connection,
        tick=generate_recent_sales,
    )


def _generate_channel_sales(bling: BlingSimulator, days: int) -> None:
    """Generate sales, and assign one in four to the wholesale shop and the others to Magalu."""
    with bling.lock:
        generate_sales(bling, SALES_PER_DAY, days, clock.now())
        for sale in bling.list_sales():
            commission = sale.total * _MAGALU_COMMISSION_PERCENT // 100
            origin = Origin(
                CHANNEL_IDS["IntegraCommerce"], f"LU-{10**15 + sale.serial}", commission
            )
            if sale.serial // 10 % 4 == 1:
                origin = Origin(CHANNEL_IDS["LojaIntegrada"], str(sale.serial // 10))
            bling.origins.setdefault(sale.id, origin)


def _import_shopee_sales(bling: BlingSimulator) -> None:
    """Generation is deterministic, so these are the same sales as the connected Shopee's."""
    shopee = ShopeeSimulator()
    generate_sales(shopee, marketplaces.SALES_PER_DAY[shopee.slug], _SHOPEE_DAYS, clock.now())
    for sale in shopee.list_sales():
        bling.import_sale(sale, "Shopee", serial=sale.serial + 5000)
