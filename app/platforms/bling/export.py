"""The sales orders export: one row per item, with the order's amounts repeated on each row."""

from msgspec.structs import replace

from app.core.text import fold_text
from app.platforms.bling import PLATFORM, classification
from app.platforms.spreadsheets.errors import ImportErrorCode, SpreadsheetError
from app.platforms.spreadsheets.layout import (
    Column,
    Layout,
    Row,
    build_item,
    build_order_version,
    get_consistent_value,
    require_integer,
    sum_known_amounts,
)
from app.platforms.types import Marketplace, OrderVersion

_FOLDED_DRAFT_STATUS = fold_text(classification.DRAFT_STATUS_NAME)


def _build_order(rows: list[Row]) -> OrderVersion:
    primary_row, bling_id = rows[0], get_consistent_value(rows, "alias")
    if bling_id is None:
        raise SpreadsheetError(ImportErrorCode.EMPTY_CELL, "alias")
    line_totals = [require_integer(row, "line_total") for row in rows]
    quantities = [require_integer(row, "quantity") for row in rows]
    version = build_order_version(
        Marketplace.OTHER,
        primary_row,
        classification.parse_status(primary_row.status),
        total=sum(line_totals) - _compute_discount(rows),
        items=[
            build_item(row, quantity, line_total // (quantity or 1))
            for row, quantity, line_total in zip(rows, quantities, line_totals, strict=True)
        ],
    )
    version = replace(
        version, channel_platform=classification.find_store_platform(primary_row.channel or "")
    )
    channel_number = get_consistent_value(rows, "channel_order_id")
    marketplace = classification.find_marketplace_by_name(
        primary_row.channel or "", channel_number or ""
    )
    return classification.assign_identity(version, bling_id, marketplace, channel_number)


def _compute_discount(rows: list[Row]) -> int:
    """Return the order's discount, or the sum of the rows' shares if the two disagree.

    The shares are rounded, but always in reais, while the order's discount may be a percentage.
    """
    discount: int = get_consistent_value(rows, "discount") or 0
    shares = sum_known_amounts(row.promotion for row in rows)
    return shares if shares and abs(shares - discount) > len(rows) else discount


LAYOUT = Layout(
    marketplace=PLATFORM.marketplace,
    columns={
        "alias": Column("ID", required=True),
        "order_id": Column("N° do Pedido", "Nº do Pedido", required=True),
        "channel_order_id": Column(
            "N° do Pedido na Loja Virtual", "Nº do Pedido na Loja Virtual", required=True
        ),
        "channel": Column("Loja virtual"),
        "placed_at": Column("Data", required=True),
        "status": Column("Situação", required=True),
        "title": Column("Descrição"),
        "sku": Column("Código do produto"),
        "quantity": Column("Quantidade", required=True),
        "line_total": Column("Preço Total", required=True),
        "discount": Column("Desconto pedido", changes_revenue=True),
        "promotion": Column("Desconto proporcional"),
        "freight": Column("Frete"),
        "buyer": Column("Nome do contato"),
        "document": Column("Cpf/Cnpj"),
        "email": Column("E-mail"),
        "phone": Column("Telefone"),
        "street": Column("Endereço"),
        "district": Column("Bairro"),
        "city": Column("Município"),
        "state": Column("Estado"),
        "postcode": Column("Cep"),
    },
    build_order=_build_order,
    is_ignored_row=lambda row: fold_text(row.status or "") == _FOLDED_DRAFT_STATUS,
    sums_rows=True,
    day_first=True,
)
