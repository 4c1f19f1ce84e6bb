"""Fixtures and helpers of the accounts tests."""

import pytest

from tests.support.factories import PASSWORD


@pytest.fixture
def client_factory(app):
    """Return a function that creates a client and, given `email`, submits the form at `path`."""

    def create_client(email=None, password=PASSWORD, path="/login", **extra_fields):
        client = app.test_client().attach_csrf_token()
        if email:
            client.login_response = client.post(
                path, data={"email": email, "password": password} | extra_fields
            )
        return client.attach_csrf_token()

    return create_client


def is_logged_in(client):
    return client.get("/settings").status_code == 200
