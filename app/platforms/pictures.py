"""Extracts a product's picture URL from a platform's JSON."""

from typing import Any

import jmespath


def find_picture_url(expression: str, document: Any) -> str | None:
    """Return the URL at the JMESPath `expression`, or None: a picture never fails a stock fetch."""
    return parse_picture_url(jmespath.search(expression, document))


def parse_picture_url(value: Any) -> str | None:
    if not (isinstance(value, str) and value):
        return None
    return f"https:{value}" if value.startswith("//") else value
