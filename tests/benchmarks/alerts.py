"""Alert latency for single and simultaneous outages, with the SMS provider healthy or hanging.

A delay runs from the confirming check to the message's arrival at a server on loopback.
"""

import statistics
import time

from app.demo.simulators.channels import TwilioSimulator
from tests.benchmarks import capacity, resource_usage
from tests.benchmarks.alert_fixtures import create_merchants, run_receivers
from tests.support.servers import Nginx, serve_wsgi_app, wait_until

OPTIONS = {"shops": 1000, "lone": 250, "accounts": 250}
# One check confirms each change, to keep the run short. 1,250 monitors make 250 checks a second.
INTERVAL = 5
POLICY = {"interval_seconds": INTERVAL, "failures_to_open": 1, "successes_to_recover": 1}
SINGLE_OUTAGES_PER_SECOND = 20
DIRECTIVES = """location / {
    if (-f $document_root/down-$arg_group) { return 503; }
    try_files /page.html =404;
}"""
OPENED_DELIVERIES_SQL = """
SELECT replace(message_id::text, '-', ''), extract(epoch FROM opened_at)::float
FROM deliveries JOIN incidents i ON i.id = incident_id
WHERE event = 'opened' AND kind = 'down' AND channel_kind = %s AND opened_at >= to_timestamp(%s)
"""
HAS_PENDING_WORK_SQL = """
SELECT exists(SELECT FROM incidents WHERE resolved_at IS NULL AND kind = 'down')
    OR exists(SELECT FROM deliveries WHERE due_at IS NOT NULL AND event <> 'reminder')
"""
LATENESS = capacity.LATENESS.replace("'https", "'http")


def main(shops, lone, accounts):
    twilio, started = TwilioSimulator(), time.time()
    with (
        Nginx() as nginx,
        run_receivers() as (arrivals, smtp_url, hook_url),
        serve_wsgi_app(twilio.app) as twilio_url,
        resource_usage.run_installation(
            LOJAVIVA_SMTP_URL=smtp_url, **twilio.build_environment(twilio_url)
        ) as installation,
        resource_usage.connect_database(installation) as database,
    ):
        (nginx.directory / "page.html").write_text(f"<h1>Loja</h1><p>{'Café especial. ' * 200}</p>")
        nginx.start(DIRECTIVES)
        groups = ["all"] * shops + list(range(lone))
        urls = [f"{nginx.url}/?group={group}&shop={n:04}" for n, group in enumerate(groups)]
        create_merchants(installation, accounts, urls, hook_url, **POLICY)
        print(f"{len(urls)} shops of {accounts} accounts, {len(urls) / INTERVAL:.0f} checks/s")
        time.sleep(INTERVAL)
        benchmark = OutageBenchmark(nginx.directory, arrivals, database, installation, len(urls))
        benchmark.run(f"{lone} shops, one at a time", range(lone), lone)
        benchmark.restore_stores()
        benchmark.run(f"{shops} shops together, SMS healthy", ["all"], shops)
        benchmark.restore_stores()
        twilio.block_requests()
        benchmark.run(f"{shops} shops together, SMS hanging", ["all"], shops)
        twilio.clear_faults()
    print(f"the run took {time.time() - started:.0f} s")


class OutageBenchmark:
    def __init__(self, directory, arrivals, database, installation, monitors):
        self.directory, self.arrivals, self.database = directory, arrivals, database
        self.pid, self.monitors = installation.process.pid, monitors

    def run(self, title, groups, shops):
        self.arrivals.clear()
        since, before = time.time(), resource_usage.get_cpu_seconds(self.pid)
        for group in groups:
            (self.directory / f"down-{group}").touch()
            time.sleep(1 / SINGLE_OUTAGES_PER_SECOND)
        wait_until(lambda: len(self.arrivals) >= 2 * shops, 300)
        until, spent = time.time(), resource_usage.get_cpu_seconds(self.pid) - before
        print(f"{title}: {spent.total() / (until - since):.2f} cores", flush=True)
        for kind in ("webhook", "email"):
            print(f"  {kind:8}{self._format_delays(kind, since)}")
        print(f"  checks  {self._format_lateness(since, until)}", flush=True)

    def restore_stores(self):
        for flag in self.directory.glob("down-*"):
            flag.unlink()
        while self.database.execute(HAS_PENDING_WORK_SQL).fetchone()[0]:
            time.sleep(0.3)

    def _format_delays(self, kind, since):
        opened = dict(self.database.execute(OPENED_DELIVERIES_SQL, (kind, since)).fetchall())
        delays = [self.arrivals[message] - at for message, at in opened.items()]
        p99 = statistics.quantiles(delays, n=100, method="inclusive")[-1]
        last = max(self.arrivals[message] for message in opened) - since
        return (
            f"{len(delays)} delivered: median {statistics.median(delays):.2f} s, p99 {p99:.2f} s, "
            f"slowest {max(delays):.2f} s; the last {last:.1f} s after the first outage began"
        )

    def _format_lateness(self, since, until):
        time.sleep(0.5)  # the last checks are being stored
        window = {"since": since, "until": until, "interval": INTERVAL}
        checks, _, (median, p99) = self.database.execute(LATENESS, window).fetchone()
        done = checks / (self.monitors * (until - since) / INTERVAL)
        return f"{done:.0%} of those due were made; late by median {median:.2f} s, p99 {p99:.2f} s"
