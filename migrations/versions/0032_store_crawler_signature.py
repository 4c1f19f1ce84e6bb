"""Add a store's crawler signature."""

import sqlalchemy as sa
from alembic import op

revision = "0032"
down_revision = "0031"


def upgrade() -> None:
    op.add_column("stores", sa.Column("crawler_signature", sa.LargeBinary()))
