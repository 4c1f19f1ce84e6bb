"""Parsing of the Amazon, Magalu, TikTok Shop and WooCommerce exports. The sales are invented."""

from datetime import timedelta

import pytest
from msgspec.structs import replace

from app.platforms.spreadsheets.cell_parsers import parse_personal_data
from app.platforms.spreadsheets.column_mapping import ColumnMapping, compute_header_signature
from app.platforms.types import Marketplace
from tests.orders.imports.factories import get_only_order, get_orders_by_number, parse_file
from tests.orders.test_file_merge import merge_one
from tests.support.orders import NOON

AMAZON = """\
amazon-order-id|purchase-date|order-status|item-status|sku|quantity|item-price|item-promotion-discount|shipping-price
701-1|2026-03-20T11:07:00+00:00|Shipped|Shipped|A|2|79.80|5.00|10.00
701-1|2026-03-20T11:07:00+00:00|Shipped|Shipped|B|1|20.00||4.00
701-1|2026-03-20T11:07:00+00:00|Shipped|Cancelled|C|1|99.00||
701-2|2026-03-20T12:00:00+00:00|Cancelled|Cancelled|A|0|||
""".replace("|", "\t")
MAGALU = """\
Data do Pacote,Número do pedido,Número do pacote,\
Status pacote no momento que o relatório foi solicitado,Frete total do pacote,\
Valor total do Pacote,Entregue em
20/03/2026 08:07:00,LU-1,LU-1-1,Pedido despachado,R$ 10.0,R$ 29.9,Não se aplica
20/03/2026 08:07:00,LU-1,LU-1-2,Pedido cancelado,R$ 0.0,R$ 5.5,Não se aplica
"""
TIKTOK_SHOP = """\
Order ID;Order Status;Seller SKU;Quantity;SKU Platform Discount;SKU Subtotal After Discount;\
Order Refund Amount;Created Time
Platform unique order ID.;Current order status.;Seller SKU code.;Units sold.;;;;When it was placed.
580000000000000001;Concluído;A;2;BRL 4,00;BRL 35,91;BRL 10,00;03/20/2026 8:07:00 AM\t
580000000000000001;Concluído;B;1;BRL 0,00;BRL 10,00;BRL 10,00;03/20/2026 8:07:00 AM\t
"""
WOOCOMMERCE = """\
Date,Order #,Status,Customer,Customer type,Net Sales
2026-03-22 10:00:00,12,processing,Ana Exemplo,,-20
2026-03-20 08:07:00,12,processing,Ana Exemplo,new,159.5
"""


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (AMAZON, ("amazon", "shipped", 9480, None, 1400)),
        (MAGALU, ("magalu", "shipped", 2540, 550, 1000)),
        (TIKTOK_SHOP, ("tiktokshop", "delivered", 4991, 1000, None)),
        (WOOCOMMERCE, ("woocommerce", "ready_to_ship", 15_950, 2000, None)),
    ],
    ids=["amazon", "magalu", "tiktokshop", "woocommerce"],
)
def test_export_is_read_without_a_mapping(text, expected):
    order = next(iter(get_orders_by_number(parse_file(text.encode())).values()))
    amounts = order.total_cents, order.refunded_cents, order.freight_cents
    assert (order.marketplace, order.status, *amounts) == expected
    assert order.placed_at.isoformat() == "2026-03-20T11:07:00+00:00"


def test_saved_mapping_outranks_a_built_in_layout():
    header, _, sale = WOOCOMMERCE.splitlines()
    mapping = ColumnMapping(
        signature=compute_header_signature(header.split(",")),
        marketplace=Marketplace.OTHER,
        columns={"order_id": "Order #", "placed_at": "Date", "total": "Net Sales"},
    )
    result = parse_file(f"{header}\n{sale}".encode(), mappings=(mapping,), store_id=None)
    assert get_only_order(result).marketplace == "other"


def test_emphasized_name_is_not_taken_for_a_masked_one():
    cells = ("*Ana Exemplo*", "**Ana Exemplo**", "A****a", "***.456.789-**")
    assert list(map(parse_personal_data, cells)) == ["Ana Exemplo", "Ana Exemplo", None, None]


@pytest.mark.parametrize(
    "amounts",
    [("R$ -4.0,R$ -1.0,R$ 20.4",) * 2, ("R$ -3.0,R$ -0.5,R$ 16.4", "R$ -1.0,R$ -0.5,R$ 4.0")],
    ids=["per_order", "per_row"],
)
@pytest.mark.parametrize("details_hour", [-1, 1])
def test_magalus_two_files_are_joined_whichever_is_newer(amounts, details_hour):
    details = (
        "Data do Pedido,Número do pedido,Codigo SKU seller,Título do produto,Quantidade de itens,"
        "Valor Total do Item,Serviços do marketplace (1+2+3),Tarifa fixa,"
        "Valor líquido estimado a receber (****)\n"
        f"20/03/2026 08:07:00,LU-1,A,Vela,1,R$ 19.9,{amounts[0]}\n"
        f"20/03/2026 08:07:00,LU-1,B,Fita,1,R$ 5.5,{amounts[1]}\n"
    )
    order = merge_one(
        *(
            replace(
                get_only_order(parse_file(text.encode())),
                as_of=NOON + timedelta(hours=hour),
                import_id=import_id,
            )
            for import_id, (text, hour) in enumerate([(MAGALU, 0), (details, details_hour)], 1)
        )
    )
    assert (order.status, order.total_cents, order.refunded_cents) == ("shipped", 2540, 550)
    assert (order.fees_cents, order.net_cents, order.net_estimated) == (500, 2040 - 550, True)
    assert [item.sku for item in order.items] == ["A", "B"]
