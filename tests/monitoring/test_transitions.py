from datetime import UTC, datetime, timedelta
from itertools import accumulate, pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from app.monitoring.history.counters import UptimeCounters, advance_counters
from app.monitoring.history.queries import sum_counters
from app.monitoring.policy import CheckPolicy, compute_next_slot
from app.monitoring.reasons.common import BOT_CHALLENGE, LOCAL_NETWORK_ERROR, OK, SERVER_ERROR, SLOW
from app.monitoring.results import Outcome
from app.monitoring.transitions import STABLE_AFTER_CHECKS, HealthState, advance_state

pytestmark = pytest.mark.usefixtures("app")  # which registers the reasons

REASON_BY_SYMBOL = {
    "P": OK,
    "S": SLOW,
    "F": SERVER_ERROR,
    "U": LOCAL_NETWORK_ERROR,
    "B": BOT_CHALLENGE,
}
START = datetime(2027, 1, 1, tzinfo=UTC)
checks = st.text("PSFFUB", max_size=60)
policies = st.builds(CheckPolicy, st.just(60), st.integers(1, 5), st.integers(1, 5))


def list_states(symbols, policy=CheckPolicy()):  # noqa: B008
    return list(
        accumulate(
            symbols,
            lambda s, c: advance_state(s, REASON_BY_SYMBOL[c], policy),
            initial=HealthState(),
        )
    )


def list_opened_incidents(symbols, policy=CheckPolicy()):  # noqa: B008
    """The incidents that are opened."""
    steps = pairwise(list_states(symbols, policy))
    return [
        new.open_incident_kind
        for old, new in steps
        if new.open_incident_kind and new.open_incident_kind != old.open_incident_kind
    ]


def test_it_opens_for_a_shop_that_was_down_from_the_start():
    assert list_opened_incidents("FFF") == ["down"]
    assert list_opened_incidents("FFPFFP") == []


def test_it_keeps_one_incident_through_unconfirmed_recoveries():
    assert list_opened_incidents("FFFPFPFPFPFFF") == ["down"]


def test_repeated_outages_become_one_unstable_incident():
    assert list_opened_incidents("FFFPP" * 12) == ["down", "down", "down", "unstable"]
    assert list_opened_incidents("FP" * 30, CheckPolicy(60, 1, 1)) == [
        "down",
        "down",
        "down",
        "unstable",
    ]


@given(checks, policies)
def test_an_unknown_outcome_changes_no_incident(symbols, policy):
    conclusive = symbols.replace("U", "").replace("B", "")
    assert list_opened_incidents(symbols, policy) == list_opened_incidents(conclusive, policy)
    for symbol, health in zip(symbols, list_states(symbols, policy)[1:], strict=True):
        assert (health.status == "unknown") == (REASON_BY_SYMBOL[symbol].outcome is Outcome.UNKNOWN)


@given(checks, policies)
def test_enough_equal_results_override_any_history(symbols, policy):
    assert list_states(symbols + "F" * (policy.failures_to_open + 1), policy)[-1].status == "down"
    calm = list_states(symbols + "P" * STABLE_AFTER_CHECKS, policy)[-1]
    assert (calm.status, calm.open_incident_kind, calm.blocked_for) == ("healthy", None, 0)


@given(st.lists(st.tuples(st.sampled_from("PFU"), st.integers(0, 9000)), max_size=20))
def test_roll_ups_count_each_second_once(spans):
    now, counters, hours = START, UptimeCounters(), {}
    for symbol, seconds in spans:
        since, now = now, now + timedelta(seconds=seconds)
        counters, finished = advance_counters(counters, REASON_BY_SYMBOL[symbol], since, now, now)
        assert finished.keys().isdisjoint(hours)
        hours |= finished
    everything = sum_counters([counters, *hours.values()])
    assert everything.up_seconds == sum(seconds for symbol, seconds in spans if symbol == "P")
    assert everything.down_seconds == sum(seconds for symbol, seconds in spans if symbol == "F")
    assert all(hour.up_seconds + hour.down_seconds <= 3600 for hour in hours.values())


@given(st.integers(1, 10**9), st.integers(5, 86_400))
def test_slots_are_one_interval_apart(monitor_id, interval):
    first = compute_next_slot(monitor_id, interval, START)
    assert 0 < (first - START).total_seconds() <= interval + 0.001
    assert (
        round((compute_next_slot(monitor_id, interval, first) - first).total_seconds()) == interval
    )
