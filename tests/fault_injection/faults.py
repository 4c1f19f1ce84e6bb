"""Faults to inject into the installation. A fault is logged only if it reached its target."""

import signal
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import psutil
from redis import RedisError

ROLES = ("web", "scheduler", "checks", "deliveries", "sync", "imports", "housekeeping")
LEASE_OVERRUN_SECONDS = 36
TIMEOUT_OVERRUN_SECONDS = 12
_HOLDS_LOCKS_SQL = """
    SELECT 1 FROM pg_stat_activity
    WHERE application_name = %s AND state = 'idle in transaction' AND backend_xid IS NOT NULL
"""


@dataclass(frozen=True)
class Fault:
    at: float
    kind: str
    pids: tuple = ()


class FaultInjector:
    def __init__(self, harness, hooks, rng):
        self.harness, self.hooks, self.rng = harness, hooks, rng
        self.log, self.excluded_roles = [], ()
        self._resume_timers = []

    def exclude_roles(self, roles):
        """Keep minor faults from `roles` and the providers that they call, until the next call."""
        self.excluded_roles = roles
        for hook in self.hooks.values():
            if hook.role in roles:
                hook.clear_faults()

    def list_minor_faults(self):
        """Return the faults that neither resume a frozen process nor release its locks."""
        providers = [hook for hook in self.hooks.values() if hook.role != "checks"]
        # One mid-call kill per marketplace would keep the sync workers from ever finishing a step.
        marketplace = self.rng.choice([hook for hook in providers if hook.role == "sync"])
        senders = [hook for hook in providers if hook.role == "deliveries"]
        faults = [
            *((role, partial(self.kill, role)) for role in ROLES),
            ("web", self.kill_web_worker),
            ("redis", self.flush_redis),
            ("redis", partial(self.restart, "redis", signal.SIGTERM)),
            ("redis", partial(self.kill, "redis")),
            *(
                (hook.role, partial(self.degrade_provider, hook, how))
                for hook in providers
                for how in ("hang", "fail")
            ),
            *(
                (hook.role, partial(self.kill_mid_call, hook))
                for hook in (*senders, marketplace, self.hooks["stores"])
            ),
        ]
        return [fault for role, fault in faults if role not in self.excluded_roles]

    def record_fault(self, kind, pids=()):
        self.log.append(Fault(time.time(), kind, pids))

    def list_database_faults(self):
        return [
            partial(self.restart, "postgres", signal.SIGINT),
            partial(self.kill, "postgres"),
            self.kill_everything,
        ]

    def kill(self, role):
        if process := self._pick_process(role):
            self.send_signal(f"kill -9: {role}", [process])

    def kill_web_worker(self):
        with suppress(psutil.Error):
            if (master := self._pick_process("web")) and (workers := master.children()):
                self.send_signal("kill -9: one of gunicorn's workers", [self.rng.choice(workers)])

    def kill_web_server(self):
        """Kill gunicorn's master and workers, so that the next HTTP request fails."""
        with suppress(psutil.Error):
            if "web" not in self.excluded_roles and (master := self._pick_process("web")):
                self.send_signal(
                    "kill -9: web, before a heartbeat ping", [master, *master.children()]
                )

    def kill_everything(self):
        self.send_signal("kill -9: all at once", self.harness.list_descendants())

    def kill_with_supervisor(self):
        processes = [psutil.Process(self.harness.process.pid), *self.harness.list_descendants()]
        self.send_signal("kill -9: all at once, and their supervisor", processes)
        self.harness.process.wait()
        self.harness.start()

    def restart(self, role, how):
        if process := self._pick_process(role):
            self.send_signal(f"restarted: {role}", [process], how)

    def flush_redis(self):
        with suppress(RedisError), self.harness.connect_redis() as redis:
            redis.flushall()
            self.record_fault("flushed: redis")

    def degrade_provider(self, hook, how):
        kind = f"provider {how}s: {self._get_hook_name(hook)}"
        getattr(hook, how)(self.rng.uniform(1, 3), partial(self.record_fault, kind))

    def kill_mid_call(self, hook):
        kind = f"kill -9: {hook.role}, mid-call ({self._get_hook_name(hook)})"
        if not hook.pending_faults:
            is_processed = hook.role == "checks" or self.rng.random() < 0.5
            hook.pending_faults.append(
                (lambda caller: self.send_signal(kind, [caller]), is_processed)
            )

    def freeze_mid_call(self, hook, seconds=LEASE_OVERRUN_SECONDS):
        kind = f"frozen {seconds} s: {hook.role}, mid-call"
        hook.pending_faults.appendleft((lambda caller: self.suspend(kind, caller, seconds), True))

    def freeze(self, role):
        if process := self._pick_process(role):
            self.suspend(
                f"frozen {LEASE_OVERRUN_SECONDS} s: {role}", process, LEASE_OVERRUN_SECONDS
            )

    def freeze_holding_locks(self, role):
        """Suspend workers of `role` repeatedly, until one is inside a write transaction."""
        deadline, workers = time.monotonic() + 6, self.harness.list_processes(role)
        while workers and time.monotonic() < deadline:
            process = self.rng.choice(workers)
            with suppress(psutil.Error):
                process.suspend()
                if self.harness.query(_HOLDS_LOCKS_SQL, str(process.pid)):
                    kind = f"frozen {LEASE_OVERRUN_SECONDS} s: {role}, holding locks"
                    return self.suspend(kind, process, LEASE_OVERRUN_SECONDS)
                process.resume()
            time.sleep(0.001)
        return self.freeze(role)

    def clear_faults(self):
        """Cancel pending faults, and wait until every frozen process has resumed."""
        for hook in self.hooks.values():
            hook.clear_faults()
        for timer in self._resume_timers:
            timer.join()

    def resume_frozen_processes(self):
        for timer in self._resume_timers:
            timer.cancel()
            timer.function()

    def suspend(self, kind, process, seconds):
        def resume():
            with suppress(psutil.Error):
                process.resume()

        self.send_signal(kind, [process], signal.SIGSTOP)
        timer = threading.Timer(seconds, resume)
        timer.start()
        self._resume_timers.append(timer)

    def send_signal(self, kind, processes, how=signal.SIGKILL):
        signaled_pids = []
        for process in processes:
            with suppress(psutil.Error):
                process.send_signal(how)
                signaled_pids.append(process.pid)
        if signaled_pids:
            self.record_fault(kind, tuple(signaled_pids))

    def _pick_process(self, role):
        processes = self.harness.list_processes(role)
        return self.rng.choice(processes) if processes else None

    def _get_hook_name(self, hook):
        return next(name for name, candidate in self.hooks.items() if candidate is hook)
