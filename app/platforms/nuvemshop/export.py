"""The sales CSV: one row per item, with the order's details on the first row."""

import re

from msgspec.structs import replace

from app.core.text import fold_text
from app.platforms.nuvemshop import PLATFORM
from app.platforms.spreadsheets.layout import (
    Column,
    Layout,
    Row,
    build_listed_items,
    build_order_version,
    build_status_parser,
    find_primary_row,
    require_integer,
)
from app.platforms.types import Marketplace, OrderStatus, OrderVersion

_parse_payment_status = build_status_parser(
    (
        r"^(confirmado|recebido|pago|parcialmente (estornado|reembolsado))",
        OrderStatus.READY_TO_SHIP,
    ),
    (r"^(estornado|reembolsado|anulado|cancelado)", OrderStatus.CANCELLED),
    (
        r"^(pendente|recusado|vencido|abandonado|autorizado|parcialmente pago)",
        OrderStatus.PENDING_PAYMENT,
    ),
)
_parse_shipping_status = build_status_parser(
    (r"^(entregue|retirado)", OrderStatus.DELIVERED),
    (r"^enviado", OrderStatus.SHIPPED),
    (r"", OrderStatus.READY_TO_SHIP),
)


def _build_order(rows: list[Row]) -> OrderVersion:
    primary_row = find_primary_row(rows)
    raw_statuses = (primary_row.status, primary_row.payment_status, primary_row.shipping_status)
    version = build_order_version(
        PLATFORM.marketplace,
        primary_row,
        _parse_status(primary_row),
        total=require_integer(primary_row, "total") - (primary_row.discount or 0),
        items=build_listed_items(rows),
        original_status=" / ".join(filter(None, raw_statuses)),
    )
    if re.fullmatch(r"meli|mercado ?li[vb]re", fold_text(primary_row.channel or "")):
        # A copy of a Mercado Livre order, which counts there, as in the API adapter.
        return replace(version, copy_of=Marketplace("mercadolivre"))
    return version


def _parse_status(primary_row: Row) -> OrderStatus:
    if fold_text(primary_row.status or "").startswith("cancelad"):
        return OrderStatus.CANCELLED
    payment, shipping = (
        _parse_payment_status(primary_row.payment_status),
        _parse_shipping_status(primary_row.shipping_status),
    )
    if payment is OrderStatus.CANCELLED and shipping is not OrderStatus.READY_TO_SHIP:
        return OrderStatus.RETURNED
    return shipping if payment is OrderStatus.READY_TO_SHIP else payment


LAYOUT = Layout(
    marketplace=PLATFORM.marketplace,
    columns={
        "order_id": Column("Número do Pedido", required=True),
        "alias": Column("Identificador do pedido"),
        "placed_at": Column("Data", required=True),
        "paid_at": Column("Data de pagamento"),
        "shipped_at": Column("Data de envío"),
        "channel": Column("Canal", "Canal de venda"),
        "status": Column("Status do Pedido", required=True),
        "payment_status": Column("Status do Pagamento", required=True),
        "shipping_status": Column("Status do Envio", required=True),
        "currency": Column("Moeda"),
        "total": Column("Subtotal", required=True),
        "discount": Column("Desconto", changes_revenue=True),
        "freight": Column("Valor do Frete"),
        "title": Column("Nome do Produto"),
        "price": Column("Valor do Produto"),
        "quantity": Column("Quantidade Comprada"),
        "sku": Column("SKU"),
        "buyer": Column("Nome do comprador"),
        "email": Column("E-mail"),
        "document": Column("CPF / CNPJ"),
        "phone": Column("Telefone"),
        "street": Column("Endereço"),
        "street_number": Column("Número"),
        "complement": Column("Complemento"),
        "district": Column("Bairro"),
        "city": Column("Cidade"),
        "state": Column("Estado"),
        "postcode": Column("Código postal"),
        "carrier": Column("Forma de Entrega"),
        "tracking_code": Column("Código de rastreio do envio"),
    },
    build_order=_build_order,
    day_first=True,
)
