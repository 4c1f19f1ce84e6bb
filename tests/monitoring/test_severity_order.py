"""The order of the monitor list, against a plain sort of every monitor."""

import random
from datetime import timedelta

from app.accounts.stores import create_store
from app.core import clock
from app.core.db import db
from app.monitoring import queries
from app.monitoring.models import Status
from app.monitoring.services import create_monitor
from app.monitoring.summary import summarize_monitor


def test_pages_by_store_match_a_sort_of_all_monitors(merchant, monkeypatch):
    monkeypatch.setattr(queries, "_MIN_SPARSE_RATIO", 1)  # only the last round sorts every monitor
    generator, now = random.Random(0), clock.now()
    stores = [create_store(f"Loja {n}", f"{n}.example") for n in range(12)]
    monitors = [
        create_monitor(store, "page", f"{store.url}/{n}")
        for n, store in enumerate(generator.choices(stores, k=110))
    ]
    for changed_count in (0, 3, 12, 110):
        for monitor in monitors:
            state = monitor.state
            monitor.paused, state.due_at = False, now
            state.status, state.fresh_until = Status.HEALTHY, now + timedelta(days=1)
        # The first store sorts last once all of its monitors are paused.
        paused = [monitor for monitor in monitors if monitor.store_id == stores[0].id]
        for monitor in generator.sample(monitors, changed_count):
            monitor.state.status = generator.choice(list(Status))
            monitor.state.fresh_until = now + timedelta(days=generator.choice((1, 1, -1)))
        for monitor in paused + monitors[:3] if changed_count else ():
            monitor.paused, monitor.state.due_at = True, None
        db.session.flush()
        for search, group in (("", None), ("loja 1", None), ("", "healthy"), ("", "paused")):
            filters = queries.MonitorFilters(search)
            counts = queries.count_monitors_by_group(filters, now)
            pages = [
                queries.paginate_by_severity(filters, counts, group, page, now, by_store=True)
                for page in (1, 2, 3)
            ]
            store_ids = {store.id for store in stores if search in store.name.lower()}
            matches = [monitor for monitor in monitors if monitor.store_id in store_ids]
            actual_ids = [monitor.id for page in pages for monitor in page.data]
            assert actual_ids == sort_by_store(matches, group), (changed_count, search, group)


def sort_by_store(monitors, group):
    rows = [
        (monitor.store_id, queries.STATUS_GROUPS.index(monitor_group), monitor.id)
        for monitor in monitors
        if group in (None, monitor_group := summarize_monitor(monitor).group)
    ]
    store_ranks = {store_id: rank for store_id, rank, _ in sorted(rows, reverse=True)}
    return [row[2] for row in sorted(rows, key=lambda row: (store_ranks[row[0]], row))]
