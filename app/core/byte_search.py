"""SIMD searches of large byte strings, several times as fast as `bytes.find` or `re`."""

from collections.abc import Iterator
from functools import lru_cache

from ahocorasick_rs import BytesAhoCorasick

# The library returns all of its matches at once, so this bounds their memory and wasted search.
WINDOW_BYTES = 2**16


def find_bytes(data: bytes, needle: bytes, start: int = 0) -> int:
    """Return `data.find(needle, start)`. `start` must not be negative."""
    return next(iter_offsets(data, (needle,), start), -1) if needle else data.find(needle, start)


def iter_offsets(data: bytes, needles: tuple[bytes, ...], start: int = 0) -> Iterator[int]:
    """Yield where `needles` start, in order. A match that overlaps another may be left out.

    With more than 64 needles, the search uses no SIMD.
    """
    (automaton, max_length), view = _build_automaton(needles), memoryview(data)
    for window_start in range(start, len(data), WINDOW_BYTES):
        window = view[window_start : window_start + WINDOW_BYTES + max_length]
        for _, offset, _ in automaton.find_matches_as_indexes(window):
            if offset < WINDOW_BYTES:
                yield window_start + offset


@lru_cache(1024)
def _build_automaton(needles: tuple[bytes, ...]) -> tuple[BytesAhoCorasick, int]:
    """Return the automaton, and the length of the longest needle."""
    return BytesAhoCorasick(needles), max(map(len, needles))
