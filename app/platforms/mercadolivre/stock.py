"""Fetches the stock of every Mercado Livre listing."""

from functools import partial
from itertools import batched

from app.core.http.errors import TransientError
from app.platforms.adapter_helpers import ApiCall, to_optional_str, wrap_with_retries
from app.platforms.base import Json, Seller
from app.platforms.mercadolivre import client
from app.platforms.pagination import Listing, Page, PagingMode, Position, parse_total
from app.platforms.pictures import find_picture_url, parse_picture_url
from app.platforms.storefront.client import to_optional_cents
from app.platforms.types import StockLevel, StopReason


def fetch_stock(seller: Seller) -> list[StockLevel]:
    get_json = wrap_with_retries(partial(client.get_json, seller))
    levels = []
    for ids in batched(_fetch_item_ids(get_json, seller), 20):
        query = {"ids": ",".join(ids), "include_attributes": "all"}
        entries = get_json("/items/bulk", query)
        items = [entry["body"] for entry in entries if entry["status_code"] == 200]
        if len(items) != len(ids):
            raise TransientError("incomplete_stock")
        levels += [
            _to_stock_level(item, variation)
            for item in items
            for variation in item["variations"] or [item]
        ]
    return levels


def _fetch_item_ids(get_json: ApiCall, seller: Seller) -> list[str]:
    """Use a scroll search, because offset pagination stops at 1,000 listings."""

    def fetch_page(position: Position) -> Page[str]:
        query = {"search_type": "scan", "limit": 100, "scroll_id": position.token}
        page = get_json(f"/users/{seller.id}/items/search", query)
        total = parse_total((page.get("paging") or {}).get("total"))
        return Page(page["results"] or (), total, page.get("scroll_id"))

    return Listing(fetch_page=fetch_page, get_key=str, mode=PagingMode.TOKEN).fetch_all_rows()


def parse_stop_reason(item: Json) -> StopReason | None:
    status, sub_statuses = item["status"], set(item.get("sub_status") or ())
    # A sold-out listing is paused automatically, and resumes when it is restocked.
    if status == "active" or (status == "paused" and sub_statuses == {"out_of_stock"}):
        return None
    if status == "under_review" and sub_statuses == {"warning"}:  # still visible to buyers
        return None
    if status == "inactive" or sub_statuses & {"forbidden", "suspended", "freezed"}:
        return StopReason.BLOCKED
    if status == "under_review":
        return StopReason.UNDER_REVIEW
    if "moderation_penalty" in (*sub_statuses, *(item.get("tags") or ())):
        return StopReason.BLOCKED
    return StopReason.CLOSED if status == "closed" else StopReason.PAUSED


def _to_stock_level(item: Json, variation: Json) -> StockLevel:
    """`variation` is `item` itself if the item has no variations."""
    attributes = {
        entry["id"]: entry.get("value_name") for entry in variation.get("attributes") or ()
    }
    options = [entry.get("value_name") for entry in variation.get("attribute_combinations") or ()]
    stop_reason = parse_stop_reason(item)
    return StockLevel(
        key=item["id"] if variation is item else f"{item['id']}:{variation['id']}",
        sku=to_optional_str(attributes.get("SELLER_SKU") or variation.get("seller_custom_field")),
        title=" · ".join(filter(None, [item["title"], *options])),
        quantity=variation["available_quantity"],
        in_stock=variation["available_quantity"] > 0,
        on_sale=stop_reason is None,
        listing_id=item["id"],
        stop_reason=stop_reason,
        price_cents=to_optional_cents(variation.get("price", item.get("price"))),
        url=item.get("permalink"),
        picture_url=_parse_picture_url(item, variation),
    )


def _parse_picture_url(item: Json, variation: Json) -> str | None:
    picture_ids = variation.get("picture_ids") or ()
    urls = {picture.get("id"): picture.get("secure_url") for picture in item.get("pictures") or ()}
    variation_url = next((urls[id_] for id_ in picture_ids if id_ in urls), None)
    return parse_picture_url(variation_url) or find_picture_url(
        "pictures[0].secure_url || thumbnail", item
    )
