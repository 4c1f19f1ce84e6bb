"""The `Order.all` report: one row per item, with the order's amounts repeated on each row."""

from collections.abc import Hashable

from app.core.text import fold_text
from app.platforms.shopee import PLATFORM
from app.platforms.spreadsheets.layout import (
    BRASILIA_TIME_ZONE,
    Column,
    Layout,
    Row,
    build_item,
    build_order_version,
    build_status_parser,
    find_primary_row,
    get_consistent_value,
    require_integer,
    sum_known_amounts,
)
from app.platforms.types import OrderStatus, OrderVersion

_parse_status = build_status_parser(
    (r"^nao pago", OrderStatus.PENDING_PAYMENT),
    (r"^a enviar", OrderStatus.READY_TO_SHIP),
    (r"^enviado", OrderStatus.SHIPPED),
    (r"^(entregue|concluido|pedido recebido|o comprador pode pedir)", OrderStatus.DELIVERED),
    (r"^cancelado", OrderStatus.CANCELLED),
)


def _build_order(rows: list[Row]) -> OrderVersion:
    primary_row = find_primary_row(rows)
    items = [
        build_item(row, require_integer(row, "quantity"), _compute_unit_price(row)) for row in rows
    ]
    subtotal = sum(
        row.line_total or _compute_unit_price(row) * require_integer(row, "quantity")
        for row in rows
    )
    total = (
        subtotal - (get_consistent_value(rows, "discount") or 0) - _compute_bundle_discount(rows)
    )
    refunded = _compute_refunded_cents(rows)
    status = _parse_status(primary_row.status)
    if subtotal and refunded >= subtotal and status is not OrderStatus.CANCELLED:
        status = OrderStatus.RETURNED  # the report leaves it as "Concluído"
    return build_order_version(
        PLATFORM.marketplace,
        primary_row,
        status,
        total=total,
        items=items,
        refunded=refunded,
        fees=sum_known_amounts(
            (primary_row.commission, primary_row.service_fee, primary_row.other_fee)
        ),
        net_estimated=True,  # the report has no payout, and omits some fees
        original_status=primary_row.return_status if status is OrderStatus.RETURNED else None,
    )


def _compute_unit_price(row: Row) -> int:
    if not row.price and row.line_total is not None:
        return row.line_total // (row.quantity or 1)
    return require_integer(row, "price")


def _compute_bundle_discount(rows: list[Row]) -> int:
    """Sum the distinct values, because each row of a bundle repeats its discount."""
    return sum({row.promotion or 0 for row in rows})


def _compute_refunded_cents(rows: list[Row]) -> int:
    """Sum the returned units. An approved request with no quantity covers its whole rows."""
    approved = [
        row for row in rows if row.return_status and "aprovada" in fold_text(row.return_status)
    ]
    countable_rows = approved + [row for row in rows if not row.return_status]
    returned_cents = sum(
        _compute_unit_price(row) * (row.returned_quantity or 0) for row in countable_rows
    )
    return returned_cents or sum(
        _compute_unit_price(row) * require_integer(row, "quantity") for row in approved
    )


def _get_line_key(row: Row) -> Hashable | None:
    """Identify a line by variation and price, which are unique within an order."""
    return (row.title, row.variation, row.sku, row.price) if row.title else None


LAYOUT = Layout(
    marketplace=PLATFORM.marketplace,
    columns={
        "order_id": Column("ID do pedido", required=True),
        "status": Column("Status do pedido", required=True),
        "return_status": Column("Status da Devolução / Reembolso", changes_revenue=True),
        "placed_at": Column("Data de criação do pedido", required=True),
        "paid_at": Column("Hora do pagamento do pedido"),
        "shipped_at": Column("Tempo de Envio"),
        "completed_at": Column("Hora completa do pedido"),
        "ship_by": Column("Data prevista de envio"),
        "tracking_code": Column("Número de rastreamento"),
        "carrier": Column("Opção de envio"),
        "title": Column("Nome do Produto"),
        "variation": Column("Nome da variação"),
        "sku": Column("Número de referência SKU"),
        "parent_sku": Column("Nº de referência do SKU principal"),
        "price": Column("Preço acordado", required=True),
        "quantity": Column("Quantidade", required=True),
        "returned_quantity": Column("Returned quantity", "Quantidade devolvida"),
        "line_total": Column("Subtotal do produto"),
        "discount": Column("Cupom do vendedor", changes_revenue=True),
        "promotion": Column("Desconto da Leve Mais por Menos do vendedor"),
        "freight": Column("Taxa de envio pagas pelo comprador"),
        # The "líquida" fees leave out a rebate that the seller bears.
        "commission": Column(
            "Taxa de comissão bruta", "Taxa de comissão", "Taxa de comissão líquida"
        ),
        "service_fee": Column(
            "Taxa de serviço bruta", "Taxa de serviço", "Taxa de serviço líquida"
        ),
        "other_fee": Column("Taxa de transação"),
        "nickname": Column("Nome de usuário (comprador)"),
        "buyer": Column("Nome do destinatário"),
        "phone": Column("Telefone"),
        "document": Column("CPF do Comprador"),
        "street": Column("Endereço de entrega"),
        "district": Column("Bairro"),
        "city": Column("Cidade"),
        "state": Column("UF"),
        "postcode": Column("CEP"),
    },
    build_order=_build_order,
    get_line_key=_get_line_key,
    sums_rows=True,
    time_zone=BRASILIA_TIME_ZONE,
)
