"""Generates synthetic sales and writes them in each platform's export format.

The files reproduce the real exports' title rows, repeated headers and unused columns. Amounts are
in cents.
"""

import csv
import io
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial
from itertools import count
from zoneinfo import ZoneInfo

from babel.dates import format_datetime
from xlsxwriter import Workbook

_FIRST_NAMES = ("Ana", "João", "Conceição", "Luís", "Marília", "Otávio", "Inês", "Caio", "Débora")
_SURNAMES = ("Exemplo", "Fictício", "Inventado", "Modelo", "Simulação")
_LOCATIONS = (
    ("São Paulo", "São Paulo", "01310100"),
    ("Belém", "Pará", "66010000"),
    ("Florianópolis", "Santa Catarina", "88010000"),
    ("Goiânia", "Goiás", "74003010"),
)
_PRODUCTS = (
    ("CAN-01", "Caneca de cerâmica", 3990),
    ("VEL-02", "Vela de maracujá", 2450),
    ("TAP-03", "Tapete de algodão, 2 m", 129_900),
    ("CES-04", 'Cesto de palha 12"', 8799),
    ("JOG-05", "Jogo de pratos", 21_000),
)
_STATUS_WEIGHTS = {"delivered": 12, "shipped": 3, "ready_to_ship": 3, "cancelled": 1, "returned": 1}

