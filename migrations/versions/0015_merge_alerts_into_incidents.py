"""Move the notification state of the `alerts` table into `incidents`, and drop `alerts`.

The columns that both tables had keep the value in `incidents`: the copies in `alerts` were stale
after a stock incident moved to another source.
"""

import sqlalchemy as sa
from alembic import op

revision = "0015"
down_revision = "0014"

DROPPED_TABLES = ("alerts",)


def upgrade() -> None:
    op.add_column("incidents", sa.Column("topic", sa.Text()))
    op.add_column("incidents", sa.Column("outage", sa.String(40)))
    op.add_column("incidents", sa.Column("recovered", sa.Boolean()))
    op.add_column("incidents", sa.Column("acknowledged_at", sa.DateTime(timezone=True)))
    op.add_column("incidents", sa.Column("snoozed_until", sa.DateTime(timezone=True)))
    # Each incident was inserted in one transaction with its row in `alerts`.
    op.execute("""
        UPDATE incidents
        SET topic = alerts.topic, outage = alerts.outage, recovered = alerts.recovered,
            acknowledged_at = alerts.acknowledged_at, snoozed_until = alerts.snoozed_until
        FROM alerts
        WHERE alerts.account_id = incidents.account_id AND alerts.incident_id = incidents.id
    """)
    for column in ("topic", "outage", "recovered"):
        op.alter_column("incidents", column, nullable=False)
    op.create_index(
        "incidents_account_id_topic_idx",
        "incidents",
        ["account_id", "topic"],
        postgresql_where=sa.text("resolved_at IS NULL"),
    )
    for table in DROPPED_TABLES:
        op.drop_table(table)
