"""Sorting the order list, and downloading a selection."""

import random
from datetime import timedelta

from app.accounts.models import Role
from app.orders import views
from app.orders.queries import totals
from app.platforms.types import Marketplace
from tests.orders.test_pages import download_csv_rows, get_texts
from tests.support.orders import NOON, build_order_version, save_orders


def walk_pages(client, url, rel):
    """Follow `rel` links. Return the last URL, and the order numbers of each page."""
    pages = []
    while True:
        response = client.get(url)
        pages.append(get_texts(response, ".order-who span"))
        if not (link := response.page.css_first(f"[rel={rel}]")):
            return url, pages
        url = link.attrs["href"]


def test_each_sort_pages_in_both_directions_with_ties_and_filters(merchant, monkeypatch):
    monkeypatch.setattr(views, "PAGE_SIZE", 3)
    generator = random.Random(19)
    versions = [
        build_order_version(
            str(index),
            marketplace=Marketplace.SHOPEE if index % 4 else Marketplace.SHEIN,
            placed_at=NOON - timedelta(days=generator.randrange(4)),
            total_cents=(None, 0, 500, 500, 9000)[index % 5],
        )
        for index in range(10)
    ]
    for version in versions:
        save_orders(version)
    sort_keys = {
        "date": lambda version: version.placed_at,
        "total": lambda version: -1 if version.total_cents is None else version.total_cents,
    }
    shopee = [version for version in versions if version.marketplace == Marketplace.SHOPEE]
    for sort, query in [
        ("date", ""),
        ("date", "search=caneca"),
        ("total", ""),
        ("-total", ""),
        ("-total", "search=caneca"),
    ]:
        expected = [v.original_order_id for v in sorted(shopee, key=sort_keys[sort.lstrip("-")])]
        url = f"/orders?marketplace=shopee&sort={sort}&{query}"
        last_url, pages = walk_pages(merchant.client, url, "next")
        assert [*(number for page in pages for number in page)] == (
            expected[::-1] if sort.startswith("-") else expected
        ), url
        assert walk_pages(merchant.client, last_url, "prev")[1] == pages[::-1], url
    assert merchant.client.get("/orders?sort=total&cursor=lower-x").status_code == 422


def test_total_sort_is_unavailable_to_a_packer_and_in_a_capped_search(merchant, monkeypatch):
    for number, cents in (("1", 900), ("2", 100), ("3", 500)):
        save_orders(build_order_version(number, total_cents=cents))
    monkeypatch.setattr(totals, "MAX_SEARCH_MATCHES", 2)
    packer = merchant.add_member(Role.PACKER)
    for client, query in ((packer.client, "cursor=lower-600-1"), (merchant.client, "search=azul")):
        response = client.get(f"/orders?sort=-total&{query}")
        assert get_texts(response, ".order-who span") == ["3", "2", "1"]
        assert not response.page.css("#sort-total")


def test_download_has_only_the_selected_orders_of_the_account(merchant, other_tenant):
    first, _second, third = save_orders(*(build_order_version(number) for number in "123"))
    with other_tenant.enter_scope():
        [foreign] = save_orders(build_order_version("4"))
    query = "&".join(f"id={outcome.order_id}" for outcome in (first, third, foreign))
    assert [row["Order number"] for row in download_csv_rows(merchant.client, query)] == ["3", "1"]
    for invalid_query in ("id=abc", f"id={2**64}", "id=1&" * 101):
        assert merchant.client.get(f"/orders/export.csv?{invalid_query}").status_code == 422
