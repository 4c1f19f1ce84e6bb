"""A body within 8 MB cannot cost a multiple of that in errors."""

import pytest
import requests

from app.core.db import db


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("recipients", {"name": "Ana", "categories": [1] * 2001}),
        ("monitors", {"storeId": 1, "headers": dict.fromkeys(map(str, range(2001)))}),
    ],
)
def test_it_rejects_a_wide_list_or_object_before_validation(merchant, path, body):
    response = merchant.api.post(f"/api/v1/{path}", json=body)
    assert (response.status_code, "more than 2000 entries" in response.json["message"]) == (
        400,
        True,
    )


def test_it_names_only_the_first_wrong_item_monitor_and_hundred_errors(merchant):
    def list_error_fields(path, body):
        errors = merchant.api.post(f"/api/v1/{path}", json=body).json["errors"]
        return [error["field"] for error in errors]

    items = [name for name in list_error_fields("orders", [{"items": [{}] * 9}]) if "items" in name]
    assert items == ["0.items.0.quantity", "0.items.0.unitPriceCents"]
    assert list_error_fields("monitors", [{}] * 9) == ["0.storeId"]
    assert len(list_error_fields("orders", [{}] * 1000)) == 100


def test_it_says_that_a_body_of_no_declared_length_is_too_large(
    app, merchant, site_url, monkeypatch
):
    monkeypatch.setitem(app.config, "MAX_CONTENT_LENGTH", 100)
    headers = {"Authorization": f"Bearer {merchant.token}"}
    db.session.commit()
    pieces = iter([b"[", b" " * 200, b"]"])
    response = requests.post(f"{site_url}/api/v1/orders", data=pieces, headers=headers, timeout=60)
    assert response.status_code == 413
