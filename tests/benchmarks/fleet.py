"""Thousands of small accounts: quiet, a mass outage, Monday's reports, a restart, memory, idle.

`--phases` is a comma-separated list of the keys of `PHASES`. `--checkout DIRECTORY` runs the code
of another release. Lateness runs from a check's slot to its start.
"""

import importlib
import statistics
import time
from collections import Counter
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

import psutil

from app.core.db import db
from jobs.local.environment import ensure_servers
from jobs.scheduler import enqueue_due_tasks
from jobs.startup import load_app, override_settings
from jobs.task_registry import list_schedules
from tests.benchmarks import fleet_data, resource_usage
from tests.benchmarks.alert_fixtures import run_receivers, wait_for_alert
from tests.benchmarks.fleet_data import HOST_PATTERN, ID_STRIDE
from tests.support.translations import PROJECT_ROOT

OPTIONS = {
    "phases": "quiet,outage",
    "accounts": 3000,
    "orders": 0,  # per account
    "seconds": 30,  # of the quiet and idle phases
    "minutes": 30,  # of the memory phase
    "checkout": str(PROJECT_ROOT),
}
WARMUP_SECONDS = ALERT_SPACING_SECONDS = 5
_WAIT_TIMEOUT_SECONDS = 900
WORKER_GROUPS = ("checks", "deliveries", "housekeeping", "sync")

_PHASE_SQL = "mod(m.id * 0.6180339887498949, 1) * interval_seconds"
# A stock monitor is left out, since each of its slots stores two checks.
_UNAFFECTED_SQL = f"m.account_id / {ID_STRIDE} >= %(failing_count)s AND kind <> 'stock'"
_LATENESS_SQL = f"""
SELECT count(*), count(*) FILTER (WHERE status <> 'healthy'),
    percentile_cont(array[0.5, 0.99]) WITHIN GROUP (ORDER BY lateness - ms / 1000.0)
FROM checks JOIN monitors m ON m.id = monitor_id JOIN monitor_states USING (monitor_id),
    LATERAL (SELECT mod(extract(epoch FROM at) - {_PHASE_SQL}, interval_seconds) AS lateness) l
WHERE {_UNAFFECTED_SQL} AND extract(epoch FROM at) - lateness BETWEEN %(since)s AND %(until)s
"""
_SLOT_COUNT_SQL = f"""
SELECT sum(floor((%(until)s::numeric - {_PHASE_SQL}) / interval_seconds)
    - floor((%(since)s::numeric - {_PHASE_SQL}) / interval_seconds))
FROM monitors m WHERE {_UNAFFECTED_SQL}
"""
_COUNT_MONITORS_DOWN_SQL = """
SELECT count(*) FROM incidents WHERE kind = 'down' AND resolved_at IS NULL
"""
_MONITORS_DOWN_PER_SHOP = 5  # the stock and certificate monitors open no incident
_HAS_DUE_DELIVERIES_SQL = """
SELECT exists(SELECT FROM deliveries WHERE due_at IS NOT NULL AND event <> 'reminder')
"""
_FIRST_ALERTS_SQL = """
SELECT extract(epoch FROM min(sent_at) - min(started_at))::float
FROM incidents i JOIN deliveries ON incident_id = i.id AND event = 'opened'
WHERE started_at > to_timestamp(%s) GROUP BY store_id ORDER BY 1
"""
_AGE_STATES_SQL = """
UPDATE monitor_states SET due_at = due_at - %(age)s, fresh_until = fresh_until - %(age)s,
    last_checked_at = last_checked_at - %(age)s
"""
_FIRST_CHECKS_SQL = """
SELECT kind, interval_seconds, count(*), count(first_at), max(first_at) - %(since)s FROM monitors m,
    LATERAL (SELECT extract(epoch FROM min(at))::float AS first_at FROM checks
             WHERE monitor_id = m.id AND at > to_timestamp(%(since)s)) c
WHERE kind <> 'canary' GROUP BY 1, 2 ORDER BY 2, 1
"""


def main(phases, accounts, orders, seconds, minutes, checkout):
    started = time.time()
    with (
        fleet_data.serve_shops() as nginx,
        run_receivers() as (arrivals, smtp_url, _),
        resource_usage.run_installation(
            checkout=checkout, LOJAVIVA_SMTP_URL=smtp_url, LOJAVIVA_CA_BUNDLE=nginx.ca_bundle
        ) as installation,
        resource_usage.connect_database(installation) as database,
    ):
        fleet_data.create_accounts(installation, database, nginx.template_url, accounts, orders)
        kinds = dict(database.execute("SELECT kind, count(*) FROM monitors GROUP BY 1").fetchall())
        print(f"{accounts} accounts after {time.time() - started:.0f} s: {kinds}", flush=True)
        fleet = Fleet(installation, database, nginx, arrivals, accounts, seconds, minutes)
        for phase in phases.split(","):
            PHASES[phase](fleet)
        errors = [line for line in installation.log.splitlines() if "error" in line.lower()]
        print(f"the run took {time.time() - started:.0f} s; {len(errors)} errors logged")
        print(*(line[:600] for line in errors[:3]), sep="\n")


