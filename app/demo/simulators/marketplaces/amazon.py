"""Simulator of Amazon's Selling Partner API.

Enforces each operation's rate limit, the two-minute lag of searches, tokens that are bound to
their filters, the cap of 1,000 listings per search and the app's roles. It has no webhooks.
"""

import gzip
import hashlib
import json
import time
from datetime import UTC, datetime, timedelta
from typing import Any, NoReturn

from flask import abort, request
from flask.typing import ResponseReturnValue

from app.demo.simulators.marketplaces.base import (
    Line,
    MarketplaceSimulator,
    Product,
    Routes,
    Sale,
    abort_with_json,
)
from app.demo.simulators.pictures import build_picture_url, mount_pictures

Json = dict[str, Any]

MARKETPLACE_ID = "A2Q3Y263D00KWC"
RELEASE_DELAY = timedelta(days=7)  # after delivery
STATUS = {
    "unpaid": "PENDING",
    "paid": "UNSHIPPED",
    "packed": "UNSHIPPED",
    "cancelled": "CANCELLED",
    **dict.fromkeys(("shipped", "delivered", "returned"), "SHIPPED"),
}
_PACKAGE_STATUS = {
    "packed": {"status": "PENDING", "detailedStatus": "PENDING_PICK_UP"},
    "shipped": {"status": "IN_TRANSIT", "detailedStatus": "PICKED_UP"},
    "delivered": {"status": "DELIVERED", "detailedStatus": "DELIVERED"},
    "returned": {"status": "DELIVERED", "detailedStatus": "DELIVERED"},
}
# By endpoint: (calls per second, burst).
USAGE_PLANS = {
    "search": (0.0056, 20),
    "order": (0.5, 30),
    "transactions": (0.5, 10),
    "listings": (5, 5),
    "warehouse": (2, 2),
    "participations": (0.016, 15),
    "reports": (0.0222, 10),
    "report_request": (0.0167, 15),
    "document": (0.0167, 15),
}
_DENIED_MESSAGE = "Access to requested resource is denied."
_FIRST_LISTING_TIME = datetime(2025, 1, 1, tzinfo=UTC)


def format_time(timestamp: datetime) -> str:
    return timestamp.astimezone(UTC).isoformat(timespec="seconds").replace("+00:00", "Z")


def get_seller_sku(product: Product, sku: str | None) -> str:
    """Amazon requires a SKU, and generates one if the seller gives none."""
    return sku or f"ZZ-{product.number:04d}-AUTO"


def serialize_order(sale: Sale, included_data: list[str]) -> Json:
    customer, is_cancelled = sale.customer, sale.stage == "cancelled"
    address = {
        "name": customer.name,
        "city": customer.city,
        "stateOrRegion": customer.state,
        "postalCode": customer.postcode,
        "countryCode": "BR",
        "extendedFields": {
            "streetName": customer.street,
            "streetNumber": customer.number,
            "neighborhood": customer.district,
        },
    }
    package = {
        "packageReferenceId": "1",
        "packageStatus": _PACKAGE_STATUS.get(sale.stage),
        "carrier": "Amazon Logistics",
        "trackingNumber": sale.tracking_code,
    }
    datasets: dict[str, Json] = {
        "BUYER": {"buyer": {"buyerName": customer.name}},
        "RECIPIENT": {"recipient": {"deliveryAddress": address}} if sale.paid else {},
        "PROCEEDS": {"proceeds": {"grandTotal": _serialize_money(sale.total + sale.freight)}},
        "PACKAGES": {"packages": [package]} if sale.tracking_code and not is_cancelled else {},
        "FULFILLMENT": {
            "fulfillment": {
                "fulfillmentStatus": sale.status_override or STATUS[sale.stage],
                "fulfilledBy": "MERCHANT",
                "shipByWindow": {"latestDateTime": format_time(sale.ship_by)},
            }
        },
    }
    order: Json = {
        "orderId": sale.id,
        "createdTime": format_time(sale.placed_at),
        "lastUpdatedTime": format_time(sale.updated_at),
        "salesChannel": {"channelName": "AMAZON", "marketplaceId": MARKETPLACE_ID},
        "orderItems": [
            _serialize_line(sale, index, line, "PROCEEDS" in included_data)
            for index, line in enumerate(sale.lines)
        ],
    }
    for name in included_data:
        order |= datasets.get(name, {})
    return order


