"""Security headers, trusted proxies, request limits and error pages."""

import pytest
from flask import Flask, session
from sqlalchemy.exc import OperationalError

from app.core import rate_limits, web_security
from app.core.db import db


def test_responses_have_security_headers_and_disable_caching(merchant):
    for path in ("/stores", "/no-such-page", "/api/v1/stores"):
        response = merchant.client.get(path, headers={"Origin": "https://other.example"})
        policy = response.headers["Content-Security-Policy"]
        assert "default-src 'self'" in policy and "unsafe" not in policy
        assert "form-action 'self'" in policy
        assert response.headers["Cache-Control"] == "no-store"
        assert "HX-Request" in response.vary
        assert "Access-Control-Allow-Origin" not in response.headers


def test_static_files_have_versioned_immutable_urls(anonymous_client):
    page = anonymous_client.get("/login").page
    manifest = anonymous_client.get(page.css_first("link[rel=manifest]").attributes["href"]).json
    urls = [node.attributes["src"] for node in page.css("script")]
    for url in urls + [icon["src"] for icon in manifest["icons"]]:
        response = anonymous_client.get(url)
        assert "?v=" in url and response.cache_control.immutable
        assert "Set-Cookie" not in response.headers


@pytest.mark.parametrize(
    ("environment", "expected_ip", "is_secure"),
    [
        ({}, "127.0.0.1", False),
        ({"LOJAVIVA_BASE_URL": "https://app.example"}, "203.0.113.9", True),
        ({"LOJAVIVA_TRUSTED_PROXIES": 2}, "2001:db8::/64", False),
    ],
)
def test_client_ip_and_cookie_flags_follow_proxy_settings(
    configure, environment, expected_ip, is_secure
):
    configure(**environment)
    app = Flask(__name__)
    app.secret_key = "test"
    web_security.init_app(app)
    app.get("/")(lambda: session.setdefault("caller", rate_limits.get_client_ip_key()))
    response = app.test_client().get("/", headers={"X-Forwarded-For": "2001:db8::1, 203.0.113.9"})
    cookie = response.headers["Set-Cookie"]
    assert response.text == expected_ip
    assert "HttpOnly" in cookie and "SameSite=Lax" in cookie
    assert ("Secure" in cookie) == ("Strict-Transport-Security" in response.headers) == is_secure


@pytest.mark.parametrize(
    ("body", "status", "expected_text"),
    [
        (b"[" * 33 + b"]" * 33, 400, "more than 32 levels"),
        (b"[" * 100_000, 400, "more than 32 levels"),
        (b'{"url": \xff', 400, "valid JSON"),
        (b" " * (web_security.MAX_BODY_BYTES + 1), 413, "at most 8 MB"),
        (b"[" * 32 + b"]" * 32, 422, "dictionary"),
    ],
    ids=["deep", "very deep", "patch", "large", "deep enough"],
)
def test_invalid_request_body_is_rejected_with_message(merchant, body, status, expected_text):
    response = merchant.api.post("/api/v1/stores", data=body, content_type="application/json")
    assert response.status_code == status
    assert expected_text in response.json["message"]


def test_openapi_document_lists_only_api_paths_and_bearer_scheme(anonymous_client):
    document = anonymous_client.get("/api/v1/openapi.json").json
    assert all(path.startswith("/api/v1/") for path in document["paths"])
    assert document["security"] == [{"token": []}]
    assert document["components"]["securitySchemes"]["token"]["scheme"] == "bearer"


def test_error_page_renders_without_database(app, merchant, monkeypatch, caplog):
    def raise_database_error(*args, **kwargs):
        raise OperationalError("SELECT", None, Exception("secret detail"))

    client = merchant.client
    with monkeypatch.context() as patch:
        patch.setitem(app.config, "PROPAGATE_EXCEPTIONS", False)
        patch.setattr(type(db.session()), "scalar", raise_database_error)
        response = client.get("/reset-password/secret-token")
    assert (response.status_code, "went wrong on our side" in response.page_text) == (500, True)
    assert "secret detail" not in response.text
    assert caplog.messages and "secret-token" not in " ".join(caplog.messages)
