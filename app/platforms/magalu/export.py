"""The two files of the sales report, which the merge joins by order number.

"pacotes" has one row per package, with its status and total. "pedidos" has one row per product,
with the fees and the net.
"""

from msgspec.structs import replace

from app.platforms.magalu import PLATFORM
from app.platforms.spreadsheets.layout import (
    BRASILIA_TIME_ZONE,
    Column,
    Layout,
    Row,
    build_listed_items,
    build_order_version,
    build_status_parser,
    require_integer,
    sum_known_amounts,
)
from app.platforms.types import OrderStatus, OrderVersion

_parse_status = build_status_parser(
    (r"cancelad", OrderStatus.CANCELLED),
    (r"devolvid|reembolsad", OrderStatus.RETURNED),
    (r"^(pedido )?entregue", OrderStatus.DELIVERED),
    (r"^(pedido )?despachado", OrderStatus.SHIPPED),
    (r"^(pedido )?(aprovado|faturado)", OrderStatus.READY_TO_SHIP),
)


def _build_order(rows: list[Row]) -> OrderVersion:
    """Take the status of the least advanced package. Reversed packages count as refunds."""
    reversed_statuses = (OrderStatus.CANCELLED, OrderStatus.RETURNED)
    active_rows = [row for row in rows if _parse_status(row.status) not in reversed_statuses]
    primary_row = min(
        active_rows or rows, key=lambda row: list(OrderStatus).index(_parse_status(row.status))
    )
    total = sum(map(_compute_package_total, rows))
    version = build_order_version(
        PLATFORM.marketplace,
        primary_row,
        _parse_status(primary_row.status),
        total=total,
        items=[],
        refunded=total - sum(map(_compute_package_total, active_rows)),
    )
    return replace(version, freight_cents=sum_known_amounts(row.freight for row in rows))


def _compute_package_total(row: Row) -> int:
    return require_integer(row, "grand_total") - (row.freight or 0)


def _build_order_details(rows: list[Row]) -> OrderVersion:
    """Build a version with no status or total: only "pacotes" has them."""
    items = build_listed_items(rows)
    goods_cents = sum(item.quantity * item.unit_price_cents for item in items)
    # The amounts are each row's own or the order's, repeated: take the reading nearer the goods.
    is_repeated = len({(row.net, row.commission) for row in rows}) == 1
    payout_rows = min(
        (rows[:1], rows) if is_repeated else (rows,),
        key=lambda part: abs(goods_cents - sum(map(_compute_gross_payout, part))),
    )
    version = build_order_version(
        PLATFORM.marketplace,
        rows[0],
        OrderStatus.UNKNOWN,
        total=0,
        items=items,
        fees=sum_known_amounts(
            fee for row in payout_rows for fee in (row.commission, row.other_fee)
        ),
        seller_freight=sum_known_amounts(row.seller_freight for row in payout_rows),
        net=sum_known_amounts(row.net for row in payout_rows),
        net_estimated=True,
    )
    return replace(version, total_cents=None)


def _compute_gross_payout(row: Row) -> int:
    return sum(filter(None, (row.net, row.commission, row.other_fee, row.seller_freight)))


DETAILS_LAYOUT = Layout(
    marketplace=PLATFORM.marketplace,
    columns={
        "order_id": Column("Número do pedido", required=True),
        "placed_at": Column("Data do Pedido", required=True),
        "sku": Column("Codigo SKU seller", required=True),
        "title": Column("Título do produto"),
        "quantity": Column("Quantidade de itens", required=True),
        "price": Column("Valor Total do Item", required=True),
        "commission": Column("Serviços do marketplace (1+2+3)"),
        "other_fee": Column("Tarifa fixa"),
        "seller_freight": Column("Coparticipação de Fretes estimada"),
        "net": Column("Valor líquido estimado a receber", required=True),
        "buyer": Column("Nome do cliente"),
        "document": Column("CPF/CNPJ do Cliente"),
    },
    build_order=_build_order_details,
    sums_rows=True,
    time_zone=BRASILIA_TIME_ZONE,
    day_first=True,
)
LAYOUT = Layout(
    marketplace=PLATFORM.marketplace,
    columns={
        "order_id": Column("Número do pedido", required=True),
        "line_id": Column("Número do pacote"),
        "placed_at": Column("Data do Pedido", "Data do Pacote", required=True),
        "status": Column("Status pacote no momento que o relatório foi solicitado", required=True),
        "grand_total": Column("Valor total do Pacote", required=True),
        "freight": Column("Frete total do pacote", required=True),
        "ship_by": Column("Prazo de despacho"),
        "completed_at": Column("Entregue em"),
        "buyer": Column("Nome do cliente", "Nome do destinatário"),
        "document": Column("CPF/CNPJ do Cliente"),
        "street": Column("Rua"),
        "street_number": Column("Número"),
        "district": Column("Bairro"),
        "city": Column("Cidade"),
        "state": Column("Estado"),
        "postcode": Column("CEP"),
    },
    build_order=_build_order,
    get_line_key=lambda row: row.line_id,
    sums_rows=True,
    time_zone=BRASILIA_TIME_ZONE,
    day_first=True,
)
