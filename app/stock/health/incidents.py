"""Maintains a source's health incidents: at most one of each kind, covering all of its items."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from datetime import datetime

from flask_babel import gettext as _
from flask_babel import ngettext

from app.accounts.permissions import get_current_account
from app.core.i18n import localize_text
from app.core.urls import build_path
from app.incidents import services
from app.incidents.models import OutageScope
from app.stock.bulk_items import ItemRow
from app.stock.health import messages, rules
from app.stock.health.listings import group_stopped_listings
from app.stock.health.state import HealthState
from app.stock.incidents import HealthKind, build_subject, close_incident
from app.stock.models import StockSource

_SUSPENSION_KEY, _LISTINGS_KEY = "suspension", "listings"


@dataclass(frozen=True)
class IncidentText:
    title: Callable[[], str]
    cause: Callable[[], str]
    advice: Callable[[], str]


@dataclass
class HealthIncidents:
    """Reconciles the incidents of `source`, and records their item keys in `state`."""

    source: StockSource
    state: HealthState
    now: datetime

    def reconcile_listings(
        self, stopped_rows: Collection[ItemRow], has_resumed: bool, has_more_buyable: bool
    ) -> None:
        """Keep either a cannot-sell incident or a listing incident open, never both.

        An incident ends as a recovery only if a stopped listing `has_resumed`, or, for an outage,
        if the account `has_more_buyable` listings or is no longer suspended.
        """
        name, state = self.source.name, self.state
        buyable_count = state.buyable_count or 0
        is_suspended = state.report.get_suspension_time() is not None
        is_mostly_stopped = rules.is_mostly_stopped(buyable_count, state.stopped_count)
        was_suspended = _SUSPENSION_KEY in state.alerted_keys.get(HealthKind.CANNOT_SELL, ())

        def build_outage_text() -> IncidentText:
            def format_title() -> str:
                return _("You cannot sell on %(name)s", name=name)

            if is_suspended:
                return IncidentText(
                    format_title,
                    lambda: _("The marketplace has suspended your account."),
                    lambda: _("Open the marketplace's seller centre to see why, and to appeal."),
                )
            listings = group_stopped_listings(self.source, stopped_rows)
            return IncidentText(
                format_title,
                lambda: (
                    f"{messages.format_stopped_share(buyable_count, state.stopped_count)} "
                    f"{messages.format_list(listings, messages.format_listing)}"
                ),
                _format_listing_advice,
            )

        outage_keys = [_SUSPENSION_KEY] * is_suspended + [_LISTINGS_KEY] * is_mostly_stopped
        self._reconcile(
            HealthKind.CANNOT_SELL,
            outage_keys,
            build_outage_text,
            (lambda: _("You can sell there again.")) if has_more_buyable or was_suspended else None,
            is_notifying=not was_suspended,
        )
        watched_rows = [] if outage_keys else [row for row in stopped_rows if row.watched]

        def build_listing_text() -> IncidentText:
            listings = group_stopped_listings(self.source, watched_rows)
            known_keys = set(state.alerted_keys.get(HealthKind.LISTING, ()))
            listings.sort(key=lambda listing: listing.key in known_keys)
            return IncidentText(
                lambda: ngettext(
                    "%(num)d listing stopped selling on %(name)s",
                    "%(num)d listings stopped selling on %(name)s",
                    len(listings),
                    name=name,
                ),
                lambda: messages.format_list(listings, messages.format_listing),
                _format_listing_advice,
            )

        is_recovery = has_resumed and not outage_keys
        self._reconcile(
            HealthKind.LISTING,
            (row.listing_key for row in watched_rows),
            build_listing_text,
            (lambda: _("The listings are on sale again.")) if is_recovery else None,
        )

    def reconcile_prices(self, rows: Iterable[ItemRow], has_recovered: bool) -> None:
        dropped_rows = [row for row in rows if row.has_price_drop and row.watched]
        dropped_rows.sort(key=lambda row: (row.price_dropped_at, row.key), reverse=True)
        text = IncidentText(
            lambda: ngettext(
                "%(num)d price fell sharply · %(name)s",
                "%(num)d prices fell sharply · %(name)s",
                len(dropped_rows),
                name=self.source.name,
            ),
            lambda: messages.format_list(dropped_rows, messages.format_price_drop),
            lambda: _(
                "Correct the prices and look through the latest orders, or tell us that it was on"
                " purpose."
            ),
        )
        self._reconcile(
            HealthKind.PRICE,
            (row.key for row in dropped_rows),
            lambda: text,
            (lambda: _("The prices are back to normal.")) if has_recovered else None,
        )

    def reconcile_metrics(self) -> None:
        if not (observation := self.state.report.metrics):
            return
        alerted_keys = self.state.alerted_keys.get(HealthKind.REPUTATION, ())
        warnings, name = rules.filter_metrics(observation.value, alerted_keys), self.source.name
        metrics = list(dict.fromkeys(warnings.values()))
        text = IncidentText(
            lambda: _("Your reputation on %(name)s is at risk", name=name),
            lambda: " ".join(map(messages.format_metric, metrics)),
            lambda: _("Open the marketplace's seller centre to see which sales count against you."),
        )
        self._reconcile(
            HealthKind.REPUTATION,
            warnings,
            lambda: text,
            lambda: _("No rate is near its limit any more."),
        )

    def reconcile_penalties(self) -> None:
        if not (observation := self.state.report.penalties):
            return
        penalties = rules.filter_penalties(observation.value, self.now)
        text = IncidentText(
            lambda: _("You have a penalty on %(name)s", name=self.source.name),
            lambda: messages.format_list(penalties, messages.format_penalty),
            lambda: _("Open the marketplace's seller centre to see why, and to appeal."),
        )
        self._reconcile(
            HealthKind.PENALTY,
            (penalty.key for penalty in penalties),
            lambda: text,
            lambda: _("There are no restrictions, and no recent penalty points."),
        )

    def reconcile_claims(self) -> None:
        if not (observation := self.state.report.claims):
            return
        claims = rules.filter_claims(observation.value, self.now)
        text = IncidentText(
            lambda: ngettext(
                "%(num)d claim on %(name)s needs your answer",
                "%(num)d claims on %(name)s need your answer",
                len(claims),
                name=self.source.name,
            ),
            lambda: messages.format_list(claims, messages.format_claim),
            lambda: _("Answer in the marketplace's seller centre, or it may decide for the buyer."),
        )
        self._reconcile(
            HealthKind.CLAIM,
            (claim.key for claim in claims),
            lambda: text,
            lambda: _("No claim is near its deadline any more."),
        )

    def _reconcile(
        self,
        kind: HealthKind,
        item_keys: Iterable[str],
        build_text: Callable[[], IncidentText],
        format_recovery: Callable[[], str] | None,
        is_notifying: bool = True,
    ) -> None:
        """Open, update or end the incident of `kind`. An update notifies only for a new key.

        With no `item_keys` it ends, with no notification if `format_recovery` is None.
        """
        keys, previous_keys = set(item_keys), set(self.state.alerted_keys.get(kind, ()))
        if not (keys or previous_keys):
            return
        incident = services.find_open_incident(kind, build_subject(self.source))
        if keys and incident is None:
            services.open_incident(self._build_details(kind, build_text()), self.now)
        elif keys and incident and keys != previous_keys:
            details = self._build_details(kind, build_text())
            has_new_keys = bool(keys - previous_keys)
            services.update_incident(incident, details, self.now, is_notifying and has_new_keys)
        elif not keys and incident and format_recovery:
            services.resolve_incident(incident, self.now, localize_text(format_recovery))
        elif not keys and incident:
            close_incident(incident, self.now)
        self.state.alerted_keys[kind.value] = sorted(keys)

    def _build_details(self, kind: HealthKind, text: IncidentText) -> services.IncidentDetails:
        return services.IncidentDetails(
            kind=kind.value,
            subject=build_subject(self.source),
            title=localize_text(text.title),
            cause=localize_text(text.cause, get_current_account().time_zone),
            advice=localize_text(text.advice),
            store_id=self.source.store_id,
            monitor_id=self.source.monitor_id,
            path=build_path("stock.show_source", stock_source_id=self.source.id),
            outage=OutageScope.FULL if kind is HealthKind.CANNOT_SELL else OutageScope.NONE,
        )


def _format_listing_advice() -> str:
    return _("Reactivate the listings on the marketplace, or tell us that it was on purpose.")
