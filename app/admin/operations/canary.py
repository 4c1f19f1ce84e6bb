"""The canary: an internal monitor whose every check enqueues a webhook delivery.

A request at `dead_mans_switch_url` therefore proves that the scheduler, the check runner and the
outbox work. If that setting is empty, the channel stays unverified and the outbox worker marks the
delivery as skipped, which also counts as a pass.
"""

from dataclasses import asdict
from datetime import datetime

from flask_babel import lazy_gettext as _l
from sqlalchemy import delete, exists, func, select
from sqlalchemy.dialects.postgresql import insert

from app.accounts.models import Account, Store
from app.admin.operations.settings import OperatorSettings
from app.alerts.channels import webhook
from app.alerts.models import Channel, Delivery, DeliveryEvent, DeliveryStatus
from app.alerts.outbox.deliveries import enqueue_delivery
from app.alerts.services.channels import insert_channel
from app.core import clock
from app.core.api import Schema
from app.core.db import db
from app.core.settings import get_settings, load_settings
from app.core.tenancy import account_scope, all_accounts, lock_account, select_for_account
from app.monitoring.kinds.base import CheckTarget, MonitorKind
from app.monitoring.models import Monitor
from app.monitoring.policy import CheckPolicy
from app.monitoring.reasons import common
from app.monitoring.results import CheckResult
from app.monitoring.services import add_monitors

# The canary's account has no members. Customers' account ids are positive.
ACCOUNT_ID = -1

_CANARY_DELIVERY_FILTERS = Delivery.account_id == ACCOUNT_ID, Delivery.event == DeliveryEvent.TEST
_PASSED_FILTER = Delivery.status.in_([DeliveryStatus.ACCEPTED, DeliveryStatus.SKIPPED])


def _send_ping(target: CheckTarget[Schema], result: CheckResult) -> None:
    """Enqueue a delivery unless one is pending, and delete all older ones but the last pass."""
    if db.session.scalar(
        select(exists().where(*_CANARY_DELIVERY_FILTERS, Delivery.due_at.is_not(None)))
    ):
        return
    last_passed_id = db.session.scalar(
        select(func.max(Delivery.id)).where(*_CANARY_DELIVERY_FILTERS, _PASSED_FILTER)
    )
    db.session.execute(
        delete(Delivery).where(
            *_CANARY_DELIVERY_FILTERS, Delivery.id.is_distinct_from(last_passed_id)
        )
    )
    enqueue_delivery(
        db.session.scalars(select_for_account(Channel)).one(), DeliveryEvent.TEST, "canary"
    )


KIND = MonitorKind(
    name="canary",
    label=_l("Canary"),
    description=_l("Proves that checks and alerts are working."),
    check=lambda target: common.OK(),
    config=Schema,
    policy=CheckPolicy(interval_seconds=60),
    requests_per_check=0,
    on_checked=_send_ping,
)


def set_up_canary() -> None:
    """Create the canary's missing rows, and set its channel to `dead_mans_switch_url`."""
    with all_accounts():
        statement = insert(Account).values(id=ACCOUNT_ID, name="Lojaviva canary", plan="unlimited")
        db.session.execute(statement.on_conflict_do_nothing())
    with account_scope(ACCOUNT_ID):
        lock_account("canary")
        channel = db.session.scalar(select_for_account(Channel)) or insert_channel(
            webhook.KIND, None, None
        )
        url = load_settings(OperatorSettings).dead_mans_switch_url
        if channel.destination != (destination := str(url) if url else None):
            channel.destination, channel.verified_at = destination, clock.now() if url else None
        if not db.session.scalar(select_for_account(Monitor)):
            _add_monitor()


def get_last_pass_time() -> datetime | None:
    """Return when the canary last passed, or else was created. Call under `all_accounts`."""
    last_passed_at = (
        select(func.max(Delivery.created_at))
        .where(*_CANARY_DELIVERY_FILTERS, _PASSED_FILTER)
        .scalar_subquery()
    )
    query = select(func.coalesce(last_passed_at, Account.created_at)).where(
        Account.id == ACCOUNT_ID
    )
    return db.session.scalar(query)


def _add_monitor() -> None:
    store = Store(account_id=ACCOUNT_ID, name="Lojaviva", url=get_settings().base_url)
    db.session.add(store)
    db.session.flush()
    target_fields = {"store_id": store.id, "url": store.url, "target": store.url, "host": "canary"}
    kind_fields = {"kind": KIND.name, "name": "Canary", "config": {}, **asdict(KIND.policy)}
    add_monitors([Monitor(account_id=ACCOUNT_ID, **target_fields, **kind_fields)])
