"""The migration that adds order sources, on orders stored before it."""

import json
import random

from alembic.script import ScriptDirectory
from sqlalchemy import text

from app.core.migrate import build_alembic_config, upgrade_database
from app.orders import rollups
from app.orders.merge import group_versions, merge_versions
from app.orders.payloads import decode_versions, encode_versions
from tests.core import test_upgrade
from tests.support.orders import build_order_version

empty_database = test_upgrade.empty_database

SETUP_SQL = """
DELETE FROM accounts WHERE id = 2;
TRUNCATE orders, order_inbox, connections, order_totals, hour_totals CASCADE;
INSERT INTO connections (id, account_id, marketplace, seller_id, credentials, webhook_key,
    connected_at, consecutive_failures)
SELECT id, 1, marketplace, id, '', id, now(), 0
FROM (VALUES (1, 'mercadolivre'), (2, 'mercadolivre'), (3, 'shopee')) v (id, marketplace);
INSERT INTO order_inbox (id, account_id, origin, marketplace, reference, correlation_id,
    order_numbers, payload, raw, received_at, attempts)
VALUES (99, 1, 'poll', 'mercadolivre', 'connection:2', '', '{B}', '[]', false, now(), 0)
"""
INSERT_ITEMS_SQL = """
INSERT INTO order_items (account_id, order_id, position, title, quantity, unit_price_cents, sku)
SELECT 1, id, position, 'Mug', 2, cents, sku
FROM orders, (VALUES (0, 500, 'M'), (1, -100, 'M'), (2, 300, NULL)) v (position, cents, sku)
"""
INSERT_ORDER_SQL = """
INSERT INTO orders (account_id, marketplace, source, original_order_id, status, original_status,
    placed_at, currency, total_cents, refunded_cents, fees_cents, seller_ships, correlation_id,
    search_text, buyer, address, versions)
VALUES (1, CAST(:marketplace AS text), :marketplace, :number, 'shipped', '', now(), 'BRL', 5000,
    1000, :fees, true, '', '', '{}', '{}', :versions)
"""


def test_it_attributes_orders_derives_nets_and_requeues_corrections(empty_database):
    scripts = ScriptDirectory.from_config(build_alembic_config()).walk_revisions()
    [script] = [script for script in scripts if script.path.endswith("_order_sources.py")]
    sheet_rows = [
        build_order_version("D", minute=None, marketplace="other", total_cents=cents)
        for cents in (245_000, 2450)
    ]
    upgrade_database(script.down_revision)
    with empty_database.begin() as connection:
        test_upgrade.populate_tables(connection, test_upgrade.list_new_tables(connection, set()))
        connection.execute(text(SETUP_SQL))
        for versions in (
            [build_order_version("A")],
            [build_order_version("B")],
            [build_order_version("C", marketplace="shopee", fees_cents=600)],
            sheet_rows,
        ):
            values = {
                "marketplace": str(versions[0].marketplace),
                "number": versions[0].original_order_id,
                "fees": versions[0].fees_cents,
                "versions": encode_versions(versions).decode(),
            }
            connection.execute(text(INSERT_ORDER_SQL), values)

    upgrade_database(script.revision)

    with empty_database.begin() as connection:
        orders = connection.execute(
            text("""
            SELECT source, seller_id, net_cents, versions
            FROM orders JOIN order_sources ON key = source ORDER BY original_order_id
        """)
        ).all()
        assert [order[:3] for order in orders] == [
            ("mercadolivre", None, None),
            ("mercadolivre:seller-2", "2", None),
            ("shopee", "3", 3400),
            ("other", None, None),
        ]
        assert json.loads(orders[1].versions)[0]["source"] == "mercadolivre:seller-2"
        payload = connection.scalar(text("SELECT payload FROM order_inbox WHERE id != 99"))
        [group] = group_versions(sheet_rows + decode_versions(payload))
        assert merge_versions(group).order.total_cents == 2450

    with empty_database.begin() as connection:
        connection.execute(text(INSERT_ITEMS_SQL))
    upgrade_database()

    with empty_database.begin() as connection:
        tables = "order_totals", "product_bounds"
        queries = [text(f"SELECT t::text FROM {table} t ORDER BY 1") for table in tables]
        migrated_totals = [connection.execute(query).all() for query in queries]
        connection.execute(text(f"TRUNCATE {', '.join(tables)}"))
        connection.connection.driver_connection.execute(*rollups.build_update_statement(1))
        assert [connection.execute(query).all() for query in queries] == migrated_totals


def test_tracking_code_longer_than_an_index_entry_is_upgraded(empty_database):
    tracking_code = random.Random(0).randbytes(5000).hex()
    upgrade_database("0016")
    with empty_database.begin() as connection:
        test_upgrade.populate_tables(connection, test_upgrade.list_new_tables(connection, set()))
        statement = text("UPDATE orders SET status = 'shipped', tracking_code = :code")
        connection.execute(statement, {"code": tracking_code})
    upgrade_database()
    with empty_database.begin() as connection:
        assert set(connection.scalars(text("SELECT tracking_code FROM orders"))) == {tracking_code}
