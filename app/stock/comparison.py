"""Compares a stock snapshot with the stored rows. No I/O."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from hashlib import sha256

from msgspec.structs import replace

from app.core.text import fold_text, sanitize_text, to_single_line
from app.monitoring.campaigns.discounts import ExpectedDiscount
from app.platforms.types import StockLevel
from app.stock import states
from app.stock.bulk_items import ItemRow
from app.stock.models import MAX_SKU_LENGTH, normalize_sku
from app.stock.prices import PriceState, apply_price
from app.stock.queries import RuleSet
from app.stock.states import State, StockChange

MISSING_ITEM_RETENTION = timedelta(days=7)
_MAX_UNCONFIRMED_ABSENCES = 672  # 7 days at the default interval
MAX_TITLE_LENGTH, MAX_QUANTITY = 200, 10**12
_MAX_KEY_LENGTH, _MAX_URL_LENGTH, _MAX_DETAIL_LENGTH = 200, 2000, 200


@dataclass
class StockDiff:
    changed_rows: list[ItemRow] = field(default_factory=list)
    removed_keys: list[str] = field(default_factory=list)
    changes: list[tuple[ItemRow, StockChange]] = field(default_factory=list)
    has_level_changes: bool = False  # a quantity or availability changed: not frozen
    affects_incident: bool = False
    # The keys of the monitored product pages that were sold out and are now low.
    restocked_pages: set[str] = field(default_factory=set)
    # The codes that changed or removed rows had before. A row's SKU may have been edited.
    previous_codes: set[str] = field(default_factory=set)
    affects_pictures: bool = False

    @property
    def affected_codes(self) -> set[str]:
        return self.previous_codes.union(row.code for row in self.changed_rows)

    def add_row(self, before: ItemRow | None, after: ItemRow, change: StockChange | None) -> None:
        if after != before:
            self.changed_rows.append(after)
            self.previous_codes.add((before or after).code)
            self.affects_pictures |= after.picture_url != (before and before.picture_url)
        if change:
            self.changes.append((after, change))
        was_moved = before and before.alerted and before.url != after.url
        if change or was_moved or (before and before.alerted != after.alerted):
            self.affects_incident = True

    def remove_row(self, row: ItemRow) -> None:
        self.removed_keys.append(row.key)
        self.previous_codes.add(row.code)
        self.affects_incident |= row.alerted
        self.affects_pictures |= row.picture_url is not None


def compare_levels(
    source_id: int,
    stored_rows: Iterable[ItemRow],
    levels: Iterable[StockLevel],
    rules: RuleSet,
    now: datetime,
    discount: ExpectedDiscount | None = None,
    is_complete: bool = True,
) -> StockDiff:
    """Return the row writes and state changes that `levels` causes in `stored_rows`.

    Unless `is_complete`, an absent item may be on a page that was not read, so it is not missing.
    """
    diff, listed_codes = StockDiff(), set()
    absent_rows = {row.key: row for row in stored_rows}
    for key, level in {_normalize_key(level): level for level in levels}.items():
        before = absent_rows.pop(key, None)
        after, change = _build_row(source_id, key, level, before, rules, now, discount)
        listed_codes.add(after.code)
        diff.add_row(before, after, change)
        diff.has_level_changes |= before is None or before.availability != after.availability
    for before in absent_rows.values():
        if not is_complete and before.state is not State.MISSING:
            if before.absences >= _MAX_UNCONFIRMED_ABSENCES:
                diff.remove_row(before)
            else:
                diff.add_row(before, replace(before, absences=before.absences + 1), None)
            continue
        item_state, change = states.apply_absence(
            before.item_state, before.watched and before.on_sale, now
        )
        # A SKU that is listed under another key was relisted, so it is not reported missing.
        should_remove = (
            before.code in listed_codes or now - item_state.since >= MISSING_ITEM_RETENTION
        )
        if item_state.state is State.MISSING and should_remove:
            diff.remove_row(before)
        else:
            diff.add_row(before, before.replace_state(item_state), change)
    return diff


def _build_row(
    source_id: int,
    key: str,
    level: StockLevel,
    before: ItemRow | None,
    rules: RuleSet,
    now: datetime,
    discount: ExpectedDiscount | None,
) -> tuple[ItemRow, StockChange | None]:
    sku = to_single_line(level.sku or "", MAX_SKU_LENGTH) or None
    title = to_single_line(level.title, MAX_TITLE_LENGTH) or sku or key
    if before and (before.sku, before.title) == (sku, title):
        code, search = before.code, before.search
    else:
        # Folded text has no capitals, so no SKU can take the code of an item that lacks one.
        code = normalize_sku(sku) if sku else f"ITEM {source_id} {key}"
        search = fold_text(f"{title} {sku or ''}")
    item_threshold, watched = rules.get_rule(code)
    quantity = level.quantity and max(-MAX_QUANTITY, min(level.quantity, MAX_QUANTITY))
    item_state, change = states.apply_level(
        before.item_state if before else None,
        states.classify_level(quantity, level.in_stock, rules.resolve_threshold(item_threshold)),
        watched and level.on_sale,
        now,
    )
    identity_fields = source_id, key, sku, code, title, search, _sanitize_url(level.url)
    level_fields = quantity, level.in_stock, level.on_sale, item_threshold, watched
    stop_detail = (
        to_single_line(level.stop_detail, _MAX_DETAIL_LENGTH) if level.stop_detail else None
    )
    if before and before.stop_reason is level.stop_reason:
        stop_detail = stop_detail or before.stop_detail
    listing_id = level.listing_id and to_single_line(level.listing_id, _MAX_KEY_LENGTH)
    listing_fields = (
        listing_id,
        level.stop_reason,
        stop_detail,
        before.stopped_at if before else None,
    )
    price_state = apply_price(before.price_state if before else PriceState(), level, now, discount)
    item_fields = item_state.state, item_state.since, item_state.alerted, item_state.absences
    picture_url = _sanitize_url(level.picture_url)
    if picture_url and len(picture_url.encode()) > _MAX_URL_LENGTH:  # it must fit an index entry
        picture_url = None
    row = ItemRow(
        *identity_fields, *level_fields, *item_fields, *listing_fields, *price_state, picture_url
    )
    return row, change


def _normalize_key(level: StockLevel) -> str:
    key = sanitize_text(level.key)
    return key if len(key) <= _MAX_KEY_LENGTH else sha256(key.encode()).hexdigest()


def _sanitize_url(url: str | None) -> str | None:
    is_valid = url and len(url) <= _MAX_URL_LENGTH and url.startswith(("https://", "http://"))
    return sanitize_text(url) if url and is_valid else None
