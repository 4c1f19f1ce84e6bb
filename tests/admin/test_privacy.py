"""Account export and deletion."""

import json
import re
from datetime import time
from io import BytesIO
from zipfile import ZipFile

import pytest
from sqlalchemy import Column, LargeBinary, MetaData, Table, Text, func, select

from app.accounts.models import Account, Role, StaffRole, User
from app.accounts.services import add_member
from app.admin.privacy import exports
from app.admin.support.services import add_note
from app.alerts.services.channels import add_channel
from app.connections.services import select_connections
from app.core import clock
from app.core.db import Model, db
from app.core.secrets import NOT_SECRET, SECRET, EncryptedJSON, hash_token, is_secret_column
from app.core.tenancy import all_accounts
from app.incidents.queries import select_incidents
from app.insights.models import InsightPreferences
from app.monitoring.services import delete_monitor
from app.orders.signals import buyer_erased
from jobs.tasks import admin
from tests.support.factories import PASSWORD
from tests.support.monitors import check_monitor, make_monitor
from tests.support.orders import build_order_version, save_orders
from tests.support.routes import make_staff

DOWNLOAD_PATH = "/settings/data/export.zip"


def export_account(merchant):
    assert (
        "Preparing"
        in merchant.client.post("/settings/data/export", follow_redirects=True).page_text
    )
    admin.build_exports()
    with ZipFile(BytesIO(merchant.client.get(DOWNLOAD_PATH).data)) as file:
        return {
            name.removesuffix(".jsonl"): file.read(name).decode(errors="replace")
            for name in file.namelist()
        }


def count_rows_by_table(account_id):
    tables = [table for table in Model.metadata.tables.values() if "account_id" in table.c]
    with all_accounts():
        counts = {
            table.name: db.session.scalar(
                select(func.count()).where(table.c.account_id == account_id)
            )
            for table in tables
        }
    return {name: row_count for name, row_count in counts.items() if row_count}


def test_export_contains_account_data_and_no_secrets(
    routes, merchant, other_tenant, receiver, monkeypatch
):
    monkeypatch.setattr(exports, "_CHUNK_BYTES", 1000)
    with other_tenant.enter_scope():
        save_orders(build_order_version("other-tenant-order"))
    webhook = add_channel("webhook", f"{receiver.url}/hidden-path")
    add_note(merchant.user, "Between ourselves")
    files = export_account(merchant)
    orders = [json.loads(line) for line in files["orders"].splitlines()]
    assert "Conceição Araújo" in [order["buyer"]["name"] for order in orders]
    assert json.loads(files["account"])["name"] == "merchant account"
    assert all(files[name] for name in ("people", "monitors", "incidents", "order_items"))
    incident = next(row for row in db.session.scalars(select_incidents()) if row.share_token)
    excluded_values = [
        *(merchant.user.password_hash, merchant.user.session_key, hash_token(merchant.token)),
        *(webhook.secret, "hidden-path", incident.share_token, incident.share_digest),
        db.session.scalars(select_connections()).first().webhook_key,
        *("\\\\x", "outsider", "other-tenant-order", "Between ourselves"),
    ]
    assert [value for value in excluded_values if value in "".join(files.values())] == []


def test_export_is_deleted_after_retention_or_buyer_erasure(alert_timeline, merchant):
    export_account(merchant)
    buyer_erased.send(merchant.account, order_numbers=[])
    assert merchant.client.get(DOWNLOAD_PATH).status_code == 302
    export_account(merchant)
    alert_timeline.advance_time(hours=25)
    assert merchant.client.get(DOWNLOAD_PATH).status_code == 302
    admin.delete_expired_exports()
    assert "account_export_chunks" not in count_rows_by_table(merchant.account.id)


def test_export_failure_is_shown_after_max_attempts(alert_timeline, merchant, monkeypatch):
    def raise_disk_full(_file):
        raise OSError("no space left")

    monkeypatch.setattr(exports, "write_archive", raise_disk_full)
    exports.request_export()
    for _ in range(exports.MAX_ATTEMPTS):
        with pytest.raises(OSError, match="no space"):
            admin.build_exports()
        alert_timeline.advance_time(minutes=16)
    admin.build_exports()
    assert "could not prepare" in merchant.client.get("/settings/data").page_text


