"""Maps Bling's channels to marketplaces and its statuses to `OrderStatus`, for API and export."""

import re
from typing import NamedTuple

from msgspec.structs import replace

from app.core.text import fold_text
from app.platforms.spreadsheets.layout import build_status_parser
from app.platforms.types import STORE_PLATFORMS, Marketplace, OrderStatus, OrderVersion

DRAFT_STATUS_NAME = "Em digitação"
STANDARD_STATUS_NAMES = {
    6: "Em aberto",
    9: "Atendido",
    12: "Cancelado",
    15: "Em andamento",
    18: "Venda agenciada",
    21: DRAFT_STATUS_NAME,
    24: "Verificado",
}
_NO_CHANNEL_NAME = "Bling"

# Whole names only: a custom "Cancelamento solicitado" or "Não entregue" stays unknown.
parse_status = build_status_parser(
    (r"^(em aberto|em andamento|verificado)$", OrderStatus.READY_TO_SHIP),
    (r"^(atendido|enviado)$", OrderStatus.SHIPPED),
    (r"^cancelado$", OrderStatus.CANCELLED),
    (r"^aguardando pagamento$", OrderStatus.PENDING_PAYMENT),
    (r"^entregue$", OrderStatus.DELIVERED),
    (r"^devolvido$", OrderStatus.RETURNED),
)


class _MarketplaceRule(NamedTuple):
    channel_types: tuple[str, ...]  # values of `tipo`, in lowercase
    name_pattern: str  # searched in a channel's folded name
    number_pattern: str


_MARKETPLACE_RULES = {
    "mercadolivre": _MarketplaceRule(
        ("mercadolivre",), r"mercado ?livre|\bml\b|\bmeli\b", r"2\d{15}"
    ),
    "shopee": _MarketplaceRule(("shopee",), "shopee", r"\d{6}[0-9A-Z]{8,9}"),
    "shein": _MarketplaceRule(("shein",), "shein", r"GS[0-9A-Z]{8,}"),
    "amazon": _MarketplaceRule(("amazon", "amazonfulfillment"), "amazon", r"\d{3}-\d{7}-\d{7}"),
    "magalu": _MarketplaceRule(
        ("magalu", "integracommerce"), "magalu|magazine ?luiza|integracommerce", r"(LU-)?\d{16}"
    ),
    "tiktokshop": _MarketplaceRule(("tiktok", "tiktokshop"), "tik ?tok", r"\d{18}"),
}


def find_marketplace_by_type(channel_type: str) -> Marketplace | None:
    rules = _MARKETPLACE_RULES.items()
    names = (name for name, rule in rules if channel_type.lower() in rule.channel_types)
    return next(map(Marketplace, names), None)


def find_marketplace_by_name(channel_name: str, channel_number: str) -> Marketplace | None:
    """The user chooses a channel's name, so the order number's format must agree with it."""
    names = (
        name
        for name, rule in _MARKETPLACE_RULES.items()
        if re.fullmatch(rule.number_pattern, channel_number)
        and re.search(rule.name_pattern, fold_text(channel_name))
    )
    return next(map(Marketplace, names), None)


def find_store_platform(channel_type_or_name: str) -> Marketplace | None:
    text = fold_text(channel_type_or_name)
    return min((platform for platform in STORE_PLATFORMS if platform in text), default=None)


def assign_identity(
    version: OrderVersion,
    bling_id: str,
    marketplace: Marketplace | None,
    channel_number: str | None,
) -> OrderVersion:
    """Return `version`, which has Bling's own number, as a relayed order.

    It is an order of `marketplace` only if that marketplace's number, `channel_number`, is known.
    """
    version = replace(version, relayed=True, channel=version.channel or _NO_CHANNEL_NAME)
    relay_id = f"bling-{bling_id}"
    if not (marketplace and channel_number):
        return replace(
            version, aliases=(relay_id, channel_number) if channel_number else (relay_id,)
        )
    aliases = [relay_id]
    if marketplace == "magalu":  # its numbers are written with and without the prefix
        digits = channel_number.removeprefix("LU-")
        aliases.append(f"LU-{digits}" if digits == channel_number else digits)
    return replace(
        version,
        marketplace=marketplace,
        original_order_id=channel_number,
        aliases=tuple(aliases),
        source=None,
    )
