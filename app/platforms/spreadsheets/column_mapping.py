"""User-defined layouts: builds a `Layout` from a column mapping, and suggests a mapping."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import tzinfo
from functools import partial
from itertools import islice
from typing import Any, Literal

from msgspec import Struct

from app.core.text import fold_text, to_single_line
from app.platforms.spreadsheets.cell_parsers import normalize_header, parse_text
from app.platforms.spreadsheets.errors import (
    ImportErrorCode,
    ImportErrorDetails,
    SheetPreview,
    SpreadsheetError,
)
from app.platforms.spreadsheets.files import Cells
from app.platforms.spreadsheets.layout import (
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
from app.platforms.types import Marketplace, OrderStatus, OrderVersion

_parse_status = build_status_parser(
    (
        r"^(?:pedido |venda )?(?:cancel(ad|l?ed)|estornad|reembolsad|refunded|void)",
        OrderStatus.CANCELLED,
    ),
    (r"devolvid|returned", OrderStatus.RETURNED),
    (
        r"nao pag|(aguardando|pendente de) (o )?pagamento|pagamento pendente|unpaid|not paid"
        r"|(pending|awaiting).payment",
        OrderStatus.PENDING_PAYMENT,
    ),
    (r"aguardando coleta|waiting.pickup", OrderStatus.WAITING_PICKUP),
    (
        r"(a|para) enviar|(aguardando|para) (o )?envio|nao enviad|to.ship\b|not shipped",
        OrderStatus.READY_TO_SHIP,
    ),
    (r"\b(nao|not|sera|ser|parcial\w*|partial\w*)\b", OrderStatus.UNKNOWN),
    (r"\b(entregue|concluid|finalizad|atendid|delivered|completed)", OrderStatus.DELIVERED),
    (
        r"\b(enviad|despachad|postad|a caminho|transito|shipped|transit|fulfilled)",
        OrderStatus.SHIPPED,
    ),
    (
        r"\b(pag[oa]\b|aprovad|faturad|separacao|processando|paid|processing)",
        OrderStatus.READY_TO_SHIP,
    ),
)

_PREVIEW_ROW_COUNT = 6
_MAX_EXTRA_PREVIEW_ROWS = 200
_ORDER_NOUN_PATTERN = r"(pedido|venda|order)"
# Matched in this order. Each header is assigned to at most one field.
_HEADER_PATTERNS = {
    "order_id": (
        rf"^(n|no|nr|num|numero|id|cod|codigo) (d[aeo] )?{_ORDER_NOUN_PATTERN}$",
        rf"^{_ORDER_NOUN_PATTERN}( (id|n|no|numero|number))?$",
        r"^(id|numero|number|no|n|codigo)$",
    ),
    "placed_at": (
        rf"^(data|date)( e hora)?( d[aeo])? ({_ORDER_NOUN_PATTERN}|compra|criacao|emissao)",
        r"^(data|date|dia|quando|order date|created( at)?|placed( at)?|criado em|emissao)$",
    ),
    "ship_by": (r"enviar ate|prazo de (envio|postagem)|ship by",),
    "status": (
        rf"^(order )?(status|situacao)( d[aeo] {_ORDER_NOUN_PATTERN})?$",
        r"status|situacao",
    ),
    "channel": (r"^(canal|channel|sales channel|origem|marketplace|plataforma)( d[ae] vendas?)?$",),
    "commission": (r"^(taxas?|tarifas?|comissao|fees?|commission)\b(?!.*(envio|entrega|frete))",),
    "sku": (r"\bsku\b", r"^(cod|codigo|ref|referencia)( d[eo] produto)?$"),
    "quantity": (r"^(qtde?|qty|quant|quantidade|quantity|unidades)\b", r"^line ?item quantity$"),
    "price": (r"unit", r"^(preco|(line ?item )?price)\b"),
    "refunded": (r"reembols|estorn|refund",),
    "freight": (r"^(valor d[eo] )?frete( r| brl)?$", r"^(shipping|freight)( total| cost)?$"),
    "discount": (r"desconto|discount",),
    "line_total": (r"(total|valor) d[ao] (item|linha)|(line|item) total",),
    "total": (
        r"(total|valor) d[eo]s? produtos",
        rf"^((valor|order) )?total( d[ao] {_ORDER_NOUN_PATTERN})?( r| brl)?$",
        rf"^(valor|amount|subtotal)( d[ao] {_ORDER_NOUN_PATTERN})?( r| brl)?$",
    ),
    "title": (
        r"^(nome d[eo] )?(produtos?|item|descricao|titulo|product( name| title)?|title)$",
        r"^line ?item name$",
    ),
    "email": (r"e ?mail",),
    "phone": (r"telefone|celular|whatsapp|phone",),
    "document": (r"\b(cpf|cnpj)\b",),
    "buyer": (
        r"^(nome d[oa] )?(cliente|comprador|contato|customer|buyer)( name)?$",
        r"^(nome|(billing|shipping) name)$",
    ),
    "street": (r"^(endereco|address|shipping (street|address))",),
    "city": (r"cidade|city|municipio",),
    "state": (r"^(uf|estado|state|shipping province)\b",),
    "postcode": (r"\b(cep|zip|postcode)\b",),
    "tracking_code": (r"rastre|tracking",),
    "currency": (r"^(moeda|currency)$",),
}


# Whether each row's total is that of its whole order or its own. None if the user has not said.
TotalScope = Literal["order", "row"] | None


class ColumnMapping(Struct, frozen=True, kw_only=True):
    signature: str  # from `compute_header_signature`
    marketplace: Marketplace
    columns: dict[str, str]  # a field of `Row` to its header
    status: OrderStatus = OrderStatus.UNKNOWN  # of every order, when no column gives it
    statuses: dict[str, OrderStatus] = {}  # the user's own, by `fold_text` of the cell
    total_scope: TotalScope = "order"

    def parse_status(self, text: str | None) -> OrderStatus:
        custom_status = self.statuses.get(fold_text(text or "")) if self.statuses else None
        return custom_status or _parse_status(text)


def build_header_labels(header: Cells) -> list[str]:
    """Return a unique label per column, including columns with a blank or repeated header."""
    name_counts: Counter[str] = Counter()
    names = []
    for position, cell in enumerate(header, 1):
        name = (
            to_single_line(parse_text(cell) or "", 60)
            if normalize_header(cell)
            else f"({position})"
        )
        name_counts[normalize_header(name)] += 1
        names.append(
            name
            if name_counts[normalize_header(name)] == 1
            else f"{name} ({name_counts[normalize_header(name)]})"
        )
    return names


def compute_header_signature(headers: list[str]) -> str:
    """Hash `headers`, ignoring order, case and blank columns."""
    normalized_headers = sorted(
        normalize_header(header) for header in headers if not re.fullmatch(r"\(\d+\)", header)
    )
    return hashlib.sha256("|".join(normalized_headers).encode()).hexdigest()[:32]


def build_layout(mapping: ColumnMapping, currency: str, zone: tzinfo) -> Layout:
    return Layout(
        marketplace=mapping.marketplace,
        columns={name: Column(header, required=True) for name, header in mapping.columns.items()},
        build_order=partial(_build_order, mapping, currency),
        id_pattern=re.compile(r".{1,64}"),
        sums_rows="order_id" in mapping.columns and _is_total_summed_from_rows(mapping),
        generate_order_ids=None
        if "order_id" in mapping.columns
        else partial(_generate_order_ids, zone),
    )


def _generate_order_ids(zone: tzinfo, rows: list[Row]) -> None:
    """Make each row an order, numbered by its date and its ordinal within that date.

    The import replaces the ordinal after matching the rows with stored orders.
    """
    counts: Counter[str] = Counter()
    for row in rows:
        if row.placed_at is None:
            row.error = row.error or ImportErrorDetails(ImportErrorCode.EMPTY_CELL, "placed_at")
            continue
        day = row.placed_at.astimezone(zone).date().isoformat()
        counts[day] += 1
        row.order_id = f"{day}-{counts[day]}"


def _build_order(mapping: ColumnMapping, currency: str, rows: list[Row]) -> OrderVersion:
    primary_row, mapped_columns = find_primary_row(rows), mapping.columns
    status = (
        mapping.parse_status(primary_row.status) if "status" in mapped_columns else mapping.status
    )
    get_consistent_value(rows, "currency")
    if conflicting_row := next(
        (row for row in rows if row.status and mapping.parse_status(row.status) != status),
        None,
    ):
        raise SpreadsheetError(
            ImportErrorCode.CONFLICT,
            "status",
            sheet=conflicting_row.sheet,
            row=conflicting_row.number,
        )
    total = _compute_total(rows, mapping)
    return build_order_version(
        mapping.marketplace,
        primary_row,
        status,
        total=total,
        items=[
            build_item(
                row,
                row.quantity or 1,
                _compute_unit_price(row, total if len(rows) == 1 else _get_row_total(row, mapping)),
            )
            for row in rows
            if row.title or row.sku
        ],
        refunded=get_consistent_value(rows, "refunded"),
        fees=_compute_fees(rows, mapping),
        currency=currency,
    )


def _compute_total(rows: list[Row], mapping: ColumnMapping) -> int:
    field = next((name for name in ("total", "grand_total") if name in mapping.columns), None)
    if field is None:
        return sum(_compute_line_total(row, mapping) - (row.discount or 0) for row in rows)
    if mapping.total_scope == "row":
        return sum(_get_row_total(row, mapping) for row in rows)
    if mapping.total_scope is None and _is_total_ambiguous(rows, field, mapping.columns[field]):
        raise SpreadsheetError(ImportErrorCode.AMBIGUOUS_TOTAL, field, rows[0].order_id)
    freight = get_consistent_value(rows, "freight") if field == "grand_total" else 0
    return _require_order_amount(rows, field) - (freight or 0)


def _get_row_total(row: Row, mapping: ColumnMapping) -> int:
    """Return the row's share of the order's total, or 0 if the total is not given by row."""
    if mapping.total_scope != "row":
        return 0
    if "total" in mapping.columns:
        return require_integer(row, "total")
    return require_integer(row, "grand_total") - (row.freight or 0)


def _is_total_ambiguous(rows: list[Row], field: str, header: str) -> bool:
    """Return whether several rows have a total that could be their own or the order's."""
    totals = [total for row in rows if (total := getattr(row, field))]
    if len(totals) < 2 or re.search(r"pedido|order", fold_text(header)):
        return False
    line_totals = [row.line_total or (row.price or 0) * (row.quantity or 1) for row in rows]
    if len(set(totals)) > 1 or not all(line_totals):
        return True
    # The order's total is nearer to the sum of the lines than to any one of them.
    return any(abs(totals[0] - line) <= abs(totals[0] - sum(line_totals)) for line in line_totals)