def _serialize_money(cents: int) -> Json:
    return {"amount": f"{cents / 100:.2f}", "currencyCode": "BRL"}


def _serialize_line(sale: Sale, index: int, line: Line, has_proceeds: bool) -> Json:
    """The first line has the order's freight, of which a promotion waives R$ 2, and its voucher."""
    gross = line.product.price * line.quantity
    discounts = {"ITEM": line.discount * line.quantity + (0 if index else sale.voucher)}
    charges = {"ITEM": gross}
    if not index:
        charges["SHIPPING"], discounts["SHIPPING"] = sale.freight + 200, 200
    breakdowns: list[Json] = [
        {"type": name, "subtotal": _serialize_money(cents)} for name, cents in charges.items()
    ]
    details = [{"subtype": n, "value": _serialize_money(-c)} for n, c in discounts.items() if c]
    if details:
        subtotal = _serialize_money(-sum(discounts.values()))
        breakdowns.append({"type": "DISCOUNT", "subtotal": subtotal, "detailedBreakdowns": details})
    proceeds = {
        "proceedsTotal": _serialize_money(sum(charges.values()) - sum(discounts.values())),
        "breakdowns": breakdowns,
    }
    return {
        "orderItemId": f"{sale.serial}{index}",
        "quantityOrdered": line.quantity,
        "product": {
            "asin": f"B0{line.variant_id or line.product.number:08d}",
            "title": line.product.title,
            "sellerSku": get_seller_sku(line.product, line.sku),
            "price": {"unitPrice": _serialize_money(line.product.price)},
        },
    } | ({"proceeds": proceeds} if has_proceeds else {})


def _serialize_breakdown(name: str, parts: dict[str, int]) -> Json:
    def build(breakdown_type: str, cents: int, children: list[Json]) -> Json:
        amount = {"currencyAmount": cents / 100, "currencyCode": "BRL"}
        return {"breakdownType": breakdown_type, "breakdownAmount": amount, "breakdowns": children}

    return build(name, sum(parts.values()), [build(n, cents, []) for n, cents in parts.items()])


def _serialize_transaction(
    sale: Sale, transaction_type: str, posted_at: datetime, amounts: dict[str, dict[str, int]]
) -> Json:
    cents = sum(sum(parts.values()) for parts in amounts.values())
    breakdowns = [_serialize_breakdown(name, parts) for name, parts in amounts.items()]
    return {
        "transactionId": f"{transaction_type}-{sale.serial}",
        "transactionType": transaction_type,
        "transactionStatus": "RELEASED",
        "postedDate": format_time(posted_at),
        "relatedIdentifiers": [_serialize_identifier("ORDER_ID", sale.id)],
        "totalAmount": {"currencyAmount": cents / 100, "currencyCode": "BRL"},
        "items": [{"breakdowns": breakdowns}],
        "breakdowns": [
            _serialize_breakdown("Sales", {n: sum(p.values()) for n, p in amounts.items()})
        ],
    }


def _serialize_identifier(name: str, value: str) -> Json:
    return {"relatedIdentifierName": name, "relatedIdentifierValue": value}


