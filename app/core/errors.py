"""Errors that services raise for the user to read, on a page or in an API response."""


class ServiceError(Exception):
    """A rejected operation. `message` is translated; `field` is the input's snake_case name."""

    status = 422

    def __init__(self, message: str, field: str | None = None) -> None:
        super().__init__(message)
        self.message = str(message)
        self.field = field


class PlanLimitError(ServiceError):
    status = 403
