"""Detects that a storefront's scripts or style sheets have changed, as after a theme update.

A kind takes part by storing the result of `scan_assets` in its state, as `assets`.
"""

import re
import zlib
from collections.abc import Iterable, Sequence
from itertools import islice

import msgspec
from blinker import Namespace

from app.core.byte_search import iter_offsets
lazy from app.monitoring.engine.evaluation import EvaluatedCheck

# The sender is a set of store ids. Receivers run under `all_accounts`, in the checks' transaction.
assets_changed = Namespace().signal("assets_changed")

# Groups: the URL up to its extension, and the rest.
_ASSET_TAG = re.compile(
    rb"""<\w++\s(?:[^<>\s]{0,200}+\s){0,10}?(?:src|href)="""
    rb"""["']?([^"'<> ?]{1,500}\.(?:js|css))\b([^"'<> ]{0,200})"""
)
_MAX_SCANNED_TAGS = 300
_MAX_RECENT_DIGESTS = 3
_MAX_REPORTED_STREAK = 2


class DigestHistory(msgspec.Struct, array_like=True):
    recent: list[int] = []  # distinct, oldest first
    change_streak: int = 0  # consecutive scans with a new digest

    def add_digest(self, urls: Iterable[bytes]) -> bool:
        """Record the digest of `urls`, and return whether it is a change worth reporting.

        Caches may alternate between versions of a page, and some URLs differ on every request.
        """
        digest = zlib.crc32(b" ".join(sorted(set(urls))))
        is_new = bool(self.recent) and digest not in self.recent
        self.change_streak = self.change_streak + 1 if is_new else 0
        others = [other for other in self.recent if other != digest]
        self.recent = [*others, digest][-_MAX_RECENT_DIGESTS:]
        return is_new and self.change_streak <= _MAX_REPORTED_STREAK


class AssetHistory(msgspec.Struct, array_like=True):
    change_count: int = 0
    urls: DigestHistory = msgspec.field(default_factory=DigestHistory)
    # Without query strings, so that a page with a timestamp in one still shows a new theme.
    paths: DigestHistory = msgspec.field(default_factory=DigestHistory)


def scan_assets(html: bytes, history: AssetHistory | None) -> AssetHistory:
    """Return `history`, updated in place with the scripts and style sheets of `html`."""
    history = history or AssetHistory()
    offsets = islice(iter_offsets(html, (b"<script", b"<link")), _MAX_SCANNED_TAGS)
    assets = [match.groups() for offset in offsets if (match := _ASSET_TAG.match(html, offset))]
    has_new_url = history.urls.add_digest(path + query for path, query in assets)
    has_new_path = history.paths.add_digest(path for path, _query in assets)
    history.change_count += has_new_url or has_new_path
    return history


class _AssetState(msgspec.Struct):
    assets: AssetHistory = msgspec.field(default_factory=AssetHistory)


def send_asset_changes(batch: Sequence[EvaluatedCheck]) -> None:
    store_ids = set()
    for evaluated in batch:
        if evaluated.kind_state and "assets" in evaluated.kind_state:
            monitor = evaluated.check.monitor
            before = msgspec.json.decode(monitor.kind_state, type=_AssetState).assets
            after = msgspec.convert(evaluated.kind_state, _AssetState).assets
            if after.change_count > before.change_count:
                store_ids.add(monitor.store_id)
    if store_ids:
        assets_changed.send(store_ids)