def _compute_fees(rows: list[Row], mapping: ColumnMapping) -> int | None:
    """Sum the rows' fees, unless one fee repeats beside a repeated order total."""
    fees = [row.commission for row in rows]
    return sum_known_amounts(
        fees if _is_total_summed_from_rows(mapping) or len(set(fees)) > 1 else fees[:1]
    )


def _is_total_summed_from_rows(mapping: ColumnMapping) -> bool:
    return mapping.total_scope == "row" or not {"total", "grand_total"} & mapping.columns.keys()


def _require_order_amount(rows: list[Row], field: str) -> int:
    amount: int | None = get_consistent_value(rows, field)
    return require_integer(rows[0], field) if amount is None else amount


def _compute_line_total(row: Row, mapping: ColumnMapping) -> int:
    if "line_total" in mapping.columns:
        return require_integer(row, "line_total")
    return require_integer(row, "price") * (
        require_integer(row, "quantity") if "quantity" in mapping.columns else 1
    )


def _compute_unit_price(row: Row, fallback_total: int) -> int:
    if row.price is not None:
        return row.price
    return (fallback_total if row.line_total is None else row.line_total) // (row.quantity or 1)


def suggest_columns(headers: Sequence[str]) -> dict[str, str]:
    unassigned = {
        header: " ".join(re.findall(r"[a-z0-9]+", fold_text(header))) for header in headers
    }
    suggestions = {}
    # In Shopify's layout "Name" is the order's number, and "Subtotal" is net of discounts.
    is_shopify_style = any(re.match(r"line ?item|financial status", h) for h in unassigned.values())
    preferred = {"order_id": (r"^name$",), "total": (r"^subtotal$",)} if is_shopify_style else {}
    for name, patterns in _HEADER_PATTERNS.items():
        matches = (
            header
            for pattern in (*preferred.get(name, ()), *patterns)
            for header, normalized in unassigned.items()
            if re.search(pattern, normalized)
        )
        if header := next(matches, None):
            suggestions[name] = header
            del unassigned[header]
    # If there is a freight column, an unqualified "Total" includes the freight.
    if "freight" in suggestions and re.search(
        r"\btotal(?!.*produtos)", fold_text(suggestions.get("total", ""))
    ):
        suggestions["grand_total"] = suggestions.pop("total")
    return suggestions


