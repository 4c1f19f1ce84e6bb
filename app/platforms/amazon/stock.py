"""Fetches the stock, price and state of every Amazon listing."""

from functools import partial
from operator import itemgetter
from urllib.parse import quote

from app.core.http.errors import PermanentError
from app.platforms.adapter_helpers import ApiCall, parse_timestamp, wrap_with_retries
from app.platforms.amazon import client
from app.platforms.base import Json, Seller
from app.platforms.pagination import Listing, Page, PagingMode, Position
from app.platforms.pictures import find_picture_url
from app.platforms.storefront.client import to_optional_cents
from app.platforms.types import StockLevel, StopReason

MAX_SEARCH_RESULTS = 1000  # the API pages no further
_SELLER_CHANNEL = "DEFAULT"  # any other fulfillment channel is Amazon's warehouse
_STOPPING_ACTIONS = {"LISTING_SUPPRESSED", "CATALOG_ITEM_REMOVED", "SEARCH_SUPPRESSED"}


def fetch_stock(seller: Seller) -> list[StockLevel]:
    request_json = wrap_with_retries(partial(client.request_json, seller))
    items = [item for item in _fetch_items(request_json, seller) if _is_offer(item)]
    warehouse_quantities = (
        _fetch_warehouse_quantities(request_json) if any(map(_uses_warehouse, items)) else {}
    )
    return [_to_stock_level(item, warehouse_quantities) for item in items]


def check_listing_access(seller: Seller) -> None:
    """Raise `PermanentError` unless the app may read the listings of `seller.id`."""
    query = {"marketplaceIds": client.MARKETPLACE_ID, "pageSize": 1}
    client.request_json(seller, _get_search_path(seller), query)


def _get_search_path(seller: Seller) -> str:
    return f"/listings/2021-08-01/items/{quote(seller.id, safe='')}"


def _fetch_items(request_json: ApiCall, seller: Seller) -> list[Json]:
    """Search by creation date. A search that is cut short is continued from its last date."""
    items: dict[str, Json] = {}
    created_after, result_count = None, 0

    def fetch_page(position: Position) -> Page[Json]:
        nonlocal result_count
        query = {
            "marketplaceIds": client.MARKETPLACE_ID,
            "includedData": "summaries,issues,offers,fulfillmentAvailability,relationships",
            "issueLocale": "pt_BR",
            "sortBy": "createdDate",
            "sortOrder": "ASC",
            "createdAfter": created_after,
            "pageSize": 20,
            "pageToken": position.token,
        }
        page = request_json(_get_search_path(seller), query)
        result_count, token = int(page["numberOfResults"]), client.get_next_token(page)
        return Page(page["items"], min(result_count, MAX_SEARCH_RESULTS), token, bool(token))

    listing = Listing(fetch_page=fetch_page, get_key=itemgetter("sku"), mode=PagingMode.TOKEN)
    while True:
        rows = listing.fetch_all_rows()
        items |= {row["sku"]: row for row in rows}
        if result_count <= MAX_SEARCH_RESULTS:
            return list(items.values())
        dates = (parse_timestamp(_get_summary(row).get("createdDate")) for row in rows)
        if (last_date := client.format_timestamp(max(filter(None, dates)))) == created_after:
            raise PermanentError("listing_too_long", f"createdDate={last_date}")
        created_after = last_date


def _fetch_warehouse_quantities(request_json: ApiCall) -> dict[str, int]:
    """Return the units by SKU, or nothing if the app lacks the fulfillment role."""

    def fetch_page(position: Position) -> Page[Json]:
        query = {
            "details": "true",
            "granularityType": "Marketplace",
            "granularityId": client.MARKETPLACE_ID,
            "marketplaceIds": client.MARKETPLACE_ID,
            "nextToken": position.token,
        }
        page = request_json("/fba/inventory/v1/summaries", query)
        return client.build_page(page["payload"]["inventorySummaries"], client.get_next_token(page))

    listing = Listing(fetch_page=fetch_page, get_key=itemgetter("sellerSku"), mode=PagingMode.TOKEN)
    try:
        rows = listing.fetch_all_rows()
    except PermanentError as error:
        if error.code == client.ACCESS_DENIED:
            return {}
        raise
    return {row["sellerSku"]: row["inventoryDetails"]["fulfillableQuantity"] for row in rows}


def _get_summary(item: Json) -> Json:
    summaries: list[Json] = item.get("summaries") or [{}]
    return summaries[0]


def _list_related_skus(item: Json, field_name: str) -> list[str]:
    return [
        sku
        for store in item.get("relationships") or ()
        for relationship in store["relationships"]
        if relationship["type"] == "VARIATION"
        for sku in relationship.get(field_name) or ()
    ]


def _is_offer(item: Json) -> bool:
    """The parent of variations is listed too, but is never for sale."""
    return not _list_related_skus(item, "childSkus")


def _uses_warehouse(item: Json) -> bool:
    channels = item.get("fulfillmentAvailability") or ()
    return any(channel["fulfillmentChannelCode"] != _SELLER_CHANNEL for channel in channels)


def _compute_quantity(item: Json, warehouse_quantities: dict[str, int]) -> int | None:
    quantities = [
        channel.get("quantity")
        if channel["fulfillmentChannelCode"] == _SELLER_CHANNEL
        else warehouse_quantities.get(item["sku"])
        for channel in item.get("fulfillmentAvailability") or ()
    ]
    return None if not quantities or None in quantities else sum(filter(None, quantities))


def _find_stopping_issue(item: Json, is_unavailable: bool) -> Json | None:
    """Return an enforced issue or, if the listing `is_unavailable` despite stock, any error."""
    issues: list[Json] = item.get("issues") or []
    enforced_issues = [
        issue
        for issue in issues
        if (enforcements := issue.get("enforcements"))
        and enforcements["exemption"]["status"] == "NOT_EXEMPT"
        and any(action["action"] in _STOPPING_ACTIONS for action in enforcements["actions"])
    ]
    errors = [issue for issue in issues if is_unavailable and issue["severity"] == "ERROR"]
    return next(iter(enforced_issues + errors), None)


def _to_stock_level(item: Json, warehouse_quantities: dict[str, int]) -> StockLevel:
    summary, quantity = _get_summary(item), _compute_quantity(item, warehouse_quantities)
    is_buyable = "BUYABLE" in summary.get("status", ())
    # A listing that has sold out is not buyable either, but has not been stopped.
    is_unavailable = not is_buyable and bool(quantity)
    is_live = is_buyable and "DISCOVERABLE" in summary["status"]  # outranks outdated issues
    issue = None if is_live else _find_stopping_issue(item, is_unavailable)
    stop_reason = StopReason.BLOCKED if issue else StopReason.PAUSED if is_unavailable else None
    prices = (
        offer["price"]["amount"]
        for offer in item.get("offers") or ()
        if offer["offerType"] == "B2C"
    )
    asin = summary.get("asin")
    return StockLevel(
        key=item["sku"],
        sku=item["sku"],
        title=summary.get("itemName") or item["sku"],
        quantity=quantity,
        in_stock=is_buyable if quantity is None else quantity > 0,
        on_sale=stop_reason is None,
        listing_id=next(iter(_list_related_skus(item, "parentSkus")), item["sku"]),
        stop_reason=stop_reason,
        stop_detail=issue["message"] if issue else None,
        price_cents=to_optional_cents(next(prices, None)),
        url=f"https://www.amazon.com.br/dp/{quote(asin, safe='')}" if asin else None,
        picture_url=find_picture_url("mainImage.link", summary),
    )
