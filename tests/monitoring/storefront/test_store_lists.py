import random
from dataclasses import replace

import pytest

from app.accounts.plans import PLANS
from app.accounts.stores import select_stores
from app.core.db import db
from app.monitoring.discovery.store_lists import parsing, services, worker
from app.monitoring.services import select_monitors
from tests.monitoring.storefront.helpers import COFFEE_PATHS
from tests.support.servers import find_free_port


@pytest.mark.parametrize(
    ("line", "expected_pairs"),
    [
        ("a.com, b.com.br;www.c.com e d.com.",
         [("", "a.com"), ("", "b.com.br"), ("", "www.c.com"), ("", "d.com")]),
        ("Loja (SP) -> a.com", [("Loja (SP)", "a.com")]),
        ("7\tCafé & Cia S.A.\tana@x.example\t12.345.678/0001-90\thttps://a.com/\tVTEX",
         [("Café & Cia S.A.", "https://a.com/")]),
        ('"Dr.Pet","drpet.com.br"', [("Dr.Pet", "drpet.com.br")]),
        ("1. Loja 10: a.com, Loja B - b.com", [("Loja 10", "a.com"), ("Loja B", "b.com")]),
        ("• a.com (Loja A) b.com Loja B", [("Loja A", "a.com"), ("Loja B", "b.com")]),
        ("[Calçados](https://calçados.example/x?y=1)", [("Calçados", "https://calçados.example/x?y=1")]),
        ("\u200bhtps:/a.com HTTP//b.com", [("", "https://a.com"), ("", "http://b.com")]),
        ("loja,com.br", [("loja,com.br", "")]),
        ("www.loja com.br", [("www.loja com.br", "")]),
        ("https://ana:secret@a.com", [("https://a.com", "")]),
        (" --- \t,", []),
    ],
)  # fmt: skip
def test_it_parses_names_and_urls(line, expected_pairs):
    assert [entry[1:] for entry in parsing.parse_store_list(line)] == expected_pairs


def test_every_url_is_kept_whatever_surrounds_it():
    generator = random.Random(19)
    separators = ("\n", "\r\n", ", ", ";", "\t", " | ", " Loja São João - ", '","', " a@b.example ")
    for _ in range(200):
        urls = [f"{generator.choice(('', 'www.', 'http://'))}s{n}.com.br" for n in range(6)]
        text = "".join(generator.choice(separators) + url for url in urls)
        assert [entry.url for entry in parsing.parse_store_list(text) if entry.url] == urls


def submit_list(merchant, text, is_authorized="y"):
    data = {"text": text, "is_authorized": is_authorized}
    return merchant.client.post("/shops/list", data=data, follow_redirects=True)


def test_each_line_gets_a_result_and_the_plan_fills_in_order(
    merchant, start_storefront, monkeypatch
):
    monkeypatch.setitem(PLANS, "unlimited", replace(PLANS["unlimited"], stores=3))
    first, second, third = (
        start_storefront(name).url for name in ("woocommerce", "vtex", "shopify")
    )
    statuses_by_line = {
        "Nome da loja\tSite": "heading",
        f"Offline\thttp://127.0.0.1:{find_free_port()}": "unreachable",
        f"<b>Café</b>\t{first}{COFFEE_PATHS['woocommerce']}": "added",
        f"{first}/?utm_source=x": "duplicate",
        "www.MERCHANT.example/contato": "existing",
        "minha loja": "invalid",
        second: "added",
        third: "rejected",
    }
    assert submit_list(merchant, "\n".join(statuses_by_line)).page.css("progress")
    assert "still adding" in submit_list(merchant, first).page_text
    db.session.commit()
    worker.run_due_entries()

    page = merchant.client.get("/shops/list/results")
    entries = db.session.scalars(services.select_entries()).all()
    assert [entry.status for entry in entries] == list(statuses_by_line.values())
    assert "3 lines were not added" in page.page_text and "no room" in page.page_text
    store = db.session.scalars(select_stores()).all()[1]
    assert (store.name, store.url, store.platform) == ("<b>Café</b>", f"{first}/", "woocommerce")
    monitors = db.session.scalars(select_monitors().filter_by(store_id=store.id))
    assert {"page", "checkout", "product"} <= {monitor.kind for monitor in monitors}
    retry_text = merchant.client.get("/shops/list?retry=1").page.css_first("textarea").text()
    assert "minha loja" in retry_text and second not in retry_text


def test_an_invalid_list_is_kept_in_the_form(merchant):
    too_many = "\n".join(f"http://127.0.0.1:{port}" for port in range(1, 102))
    for text, is_authorized, message in (
        (too_many, "y", "Paste up to 100"),
        ("no address", "y", "We found no address"),
        ("http://127.0.0.1:1", "", "Confirm this"),
    ):
        response = submit_list(merchant, text, is_authorized)
        assert message in "".join(node.text() for node in response.page.css(".error"))
        assert response.page.css_first("textarea").text().strip() == text
    assert not db.session.scalars(services.select_entries()).all()


def test_marketplaces_and_social_networks_are_not_stores():
    assert parsing.is_third_party_url("https://www.instagram.com/loja")
    assert not parsing.is_third_party_url("https://myinstagram.com/")
