"""The "Vendas" report: one row per order, plus a summary row above the orders of each cart."""

import re
from collections import defaultdict
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from typing import Any
from zoneinfo import ZoneInfo

from app.core.money import allocate_cents
from app.core.text import fold_text
from app.platforms.mercadolivre import PLATFORM
from app.platforms.spreadsheets.cell_parsers import get_day_end, parse_date_prefix
from app.platforms.spreadsheets.errors import ImportErrorCode, ImportErrorDetails
from app.platforms.spreadsheets.layout import (
    BRASILIA_TIME_ZONE,
    Column,
    Layout,
    Row,
    build_item,
    build_order_version,
    build_status_parser,
    require_integer,
)
from app.platforms.types import OrderStatus, OrderVersion

_CART_STATUS_PATTERN = re.compile(r"(?i)pacote de (\d{1,4}) produtos")
_ZONE = ZoneInfo(BRASILIA_TIME_ZONE)
_EXPORT_TIME_PATTERN = re.compile(r"suas vendas em (\d\d? de [a-z]+ de \d{4}),? as (\d\d?):(\d\d)")
_DEADLINE_DAY_PATTERN = re.compile(
    r"(?:enviar|entregar|despachar)\b[^.]*?\b(hoje|amanha|\d\d? de [a-z]+)"
    r"|^esta atrasado (\d{1,3}) dia"
)
_DEADLINE_TIME_PATTERN = re.compile(
    r"(?:antes das|ate as) ([01]?\d|2[0-3])(?:[:h]([0-5]\d))?(?!\d)"
)
_UNSHIPPED_STATUSES = (OrderStatus.READY_TO_SHIP, OrderStatus.WAITING_PICKUP)
_INHERITED_CART_FIELDS = (
    *("buyer", "document", "street", "city", "state", "postcode"),
    *("tracking_code", "carrier", "placed_at", "status_details"),
)
_STATE_PATTERN = re.compile(
    r"[a-z]{2}|acre|alagoas|amapa|amazonas|bahia|ceara|distrito federal|espirito santo|goias"
    r"|maranhao|mato grosso.*|minas gerais|para|paraiba|parana|pernambuco|piaui|rio de janeiro"
    r"|rio grande do .*|rondonia|roraima|santa catarina|sao paulo|sergipe|tocantins"
)

_parse_status = build_status_parser(
    (r"te demos o dinheiro|liberamos o (dinheiro|valor)", OrderStatus.DELIVERED),
    (r"^(devolucao|reclamacao|mediacao).* (cancelada|sem reembolso)", OrderStatus.DELIVERED),
    (r"\bcancel(ad[ao]|ou|amos)\b", OrderStatus.CANCELLED),
    (r"^devol|reembols(o (para o|ao) comprador|amos)|nao entregue", OrderStatus.RETURNED),
    # A sale counts until its claim ends in a refund.
    (r"^(reclamacao|mediacao)", OrderStatus.DELIVERED),
    (r"^(venda )?(entregue|concretizada)", OrderStatus.DELIVERED),
    (
        r"^(a caminho|em transito|envio (reagendado|atrasado))|ponto de retirada",
        OrderStatus.SHIPPED,
    ),
    (r"^(etiqueta impressa|pronto para coleta)", OrderStatus.WAITING_PICKUP),
    (
        r"^(para (enviar|entregar)|etiqueta|pront[ao] para|esta atrasado|processando no centro)",
        OrderStatus.READY_TO_SHIP,
    ),
    (r"(aguardando|esperando) (o )?pagamento|pagamento pendente", OrderStatus.PENDING_PAYMENT),
)


def _is_state(cell: Any) -> bool:
    return bool(_STATE_PATTERN.fullmatch(fold_text(str(cell))))


def _parse_export_time(title: str) -> datetime | None:
    if match := _EXPORT_TIME_PATTERN.search(fold_text(title)):
        with suppress(ValueError, KeyError):
            day = parse_date_prefix(match[1], day_first=True)[0]
            return datetime.combine(day, time(int(match[2]), int(match[3])), _ZONE).astimezone(UTC)
    return None


