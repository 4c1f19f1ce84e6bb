"""Fixtures for synthetic tenants and users. Each tenant has an owner, a store and a token."""

from dataclasses import dataclass
from functools import cached_property

import pytest
from flask import current_app
from sqlalchemy import inspect, update

from app.accounts import api_tokens
from app.accounts.models import Account, StaffRole, Store, User
from app.accounts.services import add_member, create_account, create_user
from app.accounts.stores import create_store
from app.alerts.models import Recipient
from app.core.db import db
from app.core.tenancy import account_scope, set_account_scope

PASSWORD = "correct horse battery"


@dataclass
class Merchant:
    account: Account
    user: User
    store: Store
    token: str

    @cached_property
    def client(self):
        """A logged-in client. HTML responses have `.page` (parsed) and `.page_text`."""
        return current_app.test_client().log_in(self.user).attach_csrf_token()

    @cached_property
    def api(self):
        client = current_app.test_client()
        client.environ_base["HTTP_AUTHORIZATION"] = f"Bearer {self.token}"
        return client

    def enter_scope(self):
        # Reading an expired row's id would load it, which another account's scope forbids.
        return account_scope(inspect(self.account).identity[0])

    def add_member(self, role):
        """Add a user with `role` to the account, and return a `Merchant` for that user."""
        with self.enter_scope():
            user = create_user(role, f"{role}.{self.user.email}", PASSWORD, verified=True)
            clear_quiet_hours(add_member(user, role))
        db.session.commit()
        return Merchant(self.account, user, self.store, self.token)


def clear_quiet_hours(membership=None):
    """Remove the default quiet hours, so that no test depends on the time of day."""
    statement = update(Recipient).values(quiet_from=None, quiet_until=None)
    db.session.execute(
        statement.filter_by(membership_id=membership.id) if membership else statement
    )


def make_merchant(name, plan="unlimited"):
    user = create_user(name, f"{name}@example.com", PASSWORD, verified=True)
    user.language = "en"
    account = create_account(f"{name} account", user, plan)
    with account_scope(account.id):
        clear_quiet_hours()
        store = create_store(f"{name} shop", f"https://{name}.example")
        merchant = Merchant(account, user, store, api_tokens.issue_token("tests")[1])
    db.session.commit()
    return merchant


@pytest.fixture
def merchant(app):
    """The main tenant. The test runs in its account scope."""
    merchant = make_merchant("merchant")
    set_account_scope(merchant.account.id)
    return merchant


@pytest.fixture
def other_tenant(app):
    return make_merchant("outsider")


@pytest.fixture
def anonymous_client(app):
    return app.test_client().attach_csrf_token()


@pytest.fixture
def operator(app):
    user = create_user("operator", "operator@example.com", PASSWORD, verified=True)
    user.staff_role, user.language = StaffRole.OPERATOR, "en"
    db.session.commit()
    return user
