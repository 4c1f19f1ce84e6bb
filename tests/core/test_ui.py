"""The htmx helpers, and the test app's check for undefined template values."""

import pytest
from flask import render_template_string
from jinja2 import UndefinedError

from app.core.ui import redirect_page

HTMX_HEADERS = {"HX-Request": "true"}


@pytest.mark.parametrize(
    ("headers", "is_whole_page"),
    [
        ({}, True),
        (HTMX_HEADERS, False),
        (HTMX_HEADERS | {"HX-History-Restore-Request": "true"}, True),
    ],
)
def test_htmx_gets_a_fragment_unless_it_restores_history(merchant, headers, is_whole_page):
    response = merchant.client.get("/orders", headers=headers)
    assert response.status_code == 200
    assert ('<main id="main"' in response.text) == is_whole_page


@pytest.mark.parametrize(
    ("headers", "status", "header_name"),
    [({}, 302, "Location"), (HTMX_HEADERS, 204, "HX-Redirect")],
)
def test_redirect_page_navigates_the_tab(app, headers, status, header_name):
    with app.test_request_context(headers=headers):
        response = redirect_page("/stores")
    assert (response.status_code, response.headers[header_name]) == (status, "/stores")


@pytest.mark.parametrize("source", ["{{ missing }}", "{% for _ in request.missing %}{% endfor %}"])
def test_rendering_an_undefined_value_fails_in_tests(app, source):
    with app.test_request_context(), pytest.raises(UndefinedError):
        render_template_string(source)