def serialize_transactions(sale: Sale) -> list[Json]:
    """Return the deferred sale, its release once due, the shipping label and any refund."""
    if not sale.sent:
        return []
    gross = sum(line.product.price * line.quantity for line in sale.lines)
    shipped_at = min(sale.ship_by, sale.updated_at)
    amounts = {
        "ProductCharges": {"OurPricePrincipal": gross},
        "Shipping": {"ShippingPrincipal": sale.freight + 200},
        "PromoRebates": {"OurPriceDiscount": sale.total - gross, "ShippingDiscount": -200},
        "AmazonFees": {"Commission": -(sale.total * 12 // 100), "AmazonForAllFee": -150},
    }
    label = {"AmazonFees": {"MFNPostageFee": -sale.freight - sale.seller_freight}}
    deferred = _serialize_transaction(sale, "Shipment", shipped_at, amounts)
    transactions = [deferred, _serialize_transaction(sale, "ServiceFee", shipped_at, label)]
    matures_at = sale.updated_at + RELEASE_DELAY
    context = {"contextType": "DeferredContext", "deferralReason": "DD7"}
    deferred["transactionStatus"] = "DEFERRED"
    deferred["contexts"] = [context | {"maturityDate": format_time(matures_at)}]
    if sale.stage != "shipped" and matures_at <= datetime.now(UTC):
        release = _serialize_transaction(sale, "Shipment", matures_at, amounts)
        release["transactionId"] += "-released"
        deferred["transactionStatus"] = "DEFERRED_RELEASED"
        for row, name, other in ((deferred, "RELEASE", release), (release, "DEFERRED", deferred)):
            identifier = _serialize_identifier(f"{name}_TRANSACTION_ID", other["transactionId"])
            row["relatedIdentifiers"].append(identifier)
        transactions.append(release)
    if refund := sale.total if sale.stage == "returned" else sale.refunded:
        discount = sum(line.discount * line.refunded for line in sale.lines)
        refunded = {
            "ProductCharges": {"OurPricePrincipal": -refund - discount},
            "PromoRebates": {"OurPriceDiscount": discount},
        }
        refunded_at = sale.shipment_updated_at
        transactions.append(_serialize_transaction(sale, "Refund", refunded_at, refunded))
    return transactions


def reject_request(status: int, code: str, message: str, details: str = "") -> NoReturn:
    abort_with_json(status, errors=[{"code": code, "message": message, "details": details}])


def _parse_time(name: str, default: datetime | None = None) -> datetime:
    """Parse a search bound, which must be at least two minutes old."""
    latest = datetime.now(UTC) - timedelta(minutes=2)
    timestamp = datetime.fromisoformat(request.args[name]) if name in request.args else default
    if timestamp and timestamp > latest:
        reject_request(400, "InvalidInput", f"{name} must be two minutes before the request.")
    return timestamp or latest


class AmazonSimulator(MarketplaceSimulator):
    name, slug = "Amazon", "amazon"
    app_id, app_secret = "amzn1.application-oa2-client.invented", "amzn1.oa2-cs.v1.invented"
    application_id, seller_id = "amzn1.sp.solution.invented", "A1INVENTEDSELLER"
    token_ttl_seconds = 3600
    max_page_size = 100
    max_listing_results = 1000
    has_rate_limits = True
    is_secret_expired = False
    is_at_risk = False

    def build_environment(self, url: str) -> dict[str, str]:
        return {
            "LOJAVIVA_AMAZON_APPLICATION_ID": self.application_id,
            "LOJAVIVA_AMAZON_CLIENT_ID": self.app_id,
            "LOJAVIVA_AMAZON_CLIENT_SECRET": self.app_secret,
            "LOJAVIVA_AMAZON_API_URL": url,
            "LOJAVIVA_AMAZON_TOKEN_URL": f"{url}/auth/o2/token",
            "LOJAVIVA_AMAZON_CONSENT_URL": f"{url}/consent",
        }

    def add_routes(self) -> None:
        mount_pictures(self.app)
        self.denied_endpoints: set[str] = set()  # those whose role the app lacks
        self.warehouse_skus: set[str | None] = set()  # fulfilled by Amazon
        self.throttled_count = 0
        self._report_times: list[datetime] = []
        self._buckets: dict[str, tuple[float, float]] = {}  # (tokens, when last refilled)
        self.app.before_request(self._check_access)
        reports = "/reports/2021-06-30"
        posts: Routes = [
            ("/auth/o2/token", self.handle_token),
            (f"{reports}/reports", self.handle_report_request),
        ]
        self.register_routes("", "POST", posts)
        views: Routes = [
            ("/orders/2026-01-01/orders", self.handle_search),
            ("/orders/2026-01-01/orders/<number>", self.handle_order),
            ("/finances/2024-06-19/transactions", self.handle_transactions),
            ("/listings/2021-08-01/items/<seller_id>", self.handle_listings),
            ("/fba/inventory/v1/summaries", self.handle_warehouse),
            ("/sellers/v1/marketplaceParticipations", self.handle_participations),
            (f"{reports}/reports", self.handle_reports),
            (f"{reports}/documents/<document_id>", self.handle_document),
            ("/downloads/<document_id>", self.handle_download),
        ]
        self.register_routes("", "GET", views)

    def build_order_id(self, serial: int, placed_at: datetime) -> str:
        return f"701-{serial // 10**7:07d}-{serial % 10**7:07d}"

    def build_webhook(self, topic: str, sale: Sale) -> Json:
        raise NotImplementedError("Amazon sends no webhooks")

    def deliver_webhooks(
        self, drop: float = 0, repeat: float = 0, reorder: bool = False
    ) -> list[int]:
        self.outbox.clear()
        return []

    def grant_authorization(self, params: dict[str, str]) -> tuple[str, dict[str, str]]:
        if params.get("application_id") != self.application_id:
            abort(400)
        grant = {"spapi_oauth_code": self.create_code(params), "selling_partner_id": self.seller_id}
        return params["redirect_uri"], grant

    def handle_token(self) -> ResponseReturnValue:
        form = request.form
        if (form["client_id"], form["client_secret"]) != (self.app_id, self.app_secret):
            abort_with_json(401, error="invalid_client")
        if form["grant_type"] == "refresh_token":
            if not self.consume_refresh_token(form["refresh_token"]):
                abort_with_json(400, error="invalid_grant")
            self._refresh_tokens.add(form["refresh_token"])  # it is reusable
        elif (self.consume_code(form["code"]) or {}).get("redirect_uri") != form["redirect_uri"]:
            abort_with_json(400, error="invalid_grant")
        tokens = self.create_tokens()
        tokens["refresh_token"] = form.get("refresh_token", tokens["refresh_token"])
        return tokens | {"token_type": "bearer", "expires_in": self.token_ttl_seconds}

    def handle_search(self) -> ResponseReturnValue:
        families = {name.removesuffix("After").removesuffix("Before") for name in request.args}
        prefixes = families & {"created", "lastUpdated"}
        if len(prefixes) != 1 or f"{(prefix := prefixes.pop())}After" not in request.args:
            reject_request(400, "InvalidInput", "Give one of createdAfter and lastUpdatedAfter.")
        start, end = _parse_time(f"{prefix}After"), _parse_time(f"{prefix}Before")
        field = "placed_at" if prefix == "created" else "updated_at"
        sales = [sale for sale in self.list_sales() if start <= getattr(sale, field) <= end]
        page, token = self._slice_page(sales, "paginationToken", "maxResultsPerPage", 100)
        included_data = request.args.get("includedData", "").split(",")
        return {
            "orders": [serialize_order(sale, included_data) for sale in page],
            f"{prefix}Before": format_time(end),
        } | ({"pagination": {"nextToken": token}} if token else {})

    def handle_order(self, number: str) -> ResponseReturnValue:
        sale = self.sales.get(number) or reject_request(404, "NotFound", "Order not found.")
        return {"order": serialize_order(sale, request.args.get("includedData", "").split(","))}

    def handle_transactions(self) -> ResponseReturnValue:
        if request.args.get("relatedIdentifierName") == "ORDER_ID":
            sale = self.sales.get(request.args["relatedIdentifierValue"])
            rows = serialize_transactions(sale) if sale else []
        elif "postedAfter" in request.args:
            start, end = (format_time(_parse_time(f"posted{b}")) for b in ("After", "Before"))
            rows = [
                row
                for sale in self.list_sales()
                for row in serialize_transactions(sale)
                if start <= row["postedDate"] < end
            ]
        else:
            reject_request(400, "InvalidInput", "postedAfter is required.")
        page, token = self._slice_page(rows, "nextToken")
        return {"payload": {"transactions": page} | ({"nextToken": token} if token else {})}

    def handle_listings(self, seller_id: str) -> ResponseReturnValue:
        if (seller_id, request.args["marketplaceIds"]) != (self.seller_id, MARKETPLACE_ID):
            reject_request(400, "InvalidInput", "Invalid 'sellerId' provided.")
        items = [
            item
            for product in self.products
            for item in self._serialize_listings(product)
            if item["summaries"][0]["createdDate"] >= request.args.get("createdAfter", "")
        ]
        results = items[: self.max_listing_results]
        page, token = self._slice_page(results, "pageToken", "pageSize", 20)
        names = {"sku", *request.args.get("includedData", "summaries").split(",")}
        return {
            "numberOfResults": len(items),
            "items": [{name: item[name] for name in item.keys() & names} for item in page],
            "pagination": {"nextToken": token} if token else {},
        }

    def handle_warehouse(self) -> ResponseReturnValue:
        rows = [
            {"sellerSku": sku, "inventoryDetails": {"fulfillableQuantity": self.get_quantity(sku)}}
            for sku in sorted(map(str, self.warehouse_skus))
        ]
        page, token = self._slice_page(rows, "nextToken")
        granularity = {"granularityType": "Marketplace", "granularityId": MARKETPLACE_ID}
        return {"payload": {"granularity": granularity, "inventorySummaries": page}} | (
            {"pagination": {"nextToken": token}} if token else {}
        )

    def handle_participations(self) -> ResponseReturnValue:
        marketplace = {
            "id": MARKETPLACE_ID,
            "name": "Amazon.com.br",
            "countryCode": "BR",
            "defaultCurrencyCode": "BRL",
            "defaultLanguageCode": "pt_BR",
            "domainName": "www.amazon.com.br",
        }
        participation = {
            "isParticipating": not self.is_suspended,
            "hasSuspendedListings": self.is_suspended,
        }
        entry = {"marketplace": marketplace, "participation": participation}
        return {"payload": [entry | {"storeName": self.seller_name}]}

    def handle_report_request(self) -> ResponseReturnValue:
        if request.get_json()["reportType"] != "GET_V2_SELLER_PERFORMANCE_REPORT":
            reject_request(400, "InvalidInput", "Invalid Report Type.")
        self._report_times.append(datetime.now(UTC))
        return {"reportId": str(len(self._report_times))}, 202

    def handle_reports(self) -> ResponseReturnValue:
        """A report takes 10 seconds to generate."""
        ready_before = datetime.now(UTC) - timedelta(seconds=10)
        reports = [
            {"reportId": str(number), "reportType": request.args["reportTypes"]}
            | {"createdTime": format_time(created_at), "processingStatus": "IN_QUEUE"}
            | (
                {"processingStatus": "DONE", "reportDocumentId": f"document-{number}"}
                if created_at < ready_before
                else {}
            )
            for number, created_at in enumerate(self._report_times, 1)
            if format_time(created_at) >= request.args.get("createdSince", "")
        ]
        return {"reports": reports}

    def handle_document(self, document_id: str) -> ResponseReturnValue:
        url = f"{request.host_url}downloads/{document_id}"
        return {"reportDocumentId": document_id, "url": url, "compressionAlgorithm": "GZIP"}

    def handle_download(self, document_id: str) -> ResponseReturnValue:
        """Serve the current rates, of those that Lojaviva reads, whichever report is named."""

        def build_rate(rate: float, target: float) -> Json:
            status = "GOOD" if rate < target else "BAD"
            condition = {"targetValue": target, "targetCondition": "LESS_THAN"}
            return {"rate": rate, "status": status} | condition

        metrics = {
            "marketplaceId": MARKETPLACE_ID,
            "lateShipmentRate": build_rate(self.late_dispatch_percent / 100, 0.04),
            "preFulfillmentCancellationRate": build_rate(0.005, 0.025),
            "orderDefectRate": {"mfn": build_rate(0.002, 0.01), "afn": build_rate(0, 0.01)},
        }
        status = "DEACTIVATED" if self.is_suspended else "AT_RISK" if self.is_at_risk else "NORMAL"
        report = {
            "accountStatuses": [{"marketplaceId": MARKETPLACE_ID, "status": status}],
            "performanceMetrics": [metrics],
        }
        return gzip.compress(json.dumps(report).encode())

    def _serialize_listings(self, product: Product) -> list[Json]:
        """Return the product's offers, after their parent if it has variations."""
        created_at = format_time(_FIRST_LISTING_TIME + timedelta(minutes=product.number))
        reason = self.moderations.get(product.sku)
        issue: Json = {
            "code": "18027",
            "message": reason,
            "severity": "ERROR",
            "categories": [],
        } | {
            "enforcements": {
                "actions": [{"action": "LISTING_SUPPRESSED"}],
                "exemption": {"status": "NOT_EXEMPT"},
            }
        }

        def build_item(sku: str, number: int, title: str, is_buyable: bool, **links: Any) -> Json:
            summary = {
                "marketplaceId": MARKETPLACE_ID,
                "asin": f"B0{number:08d}",
                "productType": "PRODUCT",
                "status": ["DISCOVERABLE", "BUYABLE"] if is_buyable else ["DISCOVERABLE"],
                "itemName": title,
                "mainImage": {"link": build_picture_url(title), "height": 360, "width": 360},
                "createdDate": created_at,
                "lastUpdatedDate": created_at,
            }
            relationships = [links | {"type": "VARIATION"}] if product.sizes else []
            return {
                "sku": sku,
                "summaries": [summary],
                "issues": [issue] if reason else [],
                "relationships": [
                    {"marketplaceId": MARKETPLACE_ID, "relationships": relationships}
                ],
            }

        variants, parent_sku = product.list_variants(), get_seller_sku(product, product.sku)
        child_skus = [sku for _, sku in variants]
        parent = build_item(parent_sku, product.number, product.title, False, childSkus=child_skus)
        items = [parent] if product.sizes else []
        is_stopped = bool(reason) or product.sku in self.paused
        price = _serialize_money(self.prices.get(product.sku, product.price))
        for (number, sku), size in zip(variants, product.sizes or [""], strict=True):
            item = build_item(
                get_seller_sku(product, sku),
                number or product.number,
                f"{product.title} ({size})" if size else product.title,
                self.get_quantity(sku) > 0 and not is_stopped,
                parentSkus=[parent_sku],
            )
            item["offers"] = [{"marketplaceId": MARKETPLACE_ID, "offerType": "B2C", "price": price}]
            item["fulfillmentAvailability"] = [
                {"fulfillmentChannelCode": "AMAZON_NA"}
                if sku in self.warehouse_skus
                else {"fulfillmentChannelCode": "DEFAULT", "quantity": self.get_quantity(sku)}
            ]
            items.append(item)
        return items

    def _slice_page[Row](
        self, rows: list[Row], token_name: str, size_name: str = "", max_size: int = 500
    ) -> tuple[list[Row], str | None]:
        """Return a page and the next token, which is valid only with the same other parameters."""
        filters = sorted(pair for pair in request.args.items() if pair[0] != token_name)
        digest = hashlib.sha256(repr(filters).encode()).hexdigest()[:8]
        token_digest, _, offset = request.args.get(token_name, f"{digest}+0").partition("+")
        size = int(request.args.get(size_name, max_size))
        if token_digest != digest or not 1 <= size <= max_size:
            reject_request(400, "InvalidInput", f"Invalid {token_name} or page size.")
        end = int(offset) + min(size, self.max_page_size)
        return rows[int(offset) : end], f"{digest}+{end}" if end < len(rows) else None

    def _check_access(self) -> None:
        if (endpoint := str(request.endpoint)) not in USAGE_PLANS:
            return
        if not self.is_token_valid(request.headers.get("x-amz-access-token", "")):
            details = "The access token you provided has expired."
            reject_request(403, "Unauthorized", _DENIED_MESSAGE, details)
        if self.is_secret_expired:
            details = "The LWA secret token you provided has expired."
            reject_request(403, "Unauthorized", _DENIED_MESSAGE, details)
        if endpoint in self.denied_endpoints:
            reject_request(403, "Unauthorized", _DENIED_MESSAGE)
        if self.has_rate_limits and not self._consume_quota(endpoint):
            reject_request(429, "QuotaExceeded", "You exceeded your quota for this resource.")

    def _consume_quota(self, endpoint: str) -> bool:
        (rate, burst), now = USAGE_PLANS[endpoint], time.time()
        with self.lock:
            tokens, refilled_at = self._buckets.get(endpoint, (burst, now))
            tokens = min(tokens + (now - refilled_at) * rate, burst)
            is_allowed = tokens >= 1
            self._buckets[endpoint] = tokens - is_allowed, now
            self.throttled_count += not is_allowed
        return is_allowed
