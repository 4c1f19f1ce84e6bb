"""Mark the checks that another monitor's failure or recovery has advanced."""

import sqlalchemy as sa
from alembic import op

revision = "0034"
down_revision = "0033"


def upgrade() -> None:
    op.add_column(
        "monitor_states",
        sa.Column("is_follow_up", sa.Boolean(), server_default=sa.false(), nullable=False),
    )
