"""Rules that return a `CheckResult` for a bad response, and None for a good one.

A bot challenge is an unknown outcome, because it says nothing about the site. It is never evaded.
"""

from app.core.http.probe_types import ProbeResponse
from app.monitoring.reasons import common
from app.monitoring.reasons.common import REASON_BY_NETWORK_ERROR
from app.monitoring.results import CheckResult
from app.monitoring.rules.challenges import detect_bot_challenge
from app.monitoring.rules.error_pages import detect_broken_page

__all__ = [
    "detect_bot_challenge",
    "detect_network_error",
    "detect_page_error",
    "detect_response_error",
]


def detect_network_error(page: ProbeResponse) -> CheckResult | None:
    return REASON_BY_NETWORK_ERROR[page.error]() if page.error else None


def detect_response_error(page: ProbeResponse) -> CheckResult | None:
    """Detect a network error, a bot challenge or a status other than 2xx."""
    return (
        detect_network_error(page)
        or detect_bot_challenge(page)
        or _detect_status_error(page.status)
    )


def detect_page_error(page: ProbeResponse, requested_url: str | None = None) -> CheckResult | None:
    """Detect what `detect_response_error` does, and broken pages with any status."""
    if error_result := detect_network_error(page) or detect_bot_challenge(page):
        return error_result
    if (status := _detect_status_error(page.status)) is None:
        return detect_broken_page(page, requested_url)
    # The page's content is more specific than its status, unless it is empty or a soft 404.
    page_result = None if status.reason is common.NOT_FOUND else detect_broken_page(page)
    return (
        page_result
        if page_result and page_result.reason not in (common.EMPTY_PAGE, common.SOFT_404)
        else status
    )


def _detect_status_error(status: int) -> CheckResult | None:
    if 200 <= status < 300:
        return None
    if status in (404, 410):
        return common.NOT_FOUND(status=status)
    if status in (402, 508, 509):
        return common.SUSPENDED(status=status)
    return (common.SERVER_ERROR if status >= 500 else common.REJECTED)(status=status)
