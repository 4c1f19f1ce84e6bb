"""The platform-neutral sale model and the base class of the order API simulators.

Amounts are in cents.
"""

import random
import secrets
import threading
import time
from abc import ABC, abstractmethod
from collections import Counter, deque
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any, Literal, NoReturn
from urllib.parse import urlencode, urlsplit

import requests
from flask import Flask, Response, abort, jsonify, redirect, render_template, request
from flask.typing import ResponseReturnValue, RouteCallable

SaleStage = Literal["unpaid", "paid", "packed", "shipped", "delivered", "cancelled", "returned"]
Routes = list[tuple[str, RouteCallable]]


@dataclass(frozen=True)
class Product:
    number: int
    sku: str | None
    title: str
    price: int
    sizes: tuple[str, ...] = ()

    def list_variants(self) -> list[tuple[int, str | None]]:
        """Return each variant's id and SKU. A product without sizes has one variant, id 0."""
        sized = enumerate(self.sizes, self.number * 100 + 1)
        return [(n, f"{self.sku}-{size}") for n, size in sized] or [(0, self.sku)]


@dataclass
class Line:
    product: Product
    quantity: int = 1
    discount: int = 0  # seller-funded, per unit
    refunded: int = 0  # units
    variant: int = 0  # index into the product's variants
    bundle: bool = False  # on Shopee, the discount is a bundle deal

    @property
    def price(self) -> int:
        return self.product.price - self.discount

    @property
    def variant_id(self) -> int:
        return self.product.list_variants()[self.variant][0]

    @property
    def sku(self) -> str | None:
        return self.product.list_variants()[self.variant][1]


@dataclass(frozen=True)
class Customer:
    first_name: str = "Conceição"
    last_name: str = "Exemplo"
    street: str = "Rua Inventada"
    number: str = "10"
    district: str = "Centro"
    city: str = "São Paulo"
    state: str = "SP"
    postcode: str = "01310100"

    @property
    def name(self) -> str:
        return f"{self.first_name} {self.last_name}"


@dataclass(kw_only=True)
class Sale:
    id: str
    serial: int
    lines: list[Line]
    customer: Customer
    stage: SaleStage
    placed_at: datetime
    updated_at: datetime
    ship_by: datetime
    shipment_updated_at: datetime
    voucher: int = 0  # seller-funded discount on the whole order
    freight: int = 1890
    removed: list[Line] = field(default_factory=list)  # by an order edit; store platforms only
    pack_id: str | None = None
    tags: tuple[str, ...] = ()  # Mercado Livre's tags, or Nuvemshop's `meli` and `archived`
    refunded_amount: int = 0  # refunded with no unit returned; Shopee and WooCommerce only
    refunded_freight: int = 0  # WooCommerce only
    seller_freight: int = 0
    status_override: str | None = None  # served instead of the status that `stage` maps to
    has_invalid_prices: bool = False  # serve prices as "n/a"

    @property
    def total(self) -> int:
        return sum(line.price * line.quantity for line in self.lines) - self.voucher

    @property
    def refunded(self) -> int:
        units_cents = sum(line.price * line.refunded for line in self.lines)
        return min(self.total, units_cents + self.refunded_amount)

    @property
    def paid(self) -> bool:
        return self.stage != "unpaid"

    @property
    def sent(self) -> bool:
        return self.stage in ("shipped", "delivered", "returned")

    @property
    def tracking_code(self) -> str | None:
        return f"BR{self.serial:011d}X" if self.sent or self.stage == "packed" else None

    def to_reais(self, cents: int) -> float | str:
        return "n/a" if self.has_invalid_prices else cents / 100


@dataclass(frozen=True)
class Claim:
    """A buyer's claim or return request. `due_at` is None while it is the buyer's turn."""

    sale: Sale
    due_at: datetime | None


CATALOG = (
    Product(1, "CAM-LINHO", "Camisa de linho", 14990, ("P", "M", "G")),
    Product(2, "CAN-CER", "Caneca de cerâmica", 4990),
    Product(3, "BOL-PALHA", "Bolsa de palha", 12900),
    Product(4, "VEL-CAPIM", "Vela de capim-limão", 3590),
    Product(5, "SAN-COURO", "Sandália de couro", 17990, ("36", "38")),
    Product(6, "REDE-ALG", "Rede de algodão", 23900),
    Product(7, "CAD-ART", "Caderno artesanal", 2990),
    Product(8, None, "Cartão de presente ilustrado", 1290),
)


