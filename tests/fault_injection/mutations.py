"""Source mutations that each remove one safeguard, to prove that a run detects its absence."""

import shutil

from tests.support.translations import PROJECT_ROOT

# (path, original text, replacement) by mutation name.
MUTATIONS = {
    "lease-expiry": ("app/core/work/leases.py", "due_at=now + LEASE_DURATION", "due_at=None"),
    "message-id": (
        "app/alerts/channels/webhook.py",
        '"webhook-id": message.id',
        '"webhook-id": secrets.token_hex()',
    ),
    "stall-detection": ("app/monitoring/engine/runner.py", "if spans_stall and", "if False and"),
    "idle-limit": ("jobs/worker.py", "if group in SHORT_TRANSACTION_GROUPS:", "if False:"),
    "sums": ("app/orders/upsert.py", "rollups.subtract_orders(", "list("),
    "own-downtime": (
        "app/monitoring/kinds/heartbeat.py",
        "downtime.list_downtime_since(since)",
        "[]",
    ),
}


def create_mutated_source(names, directory):
    if not names:
        return PROJECT_ROOT
    for part in ("app", "jobs", "migrations", "static", "templates", "tests"):
        shutil.copytree(PROJECT_ROOT / part, directory / part)
    for path, text, replacement in (MUTATIONS[name] for name in names):
        code = (directory / path).read_text()
        assert code.count(text) == 1, f"{path} no longer holds {text!r} exactly once"
        (directory / path).write_text(code.replace(text, replacement))
    return directory