def _parse_deadline(row: Row) -> datetime | None:
    """Return the deadline in the status text, such as "Para enviar hoje"."""
    text = fold_text(f"{row.status}. {row.status_details or ''}")
    if not (row.exported_at and (match := _DEADLINE_DAY_PATTERN.search(text))):
        return None
    today = row.exported_at.astimezone(_ZONE).date()
    day = _parse_day(match[1], today) if match[1] else today - timedelta(days=int(match[2]))
    if day and (cutoff := _DEADLINE_TIME_PATTERN.search(text)):
        cutoff_time = time(int(cutoff[1]), int(cutoff[2] or 0))
        return datetime.combine(day, cutoff_time, _ZONE).astimezone(UTC)
    return get_day_end(day, _ZONE) if day else None


def _parse_day(text: str, today: date) -> date | None:
    """Parse a relative day, or a day and month in the year that is nearest to `today`."""
    if text in ("hoje", "amanha"):
        return today + timedelta(days=text == "amanha")
    days = []
    for year in range(today.year - 1, today.year + 2):
        with suppress(ValueError, KeyError):
            days.append(parse_date_prefix(f"{text} de {year}", day_first=True)[0])
    return min(days, key=lambda day: abs(day - today), default=None)


def _compute_seller_freight(row: Row) -> int | None:
    """Return the shipping fee less what the buyer paid. Beside a net, a blank fee is zero."""
    if row.seller_freight is None and row.net is None:
        return None
    return max((row.seller_freight or 0) - (row.freight or 0), 0)