class MarketplaceSimulator(ABC):
    """One seller's sales and stock, with authorization, webhooks and fault injection."""

    name: str
    slug: str
    app_id: str
    app_secret: str
    seller_id: str
    seller_name = "Ateliê Exemplo"
    token_ttl_seconds = 0

    def __init__(self, seed: int = 0) -> None:
        self.sales: dict[str, Sale] = {}
        self.products: list[Product] = list(CATALOG)
        self.stock: dict[str | None, int] = {}  # by SKU; 25 unless set
        self.paused: set[str | None] = set()  # SKUs of whole products
        self.prices: dict[str | None, int] = {}  # by product SKU; overrides `Product.price`
        # Not on Shein or the store platforms.
        self.moderations: dict[str | None, str] = {}  # the reason for blocking, by product SKU
        self.is_suspended = False
        self.late_dispatch_percent = 2.0
        self.claims: list[Claim] = []
        self.has_claims_permission = True
        self.webhook_url = ""
        self.outbox: list[tuple[str, Sale]] = []  # pending until `deliver_webhooks`
        # Error statuses for the next calls; None lets that call succeed.
        self.failures: deque[int | None] = deque()
        self.failure_rate = 0.0  # probability that a call returns 429 or 500
        self.retry_after: int | None = None
        self.calls: Counter[str] = Counter()  # by endpoint
        self.refresh_count = 0
        self.random = random.Random(seed)
        self.lock = threading.RLock()
        self._serial = 0
        self._codes: dict[str, tuple[float, dict[str, str]]] = {}
        self._access_tokens: dict[str, float] = {}
        self._refresh_tokens: set[str] = set()
        self.app = Flask(__name__)
        self.app.before_request(self._inject_fault)
        self.app.add_url_rule(
            "/consent", "consent", self._handle_authorization, methods=["GET", "POST"]
        )
        self.add_routes()

    @abstractmethod
    def add_routes(self) -> None: ...

    @abstractmethod
    def build_environment(self, url: str) -> dict[str, str]:
        """Return the settings that point Lojaviva at this simulator, served at `url`."""

    @abstractmethod
    def build_order_id(self, serial: int, placed_at: datetime) -> str: ...

    @abstractmethod
    def grant_authorization(self, params: dict[str, str]) -> tuple[str, dict[str, str]]:
        """Validate the authorization `params`; return the redirect URL and its query parameters."""

    @abstractmethod
    def build_webhook(self, topic: str, sale: Sale) -> dict[str, Any]:
        """Return the keyword arguments of `requests.post` for a webhook about `sale`."""

    def create_sale(
        self,
        *lines: Line,
        at: datetime | None = None,
        stage: SaleStage = "paid",
        serial: int | None = None,
        **details: Any,
    ) -> Sale:
        at = (at or datetime.now(UTC)).replace(microsecond=0)
        details.setdefault("customer", Customer())
        details.setdefault("ship_by", at + timedelta(days=1))
        with self.lock:
            self._serial += 10
            serial = serial or self._serial
            sale = Sale(
                id=self.build_order_id(serial, at),
                serial=serial,
                lines=list(lines) or [Line(CATALOG[1])],
                stage=stage,
                placed_at=at,
                updated_at=at,
                shipment_updated_at=at,
                **details,
            )
            self.record_sale(sale)
        return sale

    def record_sale(self, sale: Sale) -> None:
        self.sales[sale.id] = sale
        self.outbox.append(("order", sale))

    def advance_sale(self, sale: Sale, stage: SaleStage, at: datetime | None = None) -> None:
        with self.lock:
            sale.stage = stage
            sale.updated_at = sale.shipment_updated_at = get_next_timestamp(
                sale.shipment_updated_at, at
            )
            self.outbox.append(("order", sale))

    def refund_unit(self, sale: Sale) -> None:
        """Refund a unit of the first line, leaving `updated_at`. Amazon and TikTok Shop only."""
        with self.lock:
            sale.lines[0].refunded += 1
            sale.shipment_updated_at = get_next_timestamp(sale.shipment_updated_at, None)
            self.outbox.append(("refund", sale))

    def deliver_webhooks(
        self, drop: float = 0, repeat: float = 0, reorder: bool = False
    ) -> list[int]:
        """Post the webhooks in `outbox` and return the HTTP statuses of the responses.

        `drop` and `repeat` are the probabilities that a webhook is lost or duplicated.
        """
        with self.lock:
            pending, self.outbox = self.outbox, []
        events = [event for event in pending if self.random.random() >= drop]
        events += [event for event in events if self.random.random() < repeat]
        if reorder:
            self.random.shuffle(events)
        statuses = []
        with requests.Session() as session:
            session.trust_env = False
            for event in events:
                with suppress(requests.RequestException):
                    response = session.post(
                        self.webhook_url, timeout=30, **self.build_webhook(*event)
                    )
                    statuses.append(response.status_code)
        return statuses

    def submit_authorization(self, authorization_url: str, choice: str = "allow") -> str:
        """Submit `choice` on the authorization page and return the redirect URL."""
        query = urlsplit(authorization_url).query
        return self.app.test_client().post(f"/consent?{query}", data={"choice": choice}).location

    def expire_tokens(self) -> None:
        self._access_tokens.clear()

    def delete_sale(self, sale: Sale) -> None:
        """Delete `sale` permanently, with no webhook."""
        del self.sales[sale.id]

    def revoke_access(self) -> None:
        """Invalidate all tokens, as when the seller revokes the authorization."""
        self._access_tokens.clear()
        self._refresh_tokens.clear()

    def get_quantity(self, sku: str | None) -> int:
        return self.stock.get(sku, 25)

    def get_price_reais(self, product: Product) -> float:
        return self.prices.get(product.sku, product.price) / 100

    def list_sales(self) -> list[Sale]:
        with self.lock:
            return sorted(self.sales.values(), key=lambda sale: (sale.placed_at, sale.id))

    def register_routes(self, prefix: str, method: str, views: Routes) -> None:
        """Route each (path, view) pair. A view named `handle_NAME` gets the endpoint `NAME`."""
        for path, view in views:
            endpoint = view.__name__.removeprefix("handle_")
            self.app.add_url_rule(prefix + path, endpoint, view, methods=[method])

    def create_code(self, params: dict[str, str]) -> str:
        code = secrets.token_hex(12)
        self._codes[code] = time.time() + 600, params
        return code

    def consume_code(self, code: str) -> dict[str, str] | None:
        """Invalidate `code` and return its parameters, or None if it is unknown or expired."""
        expires_at, params = self._codes.pop(code, (0, None))
        return params if time.time() < expires_at else None

    def create_tokens(self) -> dict[str, Any]:
        access, refresh = secrets.token_hex(16), secrets.token_hex(16)
        self._access_tokens[access] = time.time() + self.token_ttl_seconds
        self._refresh_tokens.add(refresh)
        return {"access_token": access, "refresh_token": refresh}

    def consume_refresh_token(self, token: str) -> bool:
        with self.lock:
            self.refresh_count += 1
            is_valid = token in self._refresh_tokens
            self._refresh_tokens.discard(token)
        return is_valid

    def is_token_valid(self, token: str) -> bool:
        return time.time() < self._access_tokens.get(token, 0)

    def _inject_fault(self) -> Response | None:
        if request.endpoint == "consent":
            return None
        with self.lock:
            self.calls[str(request.endpoint)] += 1
            status = self.failures.popleft() if self.failures else None
            if self.random.random() < self.failure_rate:
                status = self.random.choice([429, 500])
        if status is None:
            return None
        headers = {"Retry-After": str(self.retry_after)} if self.retry_after else {}
        return Response("", status, headers)

    def _handle_authorization(self) -> ResponseReturnValue:
        return_url, return_params = self.grant_authorization(request.args.to_dict())
        if request.method == "GET":
            return render_template("consent.html", simulator=self)
        if request.form.get("choice") != "allow":
            return_params = {"error": "access_denied"}
        query = urlencode(return_params | {"state": request.args.get("state", "")})
        return redirect(f"{return_url}{'&' if '?' in return_url else '?'}{query}")


def get_next_timestamp(previous: datetime, at: datetime | None) -> datetime:
    """Return `at` (default: now) in whole seconds, at least one second after `previous`.

    Marketplaces' timestamps have a resolution of one second, and each order version needs its own.
    """
    return max((at or datetime.now(UTC)).replace(microsecond=0), previous + timedelta(seconds=1))


def abort_with_json(status: int, **body: Any) -> NoReturn:
    response = jsonify(body)
    response.status_code = status
    abort(response)
