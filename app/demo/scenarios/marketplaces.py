"""Scenario with three connected marketplaces that keep generating synthetic sales."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import timedelta

import requests
from flask_babel import gettext as _
from flask_babel import lazy_gettext as _l
from werkzeug import Request

from app.connections import services
from app.core import clock
from app.core.db import db
from app.core.i18n import TranslatableText
from app.core.secrets import generate_token
from app.core.settings import get_settings
from app.core.urls import build_absolute_url
from app.demo.base import Button, Scenario, SimulatorRegistry
from app.demo.simulators.marketplaces.base import CATALOG, Claim, MarketplaceSimulator
from app.demo.simulators.marketplaces.mercadolivre import MercadoLivreSimulator
from app.demo.simulators.marketplaces.sales_generator import generate_sales
from app.demo.simulators.marketplaces.shein import SheinSimulator
from app.demo.simulators.marketplaces.shopee import ShopeeSimulator
from app.platforms.base import AppKeys, AuthorizationRequest
from app.platforms.registry import ADAPTERS

HISTORY_DAYS = 92
SALES_PER_DAY = {"mercadolivre": 5, "shopee": 4, "shein": 2.5, "amazon": 1.5, "tiktokshop": 1.5}
STOCK = {"REDE-ALG": 2, "SAN-COURO-36": 4, "CAN-CER": 60, "VEL-CAPIM": 48}
SOLD_OUT_SKU = "BOL-PALHA"
MODERATION_REASON = "A foto de capa tem texto sobreposto (motivo inventado)."


def build_scenario(simulators: SimulatorRegistry) -> Scenario:
    marketplaces = mercadolivre, shopee, shein = (
        MercadoLivreSimulator(),
        ShopeeSimulator(),
        SheinSimulator(),
    )
    return replace(
        build_sales_scenario(simulators, _l("Marketplaces"), marketplaces),
        description=_l(
            "Simulated Mercado Livre, Shopee and Shein, with three months of invented orders."
        ),
        buttons=[
            Button(_l("Make a sale on each"), lambda: list(map(create_sale, marketplaces))),
            Button(
                _l("Sell the last unit on Shopee"), lambda: shopee.stock.update({SOLD_OUT_SKU: 0})
            ),
            Button(
                _l("Withdraw our access to Mercado Livre"), lambda: _revoke_access(mercadolivre)
            ),
            *build_health_buttons(mercadolivre, shopee, shein),
        ],
    )


def build_sales_scenario(
    simulators: SimulatorRegistry,
    title: TranslatableText,
    marketplaces: Sequence[MarketplaceSimulator],
) -> Scenario:
    """Return a scenario, with no buttons, that connects `marketplaces` and generates sales."""
    environment: dict[str, str] = {}
    for simulator in marketplaces:
        environment |= simulator.build_environment(
            simulators.register_app(simulator.slug, simulator.app)
        )
        simulator.webhook_url = f"{get_settings().base_url}/webhooks/{simulator.slug}"
        simulator.stock.update(STOCK)
        generate_sales(simulator, SALES_PER_DAY[simulator.slug], HISTORY_DAYS, clock.now())
        simulator.outbox.clear()

    def apply_to_all(action: Callable[[MarketplaceSimulator], object]) -> Callable[[], object]:
        return lambda: [action(simulator) for simulator in marketplaces]

    return Scenario(
        title=title,
        environment=environment,
        get_status=lambda: _(
            "Invented orders: %(count)d", count=sum(len(m.sales) for m in marketplaces)
        ),
        seed=apply_to_all(connect_marketplace),
        resume=apply_to_all(_renew_authorization),
        tick=apply_to_all(_generate_recent_sales),
    )


def build_health_buttons(
    mercadolivre: MercadoLivreSimulator, shopee: ShopeeSimulator, shein: SheinSimulator
) -> list[Button]:
    """Return a button for each health warning, and a last one that removes all their causes."""

    def open_claim() -> None:
        sale = mercadolivre.list_sales()[-1]
        mercadolivre.claims = [Claim(sale, clock.now() + timedelta(hours=5))]

    def apply_penalty() -> None:
        shopee.punishment_types, shopee.penalty_points = [104], [(clock.now(), 3)]

    def reset_health() -> None:
        for simulator in (mercadolivre, shopee, shein):
            simulator.paused, simulator.moderations, simulator.prices = set(), {}, {}
            simulator.is_suspended, simulator.late_dispatch_percent = False, 2
            simulator.claims = []
        shopee.punishment_types, shopee.penalty_points = [], []
        _set_authorization_ttl(shopee, days=365)

    return [
        Button(
            _l("Put a Mercado Livre listing under review"),
            lambda: mercadolivre.moderations.update({"CAN-CER": MODERATION_REASON}),
        ),
        Button(
            _l("Pause nearly all Mercado Livre listings"),
            lambda: mercadolivre.paused.update(product.sku for product in CATALOG[:-1]),
        ),
        Button(_l("Mistype a price on Shein"), lambda: shein.prices.update({"REDE-ALG": 2390})),
        Button(
            _l("Dispatch late on Mercado Livre"),
            lambda: setattr(mercadolivre, "late_dispatch_percent", 9),
        ),
        Button(_l("Open a claim on Mercado Livre"), open_claim),
        Button(_l("Get a penalty on Shopee"), apply_penalty),
        Button(_l("Suspend the Shopee account"), lambda: setattr(shopee, "is_suspended", True)),
        Button(
            _l("Make our access to Shopee end in 3 days"),
            lambda: _set_authorization_ttl(shopee, days=3),
        ),
        Button(_l("Mend the marketplaces"), reset_health),
    ]


def _set_authorization_ttl(shopee: ShopeeSimulator, days: int) -> None:
    """Change the expiry, and send the push after which it is fetched."""
    shopee.authorization_ttl_seconds = days * 86400
    push = shopee.build_push(12, shop_expire_soon=[int(shopee.seller_id)])
    with requests.Session() as session:
        session.trust_env = False
        session.post(shopee.webhook_url, timeout=30, **push)


def connect_marketplace(simulator: MarketplaceSimulator, app_keys: AppKeys | None = None) -> None:
    """Complete the authorization flow with the simulator, as its seller would."""
    adapter = ADAPTERS[simulator.slug]
    return_url = build_absolute_url("connections.finish_authorization", marketplace=simulator.slug)
    authorization = AuthorizationRequest(
        generate_token(), generate_token(), return_url, grant_url="", app_keys=app_keys
    )
    callback_request = Request.from_values(
        simulator.submit_authorization(adapter.build_authorization_url(authorization))
    )
    for seller in adapter.exchange_grant(authorization, callback_request):
        services.connect_seller(adapter, replace(seller, app_keys=app_keys))


def _renew_authorization(simulator: MarketplaceSimulator) -> None:
    """Reauthorize after a restart, because the simulator keeps its tokens in memory."""
    connection = db.session.scalar(
        services.select_connections().filter_by(marketplace=simulator.slug)
    )
    if connection and not simulator.calls["token"]:
        connect_marketplace(simulator)


def create_sale(simulator: MarketplaceSimulator) -> None:
    simulator.create_sale(serial=int(clock.now().timestamp()) * 10)
    simulator.deliver_webhooks()


def _revoke_access(simulator: MarketplaceSimulator) -> None:
    simulator.revoke_access()
    create_sale(simulator)


def _generate_recent_sales(simulator: MarketplaceSimulator) -> None:
    generate_sales(simulator, SALES_PER_DAY[simulator.slug], 9, clock.now())
    simulator.deliver_webhooks()
