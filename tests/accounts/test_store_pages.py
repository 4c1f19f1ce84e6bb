"""Editing and deleting a store."""

from app.core import clock


def test_edit_normalizes_name_and_postcode(merchant):
    store = merchant.store
    store.confirmed_at = clock.now()
    form = {"name": " Pés ", "url": "www.merchant.example", "postcode": "01.310-100"}
    merchant.client.post(f"/stores/{store.id}/edit", data=form)
    assert (store.name, store.postcode, bool(store.confirmed_at)) == ("Pés", "01310100", True)


def test_invalid_form_preserves_input(merchant):
    form = {"name": "Pés", "url": "not an address"}
    page = merchant.client.post(f"/stores/{merchant.store.id}/edit", data=form).page
    assert "web address" in page.css_first("#url-error").text()
    assert page.css_first("#name").attributes["value"] == "Pés"
    assert merchant.store.name == "merchant shop"


def test_host_change_clears_ownership_confirmation(merchant):
    merchant.store.confirmed_at = clock.now()
    changed = merchant.api.patch(f"/api/v1/stores/{merchant.store.id}", json={"url": "b.example"})
    assert (changed.json["name"], changed.json["url"]) == ("merchant shop", "b.example")
    assert merchant.store.confirmed_at is None


def test_store_with_rows_of_every_feature_can_be_deleted(merchant, routes):
    path = f"/api/v1/stores/{merchant.store.id}"
    assert merchant.api.delete(path).status_code == 204
    assert merchant.api.get(path).status_code == 404
    assert "No shop yet" in merchant.client.get("/stores").page_text
