"""The clock watermark, and counts of check results that were discarded, not saved or late."""

import sqlalchemy as sa
from alembic import op

revision = "0024"
down_revision = "0023"


def upgrade() -> None:
    op.create_table(
        "clock_watermarks",
        sa.Column("id", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("latest_at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("id", name="clock_watermarks_pkey"),
    )
    op.create_table(
        "result_problem_counts",
        sa.Column("id", sa.BigInteger(), sa.Identity(), nullable=False),
        sa.Column("at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("problem", sa.String(40), nullable=False),
        sa.Column("result_count", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="result_problem_counts_pkey"),
    )
