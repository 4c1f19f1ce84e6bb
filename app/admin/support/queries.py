"""Cross-account queries: the indexed support search, and the account health lists.

Execute the `select_*` queries under `all_accounts`.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

from sqlalchemy import ColumnElement, Select, SQLColumnExpression, exists, func, or_, select, tuple_

from app.accounts.models import Account, Membership, Role, Store, User
from app.accounts.plans import PLANS
from app.alerts.channels.phone_numbers import format_mobile, parse_mobile
from app.alerts.channels.registry import CHANNEL_KINDS
from app.alerts.models import Channel, Recipient
from app.connections.models import STALE_AFTER, Connection
from app.core.db import db
from app.core.errors import ServiceError
from app.core.tenancy import all_accounts
from app.core.text import fold_text
from app.core.work.retries import CIRCUIT_FAILURE_THRESHOLD
from app.incidents.models import Incident
from app.monitoring.results import BLOCKED
from app.orders.dead_letters import trace_order

MAX_HITS_PER_KIND = 20
MAX_QUERY_LENGTH = 300
MIN_SUBSTRING_LENGTH = 3  # a trigram

_ID_PATTERN = re.compile(r"(?:#|\S*/(accounts|incidents)/)?([0-9]{1,18})/?")
_HOST_PATTERN = re.compile(r"(?:\w+://)?(?:www\.)?([^\s/?#@]+\.[^\s/?#@]+)(?:[/?#]\S*)?")
_ACCENT_VARIANTS = {
    "a": "áàâãä",
    "c": "ç",
    "e": "éèêë",
    "i": "íìîï",
    "n": "ñ",
    "o": "óòôõö",
    "u": "úùûü",
}
# The built-in accounts have negative ids.
ACTIVE_ACCOUNT_FILTER = (Account.id > 0) & Account.suspended_at.is_(None)

HitKind = Literal["account", "user", "channel", "store", "order", "incident"]
# An account id, the kind of record that matched, and the matched text.
type _Match = tuple[int, HitKind, str]


@dataclass(frozen=True)
class SearchHit:
    account: Account
    kind: HitKind
    matched: str


def search_accounts(search_text: str) -> list[SearchHit]:
    with all_accounts():
        matches = [
            *_search_by_id(search_text),
            *_search_by_contact(search_text),
            *_search_by_order(search_text),
            *_search_by_name(search_text),
        ]
        ids = {account_id for account_id, _kind, _matched in matches}
        account_query = select(Account).where(Account.id.in_(ids), Account.id > 0)
        accounts = {account.id: account for account in db.session.scalars(account_query)}
    return [
        SearchHit(accounts[id_], kind, matched)
        for id_, kind, matched in dict.fromkeys(matches)
        if id_ in accounts
    ]


def list_order_number_variants(number: str) -> list[str]:
    """Return `number` with and without Shopify's `#` prefix, which users add or omit."""
    bare = number.lstrip("#").strip()
    return [variant for variant in dict.fromkeys([number, bare, f"#{bare}", bare.upper()]) if bare]


def _search_by_id(search_text: str) -> Iterator[_Match]:
    if match := _ID_PATTERN.fullmatch(search_text):
        table, number = match[1], int(match[2])
        if table != "incidents":
            yield from _fetch_matches(
                "account", select(Account.id, Account.name).filter_by(id=number)
            )
        if table != "accounts":
            yield from _fetch_matches(
                "incident", select(Incident.account_id, Incident.id).filter_by(id=number)
            )


def _search_by_contact(search_text: str) -> Iterator[_Match]:
    destination = search_text.lower()
    with suppress(ServiceError):
        destination = (
            destination if "@" in search_text else format_mobile(parse_mobile(search_text))
        )
    member_query = select(Membership.account_id, User.email).join(User)
    members = list(
        _fetch_matches("user", member_query.where(_build_substring_filter(User.email, search_text)))
    )
    yield from members
    channel_query = select(Channel.account_id, Channel.label).where(Channel.label == destination)
    for account_id, kind, label in _fetch_matches("channel", channel_query):
        if (account_id, "user", label) not in members:
            yield account_id, kind, label


