"""Converts a Bling sales order, with its channel and status definitions, to an `OrderVersion`."""

from datetime import datetime
from decimal import Decimal
from zoneinfo import ZoneInfo

from app.core.money import to_cents
from app.platforms.adapter_helpers import join_unmasked, sum_cents, to_optional_str
from app.platforms.base import Json
from app.platforms.bling import classification
from app.platforms.bling.classification import STANDARD_STATUS_NAMES, parse_status
from app.platforms.spreadsheets.layout import BRASILIA_TIME_ZONE
from app.platforms.types import (
    Address,
    Buyer,
    Item,
    Marketplace,
    OrderStatus,
    OrderVersion,
    Shipment,
)


def get_id(order: Json, name: str) -> int:
    """Return the id of the object that `order[name]` refers to. Bling's id for none is 0."""
    return int((order.get(name) or {}).get("id") or 0)


def parse_order(payload: Json) -> OrderVersion | None:
    order, channel = payload["order"], payload["channel"] or {}
    status, status_name = _parse_status(get_id(order, "situacao"), payload["status"] or {})
    if status_name == classification.DRAFT_STATUS_NAME:
        return None
    channel_id, transport = get_id(order, "loja"), order.get("transporte") or {}
    contact, charges = order.get("contato") or {}, order.get("taxas") or {}
    # Bling reports zero for a charge that it does not know.
    fees_cents = sum_cents(charges, "taxaComissao") or None
    version = OrderVersion(
        marketplace=Marketplace.OTHER,
        source=f"{Marketplace.OTHER}:channel-bling-{channel_id or payload['company_id']}",
        channel=to_optional_str(channel.get("descricao"))
        or (f"Bling {channel_id}" if channel_id else None),
        channel_platform=classification.find_store_platform(channel.get("tipo") or ""),
        original_order_id=str(order["numero"]),
        status=status,
        original_status=status_name,
        occurred_at=datetime.fromisoformat(payload["fetched_at"]),
        placed_at=datetime.fromisoformat(order["data"]).replace(
            tzinfo=ZoneInfo(BRASILIA_TIME_ZONE)
        ),
        total_cents=_compute_total_cents(order),
        currency="BRL",
        fees_cents=fees_cents,
        seller_freight_cents=sum_cents(charges, "custoFrete") or None,
        net_estimated=fees_cents is not None,
        freight_cents=sum_cents(transport, "frete") if "frete" in transport else None,
        items=tuple(map(_parse_item, order["itens"])) or None,
        buyer=Buyer(
            name=join_unmasked(contact.get("nome")),
            document=join_unmasked(contact.get("numeroDocumento")),
        ),
        address=_parse_address(transport.get("etiqueta") or {}),
        shipment=_parse_shipment(transport),
    )
    marketplace = classification.find_marketplace_by_type(channel.get("tipo") or "")
    return classification.assign_identity(
        version, str(order["id"]), marketplace, to_optional_str(order.get("numeroLoja"))
    )


def _parse_status(status_id: int, custom_status: Json) -> tuple[OrderStatus, str]:
    """Return the status and its name in Bling.

    A custom status inherits only a cancellation. Its other parents say nothing of payment or
    returns: "Aguardando boleto" inherits from "Em aberto", and "Extraviado" from "Atendido".
    """
    name = STANDARD_STATUS_NAMES.get(status_id) or custom_status.get("nome") or str(status_id)
    status = parse_status(name)
    parent_status = parse_status(STANDARD_STATUS_NAMES.get(custom_status.get("idHerdado", 0)))
    if status is OrderStatus.UNKNOWN and parent_status is OrderStatus.CANCELLED:
        return parent_status, name
    return status, name


def _compute_total_cents(order: Json) -> int:
    goods_cents = sum(map(_compute_line_cents, order["itens"]))
    discount = order.get("desconto") or {}
    discount_reais = Decimal(str(discount.get("valor") or 0))
    if discount.get("unidade") == "PERCENTUAL":
        discount_reais *= Decimal(goods_cents) / 10_000
    return max(goods_cents - to_cents(discount_reais), 0)


def _compute_line_cents(line: Json) -> int:
    """`valor` is already net of the line's percentage discount, and may have many decimals."""
    return to_cents(Decimal(str(line["valor"])) * Decimal(str(line["quantidade"])))


def _parse_item(line: Json) -> Item:
    """A fractional quantity, such as 1.5 kg, becomes one unit at the line's total."""
    is_whole = float(line["quantidade"]).is_integer()
    return Item(
        title=line["descricao"],
        quantity=int(line["quantidade"]) if is_whole else 1,
        unit_price_cents=to_cents(line["valor"]) if is_whole else _compute_line_cents(line),
        sku=to_optional_str(line.get("codigo")),
    )


def _parse_address(label: Json) -> Address:
    return Address(
        street=join_unmasked(
            *map(label.get, ("endereco", "numero", "complemento")), separator=", "
        ),
        district=join_unmasked(label.get("bairro")),
        city=join_unmasked(label.get("municipio")),
        state=join_unmasked(label.get("uf")),
        postcode=join_unmasked(label.get("cep")),
    )


def _parse_shipment(transport: Json) -> Shipment:
    volume: Json = next(iter(transport.get("volumes") or ()), {})
    return Shipment(
        tracking_code=to_optional_str(volume.get("codigoRastreamento")),
        carrier=to_optional_str((transport.get("contato") or {}).get("nome")),
    )
