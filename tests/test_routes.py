"""Requests every route as each kind of user, so a new route is covered automatically."""

import re
from contextlib import contextmanager
from datetime import timedelta

import pytest
from sqlalchemy import text

from app.accounts.models import Role, StaffRole
from app.accounts.permissions import ROLE_PERMISSIONS, Permission
from app.core import clock
from app.core.api import API_PREFIX
from app.core.db import Model, db
from app.core.tenancy import all_accounts, get_current_account_id
from tests.support.routes import list_url_rules, make_staff_client

HTMX_HEADERS = {"HX-Request": "true"}
MERCHANT_DATA_PATTERN = re.compile(r"merchant(\.example|@example| shop| account)")


def hash_account_rows(excluded_tables):
    tables = [t.name for t in Model.metadata.tables.values() if "account_id" in t.c]
    digests = [
        f"SELECT '{name}', md5(string_agg(t::text, '' ORDER BY t::text)) FROM {name} t "
        f"WHERE account_id = {get_current_account_id()}"
        for name in tables
        if name not in excluded_tables
    ]
    with all_accounts():
        return dict(db.session.execute(text(" UNION ALL ".join(digests))).all())


@contextmanager
def assert_account_unchanged(excluded_tables=()):
    before = hash_account_rows(excluded_tables)
    yield
    assert hash_account_rows(excluded_tables) == before


def find_unexpected_statuses(routes, client, *statuses, **options):
    assert routes
    status_by_route = {route: route.send_request(client, **options).status_code for route in routes}
    return {route: status for route, status in status_by_route.items() if status not in statuses}


def filter_page_routes(routes):
    return [route for route in routes if route.access.permission and not route.is_api]


def test_every_route_declares_an_access_rule(app):
    for rule in list_url_rules():
        access = getattr(app.view_functions[rule.endpoint], "access", None)
        assert access, rule
        assert bool(access.staff_roles) or not rule.rule.startswith("/admin"), rule
        assert access.permission or not rule.rule.startswith(API_PREFIX), rule
        assert access.requires_login or "<int:" not in rule.rule, f"{rule} can be guessed"


def test_anonymous_requests_must_log_in(routes, anonymous_client):
    protected_routes = [route for route in routes if route.access.requires_login]
    with assert_account_unchanged():
        assert (
            find_unexpected_statuses(protected_routes, anonymous_client, 401, headers=HTMX_HEADERS)
            == {}
        )
        for route in protected_routes:
            response = route.send_request(anonymous_client)
            assert route.is_api or response.location.startswith("/login"), route
            assert response.status_code == (401 if route.is_api else 302), route


def test_the_api_rejects_cookies_and_pages_reject_tokens(routes, merchant):
    assert (
        find_unexpected_statuses([route for route in routes if route.is_api], merchant.client, 401)
        == {}
    )
    assert find_unexpected_statuses(filter_page_routes(routes), merchant.api, 302) == {}


def test_another_tenant_cannot_read_or_change_the_account(routes, other_tenant):
    with other_tenant.enter_scope():
        browser = other_tenant.client
    with assert_account_unchanged():
        for route in routes:
            if not route.access.requires_login or route.access.staff_roles:
                continue
            for headers in ({},) if route.is_api else ({}, HTMX_HEADERS):
                response = route.send_request(
                    other_tenant.api if route.is_api else browser, headers=headers
                )
                assert not MERCHANT_DATA_PATTERN.search(response.data.decode(errors="replace")), (
                    route
                )
                # The API validates the body before it loads the row.
                expected_statuses = (404, 422) if route.is_api and route.method != "GET" else (404,)
                assert not route.has_id_argument or response.status_code in expected_statuses, route


@pytest.mark.parametrize("role", list(Role))
def test_each_role_reaches_what_it_is_granted_and_a_get_changes_nothing(routes, merchant, role):
    client = merchant.add_member(role).client
    with assert_account_unchanged():
        for route in filter_page_routes(routes):
            if route.access.permission not in ROLE_PERMISSIONS[role]:
                assert route.send_request(client).status_code == 403, route
            elif route.method == "GET":
                for response in (
                    route.send_request(client),
                    route.send_request(client, headers=HTMX_HEADERS),
                ):
                    assert response.status_code not in (401, 403, 404), route
                    if Permission.VIEW_REVENUE not in ROLE_PERMISSIONS[role]:
                        assert b"R$" not in response.data, route
        assert (
            find_unexpected_statuses(
                [route for route in routes if route.access.staff_roles], client, 404
            )
            == {}
        )


@pytest.mark.parametrize("role", list(StaffRole))
def test_staff_reach_only_their_own_pages(routes, role):
    client = make_staff_client(role)
    with assert_account_unchanged(excluded_tables=["audit_entries"]):
        assert find_unexpected_statuses(filter_page_routes(routes), client, 403) == {}
        for route in (route for route in routes if route.access.staff_roles):
            if role not in route.access.staff_roles:
                assert route.send_request(client).status_code == 404, route
            elif route.method == "GET" and not route.path.startswith("/admin/rq"):
                assert route.send_request(client).status_code < 400, route


def test_impersonation_is_read_only(routes, merchant):
    client = make_staff_client(StaffRole.SUPPORT)
    with client.session_transaction() as session:
        until = clock.now() + timedelta(hours=1)
        session["support_view"] = [merchant.account.id, until.timestamp()]
    with assert_account_unchanged(excluded_tables=["audit_entries"]):
        assert (
            find_unexpected_statuses(
                [r for r in filter_page_routes(routes) if r.method != "GET"], client, 403
            )
            == {}
        )
        assert "merchant shop" in client.get("/stores").page_text


def test_a_suspended_account_changes_nothing(routes, merchant):
    merchant.account.suspended_at = clock.now()
    allowed_endpoints = ("privacy.request_export", "privacy.delete_account")
    write_routes = [r for r in routes if r.access.permission and r.method != "GET"]
    write_routes = [route for route in write_routes if route.endpoint not in allowed_endpoints]
    with assert_account_unchanged():
        assert (
            find_unexpected_statuses([r for r in write_routes if r.is_api], merchant.api, 403) == {}
        )
        assert (
            find_unexpected_statuses(filter_page_routes(write_routes), merchant.client, 403) == {}
        )


def test_every_change_needs_the_csrf_token(app, routes, merchant):
    merchant.user.staff_role = StaffRole.OPERATOR
    write_routes = [
        r for r in routes if r.method != "GET" and r.access.requires_csrf and not r.is_api
    ]
    with assert_account_unchanged():
        assert (
            find_unexpected_statuses(write_routes, app.test_client().log_in(merchant.user), 400)
            == {}
        )


def test_an_empty_request_causes_no_server_error(routes, merchant):
    def is_destructive(route):
        return route.method == "DELETE" or bool(re.search("delete|remove|erase", route.endpoint))

    for route in sorted(routes, key=is_destructive):
        if route.access.permission:
            response = route.send_request(merchant.api if route.is_api else merchant.client)
            assert response.status_code < 500, route
