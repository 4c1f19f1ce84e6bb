"""Mutates one part of a valid document."""

import json

EDGE_CASE_VALUES = [
    *(None, True, 0, -1, 1.5, 10**30, 1e308, [], {}, [None], [[]], {"": None}),
    *("", " ", "NaN", "1e999", "-5", "a\x00b", "\ud800", "%(name)s %", "<b>=1+1\r\n", "x" * 5000),
    *("0001-01-01T00:00:00+23:00", "9999-12-31T23:59:59-23:00", "2026-03-05", "//[", "９"),
]
_EDGE_CASE_BYTES = [
    b"",
    b"\x00",
    b"\xff",
    b'"',
    b"<",
    b"//[",
    b"&#xD800;",
    b"-",
    b"9" * 5000,
    b"null",
    b"%",
]


def mutate_json(document, rng):
    """A copy of some JSON in which one value is missing or odd."""
    root = [json.loads(json.dumps(document))]
    holder, key = rng.choice(list(_iter_json_entries(root)))
    if holder is not root and rng.random() < 0.15:
        del holder[key]
    else:
        holder[key] = rng.choice(EDGE_CASE_VALUES)
    return root[0]


def mutate_bytes(body, rng):
    try:
        return json.dumps(mutate_json(json.loads(body), rng)).encode()
    except ValueError:
        # Data in HTML follows a quote or a tag, so the mutation starts there.
        starts = [at + 1 for at, byte in enumerate(body) if byte in b'">'] or [0]
        start = rng.choice(starts)
        end = rng.choice([start, start + 1, max(start, body.find(b'"', start)), len(body)])
        return body[:start] + rng.choice(_EDGE_CASE_BYTES) + body[end:]


def _iter_json_entries(node):
    for key in node if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from _iter_json_entries(node[key])
