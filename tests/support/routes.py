"""Every route of the app, with URL arguments that refer to the `merchant` tenant's rows.

Each module of `ROUTE_ROW_MODULES` defines `create_route_rows(merchant)`, which maps a URL argument,
or `endpoint:argument`, to its value.
"""

from dataclasses import dataclass
from importlib import import_module

import pytest
from flask import current_app

from app.accounts.middleware import UNAUTHENTICATED_ENDPOINTS
from app.accounts.permissions import AccessRule
from app.accounts.services import create_user
from app.core.api import API_PREFIX
from app.core.db import db
from tests.support.factories import PASSWORD

ROUTE_ROW_MODULES = (
    "tests.accounts.route_rows",
    "tests.admin.operations.route_rows",
    "tests.admin.route_rows",
    "tests.alerts.route_rows",
    "tests.browser.route_rows",
    "tests.connections.route_rows",
    "tests.connections.stores.route_rows",
    "tests.incidents.route_rows",
    "tests.insights.route_rows",
    "tests.monitoring.kinds.route_rows",
    "tests.monitoring.route_rows",
    "tests.orders.imports.route_rows",
    "tests.orders.route_rows",
    "tests.stock.route_rows",
)


@dataclass(frozen=True)
class Route:
    method: str
    path: str
    endpoint: str
    access: AccessRule
    has_id_argument: bool

    @property
    def is_api(self):
        return self.path.startswith(API_PREFIX)

    def send_request(self, client, **options):
        body = {} if self.method == "GET" else {"json": {}} if self.is_api else {"data": {}}
        return client.open(self.path, method=self.method, **body | options)

    def __repr__(self):
        return f"{self.method} {self.path}"


def list_url_rules():
    return [
        r for r in current_app.url_map.iter_rules() if r.endpoint not in UNAUTHENTICATED_ENDPOINTS
    ]


@pytest.fixture
def routes(merchant):
    values = {}
    for module in ROUTE_ROW_MODULES:
        values |= import_module(module).create_route_rows(merchant)
        db.session.commit()
    return [route for rule in list_url_rules() for route in _build_routes(rule, values)]


def _build_routes(rule, values):
    known_values = values | (rule.defaults or {})
    arguments = {
        name: known_values.get(f"{rule.endpoint}:{name}", known_values.get(name))
        for name in rule.arguments
    }
    missing = [
        name for name in arguments if arguments[name] is None and name not in (rule.defaults or {})
    ]
    assert not missing, f"no module of ROUTE_ROW_MODULES provides {missing} for {rule.endpoint}"
    access = current_app.view_functions[rule.endpoint].access
    for method in sorted(rule.methods - {"HEAD", "OPTIONS"}):
        yield Route(method, rule.build(arguments)[1], rule.endpoint, access, "<int:" in rule.rule)


def make_staff(role):
    user = create_user(role, f"{role}@example.com", PASSWORD, verified=True)
    user.staff_role = role
    db.session.commit()
    return user


def make_staff_client(role):
    return current_app.test_client().log_in(make_staff(role)).attach_csrf_token()
