import random
import re

from app.core import byte_search
from app.core.byte_search import find_bytes, iter_offsets


def test_searches_agree_with_the_standard_library_across_windows(monkeypatch):
    monkeypatch.setattr(byte_search, "WINDOW_BYTES", 7)
    rng = random.Random(20)
    for _ in range(500):
        data, start = bytes(rng.choices(b"<ab", k=rng.randrange(60))), rng.randrange(20)
        needle = bytes(rng.choices(b"<ab", k=rng.randint(0, 4)))
        assert find_bytes(data, needle, start) == data.find(needle, start)
        expected = [match.start() for match in re.compile(b"<ab|<b").finditer(data, start)]
        assert list(iter_offsets(data, (b"<ab", b"<b"), start)) == expected
