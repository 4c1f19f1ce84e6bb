"""The sync's runners share a bounded number of threads, and each keeps its reserved ones."""

import threading
import time
from collections import Counter

from app.connections.services import connect_seller
from app.core.db import db
from app.core.work.leases import ThreadQuota
from app.orders.sync import worker
from app.platforms.base import Seller
from app.platforms.registry import ADAPTERS


def test_a_spent_quota_leaves_only_reserved_threads():
    quota = ThreadQuota(shared_threads=2, reserved_per_runner=2)

    assert quota.try_set_load(1, Counter(poll=3))
    assert not quota.try_set_load(2, Counter(poll=2))
    assert not quota.try_set_load(2, Counter(poll=1, history=1, webhook=1))
    assert quota.try_set_load(2, Counter(poll=1, history=1))
    assert quota.try_set_load(1, Counter())
    assert quota.try_set_load(2, Counter(poll=3))


def test_every_stream_runs_within_the_quota(merchant, monkeypatch):
    running, thread_counts, lock = set(), [], threading.Lock()

    def run_step(claim):
        with lock:
            running.add(claim.id)
            thread_counts.append(len(running))
        time.sleep(0.05)
        claim.lock_row().release()
        db.session.commit()
        running.remove(claim.id)

    for number in range(6):
        connect_seller(ADAPTERS["shein"], Seller(str(number), {}))
    db.session.commit()
    quota = ThreadQuota(shared_threads=2, reserved_per_runner=3)
    monkeypatch.setattr(worker, "THREAD_QUOTA", quota)
    monkeypatch.setattr(worker, "_run_step", run_step)

    assert worker.process_streams("shein") == 18
    assert max(thread_counts) <= 5
    assert not quota.is_spent()