def _build_order(rows: list[Row]) -> OrderVersion:
    row = rows[0]
    quantity, total = require_integer(row, "quantity"), _compute_total(row)
    status = _parse_status(row.status)
    row.ship_by = _parse_deadline(row) if status in _UNSHIPPED_STATUSES else None
    return build_order_version(
        PLATFORM.marketplace,
        row,
        status,
        total=total,
        items=[build_item(row, quantity, row.price or total // (quantity or 1))],
        refunded=row.refunded,
        fees=row.commission,
        seller_freight=_compute_seller_freight(row),
        net=row.net,
        seller_ships="full" not in row.carrier.lower() if row.carrier else None,
    )


def _compute_total(row: Row) -> int:
    """Fall back to price times quantity: cart orders and some cancelled ones have no total."""
    if row.total or (row.total == 0 and row.price is None):
        return row.total
    return require_integer(row, "price") * require_integer(row, "quantity")


def _unpack_carts(rows: list[Row]) -> list[Row]:
    """Remove each cart's summary row, and copy its buyer and amounts to the cart's orders."""
    cart_sizes = {
        i: int(cart[1])
        for i, row in enumerate(rows)
        if (cart := _CART_STATUS_PATTERN.match(row.status or ""))
    }
    if not cart_sizes:
        return rows
    unassigned = {
        i for i, row in enumerate(rows) if not (row.total and row.buyer) and i not in cart_sizes
    }
    members: dict[int, list[int]] = {}
    for index, size in cart_sizes.items():
        following_indexes = list(range(index + 1, index + 1 + size))
        if unassigned.issuperset(following_indexes) and _is_matching_cart(
            rows[index], [rows[i] for i in following_indexes]
        ):
            members[index] = following_indexes
            unassigned.difference_update(following_indexes)
    members |= _match_carts_by_time(
        rows, {i: n for i, n in cart_sizes.items() if i not in members}, unassigned
    )
    for index, member_indexes in members.items():
        _distribute_cart_values(rows[index], [rows[i] for i in member_indexes])
    for index in cart_sizes.keys() - members.keys():
        rows[index].error = rows[index].error or ImportErrorDetails(ImportErrorCode.INCOMPLETE_CART)
    return [row for index, row in enumerate(rows) if index not in members or row.error]


def _is_matching_cart(cart: Row, orders: list[Row]) -> bool:
    if cart.total == sum(map(_compute_line_total, orders)):
        return True
    times = [row.placed_at for row in (cart, *orders) if row.placed_at]
    return bool(times) and max(times) - min(times) <= timedelta(minutes=10)


def _compute_line_total(row: Row) -> int:
    return (row.price or 0) * (row.quantity or 0)


def _match_carts_by_time(
    rows: list[Row], cart_sizes: dict[int, int], unassigned: set[int]
) -> dict[int, list[int]]:
    """Match orders to carts by `placed_at`, for a sorted sheet. Skip ambiguous carts."""
    indexes_by_time: dict[datetime | None, list[int]] = defaultdict(list)
    for index in sorted(unassigned):
        indexes_by_time[rows[index].placed_at].append(index)
    return {
        i: member_indexes
        for i, size in cart_sizes.items()
        if len(member_indexes := indexes_by_time[rows[i].placed_at]) == size
    }


def _distribute_cart_values(cart: Row, orders: list[Row]) -> None:
    # Sorted, so that the freight and the leftover cents do not depend on the order of the rows.
    orders = sorted(orders, key=lambda row: row.order_id or "")
    if cart.error and cart.error.column != "order_id":
        for row in orders:
            row.error = row.error or ImportErrorDetails(
                ImportErrorCode.SAME_ORDER, "", str(cart.number)
            )
    totals = [_compute_line_total(row) for row in orders]
    reversed_statuses = (OrderStatus.CANCELLED, OrderStatus.RETURNED)
    active_totals = [
        0 if _parse_status(row.status) in reversed_statuses else total
        for row, total in zip(orders, totals, strict=True)
    ]
    # The refund covers cancelled and returned orders first; the remainder is allocated.
    refunds = allocate_cents(
        max((cart.refunded or 0) - sum(totals) + sum(active_totals), 0), active_totals
    )
    fees = allocate_cents(cart.commission or 0, totals)
    nets = allocate_cents(cart.net or 0, active_totals)
    for row, refund, fee, net in zip(orders, refunds, fees, nets, strict=True):
        for name in _INHERITED_CART_FIELDS:
            setattr(row, name, getattr(row, name) or getattr(cart, name))
        row.pack_id = cart.order_id
        row.refunded = row.refunded or refund
        row.commission = None if cart.commission is None else fee
        row.net = None if cart.net is None else net
    if orders:
        orders[0].freight, orders[0].seller_freight = cart.freight, cart.seller_freight


LAYOUT = Layout(
    marketplace=PLATFORM.marketplace,
    columns={
        "order_id": Column("N.º de venda", "N° de venda", "Número de venda", required=True),
        "placed_at": Column("Data da venda", "Data de venda", required=True),
        "status": Column(
            "Estado", "Status", required=True, matches_cell=lambda cell: not _is_state(cell)
        ),
        "status_details": Column("Descrição do status"),
        "quantity": Column("Unidades", required=True),
        "total": Column("Receita por produtos (BRL)", required=True),
        "commission": Column("Tarifa de venda e impostos (BRL)"),
        "freight": Column("Receita por envio (BRL)"),
        "seller_freight": Column("Tarifas de envio (BRL)"),
        "net": Column("Total (BRL)"),
        "refunded": Column("Cancelamentos e reembolsos (BRL)", changes_revenue=True),
        "sku": Column("SKU"),
        "listing_id": Column("# de anúncio"),
        "title": Column("Título do anúncio"),
        "price": Column("Preço unitário de venda do anúncio (BRL)"),
        "buyer": Column("Comprador"),
        "document": Column("CPF"),
        "street": Column("Endereço", group="Compradores"),
        "city": Column("Cidade"),
        "state": Column("Estado", matches_cell=_is_state),
        "postcode": Column("CEP"),
        "carrier": Column("Forma de entrega", group="Envios"),
        "tracking_code": Column("Número de rastreamento", group="Envios"),
    },
    build_order=_build_order,
    get_line_key=lambda row: row.order_id,
    preprocess_rows=_unpack_carts,
    parse_export_time=_parse_export_time,
    time_zone=BRASILIA_TIME_ZONE,
)
