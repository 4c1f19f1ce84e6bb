"""The interface between the check runner and the code that runs checks."""

from datetime import datetime
from typing import Any, ClassVar, Protocol

import msgspec
from msgspec import Struct

from app.core.http.probe_types import OriginHeaders
from app.core.secrets import get_cipher
from app.monitoring.campaigns.discounts import ExpectedDiscount
from app.monitoring.kinds.base import AnyMonitorKind, CheckTarget
from app.monitoring.results import CheckResult


class CheckRequest(Struct, gc=False):
    """The whole input of an executor. `msgspec.json` encodes and decodes it."""

    monitor_id: int
    lease: int
    kind: str
    url: str
    host: str
    config: str  # JSON
    secrets: bytes | None  # encrypted JSON: the config's secret fields
    kind_state: str  # JSON
    now: datetime
    timeout_ms: int
    is_quota_limited: bool
    context: bytes = b"null"  # JSON from `MonitorKind.load_context`
    account_id: int = 0  # whose share of the executor the check uses
    discount: ExpectedDiscount | None = None
    crawler_signature: bytes | None = None  # the store's: encrypted JSON

    def decrypt_signature(self) -> OriginHeaders | None:
        if self.crawler_signature is None:
            return None
        return msgspec.json.decode(get_cipher().decrypt(self.crawler_signature), type=OriginHeaders)

    def build_target(self, kind: AnyMonitorKind) -> CheckTarget[Any, Any]:
        """Parse the config and the state into `kind`'s types."""
        if self.secrets is None:
            config = kind.config.model_validate_json(self.config)
        else:
            secrets = msgspec.json.decode(get_cipher().decrypt(self.secrets))
            config = kind.config.model_validate(msgspec.json.decode(self.config) | secrets)
        state = msgspec.json.decode(self.kind_state, type=kind.state)
        return CheckTarget(
            self.url, config, self.now, state, self.monitor_id, self.context, self.discount
        )


class HostQuotaView(Protocol):
    """The host quotas as an executor sees them, without I/O."""

    def consume_quota(self, host: str, request_count: int) -> bool:
        """Count `request_count` requests to `host`, and return whether they may be sent."""


class Executor(Protocol):
    """Runs checks concurrently, without database access.

    The runner calls it from one thread and renews leases between calls, so a check may take
    minutes, but no method may block for longer than `poll_results`' timeout. The executor
    enforces `CheckRequest.timeout_ms`, and returns exactly one result for each request.
    """

    name: ClassVar[str]  # matched against `MonitorKind.executor`
    max_concurrent_checks: ClassVar[int]  # a runner leases no more monitors than this

    def __init__(self, host_quotas: HostQuotaView) -> None: ...

    def start_check(self, request: CheckRequest) -> None: ...

    def poll_results(self, timeout_seconds: float) -> list[tuple[CheckRequest, CheckResult]]:
        """Wait at most `timeout_seconds`, and return the checks that have ended."""

    def is_saturated(self) -> bool:
        """Return whether running checks are waiting for CPU. Follow-ups wait meanwhile."""

    def close(self) -> None:
        """Cancel the checks that are still running."""
