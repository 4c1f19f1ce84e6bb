"""Fetches a Mercado Livre seller's status, reputation, claims and listing moderations."""

from collections.abc import Sequence
from operator import itemgetter

from app.platforms.adapter_helpers import parse_timestamp, to_optional_str
from app.platforms.base import Json, Seller
from app.platforms.health import BuyerClaim, HealthSupport, Metric, MetricKind
from app.platforms.mercadolivre import client
from app.platforms.pagination import Listing, Page, PagingMode, Position, parse_total
from app.platforms.storefront.pages import strip_html

_METRIC_KINDS = {
    "claims": MetricKind.CLAIMS,
    "cancellations": MetricKind.CANCELLATIONS,
    "delayed_handling_time": MetricKind.LATE_DISPATCH,
}
# The API reports no limits. These are the seller centre's for green, yellow and orange, in percent.
_LIMITS_60_DAYS = {
    MetricKind.CLAIMS: (2, 4.5, 8),
    MetricKind.CANCELLATIONS: (1.5, 3.5, 4),
    MetricKind.LATE_DISPATCH: (10, 18, 22),
}
_LIMITS_365_DAYS = _LIMITS_60_DAYS | {
    MetricKind.CANCELLATIONS: (2.5, 5.5, 6.5),
    MetricKind.LATE_DISPATCH: (13, 23.5, 28.5),
}
_LIMIT_INDEXES = {"5_green": 0, "4_light_green": 0, "3_yellow": 1, "2_orange": 2, "1_red": 2}


def fetch_is_suspended(seller: Seller) -> bool:
    status = client.get_json(seller, "/users/me")["status"]
    return status["site_status"] != "active" or (status.get("sell") or {}).get("allow") is False


def fetch_metrics(seller: Seller) -> list[Metric]:
    return parse_metrics(client.get_json(seller, f"/users/{seller.id}")["seller_reputation"])


def parse_metrics(reputation: Json) -> list[Metric]:
    """Pair each rate with the limit of the seller's level. A seller with no level has no limits."""
    if reputation["level_id"] is None:
        return []
    limit_index, metrics = _LIMIT_INDEXES[reputation["level_id"]], []
    for name, kind in _METRIC_KINDS.items():
        entry = reputation["metrics"][name]
        limits = _LIMITS_365_DAYS if entry["period"] == "365 days" else _LIMITS_60_DAYS
        # A protected seller's `rate` is 0.
        rate = (entry.get("excluded") or {}).get("real_rate") or entry["rate"]
        percent, limit = round(float(rate) * 100, 2), limits[kind][limit_index]
        metrics.append(Metric(kind, percent, limit, percent > limit))
    return metrics


def fetch_claims(seller: Seller) -> list[BuyerClaim]:
    def fetch_page(position: Position) -> Page[Json]:
        query = {"players.user_id": seller.id, "players.role": "respondent", "status": "opened"}
        query_page = {"limit": 50, "offset": position.offset}
        page = client.get_json(seller, "/post-purchase/v1/claims/search", query | query_page)
        return Page(page["data"] or (), parse_total((page.get("paging") or {}).get("total")))

    listing = Listing(fetch_page=fetch_page, get_key=itemgetter("id"), mode=PagingMode.OFFSET)
    return [claim for row in listing.fetch_all_rows() if (claim := _parse_claim(row))]


def _parse_claim(claim: Json) -> BuyerClaim | None:
    """Return None unless the seller has a mandatory action with a deadline."""
    deadlines = [
        due_at
        for player in claim["players"]
        if player["role"] == "respondent"
        for action in player.get("available_actions") or ()
        if action.get("mandatory") and (due_at := parse_timestamp(action.get("due_date")))
    ]
    order_number = to_optional_str(claim["resource_id"]) if claim["resource"] == "order" else None
    return BuyerClaim(str(claim["id"]), order_number, min(deadlines)) if deadlines else None


def fetch_stop_details(seller: Seller, listing_ids: Sequence[str]) -> dict[str, str]:
    return {
        listing_id: strip_html(message["value"])
        for listing_id in listing_ids
        for moderation in (
            client.get_json_or_none(seller, f"/moderations/last_moderation/{listing_id}-ITM") or ()
        )
        for message in moderation.get("wordings") or ()
        if message["type"].lower() == "reason"
    }


HEALTH_SUPPORT = HealthSupport(
    fetch_is_suspended=fetch_is_suspended,
    fetch_metrics=fetch_metrics,
    fetch_claims=fetch_claims,
    fetch_stop_details=fetch_stop_details,
)
