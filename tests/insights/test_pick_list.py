"""The pick list, its shared ticks, and the shipping list's source filter."""

import io
import json
from zipfile import ZipFile

import pytest
from playwright.sync_api import expect
from sqlalchemy import select

from app.accounts.models import Role
from app.admin.privacy.exports import write_archive
from app.core import clock
from app.core.db import db
from app.insights import pick_list
from app.insights.models import PickedItem
from app.orders.sources import list_sources
from app.platforms.mercadolivre import orders as mercadolivre_orders
from app.platforms.shein import orders as shein_orders
from app.platforms.types import Item, Marketplace
from app.platforms.woocommerce import orders as woocommerce_orders
from tests.insights.helpers import build_order
from tests.orders.test_pages import get_texts
from tests.support.orders import save_orders

URL = "/shipping/pick-list"


def save_order(number, *items, due_in_hours=1, **fields):
    """Save an order whose `items` are (quantity, title, SKU, variation). Return its id."""
    order_items = tuple(
        Item(quantity=quantity, title=title, sku=sku, variation=variation, unit_price_cents=100)
        for quantity, title, sku, variation in items
    )
    return save_orders(build_order(number, due_in_hours, items=order_items, **fields))[0].order_id


def get_lines(client, query=""):
    return get_texts(client.get(f"{URL}?{query}"), "#pick-lines li")


def get_checkbox(client, query=""):
    return dict(client.get(f"{URL}?{query}").page.css_first("[name=tick]").attributes)


def submit_tick(client, checkbox):
    response = client.post(checkbox["hx-post"], data={"tick": checkbox["value"]})
    assert response.status_code == 200


def test_it_totals_by_sku_and_variation_and_applies_filters(merchant, monkeypatch):
    first_id = save_order("1", (2, "Camiseta", "CAM", "Azul, P"), (1, "Laço", None, None))
    shopee = {"marketplace": Marketplace.SHOPEE, "due_in_hours": 72}
    save_order("2", (1, "Blusa", "cam", "azul,P"), (4, "Blusa", "CAM", "Azul,G"), **shopee)
    save_order("3", (1, "Meia P", "MEI", None), (2, "Meia G", "MEI", None), due_in_hours=72)
    save_order("4", due_in_hours=73)
    shipped_id = save_order("5", (9, "Camiseta", "CAM", "Azul, P"), status="shipped")
    save_order("6", (9, "Camiseta", "CAM", "Azul, P"), seller_ships=False)
    client = merchant.client
    lines = get_lines(client)
    assert lines[0] == "4× Blusa Azul,G CAM (7 in all variations) 1 order"
    assert lines[1].startswith("3× Camiseta") and lines[1].endswith("2 orders")
    assert lines[2:] == ["3× 2× Meia G 1× Meia P MEI 1 order", "1× Laço 1 order"]
    assert "1 order came without its products" in client.get(URL).page_text

    first_order_lines = ["2× Camiseta Azul, P CAM 1 order", "1× Laço 1 order"]
    selection = f"id={first_id}&id={shipped_id}"
    assert get_lines(client, "due=today") == get_lines(client, selection) == first_order_lines
    assert "1 selected order is left out" in client.get(f"{URL}?{selection}").page_text
    source_query = f"source={list_sources()[1].id}"
    assert [line[:8] for line in get_lines(client, source_query)] == ["4× Blusa", "1× Blusa"]
    listed = client.get(f"/shipping?{source_query}")
    assert get_texts(listed, "tbody .source-label span") == ["Shopee"]
    assert get_texts(listed, ".tabs a")[0] == "To ship 1"
    assert client.get(f"{URL}?source=0").status_code == 422

    monkeypatch.setattr(pick_list, "MAX_ORDERS", 1)
    assert get_lines(client) == first_order_lines
    assert "most urgent orders" in client.get(URL).page_text