def test_deletion_requires_password(merchant):
    before = count_rows_by_table(merchant.account.id)
    response = merchant.client.post("/settings/data/delete", data={"current_password": "a guess"})
    assert response.status_code == 422
    admin.delete_accounts()
    assert count_rows_by_table(merchant.account.id) == before


def test_deletion_removes_all_rows_and_orphaned_users(
    routes, merchant, other_tenant, stub_storefront
):
    account_id, other_account_id, client = (
        merchant.account.id,
        other_tenant.account.id,
        merchant.client,
    )
    kept_monitor, deleted_monitor = (make_monitor(merchant, stub_storefront.url) for _ in range(2))
    for monitor in (kept_monitor, deleted_monitor):
        check_monitor(monitor)
    delete_monitor(deleted_monitor)
    packer = merchant.add_member(Role.PACKER).user.email
    add_member(other_tenant.user, Role.MANAGER)
    add_member(make_staff(StaffRole.SUPPORT), Role.PACKER)
    other_row_counts = count_rows_by_table(other_account_id)
    assert count_rows_by_table(account_id)["checks"] >= 2

    form = {"current_password": PASSWORD}
    assert (
        "is deleted"
        in client.post("/settings/data/delete", data=form, follow_redirects=True).page_text
    )
    assert merchant.api.get("/api/v1/stores").status_code == 401
    admin.delete_accounts()

    assert count_rows_by_table(account_id) == {}
    assert count_rows_by_table(other_account_id) == other_row_counts
    with all_accounts():
        assert db.session.scalars(select(Account.id).where(Account.id > 0)).all() == [
            other_account_id
        ]
    remaining_emails = set(db.session.scalars(select(User.email)))
    assert remaining_emails >= {"outsider@example.com", "support@example.com"}
    assert not remaining_emails & {"merchant@example.com", packer}


def test_owner_of_suspended_account_can_export_and_delete(merchant):
    account_id, manager = merchant.account.id, merchant.add_member(Role.MANAGER)
    save_orders(build_order_version("own-order"))
    merchant.account.suspended_at = clock.now()
    assert "Download your data" in merchant.client.get("/orders").page_text
    assert manager.client.post("/settings/data/export").status_code == 403
    assert json.loads(export_account(merchant)["orders"])["original_order_id"] == "own-order"
    merchant.client.post("/settings/data/delete", data={"current_password": PASSWORD})
    admin.delete_accounts()
    assert count_rows_by_table(account_id) == {}


def list_undeclared_columns(tables):
    """Return the columns whose name suggests a secret, and that are declared neither way."""
    pattern = re.compile("digest|hash|secret|token|password|credential|cipher|verifier|_key$")
    return [
        str(column)
        for table in tables
        for column in table.c
        if pattern.search(column.name) and not is_secret_column(column)
        if "is_secret" not in column.info
    ]


def test_every_column_that_may_hold_a_secret_is_declared(flask_app):
    assert list_undeclared_columns(exports.list_exported_tables()) == [], (
        "add mapped_column(info=SECRET) or info=NOT_SECRET, from app.core.secrets"
    )


def test_undeclared_column_is_detected():
    table = Table(
        "example",
        MetaData(),
        Column("new_digest", Text),
        Column("ciphertext", LargeBinary),
        Column("token", EncryptedJSON),
        Column("share_digest", Text, info=SECRET),
        Column("daily_digest", Text, info=NOT_SECRET),
    )
    assert list_undeclared_columns([table]) == ["example.new_digest", "example.ciphertext"]


def test_export_has_every_column_that_is_not_secret_binary_or_internal(routes, merchant):
    preferences = {"ship_by_margin_minutes": 1, "cover_warning_days": 1, "report_time": time(8)}
    preferences |= {"daily_digest": True, "weekly_report": False, "declined_proposals": []}
    db.session.add(InsightPreferences(account_id=merchant.account.id, **preferences))
    files = export_account(merchant)
    assert json.loads(files["insight_preferences"])["daily_digest"] is True
    for table in (table for table in exports.list_exported_tables() if files[table.name]):
        row = json.loads(files[table.name].partition("\n")[0])
        omitted = {column for column in table.c if column.name not in row}
        assert omitted >= set(filter(is_secret_column, table.c))
        assert {
            column.name
            for column in omitted
            if not (is_secret_column(column) or isinstance(column.type, LargeBinary))
        } <= {"lease", "search_text", "versions"}
