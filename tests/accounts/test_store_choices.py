from io import BytesIO

from sqlalchemy import select

from app.accounts import store_choices
from app.accounts.stores import create_store
from app.alerts.models import MaintenanceWindow
from app.core.db import db
from app.demo.exports import as_csv
from app.orders.imports.worker import run_due_imports
from tests.alerts.helpers import get_owner_recipient
from tests.orders.imports.factories import ExportSheet
from tests.support.routes import make_staff_client


def test_a_search_or_a_selection_offers_a_store_beyond_the_listed_ones(merchant, other_tenant):
    stores = [
        create_store(f"Ótica {n}.", f"{n}.example") for n in range(store_choices.MAX_LISTED_STORES)
    ]
    client, last = merchant.client, stores[-1]
    upload = {"file": (BytesIO(as_csv(ExportSheet("shopify").rows)), "orders.csv")}
    import_path = client.post("/imports", data=upload).location
    run_due_imports()
    diagnosis_path = f"/admin/accounts/{merchant.account.id}/no-alert"
    staff_client = make_staff_client("support")
    assert last.name not in staff_client.get(diagnosis_path).page_text
    response = staff_client.get(f"{diagnosis_path}?shop=otica+{len(stores) - 1}.")
    assert response.status_code == 200 and last.name in response.page_text
    for path in ("/connections", "/monitors/new", "/maintenance", "/recipients/new", import_path):
        response = client.get(path)
        assert response.page.css("input[name=shop]") and last.name not in response.page_text
        assert last.name in client.get(f"{path}?shop=OTICA+{len(stores) - 1}.").page_text
        assert "No shop matches" in client.get(f"{path}?shop=outsider").page_text

    assert client.post(import_path, data={"store_id": last.id}).status_code in (302, 303)

    recipient = get_owner_recipient()
    recipient.store_ids = [last.id]
    checkbox = client.get(f"/recipients/{recipient.id}").page.css_first("[name=store_ids][checked]")
    assert checkbox.attrs["value"] == str(last.id)
    with other_tenant.enter_scope():
        other_id = other_tenant.store.id
    for store_id in (other_id, 10**30, last.id):
        client.post("/maintenance", data={"store_id": store_id, "minutes": 60})
    assert db.session.scalars(select(MaintenanceWindow.store_id)).all() == [last.id]


def test_a_search_offers_a_store_whose_name_is_part_of_many_others(merchant):
    for n in range(store_choices.MAX_LISTED_STORES):
        create_store(f"Acme {n}", f"{n}.acme.example")
    expected = create_store("Acme", "acme.example")
    for path in ("/connections", "/monitors/new"):
        page = merchant.client.get(f"{path}?shop=acme").page
        assert page.css(f"[name=store_id] [value='{expected.id}']"), path
