"""The expiry warnings of certificates and domains: one at `warn_days`, and a final one."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from app.core.formats import format_date
from app.monitoring.results import CheckResult, Detail, Reason

FINAL_WARNING_PERIOD = timedelta(days=2)


@dataclass(frozen=True)
class ExpiryReasons:
    valid: Reason
    expiring: Reason
    final_warning: Reason

    def list_reasons(self) -> list[Reason]:
        return [self.valid, self.expiring, self.final_warning]

    def evaluate_expiry(
        self, host: str, expires_at: datetime, now: datetime, warn_days: int
    ) -> CheckResult:
        remaining = expires_at - now
        if remaining > timedelta(days=warn_days):
            reason = self.valid
        else:
            reason = self.expiring if remaining > FINAL_WARNING_PERIOD else self.final_warning
        detail = {"host": host, "expires_at": expires_at.isoformat()}
        return CheckResult(reason, detail, should_notify=reason is self.final_warning)


def build_expiry_placeholders(detail: Detail) -> dict[str, str]:
    return {
        "host": detail["host"],
        "day": format_date(datetime.fromisoformat(detail["expires_at"])),
    }
