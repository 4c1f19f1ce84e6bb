"""Staff notes, and the indexes of the support search."""

from datetime import datetime

from sqlalchemy import Index
from sqlalchemy.orm import Mapped, mapped_column

from app.accounts.models import Account, Store, User
from app.alerts.models import Channel
from app.core import clock
from app.core.db import Model, TenantRow


class SupportNote(TenantRow, Model):
    """A note for other staff. The account's audit log records it without its text."""

    __tablename__ = "support_notes"
    __table_args__ = (Index(None, "account_id", "id"),)

    author: Mapped[str]
    text: Mapped[str]
    at: Mapped[datetime] = mapped_column(default=clock.now)


# Only the support search queries these columns across accounts.
Index("channels_label_idx", Channel.label)
for _column in (Account.name, Store.name, Store.url, User.email):
    Index(
        f"{_column.table.name}_{_column.name}_search_idx",
        _column,
        postgresql_using="gin",
        postgresql_ops={_column.name: "gin_trgm_ops"},
    )
