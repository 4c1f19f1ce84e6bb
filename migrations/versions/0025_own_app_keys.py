"""The encrypted keys of a merchant's own app, on connections and pending authorizations."""

import sqlalchemy as sa
from alembic import op

revision = "0025"
down_revision = "0024"


def upgrade() -> None:
    for table in ("connections", "authorizations"):
        op.add_column(table, sa.Column("app_keys", sa.LargeBinary(), nullable=True))
