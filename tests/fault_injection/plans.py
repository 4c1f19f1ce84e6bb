"""Schedules of faults."""

import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from tests.fault_injection import scenarios
from tests.fault_injection.faults import TIMEOUT_OVERRUN_SECONDS

_BACKGROUND_FAULT_INTERVAL_SECONDS = 0.7


@dataclass(frozen=True, kw_only=True)
class Plan:
    rounds: int  # with 0 and no scenario, each fault is injected once and none outlasts a lease
    min_fault_count: int = 0
    failing_store_count: int = 8
    timed: bool = True  # whether a late check is a violation; False on a loaded machine
    recovery_timeout: float = 120  # seconds after the last fault in which all work must complete
    has_all_providers: bool = False  # adds Web Push, Amazon, TikTok Shop and Bling
    # Those before the rounds measure delays, which a dead worker's leases would add to.
    scenarios_before: tuple = ()
    scenarios_after: tuple = ()


FULL = Plan(
    rounds=2,
    min_fault_count=335,
    has_all_providers=True,
    scenarios_before=(scenarios.BrowserCrashes, scenarios.SlowClients, scenarios.HeavyAccount),
    scenarios_after=(scenarios.ClockAhead, scenarios.FullDisk),
)
BRIEF = Plan(rounds=1, recovery_timeout=60)
SHORT = Plan(rounds=0, failing_store_count=3, timed=False, recovery_timeout=240)
PLANS = {"full": FULL, "brief": BRIEF, "short": SHORT} | {
    name: Plan(rounds=0, has_all_providers=True, scenarios_before=(scenario,))
    for name, scenario in {
        "browser": scenarios.BrowserCrashes,
        "slow-clients": scenarios.SlowClients,
        "heavy-account": scenarios.HeavyAccount,
        "clock": scenarios.ClockAhead,
        "disk": scenarios.FullDisk,
    }.items()
}


def execute_plan(plan, injector, scenarios_by_class):
    """Inject the plan's faults, and return the violations of each scenario's invariant."""
    findings = {}

    def execute_scenarios(scenario_classes):
        for scenario in filter(None, map(scenarios_by_class.get, scenario_classes)):
            with _inject_in_background(injector, scenario.excluded_roles):
                findings[scenario.invariant] = list(scenario.execute())

    execute_scenarios(plan.scenarios_before)
    if plan.rounds:
        _freeze_past_check_timeout(injector)
    elif not plan.scenarios_before:
        _inject_all_faults(injector, seconds=10)
    for number in range(plan.rounds):
        _freeze_past_leases(injector, number)
        if number == 1:
            injector.kill_with_supervisor()
        _inject_all_faults(injector, seconds=20)
    execute_scenarios(plan.scenarios_after)
    while len(injector.log) < plan.min_fault_count:
        _inject_shuffled(injector, injector.list_minor_faults(), seconds=12)
    injector.clear_faults()
    return findings


@contextmanager
def _inject_in_background(injector, excluded_roles):
    def inject_faults():
        while True:
            faults = injector.list_minor_faults()
            injector.rng.shuffle(faults)
            for fault in faults:
                if stop_event.wait(_BACKGROUND_FAULT_INTERVAL_SECONDS):
                    return
                fault()

    stop_event, thread = threading.Event(), threading.Thread(target=inject_faults)
    injector.exclude_roles(excluded_roles)
    thread.start()
    try:
        yield
    finally:
        stop_event.set()
        thread.join()
        injector.exclude_roles(())


def _freeze_past_leases(injector, number):
    """Freeze one replica of each process past its lease, and inject faults into the other."""
    hooks = injector.hooks
    injector.freeze("scheduler")
    injector.freeze_mid_call(hooks["mail" if number % 2 else "webhook"])
    if number % 2:
        injector.freeze_mid_call(hooks["stores"])
        injector.freeze_holding_locks("sync")
    else:
        injector.freeze_mid_call(hooks["mercadolivre"])
        injector.freeze_holding_locks("checks")
    _inject_shuffled(injector, injector.list_minor_faults() * 2, seconds=36)
    injector.clear_faults()


def _freeze_past_check_timeout(injector):
    """Freeze a check past its timeout but within its lease.

    Only the worker's own stall detection can then prevent a false incident.
    """
    injector.freeze_mid_call(injector.hooks["healthy store"], TIMEOUT_OVERRUN_SECONDS)
    unrelated_faults = [partial(injector.kill, role) for role in ("web", "imports", "housekeeping")]
    _inject_shuffled(injector, [*unrelated_faults, injector.flush_redis] * 2, seconds=8)
    injector.clear_faults()
    time.sleep(1)


def _inject_all_faults(injector, seconds):
    faults = injector.list_minor_faults() + injector.list_database_faults()
    _inject_shuffled(injector, faults, seconds)


def _inject_shuffled(injector, faults, seconds):
    injector.rng.shuffle(faults)
    for fault in faults:
        fault()
        time.sleep(seconds / len(faults))