def _search_by_order(search_text: str) -> Iterator[_Match]:
    for number in (
        list_order_number_variants(search_text)
        if " " not in search_text and "@" not in search_text
        else ()
    ):
        trace = trace_order(number)
        yield from ((order.account_id, "order", number) for order in trace.orders)
        yield from ((entry.account_id, "order", number) for entry in trace.entries)


def _search_by_name(search_text: str) -> Iterator[_Match]:
    yield from _fetch_matches(
        "account",
        select(Account.id, Account.name).where(_build_substring_filter(Account.name, search_text)),
    )
    host = _HOST_PATTERN.fullmatch(search_text.lower())
    store_filter = _build_substring_filter(Store.name, search_text) | _build_substring_filter(
        Store.url, host[1] if host else search_text
    )
    yield from _fetch_matches("store", select(Store.account_id, Store.url).where(store_filter))


def _build_substring_filter(
    column: SQLColumnExpression[str], substring: str
) -> ColumnElement[bool]:
    """Match `substring` ignoring case and accents, or nothing if it is too short for the index."""
    characters = fold_text(substring)
    if sum(character.isalnum() for character in characters) < MIN_SUBSTRING_LENGTH:
        return column.in_([])
    return column.bool_op("~*")("".join(map(_build_accent_pattern, characters)))


def _build_accent_pattern(character: str) -> str:
    accented = _ACCENT_VARIANTS.get(character)
    return f"[{character}{accented}{accented.upper()}]" if accented else re.escape(character)


def _fetch_matches(kind: HitKind, query: Select[Any, Any]) -> Iterator[_Match]:
    for account_id, matched in sorted(db.session.execute(query.limit(MAX_HITS_PER_KIND))):
        yield account_id, kind, str(matched)


def select_unreachable_accounts(now: datetime) -> Select[Account]:
    """Select accounts with no usable channel. Mirrors `channel_health.is_usable` in SQL."""
    allowed_pairs = [
        (plan_name, kind)
        for plan_name, plan in PLANS.items()
        for kind in plan.channels
        if CHANNEL_KINDS[kind].is_configured() and CHANNEL_KINDS[kind].can_deliver()
    ]
    belongs_to_packer = exists().where(
        Recipient.id == Channel.recipient_id,
        Membership.id == Recipient.membership_id,
        Membership.role == Role.PACKER,
    )
    has_usable_channel = exists().where(
        Channel.account_id == Account.id,
        tuple_(Account.plan, Channel.kind).in_(allowed_pairs),
        Channel.verified_at.is_not(None),
        Channel.consecutive_failures < CIRCUIT_FAILURE_THRESHOLD,
        func.coalesce(Channel.stopped_until, now) <= now,
        ~Channel.paused,
        ~Channel.failing,
        ~belongs_to_packer,
    )
    return (
        select(Account)
        .where(ACTIVE_ACCOUNT_FILTER, ~has_usable_channel)
        .order_by(Account.id.desc())
    )


def select_broken_connections(now: datetime) -> Select[Connection]:
    """Select connections whose `status` is `needs_reconnect` or `stale`."""
    is_broken = or_(
        Connection.auth_failed_at.is_not(None),
        Connection.stale_since.is_not(None),
        func.greatest(Connection.synced_at, Connection.connected_at) < now - STALE_AFTER,
    )
    query = select(Connection).join(Account, Account.id == Connection.account_id)
    return query.where(ACTIVE_ACCOUNT_FILTER, is_broken).order_by(
        Connection.marketplace, Connection.id.desc()
    )


def select_blocked_monitor_incidents(_now: datetime) -> Select[Incident]:
    query = select(Incident).join(Account, Account.id == Incident.account_id)
    query = query.where(
        ACTIVE_ACCOUNT_FILTER, Incident.kind == BLOCKED, Incident.resolved_at.is_(None)
    )
    return query.order_by(Incident.opened_at.desc(), Incident.id)


def select_suspended_accounts(_now: datetime) -> Select[Account]:
    query = select(Account).where(Account.id > 0, Account.suspended_at.is_not(None))
    return query.order_by(Account.suspended_at.desc(), Account.id)


ACCOUNT_HEALTH_QUERIES: dict[str, Callable[[datetime], Select[Any]]] = {
    "unreachable": select_unreachable_accounts,
    "connections": select_broken_connections,
    "blocked": select_blocked_monitor_incidents,
    "suspended": select_suspended_accounts,
}
