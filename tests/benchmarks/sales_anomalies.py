"""False sales gap alerts, and the time to detect a real gap, in seeded synthetic stores.

Runs the product's pure detectors on orders that are polled every five minutes. Tune with seeds
below 1000: the documented figures use the default seeds.
"""

import random
from bisect import bisect_right
from collections import defaultdict
from datetime import datetime, time, timedelta
from functools import cache
from itertools import pairwise
from statistics import fmean, median, pvariance, quantiles

from app.insights import cost
from app.insights.sales_anomalies import detector
from app.insights.sales_anomalies.detector import (
    DORMANT_AFTER,
    SourceActivity,
    compute_intraday_factor,
    detect_sales_gaps,
    get_next_evaluation_time,
)
from app.insights.sales_anomalies.queries import SAMPLE_ORDER_COUNT
from app.insights.sales_anomalies.seasonality import (
    ONE_HOUR,
    TRAINING_WINDOW,
    SalesCalendar,
    fit_seasonal_model,
)
from app.orders.sync.polling import POLL_INTERVAL
from tests.benchmarks.synthetic_sales import ZONE, generate_sales

OPTIONS = {"seed": 1000, "shops": 30, "stops": 20}
DAYS = 90
# Orders a day, and the time in which a daytime stop should be noticed.
TARGETS = {5: None, 50: 4 * ONE_HOUR, 500: ONE_HOUR / 2}
MINUTE = ONE_HOUR / 60
CALENDAR = SalesCalendar(ZONE)


class OrderSource:
    def __init__(self, name, sales):
        self.name, self.sales, self.times = name, sales, [sale.at for sale in sales]
        self.days = defaultdict(lambda: [0] * 24)
        for at in self.times:
            self.days[at.date()][at.hour] += 1
        self.fit_model = cache(lambda day: fit_seasonal_model(self.days, day, CALENDAR))

    def build_activity(self, now, stop):
        known_until = get_last_poll_time(now)
        seen = bisect_right(self.times, min(known_until, stop))
        last = self.times[seen - 1]
        model = self.fit_model(last.date())
        # The detector must not see the rest of the hour.
        days = {day: [0] * 24 for day in (last.date(), last.date() - timedelta(days=1))}
        for at in self.times[bisect_right(self.times, last - 10 * ONE_HOUR) : seen]:
            days[at.date()][at.hour] += 1
        return SourceActivity(
            source=self.name,
            model=model,
            last_order_at=last,
            known_until=known_until,
            intraday_factor=compute_intraday_factor(model, days, last) if model else 1,
        )


class SyntheticStore:
    def __init__(self, seed, per_day, shares=(1,)):
        first, sales = generate_sales(seed, per_day, shares, TRAINING_WINDOW.days + DAYS)
        self.sources = [OrderSource(str(n), source_sales) for n, source_sales in enumerate(sales)]
        self.start = datetime.combine(first + TRAINING_WINDOW, time(), ZONE)
        self.rng = random.Random(seed)

    def draw_daytime(self):
        return self.start + timedelta(self.rng.randrange(DAYS), hours=self.rng.uniform(9, 18))

    def count_false_gaps(self):
        """Looks at the last time of each gap that could be long enough."""
        alarms = set()
        for source in self.sources:
            for before, after in pairwise(source.times):
                model = before >= self.start and source.fit_model(before.date())
                if model and (after - before) / ONE_HOUR * model.orders_per_day / 6 > 4:
                    now = get_last_poll_time(after)
                    if model.predict_orders(before, now) > 3:
                        activities = [
                            source_sales.build_activity(now, now) for source_sales in self.sources
                        ]
                        alarms |= {finding.since for finding in detect_sales_gaps(activities, now)}
        return len(alarms)

    def count_false_surges(self):
        alarms = 0
        for source in self.sources:
            payments = [detector.Payment(sale.at, sale.unpaid) for sale in reversed(source.sales)]
            is_open = False
            for n in range(len(payments) - bisect_right(source.times, self.start), -1, -1):
                latest = payments[n : n + detector.SURGE_WINDOW_ORDERS]
                if is_open:
                    is_open = not detector.has_surge_ended(latest)
                elif detector.is_surge_candidate(latest):
                    earlier = payments[n + detector.SURGE_WINDOW_ORDERS :][:SAMPLE_ORDER_COUNT]
                    is_open = bool(detector.detect_unpaid_surge(source.name, latest, earlier))
                    alarms += is_open
        return alarms

    def measure_detection_delay(self):
        """Every channel stops, and the job looks only when it would have."""
        stop = self.draw_daytime()
        now = stop - ONE_HOUR * self.rng.random()
        while now - stop < DORMANT_AFTER:
            activities = [source.build_activity(now, stop) for source in self.sources]
            if now >= stop and detect_sales_gaps(activities, now):
                break
            now = max(get_next_evaluation_time(activities, now), now + MINUTE).astimezone(ZONE)
        return now - stop

    def is_within_interval(self, length):
        """Whether an ordinary period's sales fall within the range given for an incident."""
        source, start = self.sources[0], self.draw_daytime()
        first, last = (bisect_right(source.times, at) for at in (start, start + length))
        sample = source.sales[max(first - SAMPLE_ORDER_COUNT, 0) : first]
        amounts = [float(sale.cents) for sale in sample if not sale.unpaid]
        model = source.fit_model(start.date())
        orders = model.predict_orders(start, start + length) * len(amounts) / len(sample)
        low, high = cost.compute_baseline(
            orders, fmean(amounts), pvariance(amounts), model.relative_variance
        ).get_prediction_interval()
        return low <= sum(s.cents for s in source.sales[first:last] if not s.unpaid) <= high


def get_last_poll_time(now):
    return now - timedelta(seconds=now.timestamp() % POLL_INTERVAL.total_seconds())


def main(seed, shops, stops):
    for shares in ((1,), (0.5, 0.3, 0.2)):
        for per_day, target in TARGETS.items():
            gaps, surges, waits, coverage = [], [], [], []
            for store in (SyntheticStore(seed + n, per_day, shares) for n in range(shops)):
                gaps.append(store.count_false_gaps())
                surges.append(store.count_false_surges())
                waits += [store.measure_detection_delay() / ONE_HOUR for _ in range(stops)]
                coverage += [store.is_within_interval(ONE_HOUR * hours) for hours in (1, 4, 24) * 3]
            alarms = [a + b for a, b in zip(gaps, surges, strict=True)]
            in_time = f"{fmean(w <= target / ONE_HOUR for w in waits):.0%}" if target else "-"
            print(
                f"{per_day:3} a day, {len(shares)} channels: false alarms in {DAYS} days"
                f" {fmean(gaps):.2f} silence + {fmean(surges):.2f} unpaid,"
                f" {sum(n <= 1 for n in alarms)}/{shops} shops with at most one,"
                f" worst {max(alarms)};"
                f" hours to notice: median {median(waits):.2f},"
                f" p90 {quantiles(waits, n=10)[-1]:.2f},"
                f" in time {in_time}; cost range held {fmean(coverage):.0%}",
                flush=True,
            )
