"""Helpers of the browser check's tests."""

import contextvars
from concurrent.futures import ThreadPoolExecutor


def call_in_thread(function, *args):
    """Return `function(*args)`, called on a thread of its own, as the executor does.

    A sandbox run starts an event loop, and the session's Playwright fixture may be running
    another on the main thread.
    """
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(contextvars.copy_context().run, function, *args).result()
