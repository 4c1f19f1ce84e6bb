"""Fixtures of the admin tests."""

import pytest
from flask import Flask

from app.accounts.models import StaffRole
from tests.support.routes import make_staff_client

STOREFRONT_HTML = f"<h1>Loja</h1><p>{'Café especial. ' * 50}</p>"


@pytest.fixture
def support_client(merchant):
    return make_staff_client(StaffRole.SUPPORT)


@pytest.fixture
def stub_storefront(serve):
    storefront = Flask("storefront")
    storefront.status, storefront.headers = 200, {}
    storefront.before_request(lambda: (STOREFRONT_HTML, storefront.status, storefront.headers))
    storefront.url = serve(storefront)
    return storefront
