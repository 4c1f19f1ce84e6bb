"""Compares the API's responses with the simulators' records. Each check yields its violations."""

import re
from collections import Counter, defaultdict
from datetime import datetime
from itertools import count, pairwise

from tests.fault_injection.storefronts import INTERVAL_SECONDS

MAX_GAP_SECONDS = INTERVAL_SECONDS + 30
_NON_REVENUE_STATUSES = ("pending_payment", "cancelled", "returned", "unknown")


def iter_api_rows(api, path):
    for page in count(1):
        response = api.get(path, params={"limit": 100, "page": page})
        response.raise_for_status()
        yield from response.json()["data"]
        if page >= response.json()["totalPages"]:
            return


def filter_store_incidents(store, incidents):
    return sorted(
        (i for i in incidents if i["monitorId"] == store.monitor_id), key=lambda i: i["id"]
    )


def check_one_incident_per_outage(stores, incidents):
    for store in (store for store in stores if store.behavior == "outages"):
        related = filter_store_incidents(store, incidents)
        if len(related) != len(store.outages):
            yield f"{store.name} had {len(store.outages)} outages and {len(related)} incidents"
            continue
        for outage, incident in zip(store.outages, related, strict=True):
            if not (outage.ended_at and incident["resolvedAt"]):
                yield f"incident {incident['id']} never ended"
            elif not (
                outage.started_at <= parse_timestamp(incident["openedAt"]) <= outage.ended_at
                and outage.ended_at <= parse_timestamp(incident["resolvedAt"])
            ):
                yield f"incident {incident['id']} does not match the times of its outage"


def check_no_false_incidents(stores, incidents):
    failed_monitor_ids = {store.monitor_id for store in stores if store.outages}
    for incident in incidents:
        if incident["monitorId"] not in failed_monitor_ids or incident["kind"] != "down":
            yield f"incident {incident['id']} ({incident['kind']}) had no outage behind it"


def check_webhook_order(incidents, arrivals):
    """Require both events, and no "opened" (even a duplicate) after "resolved"."""
    for incident in incidents:
        related = [arrival for arrival in arrivals if arrival.incident == incident["id"]]
        events = [arrival.content.removeprefix("incident.") for arrival in related]
        if set(events) != {"opened", "resolved"} or events != sorted(events):
            yield f"the webhooks of incident {incident['id']} said {events}"


def check_email_order(stores, incidents, arrivals):
    """Allow a delayed email to group several outages, or to report one as resolved."""
    for store in stores:
        related = filter_store_incidents(store, incidents)
        emails = [email for email in arrivals if email.incident in [i["id"] for i in related]]
        for incident in _find_unreported_incidents(related, emails):
            yield f"no email reported incident {incident['id']}"
        for first, second in pairwise(emails):
            if (
                _is_outage_email(second)
                and not _is_outage_email(first)
                and second.incident <= first.incident
            ):
                yield f"mail said that incident {second.incident} was open after it had ended"
        if emails and _is_outage_email(emails[-1]):
            yield f"the last mail about {store.name} says that it is down"
        if any(email.to != f"{store.owner}@example.com" for email in emails):
            yield f"mail about {store.name} went to somebody else"


def list_duplicates(arrivals):
    """Return each pair of consecutive arrivals with the same incident, content and recipient."""
    arrivals_by_event = defaultdict(list)
    for arrival in arrivals:
        arrivals_by_event[arrival.incident, arrival.content, arrival.to].append(arrival)
    return [pair for same in arrivals_by_event.values() for pair in pairwise(same)]


def check_duplicates_follow_crashes(arrivals, faults, window):
    for first, duplicate in list_duplicates(arrivals):
        concurrent_faults = [fault for fault in faults if abs(fault.at - first.at) < window]
        # `sender` is None if the process exited before the provider identified it.
        if first.sender and not any(first.sender in fault.pids for fault in concurrent_faults):
            yield f"{first.id} was repeated though its sender lived"
        if first.id != duplicate.id:
            yield f"{first.id} was repeated as {duplicate.id}"


