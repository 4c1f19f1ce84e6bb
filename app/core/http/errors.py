"""Errors of calls to external services, classified by whether a retry can succeed."""


class UpstreamError(Exception):
    """A failed call. `code` is stable, for grouping. `detail` holds no secret or buyer data."""

    def __init__(self, code: str, detail: str = "") -> None:
        super().__init__(f"{code}: {detail}" if detail else code)
        self.code = code
        self.detail = detail


class TransientError(UpstreamError):
    """A retry may succeed, after `retry_after` seconds if the service specified a delay."""

    def __init__(self, code: str, detail: str = "", retry_after: float | None = None) -> None:
        super().__init__(code, detail)
        self.retry_after = retry_after


class RateLimitedError(TransientError):
    """The service is healthy, but its rate limit was exceeded."""


class EndpointRateLimitedError(RateLimitedError):
    """One endpoint's own quota was exceeded, so calls to the service's others may continue."""


class PermanentError(UpstreamError):
    """A retry of the same request would fail again."""


class UnauthorizedError(PermanentError):
    """The credentials or the destination are invalid, and a user must fix them."""
