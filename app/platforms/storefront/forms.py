"""Reads and submits a product's buy form as a browser would."""

from collections.abc import Mapping

from selectolax.lexbor import LexborNode

from app.core.http.probe_types import ProbeCoroutine, ProbeResponse
from app.platforms.storefront.base import (
    CartVisit,
    CheckoutStep,
    StorefrontError,
    StorefrontErrorCode,
)
from app.platforms.storefront.client import submit_form

MAX_FIELDS = 100

_SKIPPED_INPUT_TYPES = frozenset({"submit", "button", "image", "reset", "file"})


def submit_buy_form(
    visit: CartVisit,
    selector: str,
    quantity_field: str,
    extra_fields: Mapping[str, str] | None = None,
    cookie: str = "",
) -> ProbeCoroutine[ProbeResponse]:
    """Post the form that `selector` matches, or raise `NO_BUY_BUTTON`."""
    form = visit.page.tree.css_first(selector)
    url = visit.page.resolve_link(form.attributes.get("action")) if form else None
    if form is None or url is None:
        raise StorefrontError(CheckoutStep.CART, None, StorefrontErrorCode.NO_BUY_BUTTON)
    fields = {**read_form_fields(form), **(extra_fields or {})}
    raise_quantity(fields, quantity_field, visit.quantity)
    return (yield from submit_form(url, fields, visit.page, cookie))


def read_form_fields(form: LexborNode) -> dict[str, str]:
    """Return the default values of `form`, with the first option of each unanswered choice."""
    fields: dict[str, str] = {}
    for node in form.css("input[name], select[name], textarea[name]")[:MAX_FIELDS]:
        attributes = node.attributes
        name, input_type = attributes.get("name") or "", (attributes.get("type") or "").lower()
        value = attributes.get("value") or ""
        if "disabled" in attributes or input_type in _SKIPPED_INPUT_TYPES:
            continue
        if node.tag == "select":
            fields[name] = _select_option(node)
        elif input_type == "radio" and "checked" not in attributes:
            fields.setdefault(name, value)
        elif input_type != "checkbox" or "checked" in attributes:
            fields[name] = value
    return fields


def raise_quantity(fields: dict[str, str], name: str, quantity: int) -> None:
    """Set the field `name` to `quantity`, unless its default, the product's minimum, is larger."""
    default = fields.get(name, "")
    fields[name] = str(
        max(quantity, int(default) if default.isdecimal() and len(default) < 7 else 1)
    )


def _select_option(select: LexborNode) -> str:
    options = select.css("option[selected]") + select.css("option:not([disabled])")
    return next(filter(None, (option.attributes.get("value") for option in options)), "")
