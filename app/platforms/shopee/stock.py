"""Fetches the stock of every Shopee listing."""

from collections.abc import Sequence
from functools import partial
from itertools import batched

from app.core.http.errors import TransientError
from app.platforms.adapter_helpers import ApiCall, to_optional_str, wrap_with_retries
from app.platforms.base import Json, Seller
from app.platforms.pagination import Listing, Page, PagingMode, Position
from app.platforms.pictures import find_picture_url
from app.platforms.shopee import client
from app.platforms.storefront.client import to_optional_cents
from app.platforms.types import StockLevel, StopReason

_ITEM_STATUSES = ["NORMAL", "UNLIST", "BANNED", "REVIEWING"]
_STOP_REASONS = {
    "UNLIST": StopReason.PAUSED,
    "REVIEWING": StopReason.UNDER_REVIEW,
    "BANNED": StopReason.BLOCKED,
    "SHOPEE_DELETE": StopReason.BLOCKED,
    "SELLER_DELETE": StopReason.REMOVED,
}


def fetch_stock(seller: Seller) -> list[StockLevel]:
    get_json = wrap_with_retries(partial(client.get_json, seller))
    levels = []
    for ids in batched(_fetch_item_ids(get_json), 50):
        response = get_json("/product/get_item_base_info", item_id_list=",".join(ids))
        if len(response["item_list"]) != len(ids):
            raise TransientError("incomplete_stock")
        for item in response["item_list"]:
            levels += [
                _to_stock_level(seller, item, model)
                for model in _fetch_models(get_json, item) or [item]
            ]
    return levels


def _fetch_item_ids(get_json: ApiCall) -> list[str]:
    def fetch_page(position: Position) -> Page[str]:
        query = {"offset": position.offset, "page_size": 100, "item_status": _ITEM_STATUSES}
        page = get_json("/product/get_item_list", **query)
        ids = [str(item["item_id"]) for item in page.get("item") or ()]
        return Page(ids, int(page["total_count"]))

    return Listing(fetch_page=fetch_page, get_key=str, mode=PagingMode.OFFSET).fetch_all_rows()


def _fetch_models(get_json: ApiCall, item: Json) -> list[Json]:
    if not item["has_model"]:
        return []
    response = get_json("/product/get_model_list", item_id=item["item_id"])
    tiers = response.get("tier_variation") or ()
    return [
        {"model_name": _format_options(model, tiers), "options": _list_options(model, tiers)}
        | model
        for model in response["model"]
    ]


def _list_options(model: Json, tiers: Sequence[Json]) -> list[Json]:
    tier_indexes = zip(tiers, model.get("tier_index") or (), strict=False)
    return [tier["option_list"][index] for tier, index in tier_indexes]


def _format_options(model: Json, tiers: Sequence[Json]) -> str:
    """Build a variation's name from `tier_index`, since the schema gives it no name."""
    return ", ".join(option["option"] for option in _list_options(model, tiers))


def _to_stock_level(seller: Seller, item: Json, model: Json) -> StockLevel:
    """`model` is a variation, or `item` itself if the item has no variations."""
    quantity = model["stock_info_v2"]["summary_info"]["total_available_stock"]
    prices = model.get("price_info") or [{}]
    return StockLevel(
        key=f"{item['item_id']}:{model.get('model_id', 0)}",
        sku=to_optional_str(model.get("model_sku")) or to_optional_str(item.get("item_sku")),
        title=" · ".join(filter(None, [item["item_name"], model.get("model_name")])),
        quantity=quantity,
        in_stock=quantity > 0,
        on_sale=item["item_status"] == "NORMAL"
        and model.get("model_status") != "MODEL_UNAVAILABLE",
        listing_id=str(item["item_id"]),
        stop_reason=_STOP_REASONS.get(item["item_status"]),
        price_cents=to_optional_cents(prices[0].get("current_price")),
        url=f"https://shopee.com.br/product/{seller.id}/{item['item_id']}",
        picture_url=find_picture_url("options[0].image.image_url", model)
        or find_picture_url("image.image_url_list[0]", item),
    )
