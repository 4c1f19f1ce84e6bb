"""Signal receivers of `app.orders.imports`."""

from app.accounts.models import Account
from app.orders.imports import uploads


def discard_uploads(_account: Account, order_numbers: list[str]) -> None:
    """Discard the account's uploads, since any may contain the erased buyer's data."""
    uploads.discard_account_uploads()
