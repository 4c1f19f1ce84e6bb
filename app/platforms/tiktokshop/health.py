"""Fetches a TikTok Shop's status and the reasons for its blocked listings.

The API reports performance metrics only for shops in the United States.
"""

from collections.abc import Sequence
from urllib.parse import quote

from app.platforms.base import Seller
from app.platforms.health import HealthSupport
from app.platforms.tiktokshop import client, returns


def fetch_is_suspended(seller: Seller) -> bool:
    active_shops = client.request_json(seller, "GET", "/seller/202309/shops").get("shops") or ()
    return all(str(shop["id"]) != seller.id for shop in active_shops)


def fetch_stop_details(seller: Seller, listing_ids: Sequence[str]) -> dict[str, str]:
    details = {}
    for listing_id in listing_ids:
        path = f"/product/202309/products/{quote(listing_id, safe='')}"
        failures = client.request_json(seller, "GET", path).get("audit_failed_reasons") or ()
        if reasons := [reason for failure in failures for reason in failure.get("reasons") or ()]:
            details[listing_id] = "; ".join(reasons)
    return details


HEALTH_SUPPORT = HealthSupport(
    fetch_is_suspended=fetch_is_suspended,
    fetch_claims=returns.fetch_claims,
    fetch_stop_details=fetch_stop_details,
)