Rows = Iterator[Sequence[object]]
_MERCADOLIVRE_GROUPS = {
    "Vendas": "N.º de venda;Data da venda;Estado;Descrição do status;Pacote de diversos produtos;"
    "Pertence a um kit;Unidades;Receita por produtos (BRL);Tarifa de venda e impostos (BRL);"
    "Receita por envio (BRL);Tarifas de envio (BRL);Cancelamentos e reembolsos (BRL);Total (BRL)",
    "Anúncios": "SKU;# de anúncio;Título do anúncio;Variação;"
    "Preço unitário de venda do anúncio (BRL)",
    "Faturamento ao comprador": "NF-e em anexo;Tipo e número do documento;Endereço",
    "Compradores": "Comprador;CPF;Endereço;Cidade;Estado;CEP",
    "Envios": "Forma de entrega;Data a caminho;Data de entrega;Número de rastreamento",
    "Devoluções": "Unidades;Forma de entrega;Data a caminho;Data de entrega;Número de rastreamento",
    "Reclamações": "Unidades;Reclamação aberta;Em mediação",
}
_SHOPEE_HEADERS = (
    "ID do pedido;Status do pedido;Cancelar Motivo;Status da Devolução / Reembolso;"
    "Número de rastreamento;Opção de envio;Data prevista de envio;Tempo de Envio;"
    "Data de criação do pedido;Hora do pagamento do pedido;Nº de referência do SKU principal;"
    "Nome do Produto;Número de referência SKU;Nome da variação;Preço original;Preço acordado;"
    "Quantidade;Returned quantity;Subtotal do produto;Desconto do vendedor;Desconto do vendedor;"
    "Cupom do vendedor;Desconto da Leve Mais por Menos do vendedor;"
    "Valor Total;Taxa de envio pagas pelo comprador;Taxa de transação;"
    "Taxa de comissão;Taxa de serviço;Total global;Valor estimado do frete;"
    "Nome de usuário (comprador);Nome do destinatário;Telefone;Endereço de entrega;Cidade;Bairro;"
    "Cidade;UF;País;CEP;Hora completa do pedido"
)
_SHEIN_HEADERS = (
    "Número do pedido;Status do pedido;Modo de envio;Nome do produto;SKU do vendedor;SKC;"
    "ID do item;Status do produto;Data e hora de criação do pedido;Prazo final de coleta;"
    "Preço do produto;Valor do cupom;Desconto de campanha da loja;Comissão;"
    "Taxa de intermediação de frete;Receita estimada de mercadorias;Província"
)
# Mercado Livre's, Shopee's and Shein's label for each status.
_MARKETPLACE_STATUS_LABELS = {
    "pending_payment": ("Aguardando pagamento", "Não pago", ""),
    "ready_to_ship": ("Etiqueta pronta para imprimir", "A Enviar", "Para ser enviado"),
    "waiting_pickup": ("Pronto para coleta", "A Enviar", "Para ser coletado por SHEIN"),
    "shipped": ("A caminho", "Enviado", "Enviado"),
    "delivered": ("Entregue", "Concluído", "Entregue"),
    "cancelled": ("Cancelada pelo comprador", "Cancelado", "Cancelado"),
    "returned": ("Devolução finalizada", "Concluído", "Reembolsado por cliente"),
}
_NUVEMSHOP_HEADERS = (
    "Número do Pedido;E-mail;Data;Status do Pedido;Status do Pagamento;Status do Envio;Moeda;"
    "Subtotal;Desconto;Valor do Frete;Total;Nome do comprador;Cidade;Estado;Código postal;"
    "Código de rastreio do envio;Nome do Produto;Valor do Produto;Quantidade Comprada;SKU"
)
_SHOPIFY_HEADERS = (
    "Name;Email;Financial Status;Paid at;Fulfillment Status;Currency;Subtotal;Shipping;Taxes;"
    "Total;Discount Amount;Created at;Lineitem quantity;Lineitem name;Lineitem price;"
    "Lineitem sku;Billing Name;Shipping City;Shipping Zip;Cancelled at;Refunded Amount"
)
_NUVEMSHOP_STATUS_LABELS = {
    "pending_payment": ("Aberto", "Pendente", "Não está embalado"),
    "ready_to_ship": ("Aberto", "Confirmado", "Não está embalado"),
    "shipped": ("Aberto", "Confirmado", "Enviado"),
    "delivered": ("Arquivado", "Confirmado", "Entregue"),
    "cancelled": ("Cancelado", "Vencido", "Não está embalado"),
    "returned": ("Arquivado", "Estornado", "Entregue"),
}
_SHOPIFY_STATUS_LABELS = {
    "pending_payment": ("pending", "unfulfilled"),
    "ready_to_ship": ("paid", "unfulfilled"),
    "shipped": ("paid", "fulfilled"),
    "delivered": ("paid", "fulfilled"),
    "cancelled": ("voided", "unfulfilled"),
    "returned": ("refunded", "fulfilled"),
}
_CUSTOM_STATUS_LABELS = {"delivered": "Entregue", "shipped": "Enviado", "ready_to_ship": "Pago"}
_EMAIL = "cliente@example.com"


@dataclass(frozen=True)
class Line:
    sku: str
    title: str
    quantity: int
    price: int  # per unit
    coupon: int = 0  # seller-funded discount per unit
    promotion: int = 0  # seller-funded discount per unit
    refunded_units: int = 0
    number: str = ""  # for platforms that make each cart line a separate order


@dataclass(frozen=True)
class Sale:
    number: str
    placed_at: datetime
    status: str
    lines: tuple[Line, ...]
    voucher: int = 0  # seller-funded discount on the whole order
    freight: int = 0
    buyer: str = "Ana Exemplo"
    location: tuple[str, str, str] = _LOCATIONS[0]

    @property
    def local_time(self) -> datetime:
        return self.placed_at.astimezone(ZoneInfo("America/Sao_Paulo"))

    @property
    def subtotal(self) -> int:
        return sum((x.price - x.coupon - x.promotion) * x.quantity for x in self.lines)

    @property
    def refunded(self) -> int:
        return sum((x.price - x.coupon - x.promotion) * x.refunded_units for x in self.lines)


