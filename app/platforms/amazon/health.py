"""Fetches an Amazon seller's status and performance report."""

import gzip
import json
import zlib
from datetime import datetime, timedelta
from io import BytesIO
from operator import itemgetter
from urllib.parse import quote

from app.core import clock
from app.core.http import client as http_client
from app.core.http.errors import PermanentError, TransientError
from app.platforms.amazon import client
from app.platforms.base import Json, Seller
from app.platforms.health import HealthSupport, Metric, MetricKind, Penalty, PenaltyKind

_REPORTS_PATH = "/reports/2021-06-30"
_REPORT_TYPE = "GET_V2_SELLER_PERFORMANCE_REPORT"
_REPORT_INTERVAL = timedelta(hours=6)
_MAX_REPORT_AGE = timedelta(days=1)
_MAX_REPORT_BYTES = 2**20
_PENALTY_KINDS = {
    "AT_RISK": PenaltyKind.SUSPENSION_RISK,
    **dict.fromkeys(("DEACTIVATED", "SUSPENDED"), PenaltyKind.SUSPENSION),
}


def fetch_participation(seller: Seller) -> Json:
    """Return the seller's entry for amazon.com.br, which is empty if there is none."""
    entries = client.request_json(seller, "/sellers/v1/marketplaceParticipations")["payload"]
    return next((row for row in entries if row["marketplace"]["id"] == client.MARKETPLACE_ID), {})


def fetch_is_suspended(seller: Seller) -> bool:
    """Ignore `hasSuspendedListings`, which the seller's own vacation setting also turns on."""
    entry = fetch_participation(seller)
    return not (entry and entry["participation"]["isParticipating"])


def fetch_metrics(seller: Seller) -> list[Metric]:
    return parse_metrics(_fetch_report(seller))


def parse_metrics(report: Json) -> list[Metric]:
    """Rates and targets are fractions, although the schema describes them as percentages."""
    metrics = _get_marketplace_entry(report["performanceMetrics"])
    defect_rates = (metrics.get("orderDefectRate") or {}).values()  # per fulfillment channel
    entries = {
        MetricKind.LATE_DISPATCH: metrics.get("lateShipmentRate"),
        MetricKind.CANCELLATIONS: metrics.get("preFulfillmentCancellationRate"),
        MetricKind.ORDER_DEFECTS: max(defect_rates, key=itemgetter("rate"), default=None),
    }
    return [
        Metric(
            kind,
            round(entry["rate"] * 100, 2),
            round(entry["targetValue"] * 100, 2),
            entry["rate"] >= entry["targetValue"],
        )
        for kind, entry in entries.items()
        if entry and entry["targetCondition"] == "LESS_THAN"
    ]


def fetch_penalties(seller: Seller) -> list[Penalty]:
    status = _get_marketplace_entry(_fetch_report(seller)["accountStatuses"])["status"]
    return [Penalty(status, _PENALTY_KINDS[status])] if status in _PENALTY_KINDS else []


def _get_marketplace_entry(entries: list[Json]) -> Json:
    return {entry["marketplaceId"]: entry for entry in entries}[client.MARKETPLACE_ID]


def _fetch_report(seller: Seller) -> Json:
    """Return the newest finished report, and request one if none is recent.

    Amazon generates reports asynchronously, so a later fetch reads the one that this requests.
    """
    now = clock.now()
    query = {
        "reportTypes": _REPORT_TYPE,
        "marketplaceIds": client.MARKETPLACE_ID,
        "createdSince": client.format_timestamp(now - _MAX_REPORT_AGE),
        "pageSize": 100,
    }
    reports = client.request_json(seller, f"{_REPORTS_PATH}/reports", query)["reports"]
    reports.sort(key=lambda report: datetime.fromisoformat(report["createdTime"]), reverse=True)
    if not reports or now - datetime.fromisoformat(reports[0]["createdTime"]) > _REPORT_INTERVAL:
        body = {"reportType": _REPORT_TYPE, "marketplaceIds": [client.MARKETPLACE_ID]}
        client.request_json(seller, f"{_REPORTS_PATH}/reports", body=body)
    for report in reports:
        if report["processingStatus"] == "DONE":
            return _download_document(seller, report["reportDocumentId"])
    raise TransientError("report_pending")


def _download_document(seller: Seller, document_id: str) -> Json:
    path = f"{_REPORTS_PATH}/documents/{quote(document_id, safe='')}"
    document = client.request_json(seller, path)
    response = http_client.send_request("GET", document["url"], max_bytes=_MAX_REPORT_BYTES)
    if not response.ok:
        raise response.to_error()
    content = response.body
    if document.get("compressionAlgorithm") == "GZIP":
        try:
            content = gzip.GzipFile(fileobj=BytesIO(content)).read(_MAX_REPORT_BYTES)
        except OSError, EOFError, zlib.error:
            raise PermanentError("bad_reply", "the report is not valid gzip") from None
    report: Json = json.loads(content)
    return report


HEALTH_SUPPORT = HealthSupport(
    fetch_is_suspended=fetch_is_suspended,
    fetch_metrics=fetch_metrics,
    fetch_penalties=fetch_penalties,
)
