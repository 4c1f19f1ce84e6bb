"""The support console's search, account health lists and dead letter pages."""

from collections.abc import Iterable
from typing import Any

import msgspec
import structlog
from flask import Blueprint, abort, flash, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue
from flask_babel import gettext as _
from flask_babel import ngettext
from flask_login import current_user
from sqlalchemy import Select, select

from app.accounts.models import Account
from app.accounts.permissions import require_staff
from app.admin.support import dead_letters, queries, services
from app.admin.support.forms import SearchForm
from app.admin.support.queries import MAX_HITS_PER_KIND, search_accounts
from app.alerts.channels.registry import CHANNEL_KINDS
from app.alerts.models import Delivery, DeliveryStep
from app.core import clock
from app.core.db import count_rows, db
from app.core.pagination import get_requested_page, paginate_query
from app.core.tenancy import all_accounts, get_for_account_or_404, select_for_account
from app.core.text import sanitize_text
from app.orders import dead_letters as order_dead_letters
from app.orders.dead_letters import select_dead_letters
from app.orders.labels import MARKETPLACE_LABELS
from app.orders.models import InboxEntry
from app.platforms.types import Marketplace

MAX_NEWEST_ACCOUNTS = 8
MAX_DELIVERY_STEPS = 30

support_blueprint = Blueprint("support", __name__, url_prefix="/admin")

log = structlog.get_logger()


@support_blueprint.get("/")
@require_staff()
def show_console() -> ResponseReturnValue:
    form = SearchForm(request.args)
    if form.validate() and form.q.data:
        hits = search_accounts(form.q.data)
        log.info(
            "support_searched", staff=current_user.id, account_ids=[hit.account.id for hit in hits]
        )
        return render_template(
            "admin/support/search_results.html", form=form, hits=hits, max_hits=MAX_HITS_PER_KIND
        )
    with all_accounts():
        counts = _count_account_health_rows()
        counts |= {
            "orders": count_rows(select_dead_letters()),
            "messages": count_rows(dead_letters.select_dead_deliveries()),
        }
        newest_query = select(Account).where(Account.id > 0).order_by(Account.id.desc())
        accounts = db.session.scalars(newest_query.limit(MAX_NEWEST_ACCOUNTS)).all()
    page = render_template("admin/support/index.html", form=form, counts=counts, accounts=accounts)
    return page, form.status


@support_blueprint.get("/account-health")
@require_staff()
def show_account_health() -> str:
    name = request.args.get("list", "unreachable")
    query = queries.ACCOUNT_HEALTH_QUERIES.get(name) or abort(404)
    with all_accounts():
        page = paginate_query(query(clock.now()), get_requested_page())
        return render_template(
            "admin/support/account_health.html",
            name=name,
            page=page,
            counts=_count_account_health_rows(),
            account_names=get_account_names(
                getattr(row, "account_id", row.id) for row in page.data
            ),
        )


def get_account_names(ids: Iterable[int]) -> dict[int, str]:
    query = select(Account.id, Account.name).where(Account.id.in_(set(ids)))
    return dict(db.session.execute(query).all())


def _count_account_health_rows() -> dict[str, int]:
    return {
        name: count_rows(query(clock.now()))
        for name, query in queries.ACCOUNT_HEALTH_QUERIES.items()
    }


dead_letters_blueprint = Blueprint("dead_letters", __name__, url_prefix="/admin")


@dead_letters_blueprint.context_processor
def _inject_source_labels() -> dict[str, object]:
    return {
        "source_labels": MARKETPLACE_LABELS
        | {name: kind.label for name, kind in CHANNEL_KINDS.items()}
    }


@dead_letters_blueprint.get("/dead-letters")
@require_staff()
def list_dead_letter_causes() -> str:
    with all_accounts():
        causes = {
            "orders": order_dead_letters.group_by_cause(),
            "messages": dead_letters.count_deliveries_by_cause(),
        }
    return render_template("admin/support/dead_letter_causes.html", causes=causes)


@dead_letters_blueprint.get("/dead-letters/<any(orders, messages):kind>")
@require_staff()
def list_dead_letters(kind: str) -> str:
    with all_accounts():
        page = paginate_query(_select_requested_dead_letters(kind), get_requested_page())
        return render_template(
            "admin/support/dead_letters.html",
            kind=kind,
            page=page,
            account_names=get_account_names(row.account_id for row in page.data),
            max_batch_size=dead_letters.MAX_REPLAY_BATCH_SIZE,
        )


@dead_letters_blueprint.post("/dead-letters/<any(orders, messages):kind>/replay")
@require_staff()
def replay_dead_letters(kind: str) -> ResponseReturnValue:
    selection = _select_requested_dead_letters(kind)
    replay = dead_letters.replay_orders if kind == "orders" else dead_letters.replay_deliveries
    replayed_count = replay(selection)
    db.session.commit()
    flash(ngettext("%(num)d is queued again.", "%(num)d are queued again.", replayed_count))
    with all_accounts():
        remaining_count = count_rows(selection)
    if remaining_count:
        message = _(
            "Still here: %(left)d. Replay again for more; those of suspended accounts stay.",
            left=remaining_count,
        )
        flash(message, "info")
    return redirect(url_for(".list_dead_letter_causes"))


@dead_letters_blueprint.get("/accounts/<int:account_id>/inbox/<int:inbox_entry_id>")
@require_staff()
def show_inbox_entry(account_id: int, inbox_entry_id: int) -> str:
    account = services.open_account(account_id)
    entry = get_for_account_or_404(InboxEntry, inbox_entry_id)
    services.record_page_view(
        lambda: _("Looked at received order data, with buyers hidden"), entry.id
    )
    payload = order_dead_letters.format_masked_payload(entry)
    return render_template(
        "admin/support/inbox_entry.html", account=account, entry=entry, payload=payload
    )


@dead_letters_blueprint.get("/accounts/<int:account_id>/messages/<int:delivery_id>")
@require_staff()
def show_delivery(account_id: int, delivery_id: int) -> str:
    account = services.open_account(account_id)
    delivery = get_for_account_or_404(Delivery, delivery_id)
    services.record_page_view(lambda: _("Looked at how a message was sent"), delivery.id)
    steps = (
        select_for_account(DeliveryStep)
        .filter_by(delivery_id=delivery.id)
        .order_by(DeliveryStep.id.desc())
    )
    return render_template(
        "admin/support/delivery.html",
        account=account,
        delivery=delivery,
        steps=db.session.scalars(steps.limit(MAX_DELIVERY_STEPS)).all()[::-1],
        is_dead=count_rows(dead_letters.select_dead_deliveries().filter_by(id=delivery.id)),
        payload=delivery.content
        and msgspec.json.format(msgspec.json.encode(delivery.content)).decode(),
    )


def _select_requested_dead_letters(kind: str) -> Select[Any]:
    """Apply the request's filters. Abort on an invalid one, so that it cannot widen a replay."""
    cause, source = (sanitize_text(request.args.get(name, "")) for name in ("cause", "source"))
    if kind == "orders" and source and source not in list(Marketplace):
        abort(404)
    query: Select[Any] = (
        select_dead_letters if kind == "orders" else dead_letters.select_dead_deliveries
    )(cause, source)
    for column in request.args.keys() & {"id", "account_id"}:
        raw_id = request.args[column]
        query = query.filter_by(
            **{column: int(raw_id) if raw_id.isdecimal() and len(raw_id) < 19 else abort(404)}
        )
    return query