class Fleet:
    def __init__(self, installation, database, nginx, arrivals, account_count, seconds, minutes):
        self.installation, self.database, self.arrivals = installation, database, arrivals
        self.down_directory, self.account_count = nginx.directory / "down", account_count
        self.seconds, self.minutes = seconds, minutes
        self.is_checking = False

    def measure_quiet(self):
        self._start_checks()
        self._measure_window("quiet", lambda: time.sleep(self.seconds))

    def measure_outage(self):
        """A third of the shops fail together, and recover together once all were alerted."""
        shop_count = self.account_count // 3
        self._start_checks()

        def switch_shops(down_count):
            self._set_shops_down(range(down_count))
            expected_count = down_count * _MONITORS_DOWN_PER_SHOP
            self._wait_for_query(_COUNT_MONITORS_DOWN_SQL, lambda row: row[0] == expected_count)
            self._wait_for_query(_HAS_DUE_DELIVERIES_SQL, lambda row: not row[0])

        since = time.time()
        self._measure_window(
            f"{shop_count} shops fail", lambda: switch_shops(shop_count), shop_count
        )
        delays = [delay for (delay,) in self.database.execute(_FIRST_ALERTS_SQL, (since,))]
        print(
            f"  a shop's first failed check to its email: median {statistics.median(delays):.1f} s,"
            f" slowest {delays[-1]:.1f} s of {len(delays)}"
        )
        self._measure_window(f"{shop_count} shops recover", lambda: switch_shops(0), shop_count)

    def measure_reports(self):
        """Every digest and weekly report is due at once. Only the failing shops are checked."""
        self._stop_checks()
        fleet_data.insert_uptime_history(self.database)
        shop_numbers = iter(range(self.account_count))
        quiet_delays = [self._time_alert(next(shop_numbers)) for _ in range(3)]
        idle_cores = self._measure_cpu(lambda: time.sleep(5))[1].total() / 5
        table = self.database.execute(
            "SELECT coalesce(to_regclass('insight_evaluations'), to_regclass('insight_reviews'))"
        ).fetchone()[0]
        expected_count, delays = 2 * self.account_count, []
        sent_query = "SELECT count(sent_at) FROM deliveries WHERE event = 'message'"

        def send_reports():
            self.database.execute(f"UPDATE {table} SET due_at = now() WHERE topic = 'reports'")
            next_alert_at = time.monotonic() + 1
            while self.database.execute(sent_query).fetchone()[0] < expected_count:
                if time.monotonic() > next_alert_at:
                    delays.append(self._time_alert(next(shop_numbers)))
                    next_alert_at = time.monotonic() + ALERT_SPACING_SECONDS
                time.sleep(0.5)

        elapsed, spent = self._measure_cpu(send_reports)
        report_ms = (spent.total() - idle_cores * elapsed) / expected_count * 1000
        print(f"{expected_count} reports in {elapsed:.0f} s: {report_ms:.2f} ms of CPU each")
        print(f"  CPU seconds, with {idle_cores * elapsed:.1f} of idling: {_round_values(spent)}")
        for title, values in (("alone", quiet_delays), ("during the reports", delays)):
            print(
                f"  incident to email, {title}: median {statistics.median(values):.2f} s,"
                f" slowest {max(values):.2f} s of {len(values)}",
                flush=True,
            )
        self._set_shops_down([])

    def measure_restart(self):
        """Every monitor is three days overdue when a new installation process becomes ready."""
        self._stop_checks()
        self.installation.stop()
        self.installation.start()
        self.database = resource_usage.connect_database(self.installation)
        with self.database.transaction():
            self.database.execute(fleet_data.SCHEDULE_SQL, ("0 s",))
            self.database.execute(_AGE_STATES_SQL, {"age": timedelta(days=3)})
        since, self.is_checking = time.time(), True
        overdue_query = "SELECT count(*) FROM monitor_states WHERE fresh_until < now()"
        elapsed, spent = self._measure_cpu(
            lambda: self._wait_for_query(overdue_query, lambda row: not row[0])
        )
        print(f"restart: none is stale after {elapsed:.0f} s; CPU seconds {_round_values(spent)}")
        for kind, interval, total, checked, last in self.database.execute(
            _FIRST_CHECKS_SQL, {"since": since}
        ):
            print(f"  {kind} every {interval} s: {checked} of {total}, the last at {last:.0f} s")

    def measure_memory(self):
        """A third of the shops are down for 3 minutes of every 15."""
        self._start_checks()
        for minute in range(self.minutes + 1):
            workers = self._find_workers()
            megabytes = {
                group: round(workers[group].memory_info().rss / 2**20) for group in WORKER_GROUPS
            }
            print(f"minute {minute}: RSS {megabytes}, pid {workers['checks'].pid}", flush=True)
            self._set_shops_down(range(self.account_count // 3 if 1 <= minute % 15 < 4 else 0))
            time.sleep(60 if minute < self.minutes else 0)

    def measure_idle(self):
        """No check is due. Each periodic task then runs once in this process."""
        self._stop_checks()
        time.sleep(WARMUP_SECONDS)
        elapsed, spent = self._measure_cpu(lambda: time.sleep(self.seconds))
        print(f"idle: {spent.total() / elapsed:.1%} of a core; CPU seconds {_round_values(spent)}")
        override_settings(self.installation.environment)
        with ensure_servers(), load_app().app_context():
            schedules = list_schedules()
            _time_task("a scheduler tick", lambda: enqueue_due_tasks(schedules))
            for schedule in schedules:
                if schedule.interval and schedule.task.queue != "checks":
                    module_name, name = schedule.task.function.split(".")
                    function = getattr(importlib.import_module(f"jobs.tasks.{module_name}"), name)
                    _time_task(f"{schedule.task.function}, every {schedule.interval}", function)

    def _start_checks(self):
        if not self.is_checking:
            self.database.execute(fleet_data.SCHEDULE_SQL, ("1 s",))
            time.sleep(WARMUP_SECONDS)
        self.is_checking = True

    def _stop_checks(self):
        if self.is_checking:
            self.database.execute(fleet_data.SCHEDULE_SQL, ("1 day",))
        self.is_checking = False

    def _set_shops_down(self, shop_numbers):
        expected = {self.down_directory / HOST_PATTERN.format(number) for number in shop_numbers}
        for path in set(self.down_directory.iterdir()) - expected:
            path.unlink()
        for path in expected:
            path.touch()

    def _time_alert(self, shop_number):
        """Fail one home page, and return the seconds from its incident to its email's arrival."""
        host = HOST_PATTERN.format(shop_number)
        (self.down_directory / host).touch()
        with self.database.transaction():
            self.database.execute(
                "DELETE FROM monitors WHERE host = %s AND kind IN ('product', 'checkout')", (host,)
            )
            monitor_id, store_id = self.database.execute(
                "UPDATE monitors SET failures_to_open = 1 WHERE host = %s AND kind = 'page'"
                " RETURNING id, store_id",
                (host,),
            ).fetchone()
            self.database.execute(
                "UPDATE monitor_states SET due_at = now() WHERE monitor_id = %s", (monitor_id,)
            )
        alert = wait_for_alert(self.database, self.arrivals, store_id)
        return alert.arrived_at - alert.opened_at

    def _wait_for_query(self, query, is_done):
        deadline = time.monotonic() + _WAIT_TIMEOUT_SECONDS
        while not is_done(row := self.database.execute(query).fetchone()):
            assert time.monotonic() < deadline, f"timed out with row={row} of query={query}"
            time.sleep(1)

    def _measure_window(self, title, run, failing_count=0):
        since, email_count = time.time(), len(self.arrivals)
        elapsed, spent = self._measure_cpu(run)
        # The last slots' checks may still be running or unsaved.
        window = {"since": since, "until": time.time() - 3, "failing_count": failing_count}
        made, bad, (median, p99) = self.database.execute(_LATENESS_SQL, window).fetchone()
        expected = self.database.execute(_SLOT_COUNT_SQL, window).fetchone()[0]
        print(
            f"{title}: {elapsed:.0f} s, {spent.total() / elapsed:.2f} cores,"
            f" {len(self.arrivals) - email_count} emails; CPU seconds {_round_values(spent)}\n"
            f"  working shops: {made} of {expected} checks made, {bad} not healthy;"
            f" late by median {median:.2f} s, p99 {p99:.2f} s;"
            f" check worker {self._find_workers()['checks'].memory_info().rss / 2**20:.0f} MB",
            flush=True,
        )

    def _measure_cpu(self, run):
        """Return the seconds that `run` took, and the CPU seconds by worker group and program."""

        def get_cpu_seconds():
            spent = resource_usage.get_cpu_seconds(self.installation.process.pid)
            for group, process in self._find_workers().items():
                spent[group] = resource_usage.get_cpu_seconds(process.pid).total()
                spent["python"] -= spent[group]
            return spent

        started, before = time.time(), get_cpu_seconds()
        run()
        return time.time() - started, get_cpu_seconds() - before

    def _find_workers(self):
        """Return the worker processes by group. A worker's threads are named after its queues."""
        workers = {}
        for process in psutil.Process(self.installation.process.pid).children():
            for path in Path(f"/proc/{process.pid}/task").glob("*/comm"):
                with suppress(OSError):
                    if (group := path.read_text().strip().partition("-")[0]) in WORKER_GROUPS:
                        workers[group] = process
        return workers


def _time_task(title, function):
    function()  # fills the statement cache
    started = time.perf_counter()
    function()
    db.session.close()
    print(f"  {title}: {(time.perf_counter() - started) * 1000:.0f} ms")


def _round_values(seconds: Counter):
    return {name: round(value, 1) for name, value in seconds.most_common()}


PHASES = {
    "quiet": Fleet.measure_quiet,
    "outage": Fleet.measure_outage,
    "reports": Fleet.measure_reports,
    "restart": Fleet.measure_restart,
    "memory": Fleet.measure_memory,
    "idle": Fleet.measure_idle,
}
