"""Generates synthetic orders through `POST /orders` and on the marketplaces' simulators."""

import re
from collections import deque
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import override

import requests

from app.demo.simulators.marketplaces.base import CATALOG, Line
from app.demo.simulators.marketplaces.bling import CHANNEL_IDS, Origin
from app.orders.sync.polling import POLL_INTERVAL

_STATUS_SEQUENCES = (
    ("pending_payment", "ready_to_ship", "shipped", "delivered"),
    ("ready_to_ship", "waiting_pickup", "shipped", "returned"),
    ("pending_payment", "cancelled"),
    ("ready_to_ship",),
)
_BLING_CHANNEL_TYPES = {"mercadolivre": "MercadoLivre", "amazon": "Amazon", "tiktokshop": "TikTok"}
_NEXT_STAGES = {"paid": ("shipped", "shipped", "cancelled"), "shipped": ("delivered",)}


class ApiOrderGenerator:
    """Posts order versions out of order, and retries only unacknowledged batches."""

    def __init__(self, api, rng):
        self.api, self.rng = api, rng
        self.is_generating = True
        self.unsent, self._order_count = [], 0
        self._newest = {}

    def step(self):
        for _ in range(self.rng.randint(1, 4) if self.is_generating else 0):
            self.unsent += self._build_order_versions()
        self.rng.shuffle(self.unsent)
        batch = self.unsent[: len(self.unsent) // 2 + 1 if self.is_generating else 1000][:1000]
        if batch and self._post_batch(batch):
            del self.unsent[: len(batch)]
            for version in batch:
                known = self._newest.setdefault(version["originalOrderId"], version)
                newest = max(known, version, key=lambda candidate: candidate["occurredAt"])
                self._newest[version["originalOrderId"]] = newest

    def build_ledger(self):
        """Return the expected (status, total) by (marketplace, order number)."""
        return {("other", n): (v["status"], v["totalCents"]) for n, v in self._newest.items()}

    def _post_batch(self, batch):
        with suppress(requests.RequestException):
            status = self.api.post("/orders", json=batch, timeout=10).status_code
            assert status == 202 or status >= 500, f"POST /orders answered {status}"
            return status == 202
        return False

    def _build_order_versions(self):
        self._order_count += 1
        placed = datetime.now(UTC) - timedelta(minutes=self.rng.randint(10, 5000))
        cents = self.rng.randint(500, 50_000)
        order = {
            "marketplace": "other",
            "originalOrderId": f"erp-{self._order_count}",
            "placedAt": placed.isoformat(),
            "totalCents": cents,
            "currency": "BRL",
            "buyer": {"name": "Cliente Inventada"},
            "items": [{"sku": "A", "title": "Caneca", "quantity": 1, "unitPriceCents": cents}],
        }
        return [
            order | {"status": status, "occurredAt": (placed + timedelta(minutes=n)).isoformat()}
            for n, status in enumerate(self.rng.choice(_STATUS_SEQUENCES))
        ]


class MarketplaceOrderGenerator:
    """Creates sales on a simulator, which retries a webhook until it is acknowledged."""

    def __init__(self, marketplace, rng):
        self.marketplace, self.rng = marketplace, rng
        # Ample stock prevents a correct `running_out` incident.
        marketplace.stock = {
            sku: 10**6 for product in CATALOG for _, sku in product.list_variants()
        }
        self.is_generating = True
        self._priority_sales = deque()

    @property
    def unsent(self):
        return self.marketplace.outbox

    def connect(self, harness, browser):
        """Authorize the marketplace through the pages, as the user logged in to `browser`."""
        slug = self.marketplace.slug
        self.marketplace.webhook_url = f"{harness.url}/webhooks/{slug}"
        url = harness.submit_form(browser, f"/connections/{slug}/connect", "/connections")
        browser.get(self.marketplace.submit_authorization(url)).raise_for_status()

    def step(self):
        if self.is_generating:
            self._create_or_advance_sale()
        waiting, unacknowledged = self.marketplace.outbox, []
        self.rng.shuffle(waiting)
        for event in waiting:
            self.marketplace.outbox = [event]
            if unacknowledged or set(self.marketplace.deliver_webhooks(repeat=0.1)) != {200}:
                unacknowledged.append(event)
        self.marketplace.outbox = unacknowledged

    def build_ledger(self):
        return {
            (self.marketplace.slug, sale.id): _get_expected_facts(sale)
            for sale in self.marketplace.list_sales()
        }

    def advance_sales_changed_since(self, since):
        """Make the next step advance every sale whose last change was after `since`."""
        self._priority_sales += [sale for sale in self._list_own_sales() if sale.updated_at > since]

    def _list_own_sales(self):
        return self.marketplace.list_sales()

    def _create_or_advance_sale(self, at=None):
        while self._priority_sales:
            self._advance_sale(self._priority_sales.popleft(), at)
        moving = [sale for sale in self._list_own_sales() if sale.stage in _NEXT_STAGES]
        if moving and self.rng.random() < 0.5:
            self._advance_sale(self.rng.choice(moving), at)
        else:
            self._create_sale(Line(self.rng.choice(CATALOG), self.rng.randint(1, 3)), at)

    def _advance_sale(self, sale, at):
        if next_stages := _NEXT_STAGES.get(sale.stage):
            self.marketplace.advance_sale(sale, self.rng.choice(next_stages), at)

    def _create_sale(self, line, at):
        self.marketplace.create_sale(line, at=at)


class AmazonOrderGenerator(MarketplaceOrderGenerator):
    """Amazon has no webhooks and its search lags, so sales are backdated and polled every 10 s."""

    _BACKDATING = timedelta(minutes=4)
    # It matches only a poll that ended normally, so it shortens no backoff and repairs nothing.
    _SHORTEN_POLL_INTERVAL_SQL = """
        UPDATE sync_streams
        SET scan_at = range_end + '10 s', due_at = least(due_at, range_end + '10 s')
        WHERE id IN (
            SELECT id FROM sync_streams
            WHERE marketplace = 'amazon' AND kind = 'poll' AND scan_at = range_end + %s
            FOR NO KEY UPDATE SKIP LOCKED
        ) RETURNING id
    """

    @override
    def connect(self, harness, browser):
        self._harness, self.marketplace.has_rate_limits = harness, False
        super().connect(harness, browser)

    @override
    def step(self):
        if self.is_generating:
            self._create_or_advance_sale(datetime.now(UTC) - self._BACKDATING)
        self.marketplace.outbox.clear()
        self._harness.query(self._SHORTEN_POLL_INTERVAL_SQL, POLL_INTERVAL)


class BlingOrderGenerator(MarketplaceOrderGenerator):
    """Creates Magalu sales that come only through Bling, and relays directly connected ones.

    A relayed sale keeps the stage at which it was relayed, so the direct data must win.
    """

    def __init__(self, marketplace, rng, direct_marketplaces):
        super().__init__(marketplace, rng)
        self._direct_marketplaces = direct_marketplaces
        self._sales_by_number, self.relayed_numbers = {}, set()

    @override
    def connect(self, harness, browser):
        bling = self.marketplace
        bling.return_url = f"{harness.url}/connections/bling/return"
        keys = {"client_id": bling.app_id, "client_secret": bling.app_secret}
        url = harness.submit_form(browser, "/connections/bling/app", **keys)
        browser.get(bling.submit_authorization(url)).raise_for_status()
        [(connection_id,)] = harness.query("SELECT id FROM connections WHERE marketplace = 'bling'")
        page = browser.get(f"{harness.url}/connections/{connection_id}/app-webhooks").text
        bling.webhook_url = re.search(r"http://[\w.:]+/webhooks/bling/[\w-]+", page)[0]

    @override
    def step(self):
        direct = self.rng.choice(self._direct_marketplaces)
        sales = [sale for sale in direct.list_sales() if sale.id not in self.relayed_numbers]
        if self.is_generating and sales:
            self.relayed_numbers.add(sales[-1].id)
            with self.marketplace.lock:
                self.marketplace.import_sale(sales[-1], _BLING_CHANNEL_TYPES[direct.slug])
        super().step()

    @override
    def build_ledger(self):
        return {
            ("magalu", number): _get_expected_facts(sale)
            for number, sale in self._sales_by_number.copy().items()
        }

    @override
    def _list_own_sales(self):
        return list(self._sales_by_number.values())

    @override
    def _create_sale(self, line, at):
        with self.marketplace.lock:  # a listing must not see the sale without its origin
            sale = self.marketplace.create_sale(line, at=at)
            number = f"LU-{10**15 + sale.serial}"
            self.marketplace.origins[sale.id] = Origin(CHANNEL_IDS["IntegraCommerce"], number)
        self._sales_by_number[number] = sale


def _get_expected_facts(sale):
    return sale.stage.replace("paid", "ready_to_ship"), sale.total
