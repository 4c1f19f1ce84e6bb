"""Recognizes erased buyers by keyed digests of their identifiers, not by personal data."""

import hmac
from collections.abc import Iterable, Sequence
from datetime import datetime

from msgspec.structs import replace
from sqlalchemy import func, select
from sqlalchemy.dialects.postgresql import insert

from app.core.db import db
from app.core.signing_key import get_signing_key
from app.core.tenancy import get_current_account_id, select_for_account
from app.core.text import extract_digits, fold_text
from app.orders.merge import is_masked
from app.orders.models import ErasedBuyer, Order, OrderAlias
from app.platforms.types import Address, Buyer, Marketplace, OrderVersion

ERASED_PAYLOAD = b"{}"  # replaces a raw payload, which cannot be erased selectively
_IDENTIFIER_KINDS = frozenset({"document", "email", "nickname", "home"})


def is_erased(marketplace: Marketplace, number: str) -> bool:
    """Return whether the order with this number or alias has had its buyer erased."""
    conditions = Order.marketplace == marketplace, Order.erased_at.is_not(None)
    by_number = select_for_account(Order).where(*conditions, Order.original_order_id == number)
    by_alias = (
        select_for_account(Order).join(OrderAlias).where(*conditions, OrderAlias.alias == number)
    )
    return bool(db.session.scalar(select(by_number.exists() | by_alias.exists())))


def strip_buyer(version: OrderVersion) -> OrderVersion:
    return replace(version, buyer=Buyer(), address=Address())


def get_buyer_identifiers(version: OrderVersion | Order) -> set[str]:
    """Return the values that uniquely identify the buyer. A name alone does not.

    Their prefixes are part of the stored digests and must not change.
    """
    buyer = version.buyer
    name, postcode = (
        _normalize_text(buyer.name),
        extract_digits(_normalize_text(version.address.postcode)),
    )
    values_by_kind = {
        "document": extract_digits(_normalize_text(buyer.document)).strip("0"),
        "email": _normalize_text(buyer.email),
        f"nickname:{version.marketplace}": _normalize_text(buyer.nickname),
        "home": name and postcode and f"{name} {postcode}",
    }
    return {f"{kind}:{value}" for kind, value in values_by_kind.items() if value}


def get_name_identifiers(version: OrderVersion | Order) -> set[str]:
    name = _normalize_text(version.buyer.name)
    return {f"name:{name}"} if name else set()


def get_erasure_identifiers(records: Sequence[OrderVersion | Order]) -> set[str]:
    """Return what identifies the buyer of `records`, and which kinds of identifier they lack."""
    identifiers = {value for record in records for value in get_buyer_identifiers(record)}
    names = {name for record in records for name in get_name_identifiers(record)}
    return (
        identifiers
        | names
        | _build_absence_markers(names, _IDENTIFIER_KINDS - _get_kinds(identifiers))
    )


def _get_kinds(identifiers: Iterable[str]) -> set[str]:
    return {identifier.partition(":")[0] for identifier in identifiers}


def _build_absence_markers(names: set[str], kinds: Iterable[str]) -> set[str]:
    return {f"no-{kind}:{name}" for kind in kinds for name in names}


def save_erased_digests(digests: Iterable[str], erased_at: datetime) -> None:
    latest = {"erased_at": func.greatest(ErasedBuyer.erased_at, erased_at)}
    for digest in digests:
        statement = insert(ErasedBuyer).values(
            account_id=get_current_account_id(), digest=digest, erased_at=erased_at
        )
        db.session.execute(
            statement.on_conflict_do_update(index_elements=["account_id", "digest"], set_=latest)
        )


def hash_identifiers(identifiers: Iterable[str]) -> set[str]:
    key = f"{get_signing_key()}:{get_current_account_id()}".encode()
    return {hmac.digest(key, identifier.encode(), "sha256").hex() for identifier in identifiers}


class ErasedBuyerFilter:
    """Matches orders against the erased buyers of the current account."""

    def __init__(self) -> None:
        query = select(ErasedBuyer.digest, ErasedBuyer.erased_at).where(
            ErasedBuyer.account_id == get_current_account_id()
        )
        self._erased_at = dict(db.session.execute(query).all())

    def add_identifiers(self, version: OrderVersion, erased_at: datetime) -> None:
        """Record the identifiers that `version`, of an erased order, adds to an erased name."""
        if hash_identifiers(get_name_identifiers(version)) & self._erased_at.keys():
            digests = hash_identifiers(get_buyer_identifiers(version)) - self._erased_at.keys()
            save_erased_digests(digests, erased_at)
            self._erased_at |= dict.fromkeys(digests, erased_at)

    def get_erased_at(self, order: OrderVersion, by_name: bool = True) -> datetime | None:
        """Return when the buyer of `order` was erased, or None.

        An order placed after the erasure does not match, as it needs the buyer's data to ship. With
        `by_name`, the name suffices unless an identifier shows that it is another person's.
        """
        if not self._erased_at:
            return None
        identifiers = get_buyer_identifiers(order)
        if by_name:
            names = get_name_identifiers(order)
            markers = _build_absence_markers(names, _get_kinds(identifiers))
            if hash_identifiers(markers) <= self._erased_at.keys():
                identifiers |= markers or names
        times = [
            self._erased_at[digest]
            for digest in hash_identifiers(identifiers)
            if digest in self._erased_at
        ]
        if times and (order.placed_at is None or order.placed_at <= max(times)):
            return max(times)
        return None


def _normalize_text(text: str | None) -> str:
    return "" if not text or is_masked(text) else fold_text(text)
