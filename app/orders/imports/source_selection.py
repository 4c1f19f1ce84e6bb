"""Selects the order source of a file, by comparing its orders with the stored ones.

Two spreadsheets may use the same order numbers, and a marketplace may have several sellers.
"""

from collections import Counter
from pathlib import PurePath
from typing import NamedTuple

from msgspec import to_builtins
from sqlalchemy import func

from app.core.db import db
from app.core.errors import ServiceError
from app.core.tenancy import select_for_account
from app.orders import inbox, sources
from app.orders.imports import numbering
from app.orders.imports.matching import Similarity, build_version_fingerprint, compare_sales
from app.orders.imports.models import Import
from app.orders.merge import get_source, parse_first_store_id
from app.orders.models import Order, OrderSource
from app.platforms.spreadsheets.errors import ImportErrorCode, ImportErrorDetails
from app.platforms.spreadsheets.parser import ParsedOrder, ParseResult
from app.platforms.spreadsheets.parser_process import SpooledResult
from app.platforms.types import STORE_PLATFORMS, Marketplace, OrderVersion

_DISSIMILAR = (Similarity.DOUBTFUL, Similarity.CONFLICTING)


class Overlap(NamedTuple):
    """Counts of the file's orders that a source already has, in the order of `Similarity`."""

    identical: int
    corrected: int = 0
    repriced: int = 0
    doubtful: int = 0
    conflicting: int = 0

    @property
    def is_same_series(self) -> bool:
        # Several totals that all differ, with only dates in common, are probably other sales.
        has_evidence = self.identical + self.corrected > 0 or sum(self) == self.repriced == 1
        return has_evidence and self.identical + self.corrected + self.repriced > self.conflicting

    @property
    def is_doubtful(self) -> bool:
        has_only_changes = self.corrected + self.repriced > 1 and not self.identical
        return self.doubtful + self.conflicting > 0 or has_only_changes


def list_candidate_sources(marketplace: Marketplace) -> list[sources.SourceDetails]:
    return [source for source in sources.list_sources() if source.marketplace == marketplace]


def query_last_file_names(marketplace: Marketplace) -> dict[str, str]:
    """Return the name of each source's last file among the recent imports, by source key."""
    query = (
        select_for_account(Import)
        .with_only_columns(OrderSource.key, Import.file_name, Import.marketplaces)
        .outerjoin_from(Import, OrderSource, OrderSource.id == Import.source_id)
        .where(Import.processed_count > 0, Import.store_id.is_(None))
        .where(Import.options["undone"].astext.is_(None))
    )
    rows = db.session.execute(query.order_by(Import.id.desc()).limit(100)).all()
    return {
        key or str(marketplace): file_name
        for key, file_name, marketplaces in reversed(rows)
        if marketplaces == [marketplace]
    }


def select_source(job: Import, spooled: SpooledResult) -> bool:
    """Set `job.source_id`, unless the default source applies. Return False if the user must."""
    sample_orders = spooled.result.sample_orders
    marketplaces = {order.marketplace for order in sample_orders}
    if job.source_id or job.previous_mappings is not None or len(marketplaces) != 1:
        return True
    if sample_orders[0].relayed:
        return True  # each order's channel selects it
    (marketplace,) = marketplaces
    if marketplace in STORE_PLATFORMS:
        return True  # `job.store_id` selects it
    default_key = get_source(sample_orders[0])
    candidates = {source.key: source.record for source in list_candidate_sources(marketplace)}
    if job.store_id and marketplace is Marketplace.OTHER:
        # Another store's sheets are not candidates.
        candidates = {
            key: source
            for key, source in candidates.items()
            if key == default_key or not parse_first_store_id(key)
        }
    overlaps = _query_overlaps(spooled.result, list(candidates))
    matches = [key for key, overlap in overlaps.items() if overlap.is_same_series]
    if matches:
        key = max(matches, key=overlaps.__getitem__)
    else:
        likely_keys = _list_likely_keys(job, marketplace, candidates, default_key)
        if job.is_interactive and len(likely_keys) > 1:
            return False
        key = next(iter(likely_keys), default_key)
    overlap = overlaps.get(key, Overlap(0))
    if job.is_interactive and _is_doubtful(overlap, spooled, key):
        return False
    if any(overlap) and not overlap.is_same_series:
        return _assign_new_source(job)
    job.options = job.options | {"inferred_source": marketplace is Marketplace.OTHER}
    job.source_id = None if key == default_key else candidates[key].id
    return True