def test_tick_covers_only_the_units_that_the_user_saw(merchant, other_tenant):
    def save_mugs(number, quantity, **fields):
        save_order(number, (quantity, "Caneca", "CAN", None), **fields)

    packer, owner = merchant.add_member(Role.PACKER).client, merchant.client
    save_mugs("1", 2)
    outdated_checkbox = get_checkbox(packer)
    save_mugs("2", 3)
    with other_tenant.enter_scope():
        submit_tick(other_tenant.client, outdated_checkbox)
    assert get_checkbox(owner)["aria-checked"] == "false"
    submit_tick(packer, outdated_checkbox)
    submit_tick(packer, outdated_checkbox)
    assert get_lines(owner) == ["5× Caneca 2 picked, 3 to go CAN 2 orders"]
    submit_tick(owner, get_checkbox(owner))
    assert get_checkbox(packer)["aria-checked"] == "true"

    save_mugs("1", 2, status="shipped")
    save_mugs("2", 4)
    save_mugs("3", 1)
    assert get_lines(packer) == ["5× Caneca 3 picked, 2 to go CAN 2 orders"]
    submit_tick(packer, get_checkbox(packer))
    write_archive(file := io.BytesIO())
    rows = map(json.loads, ZipFile(file).read("picked_items.jsonl").splitlines())
    assert sorted(row["quantity"] for row in rows) == [1, 4]
    submit_tick(packer, get_checkbox(packer))
    assert not db.session.scalars(select(PickedItem)).all()
    for value in ("", "{}", '{"key": "x", "quantities": {"1": -1}, "is_picked": true}'):
        assert packer.post(URL, data={"tick": value}).status_code == 422


def test_a_poll_has_content_only_after_a_change(merchant, time_machine):
    def poll_after(change):
        headers = json.loads(client.get(URL).page.css_first("#pick-list").attrs["hx-headers"])
        change()
        return client.get(URL, headers=headers).status_code

    time_machine.move_to(clock.now(), tick=False)
    client = merchant.client
    assert poll_after(lambda: save_order("1", (2, "Caneca", "CAN", None))) == 200
    assert poll_after(lambda: None) == 204
    assert poll_after(lambda: submit_tick(client, get_checkbox(client))) == 200
    assert poll_after(lambda: time_machine.shift(60)) == 200


def test_selection_opens_a_pick_list_that_shows_other_members_ticks(
    merchant, merchant_page, site_url
):
    page = merchant_page
    for number in "123":
        save_order(number, (1, f"Product {number}", number, None))
    page.goto(f"{site_url}/shipping")
    page.get_by_label("Select all on this page").check()
    page.get_by_label("Select order 3").uncheck()
    expect(page.locator(".bulk-bar")).to_contain_text("Selected: 2")
    page.get_by_role("button", name="Pick list").click()
    checkboxes = page.get_by_role("checkbox")
    expect(checkboxes).to_have_count(2)
    # The second click arrives while the first request is in flight.
    checkboxes.evaluate_all("buttons => buttons.forEach(button => button.click())")
    expect(page.locator("#pick-progress")).to_contain_text("2 of 2")
    submit_tick(merchant.client, get_checkbox(merchant.client))
    page.dispatch_event("#pick-list", "refresh")
    expect(checkboxes.first).not_to_be_checked()
    expect(checkboxes.last).to_be_checked()


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ({"name": "Camiseta - P, Azul", "parent_name": "Camiseta"}, "P, Azul"),
        ({"name": "Pão - Caixa", "parent_name": None}, None),
        (
            {
                "name": "Camiseta",
                "parent_name": "Camiseta",
                "meta_data": [
                    {"key": "pa_cor", "value": "azul", "display_value": "Azul"},
                    {"key": "Nome gravado", "value": "Maria"},
                ],
            },
            "Azul",
        ),
    ],
)
def test_woocommerce_variation_excludes_buyer_text(line, expected):
    assert woocommerce_orders._parse_variation(line) == expected


def test_marketplace_items_have_their_variation():
    options = [{"name": "Cor", "value_name": "Azul"}, {"name": "Tamanho", "value_name": "P"}]
    line = {"item": {"title": "A", "variation_attributes": options}, "quantity": 1, "unit_price": 1}
    assert mercadolivre_orders._parse_item(line).variation == "Azul, P"
    names = [{"language": "US", "attrName": "Blue-S"}, {"language": "PT", "attrName": "Azul-P"}]
    unit = {"goodsTitle": "A", "sellerCurrencyPrice": 1, "skuAttribute": names}
    assert shein_orders._parse_item(unit).variation == "Azul-P"
