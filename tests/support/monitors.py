"""Monitors, and real checks of them through the engine."""

import contextvars
from contextlib import closing

from flask import current_app

from app.core.db import db
from app.monitoring.engine.runner import CheckRunner
from app.monitoring.services import create_monitor, request_check


def make_monitor(merchant, url=None, kind="page", **settings):
    """Create a monitor. With no `url` it is never due, because the store's URL is not served."""
    with merchant.enter_scope():
        monitor = create_monitor(merchant.store, kind, url or merchant.store.url, **settings)
        if url is None:
            monitor.state.due_at = None
    db.session.commit()
    return monitor


def run_due_checks():
    """Checks whatever is due, in a session of its own as a worker would."""
    db.session.commit()
    summary = contextvars.Context().run(_run_check_runner, current_app._get_current_object())
    db.session.expire_all()
    return summary


def check_monitor(monitor, check_count=1):
    """Call it in the monitor's account scope."""
    for _ in range(check_count):
        request_check(monitor)
        run_due_checks()
    return monitor


def _run_check_runner(app):
    with app.app_context(), closing(CheckRunner()) as runner:
        runner.run_while(lambda: False)
        runner.drain()
        return runner.format_summary()
