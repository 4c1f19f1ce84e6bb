"""The migration that adds the signing key also derives its new columns from the audit log."""

import json

from sqlalchemy import text

from app.core.migrate import upgrade_database
from tests.core import test_upgrade

empty_database = test_upgrade.empty_database

AUDIT_ENTRIES = (
    ("connection.made", {"marketplace": "shopify", "seller_id": "example.myshopify.com"}),
    ("connection.removed", {}),
    ("account.plan_changed", {"previous": "pro", "plan": "free"}),
    ("account.plan_changed", {"previous": "free", "plan": "unlimited"}),
    ("channel.removed", {"kind": "email", "address": "old@example.com", "recipient": 9}),
)
INSERT_ENTRY_SQL = text("""
    INSERT INTO audit_entries (id, account_id, at, actor, by_staff, action, subject_id, summary,
                               settings)
    VALUES (:id, 1, now(), '', false, :action, 7, '{}', :settings)
""")


def test_0022_derives_removals_downgrades_and_recipients(empty_database):
    upgrade_database("0021")
    with empty_database.begin() as connection:
        test_upgrade.populate_tables(connection, test_upgrade.list_new_tables(connection, set()))
        for id_, (action, settings) in enumerate(AUDIT_ENTRIES, 10):
            values = {"id": id_, "action": action, "settings": json.dumps(settings)}
            connection.execute(INSERT_ENTRY_SQL, values)
        connection.exec_driver_sql("""
            UPDATE orders SET marketplace = 'shopify';
            UPDATE deliveries SET event = 'opened', channel_kind = 'email',
                label = 'old@example.com', channel_id = nullif(channel_id, 1)
        """)

    upgrade_database("0022")

    expected_rows_by_query = {
        "SELECT seller_id, store_id FROM removed_connections": [("example.myshopify.com", 1)],
        "SELECT former_history_days FROM accounts WHERE id > 0 ORDER BY id": [(400,), (None,)],
        "SELECT recipient_id, link_key FROM deliveries ORDER BY id": [(9, None), (2, None)],
        "SELECT id, value FROM signing_keys": [(1, None)],
    }
    with empty_database.begin() as connection:
        for query, expected_rows in expected_rows_by_query.items():
            assert connection.execute(text(query)).all() == expected_rows
