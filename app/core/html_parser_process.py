"""The subprocess of `html.py`: parses each page from stdin under CPU and memory limits."""

import resource
import signal
import sys
from contextlib import suppress

from selectolax.lexbor import LexborHTMLParser

# CPU time, not wall time, so that load causes no false rejection. A page that consists only of tags
# needs a quarter of the limit.
BASE_CPU_SECONDS, CPU_SECONDS_PER_MEGABYTE = 0.1, 0.2
_MAX_MEMORY_BYTES = 2**30
RESULT_OK, RESULT_LIMIT_EXCEEDED = b"+", b"-"


def limit_memory() -> None:
    with suppress(ValueError, OSError):  # macOS has no such limit
        resource.setrlimit(resource.RLIMIT_AS, (_MAX_MEMORY_BYTES, _MAX_MEMORY_BYTES))


def main() -> None:
    limit_memory()
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    while line := sys.stdin.buffer.readline():
        page = sys.stdin.buffer.read(int(line))
        signal.setitimer(
            signal.ITIMER_PROF, BASE_CPU_SECONDS + CPU_SECONDS_PER_MEGABYTE * len(page) / 2**20
        )
        result = _parse_page(page)
        signal.setitimer(signal.ITIMER_PROF, 0)
        sys.stdout.buffer.write(result)
        sys.stdout.buffer.flush()


def _parse_page(page: bytes) -> bytes:
    try:
        # This selector visits every ancestor of every element, like our most expensive ones.
        LexborHTMLParser(page).css_first("no-such-tag *")
    except Exception:
        return RESULT_LIMIT_EXCEEDED
    return RESULT_OK


if __name__ == "__main__":
    main()