def _list_likely_keys(
    job: Import, marketplace: Marketplace, candidates: dict[str, OrderSource], default_key: str
) -> list[str]:
    """Return the sources that a file like this one may belong to, the likeliest first."""
    if marketplace is not Marketplace.OTHER:
        return sorted(candidates, key=lambda key: key != default_key)
    query = (
        select_for_account(Import)
        .with_only_columns(Import.source_id)
        .where(Import.options["signature"].astext == job.signature, Import.processed_count > 0)
        .where(Import.options["undone"].astext.is_(None))
        .order_by(Import.id.desc())
    )
    keys_by_id = {None: default_key} | {source.id: key for key, source in candidates.items()}
    source_ids = db.session.scalars(query.limit(100))
    return list(dict.fromkeys(keys_by_id[id_] for id_ in source_ids if id_ in keys_by_id))


def list_dissimilar_numbers(batch: list[ParsedOrder], namespace: str) -> set[str]:
    """Return the numbers in `batch` under which `namespace` probably has another sale."""
    versions = [parsed.order for parsed in batch if not parsed.has_generated_number]
    similarities = _compare_by_number(versions, namespace)
    return {number for number, similarity in similarities.items() if similarity in _DISSIMILAR}


def _is_doubtful(overlap: Overlap, spooled: SpooledResult, namespace: str) -> bool:
    """Check the sample's `overlap`, and then the whole file if the sample is only a part of it."""
    sample_orders = spooled.result.sample_orders
    is_partial = spooled.order_count > len(sample_orders)
    if overlap.is_doubtful or not is_partial or sample_orders[0].marketplace != Marketplace.OTHER:
        return overlap.is_doubtful
    batches = spooled.iter_batches(0, inbox.BATCH_SIZE)
    return any(list_dissimilar_numbers(batch, namespace) for batch in batches)


def _compare_by_number(versions: list[OrderVersion], namespace: str) -> dict[str, Similarity]:
    rows = {version.original_order_id: build_version_fingerprint(version) for version in versions}
    has_number = Order.original_order_id.in_(rows)
    stored = numbering.query_stored_sales(namespace, rows.values(), has_number)
    return {
        number: compare_sales(sale.fingerprint, rows[number]) for number, sale in stored.items()
    }


def _query_overlaps(result: ParseResult, keys: list[str]) -> dict[str, Overlap]:
    """Return the overlap of each source in `keys` that has one."""
    versions = result.sample_orders
    if (marketplace := versions[0].marketplace) is Marketplace.OTHER:
        overlaps = {key: _query_sheet_overlap(result, key) for key in keys}
        return {key: overlap for key, overlap in overlaps.items() if any(overlap)}
    if len(keys) < 2 or result.has_generated_numbers:
        return {}
    query = select_for_account(Order).with_only_columns(Order.source, func.count())
    query = query.where(
        Order.namespace == str(marketplace),
        Order.original_order_id.in_([version.original_order_id for version in versions]),
        Order.source.in_(keys),
    )
    return {key: Overlap(count) for key, count in db.session.execute(query.group_by(Order.source))}


def _query_sheet_overlap(result: ParseResult, namespace: str) -> Overlap:
    if result.has_generated_numbers:
        rows = dict(enumerate(map(build_version_fingerprint, result.sample_orders)))
        identical_count = len(numbering.match_identical_rows(namespace, rows).numbers)
        return Overlap(identical_count)
    counts = Counter(_compare_by_number(result.sample_orders, namespace).values())
    return Overlap(*(counts[similarity] for similarity in Similarity))


def _assign_new_source(job: Import) -> bool:
    """Give `job` a source named after its file. Return False if none can be created."""
    name = f"{PurePath(job.file_name).stem[:40]} #{job.id}"
    try:
        job.source_id = sources.create_source(name).id
    except ServiceError:
        return False
    job.warnings = [
        *job.warnings,
        to_builtins(ImportErrorDetails(ImportErrorCode.NEW_SOURCE, name)),
    ]
    return True
