"""Normalizes and formats the names of payment methods."""

import re
from collections.abc import Iterable, Mapping

from babel.lists import format_list
from flask_babel import lazy_gettext as _l

from app.core.i18n import get_language

# Gateways are grouped by method, so that changing gateway is not reported as a loss.
_METHOD_PATTERNS = {
    "pix": re.compile(r"pix(?!el)"),
    "boleto": re.compile(r"boleto|ticket|billet|bank.?slip"),
    "debit": re.compile(r"d[eé]bit"),
    "card": re.compile(r"card\b|cr[eé]dit(?!s)|cart[aã]o|[-_]cc\b|^stripe$|mercado-pago-custom"),
    "paypal": re.compile(r"paypal|^ppcp"),
}
STANDARD_METHODS = frozenset(_METHOD_PATTERNS)
_METHOD_LABELS = {
    "pix": "Pix",
    "paypal": "PayPal",
    "boleto": _l("boleto"),
    "debit": _l("debit card"),
    "card": _l("credit card"),
    "bacs": _l("bank transfer"),
    "cod": _l("cash on delivery"),
    "cheque": _l("cheque"),
    "woo-mercado-pago-basic": "Mercado Pago",
}


def list_payment_names(payments: Mapping[str, str]) -> list[str]:
    """Return the titles that shoppers see. A gateway with no title gets its method's name."""
    names = (normalize_method(id_) if title == id_ else title for id_, title in payments.items())
    return list(dict.fromkeys(names))


def format_payment_methods(methods: Iterable[str]) -> str:
    return format_list(
        [str(_METHOD_LABELS.get(method, method)) for method in methods], locale=get_language()
    )


def normalize_method(name: str) -> str:
    if re.fullmatch(r"[A-Z][a-z]+card", name):  # a brand, such as Mastercard
        return name
    return next(
        (method for method, pattern in _METHOD_PATTERNS.items() if pattern.search(name.lower())),
        name,
    )
