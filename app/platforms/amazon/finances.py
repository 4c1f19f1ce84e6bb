"""Fetches Amazon's financial transactions, and sums an order's into its payout."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from operator import itemgetter

from app.core.http.errors import PermanentError
from app.core.money import to_cents
from app.platforms.adapter_helpers import parse_timestamp
from app.platforms.amazon import client
from app.platforms.base import Json, Seller
from app.platforms.pagination import Listing, Page, PagingMode

RETRY_SECONDS = 20  # refills the quota's burst of 10 calls


@dataclass(frozen=True)
class Payout:
    """All amounts are unknown until the sale's transaction is posted."""

    net_cents: int | None = None
    fees_cents: int | None = None
    seller_freight_cents: int | None = None
    refunded_cents: int | None = None
    is_deferred: bool = False
    release_at: datetime | None = None


def fetch_transaction_page(seller: Seller, query: Json, token: str | None) -> Page[Json]:
    """Return an empty page if the app lacks the finance role, which is optional."""
    path, query = "/finances/2024-06-19/transactions", query | {"nextToken": token}
    try:
        page = client.request_json(seller, path, query, retry_after=RETRY_SECONDS)["payload"]
    except PermanentError as error:
        if error.code == client.ACCESS_DENIED:
            return Page(())
        raise
    return client.build_page(page.get("transactions") or (), page.get("nextToken"))


def fetch_order_transactions(seller: Seller, number: str) -> list[Json]:
    query = {"relatedIdentifierName": "ORDER_ID", "relatedIdentifierValue": number}
    return Listing(
        fetch_page=lambda position: fetch_transaction_page(seller, query, position.token),
        get_key=itemgetter("transactionId"),
        mode=PagingMode.TOKEN,
    ).fetch_all_rows()


def get_related_id(transaction: Json, name: str) -> str | None:
    return next(
        (
            identifier["relatedIdentifierValue"]
            for identifier in transaction.get("relatedIdentifiers") or ()
            if identifier["relatedIdentifierName"] == name
        ),
        None,
    )


def compute_payout(transactions: Sequence[Json]) -> Payout:
    transactions = _drop_released_deferrals(transactions)
    sales = [row for row in transactions if row["transactionType"] == "Shipment"]
    if not sales:
        return Payout()
    amounts = _sum_breakdowns(transactions)
    refunds = _sum_breakdowns([row for row in transactions if "Refund" in row["transactionType"]])
    postage = -amounts["MFNPostageFee"]  # a label bought from Amazon, listed among its fees
    buyer_freight = amounts["Shipping"] + amounts["ShippingDiscount"]
    release_times = [at for row in sales if (at := _get_release_time(row))]
    return Payout(
        net_cents=sum(to_cents(row["totalAmount"]["currencyAmount"]) for row in transactions),
        fees_cents=-amounts["AmazonFees"] - postage,
        seller_freight_cents=max(postage - buyer_freight, 0) if postage else None,
        refunded_cents=max(-refunds["ProductCharges"] - refunds["OurPriceDiscount"], 0),
        is_deferred=any(map(_is_deferred, sales)),
        release_at=max(release_times) if len(release_times) == len(sales) else None,
    )


def _drop_released_deferrals(transactions: Sequence[Json]) -> list[Json]:
    """A release repeats its deferred transaction under a new id. Either may link to the other."""
    ids = {row["transactionId"] for row in transactions}
    released_ids = {get_related_id(row, "DEFERRED_TRANSACTION_ID") for row in transactions}
    return [
        row
        for row in transactions
        if row["transactionId"] not in released_ids
        and get_related_id(row, "RELEASE_TRANSACTION_ID") not in ids
    ]


def _is_deferred(transaction: Json) -> bool:
    return str(transaction["transactionStatus"]).upper() == "DEFERRED"


def _get_release_time(transaction: Json) -> datetime | None:
    if transaction["transactionStatus"].upper() == "RELEASED":
        return parse_timestamp(transaction["postedDate"])
    dates = (context.get("maturityDate") for context in transaction.get("contexts") or ())
    return parse_timestamp(next(filter(None, dates), None))


def _sum_breakdowns(transactions: Sequence[Json]) -> Counter[str]:
    """Sum the cents by `breakdownType`, at every depth. A transaction's own repeat its items'."""
    amounts: Counter[str] = Counter()
    for transaction in transactions:
        items = [item for item in transaction.get("items") or () if item.get("breakdowns")]
        for parent in items or [transaction]:
            for name, cents in _iter_breakdowns(parent):
                amounts[name] += cents
    return amounts


def _iter_breakdowns(parent: Json) -> Iterator[tuple[str, int]]:
    for breakdown in parent.get("breakdowns") or ():
        name = breakdown["breakdownType"]
        yield name, to_cents(breakdown["breakdownAmount"]["currencyAmount"])
        yield from (child for child in _iter_breakdowns(breakdown) if child[0] != name)
