"""Fills every form and query of every page with awkward text. A new form is covered unlisted."""

import re
from urllib.parse import parse_qsl, urlsplit

import pytest

from app.accounts.models import StaffRole

MARKUP = '"\'><x-planted a="{{ 7*7 }}">%s %(x)s {0}'
MALFORMED_VALUES = {
    "markup": MARKUP + "\0\r\n\x1b%_\\",
    "long": "é" * 5000,
    "large": "9" * 19,
    "digits": "²٣",
}
DESTRUCTIVE_PATH_PATTERN = re.compile(
    "delete|remove|erase|logout|disconnect|revoke|suspend|/view|/stop"
)
NON_PAGE_PATH_PATTERN = re.compile("/admin/rq|/readyz")


def get_form_values(form):
    values = {}
    for field in form.css("input[name], select[name], textarea[name], button[name]"):
        option = field.css_first("option[selected]") or field.css_first("option")
        value = (option or field).attributes.get("value") or ""
        if field.attributes["name"] not in values or "checked" in field.attributes:
            values[field.attributes["name"]] = value or get_valid_value(field)
    values.pop("csrf_token", None)
    return values


def get_valid_value(field):
    name = field.attributes["name"]
    if "required" not in field.attributes:
        return ""
    return "a@example.com" if "email" in name else "other.example"


def extract_page_requests(path, page):
    """A method, an address and the values that its page would send."""
    for form in page.css("form"):
        action = form.attributes.get("action") or path
        yield form.attributes.get("method") or "get", action, get_form_values(form)
    for link in page.css("a[href^='/'][href*='?'], [hx-get*='?']"):
        address = urlsplit(link.attributes.get("hx-get") or link.attributes["href"])
        yield "get", address.path, dict(parse_qsl(address.query))
    yield "get", path, {"page": "1"}


def find_response_error(client, method, address, values=None):
    if method == "post":
        response = client.post(address, data=values)
    else:
        response = client.get(address.partition("?")[0], query_string=values)
    planted = response.mimetype == "text/html" and response.page.css("x-planted")
    return response.status_code >= 500 or bool(planted)


@pytest.mark.parametrize("kind", MALFORMED_VALUES)
def test_no_text_breaks_a_page_or_becomes_markup(routes, merchant, kind):
    merchant.user.staff_role = StaffRole.OPERATOR
    client, forms = merchant.client, {}
    gets = (route.path for route in routes if route.method == "GET" and not route.is_api)
    pages = [path for path in gets if not NON_PAGE_PATH_PATTERN.search(path)]
    for path in pages:
        if page := getattr(client.get(path), "page", None):
            kinds = {link.attributes["href"] for link in page.css("a[href*='/new?']")}
            pages += sorted(kinds - set(pages))
            for method, action, values in extract_page_requests(path, page):
                if not DESTRUCTIVE_PATH_PATTERN.search(action):
                    forms[method, action, *values] = values
    assert len(forms) > 100 and any("period_minutes" in form for form in forms)
    for (method, action, *names), values in forms.items():
        for name in names:
            sent = values | {name: MALFORMED_VALUES[kind]}
            assert not find_response_error(client, method, action, sent), (action, name)
    assert [path for path in pages if find_response_error(client, "get", path)] == []