def check_orders_stored_once(ledger, orders):
    stored = Counter((order["marketplace"], order["originalOrderId"]) for order in orders)
    for key in ledger.keys() | stored.keys():
        if stored[key] != (key in ledger):
            yield f"order {key[1]} is stored {stored[key]} times"
    for order in orders:
        facts = order["status"], order["totalCents"]
        if facts != (
            expected := ledger.get((order["marketplace"], order["originalOrderId"]), facts)
        ):
            yield f"order {order['originalOrderId']} is {facts}, not {expected}"


def check_totals(ledger, stats):
    recount = {
        "total": len(ledger),
        "revenueCents": sum(
            cents for status, cents in ledger.values() if status not in _NON_REVENUE_STATUSES
        ),
        "byStatus": Counter(status for status, _ in ledger.values()),
        "byMarketplace": Counter(marketplace for marketplace, _ in ledger),
    }
    for name, expected in recount.items():
        if (Counter(stats[name]) if isinstance(expected, Counter) else stats[name]) != expected:
            yield f"{name} is {stats[name]}, not {expected}"


def compute_max_gap(store, until, database_outages, since=0):
    """Return the longest interval between checks of `store`, less `database_outages`.

    Only intervals that end after `since` count, from `since` on.
    """
    outages = _merge_intervals(database_outages)
    gaps = [(max(a, since), b) for a, b in pairwise([*store.request_times, until]) if b > since]
    return max(
        (
            b - a - sum(max(0, min(b, end) - max(a, start)) for start, end in outages)
            for a, b in gaps
        ),
        default=0,
    )


def _merge_intervals(intervals):
    merged = []
    for start, end in sorted(intervals):
        if merged and start <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(merged[-1][1], end)
        else:
            merged.append((start, end))
    return merged


def check_monitoring_resumed(gaps, last_fault_at, timed):
    for store, gap in gaps:
        if not store.request_times or store.request_times[-1] < last_fault_at:
            yield f"{store.name} was not checked after the last fault"
        elif timed and gap > MAX_GAP_SECONDS:
            yield f"{store.name} went unchecked for {gap:.0f} s"


def _is_outage_email(email):
    return "resolved." not in email.content.lower()


def _find_unreported_incidents(incidents, emails):
    """Return the incidents that remain after a maximum matching with the emails' "(+N)" slots.

    An email accounts for the incident in whose thread it is, and for at most N further incidents.
    A duplicate, which has the same Message-ID, adds no slots.
    """
    emails_by_id = {email.id: email for email in reversed(emails)}
    slots = [email for email in emails_by_id.values() for _ in range(_parse_extra_count(email))]
    incidents_by_slot = {}

    def assign_slot(incident, visited_slots):
        for index, email in enumerate(slots):
            if index not in visited_slots and _can_include(email, incident):
                visited_slots.add(index)
                occupant = incidents_by_slot.get(index)
                if occupant is None or assign_slot(occupant, visited_slots):
                    incidents_by_slot[index] = incident
                    return True
        return False

    return [
        incident
        for incident in incidents
        if not (
            _has_own_email(incident, emails)
            or _was_already_reported_down(incident, emails)
            or assign_slot(incident, set())
        )
    ]


def _parse_extra_count(email):
    match = re.search(r"\(\+(\d+)\)", email.content)
    return int(match[1]) if match else 0


def _has_own_email(incident, emails):
    opened_at = parse_timestamp(incident["openedAt"])
    return any(email.incident == incident["id"] and email.at > opened_at for email in emails)


def _was_already_reported_down(incident, emails):
    """Return whether the last email about an earlier incident said that the store was down."""
    ended_at = parse_timestamp(incident["resolvedAt"] or incident["openedAt"])
    earlier = [email for email in emails if email.incident < incident["id"] and email.at < ended_at]
    return bool(earlier) and _is_outage_email(earlier[-1])


def _can_include(email, incident):
    """A grouped alert is threaded under its first incident; a recovery may be under a later one."""
    is_in_range = email.incident < incident["id"] or not _is_outage_email(email)
    return is_in_range and email.at > parse_timestamp(incident["openedAt"])


def parse_timestamp(iso_datetime):
    return datetime.fromisoformat(iso_datetime).timestamp()
