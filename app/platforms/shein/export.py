"""The order export: one row per unit sold, each with its own price and status."""

from collections import Counter

from msgspec.structs import replace

from app.core.text import fold_text
from app.platforms.shein import PLATFORM
from app.platforms.spreadsheets.layout import (
    BRASILIA_TIME_ZONE,
    Column,
    Layout,
    Row,
    build_item,
    build_order_version,
    build_status_parser,
    find_primary_row,
    require_integer,
    sum_known_amounts,
)
from app.platforms.types import OrderStatus, OrderVersion

_parse_status = build_status_parser(
    (r"ser coletado", OrderStatus.WAITING_PICKUP),
    # Shein lists only paid orders, so "Pendente" means awaiting the seller.
    (r"ser enviado|^pendente", OrderStatus.READY_TO_SHIP),
    (r"^enviado", OrderStatus.SHIPPED),
    (r"^entregue", OrderStatus.DELIVERED),
    (r"^(reembolsado|cancelado)", OrderStatus.CANCELLED),
)


def _build_order(rows: list[Row]) -> OrderVersion:
    active_rows = [row for row in rows if not _is_refunded(row)]
    primary_row = find_primary_row(active_rows or rows)
    units = Counter(build_item(row, 1, _compute_net_price(row)) for row in rows)
    total = sum(unit.unit_price_cents * count for unit, count in units.items())
    nets = [row.net for row in active_rows]
    is_exchange = "troca" in fold_text(
        primary_row.order_type or ""
    )  # paid for by the original order
    return build_order_version(
        PLATFORM.marketplace,
        primary_row,
        _parse_status(primary_row.status) if active_rows else OrderStatus.CANCELLED,
        total=0 if is_exchange else total,
        items=[replace(unit, quantity=count) for unit, count in units.items()],
        refunded=total - sum(map(_compute_net_price, active_rows)),
        fees=sum_known_amounts(
            fee for row in rows for fee in (row.commission, row.service_fee, row.other_fee)
        ),
        net=None if is_exchange or None in nets else sum_known_amounts(nets),
        net_estimated=True,
        seller_ships=False if "enviado por shein" in fold_text(primary_row.status or "") else None,
    )


def _compute_net_price(row: Row) -> int:
    return require_integer(row, "price") - (row.discount or 0) - (row.promotion or 0)


def _is_refunded(row: Row) -> bool:
    return OrderStatus.CANCELLED in (_parse_status(row.status), _parse_status(row.return_status))


LAYOUT = Layout(
    marketplace=PLATFORM.marketplace,
    columns={
        "order_id": Column("Número do pedido", required=True),
        "order_type": Column("Tipo de pedido"),
        "status": Column("Status do pedido", required=True),
        "return_status": Column("Status do produto", changes_revenue=True),
        "placed_at": Column("Data e hora de criação do pedido", required=True),
        "ship_by": Column(
            "Prazo final de coleta",
            "Limite de tempo para coletar",
            "Data e hora requeridas para coleta",
        ),
        "line_id": Column("ID do item"),
        "title": Column("Nome do produto"),
        "variation": Column("Variação"),
        "sku": Column("SKU do vendedor"),
        "currency": Column("Moeda do vendedor"),
        "price": Column("Preço do produto", required=True),
        "discount": Column("Valor do cupom", changes_revenue=True),
        "promotion": Column("Desconto de campanha da loja", changes_revenue=True),
        "commission": Column("Comissão"),
        "service_fee": Column("Taxa de intermediação de frete"),
        "other_fee": Column("Taxa de operação de estocagem"),
        "net": Column("Receita estimada de mercadorias", "Receita estimada de mercadoria"),
        "state": Column("Província"),
        "tracking_code": Column("Código de rastreio"),
        "carrier": Column("Fornecedor de logística de última milha"),
    },
    build_order=_build_order,
    get_line_key=lambda row: row.line_id,
    sums_rows=True,
    time_zone=BRASILIA_TIME_ZONE,
)
