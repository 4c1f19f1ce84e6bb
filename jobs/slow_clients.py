"""Keeps slow clients from occupying the web process, whether or not a proxy is in front.

Gunicorn's threads block while they read a request or write a response. A process therefore has
many threads for connections, of which only a few may run the app, once their body has arrived.
"""

import socket
import time
from collections.abc import Iterable
from contextlib import suppress
from io import BufferedReader, RawIOBase
from tempfile import SpooledTemporaryFile
from threading import Semaphore
from typing import IO, Any, override
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from gunicorn.util import close_graceful
from gunicorn.workers.gthread import TConn, ThreadWorker
from werkzeug.exceptions import BadRequest
from werkzeug.wsgi import ClosingIterator, get_content_length

from app.core.web_security import MAX_BODY_BYTES

CONNECTION_THREADS = 500
APP_THREADS = 8
UPLOAD_THREADS = 4  # for bodies over `MAX_BODY_BYTES`
HEADER_TIMEOUT_SECONDS = 20
SOCKET_TIMEOUT_SECONDS = 60  # for each read of a body or write of a response
_CHUNK_BYTES = 2**16
_MAX_BUFFER_MEMORY_BYTES = 2**18  # a larger body goes to a temporary file


class TimeoutWorker(ThreadWorker):  # type: ignore[misc]
    """Adds timeouts, and keeps a closing connection from blocking the accept loop."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._header_deadlines: dict[TConn, float] = {}

    @override
    def handle(self, conn: TConn) -> Any:
        self._header_deadlines[conn] = time.monotonic() + HEADER_TIMEOUT_SECONDS
        try:
            keep_alive = super().handle(conn)
        finally:
            self._header_deadlines.pop(conn, None)
        if not keep_alive:
            # The accept loop would otherwise wait up to 2 s for the client to close its side.
            with suppress(OSError):
                close_graceful(conn.sock.dup())
                conn.sock.shutdown(socket.SHUT_RDWR)
        return keep_alive

    @override
    def handle_request(self, req: Any, conn: TConn) -> bool:
        self._header_deadlines.pop(conn, None)
        conn.sock.settimeout(SOCKET_TIMEOUT_SECONDS)
        return bool(super().handle_request(req, conn))

    @override
    def notify(self) -> None:
        """Also disconnect clients past their header deadline. Called at least once a second."""
        super().notify()
        now = time.monotonic()
        for conn, deadline in self._header_deadlines.copy().items():
            if deadline < now:
                with suppress(OSError):
                    conn.sock.shutdown(socket.SHUT_RDWR)


class BufferingMiddleware:
    """Receives a request's body, then runs `app` in one of a limited number of slots.

    A body over `MAX_BODY_BYTES` is not buffered, because the app rejects it unread unless it is an
    authorized upload. Such requests have slots of their own.
    """

    def __init__(self, app: WSGIApplication) -> None:
        self._app = app
        self._app_slots, self._upload_slots = Semaphore(APP_THREADS), Semaphore(UPLOAD_THREADS)

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        content_length = get_content_length(environ)
        if not content_length and "HTTP_TRANSFER_ENCODING" not in environ:
            with self._app_slots:
                return self._app(environ, start_response)
        if (content_length or 0) > MAX_BODY_BYTES:
            with self._upload_slots:
                return self._app(environ, start_response)
        stream = environ["wsgi.input"]
        buffer = SpooledTemporaryFile(_MAX_BUFFER_MEMORY_BYTES)  # noqa: SIM115
        try:
            is_complete = _copy_body(stream, buffer, content_length)
            environ["wsgi.input"] = buffer if is_complete else _join_streams(buffer, stream)
            with self._app_slots if is_complete else self._upload_slots:
                return ClosingIterator(self._app(environ, start_response), buffer.close)
        except BadRequest as error:
            buffer.close()
            return error(environ, start_response)
        except BaseException:
            buffer.close()
            raise


def _copy_body(stream: IO[bytes], buffer: IO[bytes], content_length: int | None) -> bool:
    """Copy `stream` until it ends or exceeds `MAX_BODY_BYTES`, and return whether it ended."""
    while (size := buffer.tell()) <= MAX_BODY_BYTES:
        try:
            chunk = stream.read(_CHUNK_BYTES)
        except OSError as error:  # a timeout, a disconnection or an invalid chunk
            raise BadRequest from error
        if not chunk:
            break
        buffer.write(chunk)
    if size < (content_length or 0):
        raise BadRequest
    buffer.seek(0)
    return size <= MAX_BODY_BYTES


def _join_streams(first: IO[bytes], second: IO[bytes]) -> IO[bytes]:
    class ChainedStream(RawIOBase):
        @override
        def readable(self) -> bool:
            return True

        @override
        def readinto(self, buffer: Any) -> int:
            data = first.read(len(buffer)) or second.read(len(buffer))
            buffer[: len(data)] = data
            return len(data)

    return BufferedReader(ChainedStream())
