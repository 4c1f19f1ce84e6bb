"""The stores API, and the API's error format."""


def test_store_is_created_and_listed(merchant):
    created = merchant.api.post("/api/v1/stores", json={"name": "Pés", "url": " Calçados.example"})
    assert created.status_code == 201
    assert created.json["url"] == "Calçados.example"

    listing = merchant.api.get("/api/v1/stores?limit=1&page=2").json
    assert listing == {"data": [created.json], "total": 2, "currentPage": 2, "totalPages": 2}


def test_validation_error_names_field(merchant):
    for body in ({"url": "ftp://shop.example"}, {"name": "No address"}):
        response = merchant.api.post("/api/v1/stores", json=body)
        assert response.status_code == 422
        assert [error["field"] for error in response.json["errors"]] == ["url"]


def test_store_is_hidden_from_other_tenant(merchant, other_tenant, anonymous_client):
    path = f"/api/v1/stores/{merchant.store.id}"
    assert merchant.api.get(path).status_code == 200
    assert other_tenant.api.get(path).status_code == 404
    assert anonymous_client.get(path).status_code == 401


def test_openapi_document_lists_stores(anonymous_client):
    assert "/api/v1/stores" in anonymous_client.get("/api/v1/openapi.json").json["paths"]


def test_non_object_body_error_names_body(merchant):
    response = merchant.api.post("/api/v1/stores", json="a shop")
    assert [error["field"] for error in response.json["errors"]] == ["body"]


def test_unknown_id_error_uses_request_language(merchant):
    response = merchant.api.get("/api/v1/stores/999999999", headers={"Accept-Language": "pt-BR"})
    assert response.status_code == 404
    assert response.json["message"] == "Esta conta não tem nada com esse endereço ou id."