def generate_sales(platform: str, count: int, until: datetime, seed: int = 0) -> Iterator[Sale]:
    """Yield `count` sales over the 60 days before `until`, limited to what `platform` exports."""
    rng = random.Random(f"{platform} {seed}")
    for serial in range(count):
        age = timedelta(minutes=(count - serial) * 86_400 // count)
        products = rng.sample(_PRODUCTS, rng.choices((1, 2, 3), (14, 4, 1))[0])
        yield Sale(
            number=_build_order_number(platform, serial, 0),
            placed_at=(until - age).replace(second=0, microsecond=0),
            status=rng.choices(list(_STATUS_WEIGHTS), list(_STATUS_WEIGHTS.values()))[0],
            lines=tuple(
                _generate_line(
                    platform, rng, product, _build_order_number(platform, serial, position)
                )
                for position, product in enumerate(products, 1)
            ),
            voucher=0 if platform in ("mercadolivre", "shein") else rng.choice((0, 0, 500)),
            freight=rng.choice((0, 1590, 2270)),
            buyer=f"{rng.choice(_FIRST_NAMES)} {rng.choice(_SURNAMES)}",
            location=rng.choice(_LOCATIONS),
        )


def _generate_line(
    platform: str, rng: random.Random, product: tuple[str, str, int], number: str
) -> Line:
    sku, title, price = product
    quantity = rng.choices((1, 2, 3), (12, 3, 1))[0]
    shein = platform == "shein"
    return Line(
        sku,
        title,
        quantity,
        price + rng.randrange(20) * 5,
        coupon=rng.choice((0, 150)) if shein else 0,
        promotion=rng.choice((0, 333)) if shein else 0,
        refunded_units=int(platform != "nuvemshop" and quantity > 1 and rng.random() < 0.2),
        number=number,
    )


def _build_order_number(platform: str, serial: int, position: int) -> str:
    return {
        "mercadolivre": str(2_000_099_000_000_002 + serial * 8 + position * 2),
        "shopee": f"260101XM{serial:06}",
        "shein": f"GSHEX{serial:09}",
        "shopify": f"#{90_001 + serial}",
    }.get(platform, str(90_001 + serial))


def format_reais(cents: int) -> str:
    return f"{cents // 100}.{cents % 100:02}"


def build_mercadolivre_rows(sales: Iterable[Sale]) -> Rows:
    groups = {name: headers.split(";") for name, headers in _MERCADOLIVRE_GROUPS.items()}
    yield from (["Vendas"], ["Exemplo com vendas inventadas."], [], ["Status das suas vendas"])
    yield [
        cell
        for name, group_headers in groups.items()
        for cell in [name] + [""] * (len(group_headers) - 1)
    ]
    yield [header for group_headers in groups.values() for header in group_headers]
    for sale in sales:
        if len(sale.lines) == 1:
            yield _build_mercadolivre_row(sale, sale.lines[0], with_money=True)
        else:
            yield _build_mercadolivre_row(sale, None, with_money=True)
            yield from (
                _build_mercadolivre_row(sale, line, with_money=False) for line in sale.lines
            )


def _build_mercadolivre_row(sale: Sale, line: Line | None, with_money: bool) -> list[object]:
    when = format_datetime(sale.local_time, "d 'de' MMMM 'de' y HH:mm 'hs.'", locale="pt_BR")
    fee, is_voided = sale.subtotal * 14 // 100, sale.status in ("cancelled", "returned")
    refund = sale.subtotal if is_voided else sale.refunded
    money = [
        sale.subtotal,
        -fee,
        sale.freight,
        -sale.freight,
        -refund,
        sale.subtotal - fee - refund,
    ]
    street = "Rua Inventada 100"
    buyer = ["Não emitida", " ", street, sale.buyer, " ", street, *sale.location]
    shipping = ["Mercado Envios", "5 de março | 08:07", " ", f"EX{sale.number[-9:]}BR"]
    return [
        line.number if line and not with_money else sale.number,
        when,
        _MARKETPLACE_STATUS_LABELS[sale.status][0]
        if line
        else f"Pacote de {len(sale.lines)} produtos",
        *(" ", "Sim" if len(sale.lines) > 1 else "Não", "Não", line.quantity if line else ""),
        *(cents / 100 if with_money and cents else "" for cents in money),
        *((line.sku, "MLB900000001", line.title, " ", line.price / 100) if line else [" "] * 5),
        *(buyer + shipping if with_money else [" "] * 13),
        *("", " ", " ", " ", " ", "", "Não", "Não"),
    ]


def build_shopee_rows(sales: Iterable[Sale]) -> Rows:
    yield _SHOPEE_HEADERS.split(";")
    for sale in sales:
        when = f"{sale.local_time:%Y-%m-%d %H:%M}"
        deadline = f"{sale.local_time + timedelta(days=2):%Y-%m-%d %H:%M}"
        is_voided = sale.status in ("cancelled", "returned")
        paid = 0 if is_voided else sale.subtotal - sale.voucher + sale.freight
        fees = (0, sale.subtotal * 14 // 100, sale.subtotal * 6 // 100)
        bundle = sum(line.promotion * line.quantity for line in sale.lines)
        city, state, postcode = sale.location
        for line in sale.lines:
            returned = line.quantity if sale.status == "returned" else line.refunded_units
            yield [
                *(sale.number, _MARKETPLACE_STATUS_LABELS[sale.status][1], ""),
                "Solicitação aprovada" if returned else "",
                *(f"BR{sale.number}", "Shopee Xpress", deadline, "", when),
                "-" if sale.status == "pending_payment" else when,
                *(
                    "",
                    line.title,
                    line.sku,
                    "",
                    format_reais(line.price + 1000),
                    format_reais(line.price),
                ),
                *(str(line.quantity), str(returned), format_reais(line.price * line.quantity)),
                *map(format_reais, (1000, 1000, sale.voucher, bundle if line.promotion else 0)),
                *map(format_reais, (paid, sale.freight, *fees, paid, 1590)),
                *("exemplo123", sale.buyer, "******00", "Rua Inventada, 100", "", "Centro"),
                *(city, state, "BR", postcode, ""),
            ]


def build_shein_rows(sales: Iterable[Sale]) -> Rows:
    yield ["Informações básicas (exemplo inventado)", "", "", "Informações do produto"]
    yield _SHEIN_HEADERS.split(";")
    unit_ids = count(7_100_000_000_000_000_001)
    for sale in sales:
        status = _MARKETPLACE_STATUS_LABELS[sale.status][2]
        when, deadline = (
            format_datetime(sale.local_time + timedelta(days), "dd MMMM y HH:mm", locale="pt_BR")
            for days in (0, 2)
        )
        for line in sale.lines:
            sold_for = line.price - line.coupon - line.promotion
            money = (line.price, line.coupon, line.promotion, sold_for // 6, 400)
            for unit in range(line.quantity):
                yield [
                    *(sale.number, status, "Logística SHEIN", line.title, line.sku, "sx0001"),
                    str(next(unit_ids)),
                    "Reembolsado" if unit < line.refunded_units else status,
                    *(when, deadline, *(cents / 100 for cents in money), "", sale.location[1]),
                ]


def build_nuvemshop_rows(sales: Iterable[Sale]) -> Rows:
    yield _NUVEMSHOP_HEADERS.split(";")
    for sale in sales:
        money = (
            sale.subtotal,
            sale.voucher,
            sale.freight,
            sale.subtotal - sale.voucher + sale.freight,
        )
        order = [
            f"{sale.local_time:%d/%m/%Y %H:%M:%S}",
            *(*_NUVEMSHOP_STATUS_LABELS[sale.status], "BRL", *map(format_reais, money)),
            *(sale.buyer, *sale.location, f'="EX{sale.number}BR"'),
        ]
        for line in sale.lines:
            yield [
                sale.number,
                _EMAIL,
                *order,
                line.title,
                format_reais(line.price),
                line.quantity,
                line.sku,
            ]
            order = [""] * len(order)


def build_shopify_rows(sales: Iterable[Sale]) -> Rows:
    yield _SHOPIFY_HEADERS.split(";")
    for sale in sales:
        when = f"{sale.local_time:%Y-%m-%d %H:%M:%S %z}"
        payment, fulfilment = _SHOPIFY_STATUS_LABELS[sale.status]
        net = sale.subtotal - sale.voucher
        money = map(format_reais, (net, sale.freight, 0, net + sale.freight, sale.voucher))
        refund = net + sale.freight if sale.status == "returned" else sale.refunded
        if refund and payment == "paid":
            payment = "partially_refunded"
        start = [payment, "" if payment == "pending" else when, fulfilment, "BRL", *money]
        cancelled = when if sale.status == "cancelled" else ""
        end = [
            sale.buyer,
            sale.location[0],
            f"'{sale.location[2]}",
            cancelled,
            format_reais(refund),
        ]
        for line in sale.lines:
            item = (line.quantity, line.title, format_reais(line.price), line.sku)
            yield [sale.number, _EMAIL, *start, when, *item, *end]
            start, end = [""] * len(start), [""] * len(end)


def build_custom_rows(sales: Iterable[Sale]) -> Rows:
    """Yield the rows of a manually maintained spreadsheet."""
    yield ["Vendas pelo WhatsApp (exemplo inventado)"]
    yield ["Pedido", "Data", "Cliente", "Produto", "Qtde", "Preço unitário", "Total", "Situação"]
    for sale in sales:
        for line in sale.lines:
            amounts = (line.price, sale.subtotal - sale.voucher)
            yield [
                *(sale.number, f"{sale.local_time:%d/%m/%Y %H:%M}", sale.buyer, line.title),
                *(
                    line.quantity,
                    *(f"R$ {format_reais(cents).replace('.', ',')}" for cents in amounts),
                ),
                _CUSTOM_STATUS_LABELS.get(sale.status, "Cancelado"),
            ]


def as_xlsx(rows: Iterable[Sequence[object]]) -> bytes:
    file = io.BytesIO()
    options = {"strings_to_formulas": False, "default_date_format": "dd/mm/yyyy hh:mm"}
    with Workbook(file, options) as book:
        sheet = book.add_worksheet()
        for number, cells in enumerate(rows):
            sheet.write_row(number, 0, cells)
    return file.getvalue()


def as_csv(
    rows: Iterable[Sequence[object]], separator: str = ",", encoding: str = "utf-8"
) -> bytes:
    file = io.StringIO()
    csv.writer(file, delimiter=separator).writerows(rows)
    return file.getvalue().encode(encoding)


@dataclass(frozen=True)
class ExportFormat:
    file_name: str
    build_rows: Callable[[Iterable[Sale]], Rows]
    serialize_rows: Callable[[Iterable[Sequence[object]]], bytes]

    def render_file(self, sales: Iterable[Sale]) -> bytes:
        return self.serialize_rows(self.build_rows(sales))


_as_brazilian_csv = partial(as_csv, separator=";", encoding="cp1252")

EXPORT_FORMATS = {
    "mercadolivre": ExportFormat("Vendas_BR_exemplo.xlsx", build_mercadolivre_rows, as_xlsx),
    "shopee": ExportFormat("Order.all.exemplo.xlsx", build_shopee_rows, as_xlsx),
    "shein": ExportFormat("Shein_pedidos_exemplo.xlsx", build_shein_rows, as_xlsx),
    "nuvemshop": ExportFormat(
        "Nuvemshop_vendas_exemplo.csv", build_nuvemshop_rows, _as_brazilian_csv
    ),
    "shopify": ExportFormat("orders_export_exemplo.csv", build_shopify_rows, as_csv),
    "other": ExportFormat("Minha_planilha_exemplo.csv", build_custom_rows, _as_brazilian_csv),
}
