"""Plan usage and rate limits.

Each feature registers the counters of its own quotas. The rate limits keep one account's traffic
from slowing the others.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

from flask import Flask, current_app
from flask_babel import lazy_gettext as _l

from app.accounts.permissions import Viewer, get_current_plan
from app.accounts.plans import PLANS
from app.accounts.stores import select_stores
from app.core import rate_limits
from app.core.db import count_rows
from app.core.i18n import TranslatableText

# The keys are attributes of `Plan`.
QUOTA_LABELS = {
    "stores": _l("Shops"),
    "monitors": _l("Monitors"),
    "whatsapp_per_month": _l("WhatsApp messages this month"),
    "sms_per_month": _l("SMS this month"),
}
# How many API calls a process reserves with each database write.
_API_CALLS_PER_WRITE = 50


@dataclass(frozen=True)
class QuotaUsage:
    name: str
    label: TranslatableText
    used: int
    limit: int | None


def register_usage_counter(app: Flask, name: str, counter: Callable[[], int]) -> None:
    """Set the counter of the quota `name`. It is called in the account's scope."""
    app.extensions.setdefault("usage_counters", {})[name] = counter


def count_stores() -> int:
    return count_rows(select_stores())


def get_current_usage() -> list[QuotaUsage]:
    plan, usage_counters = get_current_plan(), current_app.extensions["usage_counters"]
    return [
        QuotaUsage(name, label, usage_counters[name](), getattr(plan, name))
        for name, label in QUOTA_LABELS.items()
    ]


def consume_api_quota(viewer: Viewer) -> None:
    if max_per_minute := PLANS[viewer.account.plan].api_calls_per_minute:
        _get_api_rate_limiter(viewer.account.id, max_per_minute).consume_attempt()


def consume_download_quota(viewer: Viewer) -> None:
    """Count a download. Impersonation has its own counter, and leaves the account's untouched."""
    if max_per_hour := PLANS[viewer.account.plan].downloads_per_hour:
        rate_limits.consume_attempt(
            "download", (viewer.account.id, viewer.is_support), f"{max_per_hour}/hour"
        )


@lru_cache(maxsize=10_000)
def _get_api_rate_limiter(account_id: int, max_per_minute: int) -> rate_limits.BatchedRateLimiter:
    return rate_limits.BatchedRateLimiter(
        "api", account_id, f"{max_per_minute}/minute", _API_CALLS_PER_WRITE
    )
