"""Scenario with connected Amazon and TikTok Shop accounts that keep generating synthetic sales."""

from dataclasses import replace
from datetime import timedelta

from flask_babel import lazy_gettext as _l

from app.connections.services import select_connections
from app.core import clock
from app.core.db import db
from app.demo.base import Button, Scenario, SimulatorRegistry
from app.demo.scenarios import marketplaces
from app.demo.simulators.marketplaces.amazon import AmazonSimulator
from app.demo.simulators.marketplaces.base import Claim
from app.demo.simulators.marketplaces.tiktokshop import TikTokShopSimulator
from app.orders.sync.services import schedule_poll


def build_scenario(simulators: SimulatorRegistry) -> Scenario:
    amazon, tiktokshop = AmazonSimulator(), TikTokShopSimulator()
    # The demo fetches stock far more often than Amazon's quotas allow.
    amazon.has_rate_limits = False

    def create_sales() -> None:
        marketplaces.create_sale(tiktokshop)
        _create_polled_sale(amazon)

    def revoke_access() -> None:
        amazon.revoke_access()
        _create_polled_sale(amazon)

    return replace(
        marketplaces.build_sales_scenario(
            simulators, _l("Amazon and TikTok Shop"), (amazon, tiktokshop)
        ),
        description=_l("Simulated accounts, with three months of invented orders."),
        buttons=[
            Button(_l("Make a sale on each"), create_sales),
            Button(_l("Withdraw our access to Amazon"), revoke_access),
            *build_health_buttons(amazon, tiktokshop),
        ],
    )


def build_health_buttons(amazon: AmazonSimulator, tiktokshop: TikTokShopSimulator) -> list[Button]:
    """Return a button for each health warning, and a last one that removes all their causes."""

    def open_claim() -> None:
        tiktokshop.claims = [Claim(tiktokshop.list_sales()[-1], clock.now() + timedelta(hours=5))]

    def authorize_for(days: int) -> None:
        tiktokshop.authorization_ttl_seconds = days * 86400
        marketplaces.connect_marketplace(tiktokshop)

    def reset_health() -> None:
        amazon.moderations, amazon.late_dispatch_percent, amazon.is_at_risk = {}, 2, False
        tiktokshop.prices, tiktokshop.claims, tiktokshop.is_suspended = {}, [], False
        authorize_for(days=365)

    return [
        Button(
            _l("Suppress an Amazon listing"),
            lambda: amazon.moderations.update({"CAN-CER": marketplaces.MODERATION_REASON}),
        ),
        Button(
            _l("Dispatch late on Amazon"), lambda: setattr(amazon, "late_dispatch_percent", 3.6)
        ),
        Button(_l("Put the Amazon account at risk"), lambda: setattr(amazon, "is_at_risk", True)),
        Button(
            _l("Mistype a price on TikTok Shop"),
            lambda: tiktokshop.prices.update({"REDE-ALG": 2390}),
        ),
        Button(_l("Request a return on TikTok Shop"), open_claim),
        Button(
            _l("Suspend the TikTok Shop account"), lambda: setattr(tiktokshop, "is_suspended", True)
        ),
        Button(_l("Make our access to TikTok Shop end in 3 days"), lambda: authorize_for(days=3)),
        Button(_l("Mend the marketplaces"), reset_health),
    ]


def _create_polled_sale(amazon: AmazonSimulator) -> None:
    """Backdate the sale and poll at once: Amazon has no webhooks, and its search lags."""
    now = clock.now()
    amazon.create_sale(at=now - timedelta(minutes=4), serial=int(now.timestamp()) * 10)
    query = select_connections().filter_by(marketplace=amazon.slug).with_for_update(key_share=True)
    for connection in db.session.scalars(query):
        schedule_poll(connection, now)
