"""Decides whether a spreadsheet row and a stored order are the same sale. No I/O."""

from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Mapping
from datetime import UTC, datetime, tzinfo
from enum import Enum, auto
from typing import NamedTuple

from app.core.text import fold_text
from app.platforms.types import OrderVersion


class Fingerprint(NamedTuple):
    """The fields that identify a sale. None means that the value is unknown."""

    placed_at: datetime | None
    total_cents: int | None
    buyer: str | None
    titles: frozenset[str] | None


class StoredSale(NamedTuple):
    fingerprint: Fingerprint
    import_ids: Collection[int]


class Similarity(Enum):
    """How a row compares with the stored order that has its number."""

    IDENTICAL = auto()
    CORRECTED = auto()  # the date and the buyer or products agree
    REPRICED = auto()  # the total differs, and only the date could be compared
    DOUBTFUL = auto()  # one field other than the total differs
    CONFLICTING = auto()  # several fields differ


def build_fingerprint(
    placed_at: datetime | None, total_cents: int | None, buyer: str | None, titles: Iterable[str]
) -> Fingerprint:
    folded_titles = frozenset(map(fold_text, titles))
    return Fingerprint(
        placed_at, total_cents, fold_text(buyer or "") or None, folded_titles or None
    )


def build_version_fingerprint(version: OrderVersion) -> Fingerprint:
    titles = (item.title for item in version.items or ())
    return build_fingerprint(version.placed_at, version.total_cents, version.buyer.name, titles)


def compare_sales(stored: Fingerprint, incoming: Fingerprint) -> Similarity:
    is_equal = {
        name: first == second
        for name, first, second in zip(Fingerprint._fields, stored, incoming, strict=True)
        if first is not None and second is not None
    }
    if all(is_equal.values()):
        return Similarity.IDENTICAL
    has_common_title = bool(stored.titles and incoming.titles and stored.titles & incoming.titles)
    if is_equal.get("placed_at") and is_equal.get("buyer", has_common_title):
        return Similarity.CORRECTED
    differing_fields = [name for name in is_equal if not is_equal[name]]
    if differing_fields == ["total_cents"]:
        return Similarity.REPRICED
    return Similarity.DOUBTFUL if len(differing_fields) == 1 else Similarity.CONFLICTING


def align_time_zones(
    stored: dict[str, StoredSale],
    rows: Iterable[Fingerprint],
    zones_by_import: Mapping[int, tzinfo],
    zone: tzinfo,
) -> dict[str, StoredSale]:
    """Return `stored` as if its imports had read their times in `zone`, if that fits `rows` better.

    It does not if the sheet states its UTC offsets.
    """

    def convert_time(sale: StoredSale) -> StoredSale:
        placed_at = sale.fingerprint.placed_at
        if placed_at and (previous_zone := zones_by_import.get(max(sale.import_ids, default=0))):
            placed_at = placed_at.astimezone(previous_zone).replace(tzinfo=zone).astimezone(UTC)
        return sale._replace(fingerprint=sale.fingerprint._replace(placed_at=placed_at))

    def count_matches(sales: dict[str, StoredSale]) -> int:
        return sum(sale.fingerprint.placed_at in times for sale in sales.values())

    if not zones_by_import:
        return stored
    times = {row.placed_at for row in rows}
    aligned = {number: convert_time(sale) for number, sale in stored.items()}
    return max(stored, aligned, key=count_matches)


class RowMatcher:
    """Pairs rows without order numbers with stored sales, each at most once, in linear time.

    `numbers` maps a key of `rows` to the key in `stored` of its sale.
    """

    def __init__(self, rows: Mapping[int, Fingerprint], stored: Mapping[str, StoredSale]) -> None:
        self._rows, self._stored = rows, dict(stored)
        self.numbers: dict[int, str] = {}
        # A field that either side never has cannot be compared.
        self._absent_fields = {
            name
            for fingerprints in (rows.values(), [sale.fingerprint for sale in stored.values()])
            for name in Fingerprint._fields
            if all(getattr(fingerprint, name) is None for fingerprint in fingerprints)
        }
        self._match_rows(stored)
        erased = [number for number, sale in stored.items() if sale.fingerprint.buyer is None]
        self._match_rows(erased, "buyer")

    def get_previous_import_id(self, import_id: int) -> int | None:
        """Return the sheet's previous upload: the latest other import with a paired sale."""
        import_ids = {id_ for n in self.numbers.values() for id_ in self._stored[n].import_ids}
        return max(import_ids - {import_id}, default=None)

    def list_unknown_numbers(self, numbers: Iterable[str]) -> list[str]:
        return [number for number in numbers if number not in self._stored]

    def match_outlier(self, number: str, sale: StoredSale) -> None:
        """Pair a row with the previous upload's only sale that is dated outside the rows' period.

        An earlier sale may have left a rolling sheet, so its buyer must confirm the correction.
        """
        placed_at = sale.fingerprint.placed_at
        last_time = max(row.placed_at for row in self._rows.values() if row.placed_at)
        if sale.fingerprint.buyer or (placed_at and placed_at > last_time):
            self._stored[number] = sale
            self._match_rows([number], "placed_at")

    def match_corrections(self, import_id: int) -> None:
        """Pair the remaining rows with sales that differ in one field.

        If other rows were identical, the candidates are those of the sheet's previous upload.
        Otherwise a differing row is another sale, unless only its total differs and either its
        buyer confirms it or it is the only row.
        """
        if previous_id := self.get_previous_import_id(import_id):
            candidates = [n for n, sale in self._stored.items() if previous_id in sale.import_ids]
            for name in ("total_cents", "titles", "buyer", "placed_at"):
                self._match_rows(candidates, name)
        else:
            is_only_sale = len(self._rows) == len(self._stored) == 1
            has_buyers = "buyer" not in self._absent_fields
            candidates = [
                number
                for number, sale in self._stored.items()
                if import_id not in sale.import_ids
                and (is_only_sale or (has_buyers and sale.fingerprint.buyer))
            ]
            self._match_rows(candidates, "total_cents")

    def _match_rows(self, candidates: Iterable[str], *ignored_fields: str) -> None:
        blanks = dict.fromkeys((*self._absent_fields, *ignored_fields))
        paired_numbers = set(self.numbers.values())
        queues: dict[Fingerprint, deque[str]] = defaultdict(deque)
        for number in candidates:
            if number not in paired_numbers:
                queues[self._stored[number].fingerprint._replace(**blanks)].append(number)
        for index, fingerprint in self._rows.items() if queues else ():
            if index not in self.numbers and (queue := queues.get(fingerprint._replace(**blanks))):
                self.numbers[index] = queue.popleft()