def build_preview(first_rows: list[Cells]) -> tuple[SheetPreview, tuple[int, int]]:
    """Return a preview from the most header-like of `first_rows`, and that row's score."""
    position = max(range(len(first_rows)), key=lambda index: _score_header(first_rows[index]))
    headers = build_header_labels(first_rows[position])
    rows = [_format_row(cells, len(headers)) for cells in first_rows[position + 1 :]]
    preview = SheetPreview(headers, rows[:_PREVIEW_ROW_COUNT], rows[_PREVIEW_ROW_COUNT:])
    return preview, _score_header(first_rows[position])


def add_related_rows(preview: SheetPreview, later_rows: Iterable[Cells]) -> None:
    """Append the `later_rows` that share an order number with the displayed rows."""
    if header := suggest_columns(preview.headers).get("order_id"):
        index = preview.headers.index(header)
        numbers = {row[index] for row in preview.rows} - {""}
        related_rows = (
            _format_row(cells, len(preview.headers))
            for cells in later_rows
            if index < len(cells) and parse_text(cells[index]) in numbers
        )
        preview.extra_rows.extend(islice(related_rows, _MAX_EXTRA_PREVIEW_ROWS))


def _format_row(cells: Cells, width: int) -> list[str]:
    return [_format_cell(cell) for cell in (cells + [""] * width)[:width]]


def _format_cell(cell: Any) -> str:
    if type(cell) is float and not cell.is_integer():
        return f"{cell:.2f}"  # as text, `1.234` would be read as thousands
    return to_single_line(parse_text(cell) or "", 64)


def _score_header(cells: Cells) -> tuple[int, int]:
    text_cells = [cell for cell in cells if type(cell) is str and cell.strip()[:1].isalpha()]
    return len(suggest_columns(text_cells)), len(text_cells)
