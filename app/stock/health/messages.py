"""The text of health warnings, shared by incidents and pages."""

from collections.abc import Callable, Sequence

from flask_babel import gettext as _
from flask_babel import lazy_gettext as _l
from flask_babel import ngettext

from app.accounts.permissions import get_current_account
from app.core.formats import format_datetime, format_money, format_number
from app.core.text import to_single_line
from app.platforms.health import BuyerClaim, Metric, MetricKind, Penalty, PenaltyKind
from app.platforms.types import StopReason
from app.stock.bulk_items import ItemRow
from app.stock.health.listings import RECENT_SALES_DAYS, StoppedListing

MAX_NAMED_ITEMS = 3

STOP_LABELS = {
    StopReason.PAUSED: _l("Listing paused"),
    StopReason.UNDER_REVIEW: _l("Under review"),
    StopReason.BLOCKED: _l("Blocked by the marketplace"),
    StopReason.CLOSED: _l("Listing closed"),
    StopReason.REMOVED: _l("Listing removed"),
}
METRIC_LABELS = {
    MetricKind.LATE_DISPATCH: _l("Late dispatch"),
    MetricKind.CANCELLATIONS: _l("Cancellations"),
    MetricKind.CLAIMS: _l("Claims"),
    MetricKind.RETURNS: _l("Returns and refunds"),
    MetricKind.NON_FULFILMENT: _l("Orders not fulfilled"),
    MetricKind.ORDER_DEFECTS: _l("Orders with defects"),
}
_PENALTY_LABELS = {
    PenaltyKind.SUSPENSION: _l("Account suspended"),
    PenaltyKind.HIDDEN_FROM_SEARCH: _l("Listings hidden from search"),
    PenaltyKind.REDUCED_VISIBILITY: _l("Listings hidden from categories or recommendations"),
    PenaltyKind.ORDER_LIMIT: _l("Daily limit on orders"),
    PenaltyKind.LISTING_RESTRICTION: _l("Limit on creating or editing listings"),
    PenaltyKind.LOST_BENEFITS: _l("No campaigns or shipping subsidies"),
    PenaltyKind.SUSPENSION_RISK: _l("Account at risk of deactivation"),
    PenaltyKind.OTHER: _l("Restriction on the account"),
}


def format_list[Item](items: Sequence[Item], format_item: Callable[[Item], str]) -> str:
    sentences = list(map(format_item, items[:MAX_NAMED_ITEMS]))
    if (omitted_count := len(items) - MAX_NAMED_ITEMS) > 0:
        sentences.append(ngettext("And %(num)d more.", "And %(num)d more.", omitted_count))
    return " ".join(sentences)


def format_stopped_share(buyable_count: int, stopped_count: int) -> str:
    return _(
        "Listings that stopped selling: %(stopped)s of %(total)s.",
        stopped=format_number(stopped_count),
        total=format_number(stopped_count + buyable_count),
    )


def format_stop(listing: StoppedListing) -> str:
    reason = str(STOP_LABELS[listing.reason])
    text = f"{reason}: “{listing.detail.rstrip('.')}”." if listing.detail else f"{reason}."
    if not listing.units_sold:
        return text
    sales = ngettext(
        "%(num)d unit sold in the last %(days)d days.",
        "%(num)d units sold in the last %(days)d days.",
        listing.units_sold,
        days=RECENT_SALES_DAYS,
    )
    return f"{text} {sales}"


def format_listing(listing: StoppedListing) -> str:
    parts = f"{to_single_line(listing.title, 60)}:", format_stop(listing), listing.url
    return " ".join(filter(None, parts))


def format_price_change(row: ItemRow) -> str:
    assert row.baseline_price_cents is not None
    assert row.price_cents is not None
    currency = get_current_account().currency
    return _(
        "Its price went from %(before)s to %(after)s.",
        before=format_money(row.baseline_price_cents, currency),
        after=format_money(row.price_cents, currency),
    )


def format_price_drop(row: ItemRow) -> str:
    return f"{to_single_line(row.title, 60)}: {format_price_change(row)}"


def format_metric(metric: Metric) -> str:
    rate, limit = format_number(metric.percent, 2), format_number(metric.limit_percent, 1)
    return _(
        "%(metric)s: %(rate)s, and the limit is %(limit)s.",
        metric=METRIC_LABELS[metric.kind],
        rate=rate + "%",
        limit=limit + "%",
    )


def format_penalty(penalty: Penalty) -> str:
    if penalty.kind is PenaltyKind.POINTS:
        return ngettext("%(num)d penalty point.", "%(num)d penalty points.", penalty.points)
    label = _PENALTY_LABELS[penalty.kind]
    if penalty.ends_at is None:
        return f"{label}."
    return _("%(penalty)s, until %(time)s.", penalty=label, time=format_datetime(penalty.ends_at))


def format_claim(claim: BuyerClaim) -> str:
    time = format_datetime(claim.due_at)
    if claim.order_number:
        number = to_single_line(claim.order_number, 40)
        return _("Order %(number)s: answer by %(time)s.", number=number, time=time)
    number = to_single_line(claim.key, 40)
    return _("Claim %(number)s: answer by %(time)s.", number=number, time=time)
