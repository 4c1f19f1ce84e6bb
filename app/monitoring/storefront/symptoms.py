"""The names under which the checkout and browser kinds report the same loss."""

from collections.abc import Iterable

from app.monitoring.storefront.payment_methods import STANDARD_METHODS, normalize_method

SHIPPING_SYMPTOMS = frozenset({"shipping"})


def list_payment_symptoms(missing_names: Iterable[str]) -> set[str]:
    """Return a symptom per method. Other names differ between the kinds, so they are numbered."""
    methods = set(map(normalize_method, missing_names))
    numbered = {f"payment{index}" for index in range(len(methods - STANDARD_METHODS))}
    return methods & STANDARD_METHODS | numbered
