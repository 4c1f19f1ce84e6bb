"""Loads the shared fixtures, makes Hypothesis deterministic, and orders the slow modules first."""

import gc

import pytest
from hypothesis import HealthCheck, find, settings, strategies

# With few tests each, these would otherwise start last and leave the other processes idle.
SLOW_MODULES = (
    "tests/jobs/test_up.py",
    "tests/hardening/test_malformed_forms.py",
    "tests/fault_injection/test_fault_injection.py",
    "tests/browser/",
)

gc.set_threshold(20_000)  # as in jobs/startup.py
pytest.register_assert_rewrite("tests.support")
pytest_plugins = [
    "tests.support.alerts",
    "tests.support.application",
    "tests.support.browser",
    "tests.support.factories",
    "tests.support.installation",
    "tests.support.marketplaces",
    "tests.support.monitors",
    "tests.support.orders",
    "tests.support.providers",
    "tests.support.routes",
    "tests.support.servers",
    "tests.support.stock",
    "tests.support.storefronts",
]

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: not item.nodeid.startswith(SLOW_MODULES))
    # Hypothesis's first run warns if `gc.get_referrers` misses its generator's frozen owner.
    find(strategies.none(), lambda _: True)
    gc.freeze()  # the imported modules, which every full collection would otherwise traverse
