"""Marketplace simulator fixtures, and helpers that connect to them and run the sync."""

from datetime import timedelta
from urllib.parse import urlsplit

import pytest
import time_machine
from sqlalchemy import func, select

from app.connections.models import Connection
from app.core import clock
from app.core.db import db
from app.core.tenancy import all_accounts, select_for_account
from app.demo.simulators.marketplaces.amazon import AmazonSimulator
from app.demo.simulators.marketplaces.mercadolivre import MercadoLivreSimulator
from app.demo.simulators.marketplaces.shein import SheinSimulator
from app.demo.simulators.marketplaces.shopee import ShopeeSimulator
from app.demo.simulators.marketplaces.tiktokshop import TikTokShopSimulator
from app.orders.models import Order
from app.orders.sync.models import SyncStream
from app.orders.sync.worker import process_streams
from app.orders.worker import process_inbox
from app.platforms.registry import ADAPTERS


@pytest.fixture
def start_marketplace(site_url, serve, configure):
    def start(simulator):
        configure(**simulator.build_environment(serve(simulator.app)))
        simulator.webhook_url = f"{site_url}/webhooks/{simulator.slug}"
        return simulator

    return start


@pytest.fixture
def mercadolivre(start_marketplace):
    return start_marketplace(MercadoLivreSimulator())


@pytest.fixture
def shopee(start_marketplace):
    return start_marketplace(ShopeeSimulator())


@pytest.fixture
def shein(start_marketplace):
    return start_marketplace(SheinSimulator())


@pytest.fixture
def amazon(start_marketplace):
    return start_marketplace(AmazonSimulator())


@pytest.fixture
def tiktokshop(start_marketplace):
    return start_marketplace(TikTokShopSimulator())


# Widens `marketplace_simulator` from its three defaults.
on_every_marketplace = pytest.mark.parametrize(
    "marketplace_simulator",
    ["mercadolivre", "shopee", "shein", "amazon", "tiktokshop"],
    indirect=True,
)


@pytest.fixture(params=["mercadolivre", "shopee", "shein"])
def marketplace_simulator(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def short_backfill(monkeypatch):
    """Limit backfills to one window, to speed up tests that do not cover them."""
    for adapter in ADAPTERS.values():
        monkeypatch.setattr(adapter, "backfill_period", timedelta(hours=40))


@pytest.fixture
def sync(app):
    """Return a function that runs due sync work; `sync(minutes=10)` also advances the clock.

    The clock is otherwise frozen, so that results do not depend on the machine's speed.
    """
    with time_machine.travel(clock.now(), tick=False) as traveller:

        def run(**duration):
            until = clock.now() + timedelta(**duration)
            while due := _get_next_due_stream(until):
                traveller.shift(max(due.due_at - clock.now(), timedelta()))
                process_streams(due.marketplace)
            traveller.shift(max(until - clock.now(), timedelta()))
            process_inbox()
            db.session.expire_all()

        run.skip = lambda **time: traveller.shift(timedelta(**time))
        yield run


def _get_next_due_stream(until):
    due = select(SyncStream.marketplace, SyncStream.due_at).where(
        SyncStream.due_at <= func.greatest(until, clock.now())
    )
    with all_accounts():
        stream = db.session.execute(due.order_by(SyncStream.due_at).limit(1)).first()
    db.session.commit()
    return stream


def get_authorization_return_path(merchant, simulator, choice="allow"):
    """Begin an authorization, submit `choice`, and return the path of the redirect back."""
    authorization_url = merchant.client.post(f"/connections/{simulator.slug}/connect").location
    return "{0.path}?{0.query}".format(
        urlsplit(simulator.submit_authorization(authorization_url, choice))
    )


def connect_marketplace(merchant, simulator):
    merchant.client.get(get_authorization_return_path(merchant, simulator))
    with merchant.enter_scope():
        return db.session.scalars(
            select_for_account(Connection).filter_by(marketplace=simulator.slug)
        ).one()


def get_orders_by_number():
    return {
        order.original_order_id: order for order in db.session.scalars(select_for_account(Order))
    }
