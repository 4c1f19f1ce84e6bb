"""Generates synthetic sales with daily and weekly seasonality, deterministically per date."""

import random
from collections.abc import Iterator
from datetime import date, datetime, time, timedelta
from zoneinfo import ZoneInfo

from app.demo.simulators.marketplaces.base import (
    Customer,
    Line,
    MarketplaceSimulator,
    Product,
    SaleStage,
)

ZONE = ZoneInfo("America/Sao_Paulo")
_WEEKDAY_FACTORS = (1.3, 1.2, 1.1, 1.0, 0.95, 0.8, 0.65)
_HOUR_WEIGHTS = (2, 1, 0, 0, 0, 0, 1, 2, 4, 6, 8, 9, 10, 9, 8, 7, 7, 7, 8, 10, 12, 11, 8, 4)
_PRODUCT_WEIGHTS = (9, 12, 6, 10, 4, 2, 6, 2)
_FIRST_NAMES = ("Ana", "João", "Conceição", "Luís", "Márcia", "Caio", "Letícia", "André", "Bia")
_LAST_NAMES = ("Exemplo", "Modelo", "Fictício", "Amostra", "Ensaio")
_LOCATIONS = (
    ("São Paulo", "SP", "01310100"),
    ("Belo Horizonte", "MG", "30130010"),
    ("Rio de Janeiro", "RJ", "20040020"),
    ("Curitiba", "PR", "80010000"),
    ("Goiânia", "GO", "74003010"),
    ("Recife", "PE", "50030230"),
)


def generate_sales(
    simulator: MarketplaceSimulator, per_day: float, days: int, now: datetime
) -> None:
    """Create and advance the sales of the last `days` days up to `now`. Idempotent."""
    today = now.astimezone(ZONE).date()
    for days_ago in range(days, -1, -1):
        day = today - timedelta(days=days_ago)
        expected_count = per_day * _WEEKDAY_FACTORS[day.weekday()]
        count = round(expected_count * random.Random(f"{simulator.slug} {day}").uniform(0.7, 1.3))
        for n in range(count):
            _generate_sale(simulator, day, (day.toordinal() % 10_000 * 1000 + n) * 10, now)


def _generate_sale(simulator: MarketplaceSimulator, day: date, serial: int, now: datetime) -> None:
    rng = random.Random(f"{simulator.slug} {serial}")
    [hour] = rng.choices(range(24), _HOUR_WEIGHTS)
    placed_at = datetime.combine(day, time(hour, rng.randrange(60), rng.randrange(60)), ZONE)
    if placed_at > now:
        return
    ship_by = datetime.combine(day + timedelta(days=1), time(23, 59), ZONE)
    lines, customer = _generate_lines(rng, simulator.products), _generate_customer(rng)
    stages = list(_generate_stages(rng, placed_at, ship_by))
    sale = simulator.sales.get(
        simulator.build_order_id(serial, placed_at)
    ) or simulator.create_sale(
        *lines,
        at=placed_at,
        stage=stages[0][1],
        serial=serial,
        customer=customer,
        ship_by=ship_by,
        voucher=rng.choice([0, 0, 0, 500]),
    )
    for at, stage in stages:
        if sale.shipment_updated_at < at <= now:
            simulator.advance_sale(sale, stage, at)


def _generate_stages(
    rng: random.Random, placed_at: datetime, ship_by: datetime
) -> Iterator[tuple[datetime, SaleStage]]:
    """Yield the sale's stage transitions as (timestamp, stage), including future ones."""
    draw = rng.random()
    yield placed_at, "unpaid" if draw < 0.03 else "paid"
    if draw < 0.06:
        yield placed_at + timedelta(hours=20), "cancelled"
        return
    # Shipping in the hour before `ship_by` keeps some orders due today.
    yield ship_by - timedelta(minutes=rng.choice([40, 40, 40, 840])), "packed"
    yield ship_by - timedelta(minutes=20), "shipped"
    yield (
        ship_by + timedelta(hours=rng.randrange(36, 140)),
        "returned" if draw > 0.98 else "delivered",
    )


def _generate_lines(rng: random.Random, catalog: list[Product]) -> list[Line]:
    weights = _PRODUCT_WEIGHTS[: len(catalog)]
    products = dict.fromkeys(rng.choices(catalog, weights, k=rng.choice([1, 1, 1, 1, 2])))
    return [
        Line(
            product,
            quantity=rng.choice([1, 1, 1, 1, 2, 3]),
            discount=product.price // 10 * rng.choice([0, 0, 0, 1]),
            variant=rng.randrange(len(product.list_variants())),
        )
        for product in products
    ]


def _generate_customer(rng: random.Random) -> Customer:
    city, state, postcode = rng.choice(_LOCATIONS)
    return Customer(
        rng.choice(_FIRST_NAMES),
        rng.choice(_LAST_NAMES),
        number=str(rng.randrange(1, 900)),
        city=city,
        state=state,
        postcode=postcode,
    )
