"""The web process's peak memory while `POST /orders` rejects bodies of about 7.4 MB (Linux)."""

import json
import re
import time
from pathlib import Path

from tests.benchmarks import resource_usage

BODY_BYTES = 7_400_000
ORDER = {
    "marketplace": "shopee",
    "originalOrderId": "1",
    "status": "shipped",
    "occurredAt": "2026-03-05T10:00:00Z",
    "placedAt": "2026-03-05T10:00:00Z",
    "totalCents": 5,
    "currency": "BRL",
}


def build_list(entry, entry_count):
    return b"[" + b",".join([entry] * entry_count) + b"]"


def build_orders(field, value, size):
    """Return up to `size` bytes of orders that have `value` in `field`, then an invalid one."""
    order = json.dumps(ORDER)[:-1].encode() + b', "%s": %s}' % (field, value)
    return build_list(order, min(size // len(order), 999))[:-1] + b",{}]"


# Each function takes the size in bytes.
INVALID_BODIES = {
    "one list": lambda size: build_list(b"{}", size // 3),
    "empty objects, padded": lambda size: build_list(build_list(b"{}", 198), size // 7400).ljust(
        size
    ),
    "lists of 2,000": lambda size: build_list(build_list(b"{}", 2000), size // 6002),
    "empty orders, padded": lambda size: build_list(b"{}", 1000).ljust(size),
    "empty items": lambda size: build_orders(b"items", build_list(b"{}", 2000), size),
    "an unknown field": lambda size: build_orders(b"x", build_list(b'"ab"', 1500), size),
    "valid items": lambda size: build_orders(
        b"items", build_list(b'{"quantity":1,"unitPriceCents":1}', 210), size
    ),
}


def main():
    with resource_usage.run_installation(LOJAVIVA_WEB_PROCESSES=1) as installation:
        api = installation.create_account()
        assert api.post("/orders", json=[{}]).status_code == 422  # warm-up
        pid = find_serving_pid(installation)
        idle_bytes = read_memory_bytes(pid, "VmRSS")
        for name, build_body in INVALID_BODIES.items():
            Path(f"/proc/{pid}/clear_refs").write_text("5")  # resets VmHWM
            body, started_at = build_body(BODY_BYTES), time.perf_counter()
            response = api.post("/orders", data=body, headers={"Content-Type": "application/json"})
            milliseconds = (time.perf_counter() - started_at) * 1000
            growth = read_memory_bytes(pid, "VmHWM") - idle_bytes
            print(
                f"{name}: {response.status_code} in {milliseconds:.0f} ms;"
                f" {growth / 1e6:.1f} MB above idle, {growth / len(body):.2f}x the body"
            )


def find_serving_pid(installation):
    """Return the gunicorn worker: of the two processes that hold the port, the child."""
    holders = [
        process
        for process in resource_usage.list_process_tree(installation.process.pid)
        if any(socket.laddr.port == installation.port for socket in process.net_connections("tcp"))
    ]
    (worker,) = (process for process in holders if process.parent() in holders)
    return worker.pid


def read_memory_bytes(pid, field):
    return 1024 * int(re.search(rf"{field}:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1])
