"""Group the incidents of one outage, and keep uptime by store component instead of by monitor."""

import sqlalchemy as sa
from alembic import op

revision = "0016"
down_revision = "0015"


def upgrade() -> None:
    _add_components()
    _group_outages()
    _mark_unwatched_incidents()
    _create_store_uptime()


def _add_components() -> None:
    op.add_column("monitors", sa.Column("component", sa.String(40)))
    op.add_column("incidents", sa.Column("component", sa.String(40)))
    op.execute("""
        UPDATE monitors m
        SET component = CASE kind WHEN 'page' THEN 'website' ELSE 'checkout' END
        FROM stores s
        WHERE s.id = m.store_id AND (kind = 'checkout' OR kind = 'page' AND (
            target ~ '^https?://[^/]+/([?]|$)'
            OR regexp_replace(lower(target), '^https?://|/$', '', 'g')
               = regexp_replace(lower(s.url), '^https?://|/$', '', 'g')))
    """)
    op.execute("""
        UPDATE incidents i SET component = m.component FROM monitors m
        WHERE m.id = i.monitor_id AND m.component IS NOT NULL AND i.kind IN ('down', 'unstable')
    """)
    op.execute("""
        UPDATE incidents SET component = 'website'
        WHERE component IS NULL AND outage = 'whole' AND kind IN ('down', 'unstable')
    """)


def _group_outages() -> None:
    """Link each outage incident to the earliest one that was open when it began."""
    op.add_column("incidents", sa.Column("first_incident_id", sa.BigInteger()))
    op.create_index(
        "incidents_account_id_first_incident_id_idx",
        "incidents",
        ["account_id", "first_incident_id"],
        postgresql_where=sa.text("first_incident_id IS NOT NULL"),
    )
    op.execute("""
        UPDATE incidents i SET first_incident_id = (
            SELECT min(o.id) FROM incidents o
            WHERE o.account_id = i.account_id AND o.store_id = i.store_id AND o.id < i.id
              AND o.outage <> 'none' AND coalesce(o.resolved_at, 'infinity') > i.opened_at
              AND o.opened_at BETWEEN i.started_at - interval '1 hour' AND i.opened_at
              AND (o.outage <> 'part' AND i.outage <> 'whole'
                   OR o.opened_at >= i.started_at - interval '2 minutes'))
        WHERE outage <> 'none'
    """)
    shorten_chains = sa.text("""
        UPDATE incidents i SET first_incident_id = o.first_incident_id FROM incidents o
        WHERE o.id = i.first_incident_id AND o.first_incident_id IS NOT NULL
    """)
    while op.get_bind().execute(shorten_chains).rowcount:
        pass


def _mark_unwatched_incidents() -> None:
    op.add_column(
        "incidents", sa.Column("unwatched", sa.Boolean(), nullable=False, server_default=sa.false())
    )
    op.execute("""
        UPDATE incidents SET unwatched = true WHERE id IN (
            SELECT incident_id FROM incident_events WHERE type = 'resolved'
            AND text ->> 'en' ~ '^(Closed, because the (monitor|plan)|The shop was removed)')
    """)
    op.execute("""
        UPDATE incidents i SET path = NULL WHERE monitor_id IS NOT NULL AND path LIKE '/%'
        AND NOT EXISTS (SELECT FROM monitors WHERE id = i.monitor_id)
    """)


def _create_store_uptime() -> None:
    op.create_table(
        "store_uptime_hours",
        sa.Column("account_id", sa.BigInteger(), nullable=False),
        sa.Column("store_id", sa.BigInteger(), nullable=False),
        sa.Column("component", sa.String(40), nullable=False),
        sa.Column("hour", sa.DateTime(timezone=True), nullable=False),
        sa.Column("monitor_id", sa.BigInteger(), nullable=False),
        sa.Column("up_seconds", sa.Integer(), nullable=False),
        sa.Column("down_seconds", sa.Integer(), nullable=False),
        sa.ForeignKeyConstraint(
            ["account_id", "store_id"],
            ["stores.account_id", "stores.id"],
            name="store_uptime_hours_account_id_store_id_fkey",
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint(
            "store_id", "component", "hour", "monitor_id", name="store_uptime_hours_pkey"
        ),
    )
    # Where a UTC day's hourly roll-ups have expired, its remaining seconds go to its noon.
    op.execute("""
        INSERT INTO store_uptime_hours
        SELECT m.account_id, store_id, component, hour, m.id, sum(up_seconds), sum(down_seconds)
        FROM monitors m, LATERAL (
            SELECT hour, up_seconds, down_seconds FROM check_hours WHERE monitor_id = m.id
            UNION ALL
            SELECT (day + time '12:00') AT TIME ZONE 'UTC',
                   greatest(d.up_seconds - coalesce(h.up_seconds, 0), 0),
                   greatest(d.down_seconds - coalesce(h.down_seconds, 0), 0)
            FROM check_days d LEFT JOIN (
                SELECT (hour AT TIME ZONE 'UTC')::date AS day,
                       sum(up_seconds) AS up_seconds, sum(down_seconds) AS down_seconds
                FROM check_hours WHERE monitor_id = m.id GROUP BY 1
            ) h USING (day)
            WHERE monitor_id = m.id
        ) counters
        WHERE component IS NOT NULL
        GROUP BY m.id, hour HAVING sum(up_seconds + down_seconds) > 0
    """)
    op.execute("CALL protect_tenant_table('store_uptime_hours')")
