"""Parses an upload in a subprocess with memory and CPU limits.

A 2 KB workbook can reference a cell so distant that the reader allocates gigabytes and aborts.
Exiting also releases the memory before the orders are saved.
"""

import gc
import os
import resource
import signal
import subprocess
import sys
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from io import BytesIO
from itertools import islice
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, NoReturn

from msgspec import json

from app.platforms.spreadsheets import limits
from app.platforms.spreadsheets.errors import ImportErrorCode, ImportErrorDetails
from app.platforms.spreadsheets.parser import ParsedOrder, ParseOptions, ParseResult, parse_upload

_EXIT_OUT_OF_MEMORY, _EXIT_CRASHED = 3, 4
_RESOURCE_LIMIT_EXIT_CODES = {_EXIT_OUT_OF_MEMORY, -signal.SIGABRT, -signal.SIGXCPU}


@dataclass(frozen=True)
class SpooledResult:
    """A result whose orders are in a temporary file, one JSON document per line."""

    result: ParseResult
    order_count: int = 0
    file: IO[bytes] = field(default_factory=BytesIO)  # its first line is the `result`
    # Logged by the caller: importing a logger here would double the time for a small file.
    crash_report: str | None = None

    def iter_batches(self, skip: int, size: int) -> Iterator[list[ParsedOrder]]:
        """Read the orders from index `skip`. Only one iterator may be in use at a time."""
        self.file.seek(0)
        decoder, lines = json.Decoder(ParsedOrder), islice(self.file, 1 + skip, None)
        while batch := [decoder.decode(line) for line in islice(lines, size)]:
            yield batch


@contextmanager
def parse_in_subprocess(chunks: Iterable[bytes], options: ParseOptions) -> Iterator[SpooledResult]:
    with TemporaryFile() as input_file, TemporaryFile() as output_file:
        input_file.write(json.encode(options) + b"\n")
        input_file.writelines(chunks)
        input_file.seek(0)
        exit_code = subprocess.call(
            [sys.executable, "-P", "-m", __name__],
            stdin=input_file,
            stdout=output_file,
            stderr=subprocess.DEVNULL,  # a traceback may quote a buyer's data
            env=os.environ | {"PYTHONPATH": str(Path(__file__).parents[3])},
        )
        if exit_code in (-signal.SIGKILL, -signal.SIGTERM, -signal.SIGINT):
            raise InterruptedError(f"the parser subprocess was terminated: exit_code={exit_code}")
        output_file.seek(0)
        if exit_code:
            stack = output_file.read(2000).decode() if exit_code == _EXIT_CRASHED else ""
            cause = (
                ImportErrorCode.TOO_LARGE
                if exit_code in _RESOURCE_LIMIT_EXIT_CODES
                else ImportErrorCode.NOT_A_SPREADSHEET
            )
            yield SpooledResult(
                ParseResult(failure=ImportErrorDetails(cause)),
                crash_report=f"exit code {exit_code} {stack}",
            )
            return
        yield SpooledResult(
            *json.decode(output_file.readline(), type=tuple[ParseResult, int]), output_file
        )


def _run_parser(input_file: IO[bytes], output_file: IO[bytes]) -> NoReturn:
    options = json.decode(input_file.readline(), type=ParseOptions)
    upload = input_file.read()
    cpu_seconds = 30 + 10 * len(upload) // limits.MEGABYTE
    _set_resource_limit(resource.RLIMIT_AS, limits.MAX_MEMORY_BYTES)
    _set_resource_limit(resource.RLIMIT_CPU, min(cpu_seconds, 600))
    _set_resource_limit(resource.RLIMIT_CORE, 0)
    result = parse_upload(upload, options)
    orders, result.orders = result.orders, []
    output_file.write(json.encode((result, len(orders))) + b"\n")
    output_file.writelines(json.encode(order) + b"\n" for order in orders)
    output_file.flush()
    os._exit(0)  # without freeing millions of objects one by one


def _set_resource_limit(kind: int, soft_limit: int) -> None:
    with suppress(ValueError):  # macOS has no memory limit; a hard limit may be lower
        resource.setrlimit(kind, (soft_limit, resource.getrlimit(kind)[1]))


if __name__ == "__main__":
    gc.disable()  # millions of cells and no cycles: collecting only costs time
    os.nice(5)  # lower priority than requests, checks and webhooks
    try:
        _run_parser(sys.stdin.buffer, sys.stdout.buffer)
    except MemoryError:
        sys.exit(_EXIT_OUT_OF_MEMORY)
    except BaseException as error:  # a Rust panic is not an `Exception`
        print(type(error).__name__, *traceback.format_tb(error.__traceback__, -3))
        sys.exit(_EXIT_CRASHED)
