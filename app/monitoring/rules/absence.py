"""Proves, without parsing, that a string cannot be in a page's text.

However the parser nests, hides or reorders elements, a page's text is a concatenation of runs of
its source. A run starts after a `>` and ends before a `<`. So a string in the text is either within
one run, or it is the end of a run, then any whole runs, then the start of a run. Treating all the
source between a `>` and a `<` as a run, even in scripts and comments, only makes a proof rarer.
"""

import re
from functools import lru_cache
from html import unescape

from app.core.byte_search import find_bytes, iter_offsets
from app.monitoring.rules.text import fold_latin_1, fold_to_ascii

# These bound the cost. A string is absent if a prefix of it is.
_MAX_LITERAL_BYTES, _MAX_REFERENCES, _MAX_REFERENCE_LENGTH = 32, 5000, 40
_REFERENCE_PATTERN = re.compile(rb"(&(?:#[xX]?[0-9a-fA-F]++|[a-zA-Z][a-zA-Z0-9]{1,31}+);?)")


def is_text_absent(html: str, literal: bytes) -> bool:
    """Return True only if `literal` is not in `fold_to_ascii` of the text or an attribute value.

    `literal` is folded printable ASCII without any of `<>&[]?-`. False means unknown.
    """
    literal = literal[:_MAX_LITERAL_BYTES]
    if not literal or (decoded := _decode_references(html, literal)) is None:
        return False
    source = fold_latin_1(decoded)
    if find_bytes(source, b"<![cdata[") >= 0:  # in SVG or MathML, its content is a run
        source = source.replace(b"<![cdata[", b"<![cdata[>").replace(b"]]>", b"<]]>")
    return find_bytes(source, literal[: _find_earliest_split(source, literal)]) < 0


def _decode_references(html: str, literal: bytes) -> bytes | None:
    """Return `html` in Latin-1, with its character references and other characters folded.

    Returns None if `literal` may start inside a reference, since the parser leaves some undecoded:
    in `xmp`, in CDATA, and unterminated ones in attributes.
    """
    parts = _REFERENCE_PATTERN.split(html.encode("latin-1", "xmlcharrefreplace"), _MAX_REFERENCES)
    references = parts[1::2]
    if len(references) == _MAX_REFERENCES:
        return None
    for reference in set(references):
        if len(reference) > _MAX_REFERENCE_LENGTH or (
            literal[0] in reference.lower()
            and _fold_reference(reference) != reference.lower()
            and _can_start_inside(literal, reference.lower())
        ):
            return None
    parts[1::2] = map(_fold_reference, references)
    return b"".join(parts)


@lru_cache(4096)
def _fold_reference(reference: bytes) -> bytes:
    return fold_to_ascii(unescape(reference.decode()))


def _can_start_inside(literal: bytes, reference: bytes) -> bool:
    suffixes = (reference[index:] for index in range(1, len(reference)))
    return literal in reference or literal.startswith(tuple(suffixes))


def _find_earliest_split(source: bytes, literal: bytes) -> int:
    """Return the lowest index from which `literal` is whole runs and then the start of a run.

    Returns `len(literal)` if there is none.
    """
    # The last run has no `<`, but a table may move it before other runs.
    run_starts = _list_run_starts(source + b"<", literal)
    joined_starts, splits = b"".join(run_starts), list[int]()
    for index in reversed(range(len(literal))):
        if b">" + literal[index:] in joined_starts or any(
            b">%s<" % literal[index:split] in run_starts for split in splits
        ):
            splits.append(index)
    return min(splits, default=len(literal))


def _list_run_starts(source: bytes, literal: bytes) -> set[bytes]:
    """Return the runs that start like a part of `literal`, each with its `>`.

    Each is cut where it stops having only the literal's characters, and has its `<` if it is whole.
    """
    pairs = (b">" + literal[index : index + 2] for index in range(len(literal)))
    offsets = iter_offsets(source, (*pairs, *(b">%c<" % byte for byte in set(literal))))
    pattern = re.compile(b">[%s]++<?" % re.escape(bytes(sorted(set(literal)))))
    return {match[0] for offset in offsets if (match := pattern.match(source, offset))}
