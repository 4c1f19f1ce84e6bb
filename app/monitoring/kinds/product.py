"""The product kind: checks that one product is listed, can be bought and has a plausible price."""

from collections.abc import Iterator

from flask_babel import gettext as _
from flask_babel import lazy_gettext as _l
from msgspec import Struct, field
from msgspec.structs import replace
from pydantic import Field
from wtforms import Form
from wtforms.validators import Optional

from app.core.api import Schema
from app.core.forms import GroupedIntegerField
from app.core.html import leave_event_loop
from app.core.http.probe_types import ProbeCoroutine, ProbeRequest
from app.monitoring.campaigns.discounts import CampaignPrices, ExpectedDiscount
from app.monitoring.discovery.findings import Findings, MonitorProposal
from app.monitoring.kinds.base import CheckTarget, KindState, MonitorKind
from app.monitoring.policy import CheckPolicy
from app.monitoring.reasons import storefront as reasons
from app.monitoring.reasons.common import CANNOT_CHECK_TITLE
from app.monitoring.results import BLOCKED, CheckResult, Outcome, Reason
from app.monitoring.rules.responses import detect_page_error
from app.monitoring.storefront.results import (
    classify_storefront_error,
    is_page_missing,
)
from app.platforms.generic.storefront import GENERIC_STOREFRONT
from app.platforms.registry import STOREFRONTS, detect_storefront
from app.platforms.storefront.base import Product, StorefrontError, StorefrontSite
from app.platforms.storefront.pages import StorefrontPage, is_same_page
from app.platforms.storefront.product_page import find_regular_price

_DEFAULT_CURRENCY = "BRL"
# From this depth, a marked sale is more likely a typing error.
_IMPLAUSIBLE_DISCOUNT_PERCENT = 75
# In between, a check that finds the product unchanged parses only an excerpt of the page.
_FULL_PARSE_INTERVAL_SECONDS = 6 * 3600
# After this many consecutive parses of the excerpt, its digest is not tried until the next full
# parse: the excerpt differs per request, or the adapter needs both it and an API.
_MAX_DIGEST_MISSES = 3

STOCK_UNREADABLE = Reason(
    207,
    "stock_unknown",
    Outcome.UNKNOWN,
    _l("Stock not shown"),
    _l("The product's page opens, but we cannot tell from it whether the product is in stock."),
    _l("Open the page and try to buy it. We keep watching the page and its price."),
    CANNOT_CHECK_TITLE,
    BLOCKED,
)


class ProductConfig(Schema):
    price_drop_percent: int = Field(50, ge=1, le=99)


class ProductBaseline(Struct, omit_defaults=True):
    """The product as of its last passing check."""

    key: str | None = None
    stock_keys: list[str] = []
    price: int | None = None  # in cents
    regular_price: int | None = None  # in cents, during a marked sale
    currency: str | None = None
    variant_prices: dict[str, int] = {}  # see `Product`

    def align_variants(self, prices: dict[str, int]) -> None:
        """Make `price` the lowest earlier price of the variants in `prices`, which are in stock."""
        if prices and self.variant_prices:
            self.price = min(self.variant_prices.get(id_, price) for id_, price in prices.items())


class ProductState(KindState):
    site: StorefrontSite | None = field(default=None, name="shop")
    baseline: ProductBaseline | None = field(default=None, name="usual")
    parsed_at: int = 0  # Unix time of a pass on the whole page; 0 after any other result
    skips_excerpt: bool = False  # the excerpt has failed to confirm the baseline since then
    excerpt_digest: str | None = None  # of an excerpt that confirmed the baseline by itself
    digest_misses: int = 0
    campaign_prices: CampaignPrices | None = None

    def reset_baseline(self) -> None:
        self.baseline = None
        if self.campaign_prices:
            self.campaign_prices.reset_reference()


class ProductFields(Form):
    price_drop_percent = GroupedIntegerField(
        _l("Alert me when the price falls by this percentage"),
        [Optional()],
        description=_l("A rise of the same size counts too: at 50, half or double the price."),
    )


def check_product(target: CheckTarget[ProductConfig, ProductState]) -> ProbeCoroutine[CheckResult]:
    page, state = StorefrontPage((yield ProbeRequest(url=target.url))), target.state
    now = int(target.now.timestamp())
    is_full_parse_due = not 0 <= now - state.parsed_at < _FULL_PARSE_INTERVAL_SECONDS
    if is_full_parse_due or state.skips_excerpt or state.digest_misses >= _MAX_DIGEST_MISSES:
        leave_event_loop(page.response.body)
    error_result = detect_page_error(page.response, target.url)
    if error_result and not is_page_missing(error_result):
        return error_result
    if not (error_result or is_full_parse_due or state.skips_excerpt):
        if result := (yield from _confirm_baseline(page, state)):
            return result
        state.skips_excerpt = True
    state.excerpt_digest, state.digest_misses = None, 0
    result = yield from _check_full_page(target, page, error_result)
    if result.outcome is not Outcome.PASS:
        state.parsed_at = 0
    elif is_full_parse_due:
        state.parsed_at, state.skips_excerpt = now, False
    return result


def _confirm_baseline(
    page: StorefrontPage, state: ProductState
) -> ProbeCoroutine[CheckResult | None]:
    """Return a pass if the page's excerpt shows the same product, in stock at the same price."""
    site, baseline = state.site, state.baseline
    if not (site and baseline and (excerpt := page.build_excerpt())):
        return None
    digest = excerpt.compute_digest() if state.digest_misses < _MAX_DIGEST_MISSES else None
    if digest and digest == state.excerpt_digest:
        state.digest_misses = 0
    else:
        try:
            product, has_queried_api = yield from _fetch_product(site, excerpt, baseline.key)
        except StorefrontError:
            return None
        if not (product and product.in_stock and product.is_purchasable):
            return None
        if (product.key, product.price_cents) != (baseline.key, baseline.price):
            return None
        if digest:
            state.excerpt_digest = None if has_queried_api else digest
            state.digest_misses = state.digest_misses + 1 if excerpt.response.tree else 0
    return reasons.ON_SALE(price=baseline.price, currency=baseline.currency or _DEFAULT_CURRENCY)


def _check_full_page(
    target: CheckTarget[ProductConfig, ProductState],
    page: StorefrontPage,
    error_result: CheckResult | None,
) -> ProbeCoroutine[CheckResult]:
    site = target.state.site = yield from detect_storefront(page, target.state.site)
    baseline = target.state.baseline or ProductBaseline()
    try:
        product, has_queried_api = yield from _fetch_product(site, page, baseline.key)
    except StorefrontError as error:
        return classify_storefront_error(error, has_worked=baseline.key is not None)
    is_redirected = not is_same_page(page.url, target.url)
    if (
        product
        and not error_result
        and not (is_redirected and _is_different_product(site, product, baseline))
    ):
        target.state.baseline, baseline.key = baseline, product.key
        if product.stock_keys:
            baseline.stock_keys = list(product.stock_keys)
        if product.price_cents and not product.regular_price_cents:
            regular_cents = find_regular_price(page, product.price_cents)
            product = replace(product, regular_price_cents=regular_cents)
        result = evaluate_with_discount(
            product, target.state, target.config.price_drop_percent, target.discount
        )
        # A price error must be notified even if another incident of this product is open.
        result.should_notify = result.reason in (reasons.PRICE_ZERO, reasons.PRICE_CHANGED)
        return result
    if error_result or is_redirected:
        # If the home page fails too, the site is down and the product was not removed.
        if broken := detect_page_error((yield ProbeRequest(url=site.url)), site.url):
            return broken
        return (yield from _classify_unlisted_product(reasons.PRODUCT_REMOVED(), site, baseline))
    if baseline.key is None or not has_queried_api:
        return reasons.NO_PRODUCT()  # markup that we cannot read says nothing about the product
    return (yield from _classify_unlisted_product(reasons.NOT_ON_SALE(), site, baseline))


def _fetch_product(
    site: StorefrontSite, page: StorefrontPage, key: str | None
) -> ProbeCoroutine[tuple[Product | None, bool]]:
    """Return the adapter's product, and whether the adapter sent a request to find it."""
    probe, has_sent_request = STOREFRONTS[site.platform].fetch_product(site, page, key), False
    try:
        request = next(probe)
        while True:
            has_sent_request = True
            request = probe.send((yield request))
    except StopIteration as stop:
        return stop.value, has_sent_request


def _classify_unlisted_product(
    otherwise: CheckResult, site: StorefrontSite, baseline: ProductBaseline
) -> ProbeCoroutine[CheckResult]:
    """Return `SOLD_OUT` if the product is hidden for having no stock, else `otherwise`."""
    find_sold_out_keys, keys = STOREFRONTS[site.platform].find_sold_out_keys, baseline.stock_keys
    try:
        return (
            reasons.SOLD_OUT()
            if find_sold_out_keys and keys and (yield from find_sold_out_keys(site, keys))
            else otherwise
        )
    except StorefrontError as error:
        return classify_storefront_error(error)


def evaluate_with_discount(
    product: Product, state: ProductState, drop_percent: int, discount: ExpectedDiscount | None
) -> CheckResult:
    """Apply the rule of the active or a past campaign to the price, then `evaluate_product`."""
    baseline, price = state.baseline or ProductBaseline(), product.price_cents
    currency = product.currency or baseline.currency or _DEFAULT_CURRENCY
    baseline.align_variants(product.variant_prices)
    is_comparable = product.is_purchasable and baseline.currency in (None, currency)
    if price and is_comparable and (discount or state.campaign_prices):
        prices = state.campaign_prices = state.campaign_prices or CampaignPrices()
        is_expected = prices.evaluate_price(baseline.price, price, discount)
        if is_expected is False:
            before = prices.reference_price
            return reasons.PRICE_CHANGED(usual=before, price=price, currency=currency)
        if is_expected:
            baseline.price = price
    return evaluate_product(product, baseline, drop_percent)


def evaluate_product(product: Product, baseline: ProductBaseline, drop_percent: int) -> CheckResult:
    """Compare `product` with `baseline`, and store a price that passes in `baseline`."""
    if product.in_stock is False:
        return reasons.SOLD_OUT()
    if not product.on_sale:
        return reasons.NOT_ON_SALE()
    price, before = product.price_cents, baseline.price
    if price == 0:
        return reasons.PRICE_ZERO()
    currency = product.currency or baseline.currency or _DEFAULT_CURRENCY
    if price:
        regular = product.regular_price_cents
        if regular and _is_large_price_change(regular, price, _IMPLAUSIBLE_DISCOUNT_PERCENT):
            regular = None
        # A marked sale starts or ends without an alert, since its regular price stays the same.
        if (
            before
            and currency == baseline.currency
            and all(
                _is_large_price_change(old, new, drop_percent)
                for old in filter(None, (before, baseline.regular_price))
                for new in filter(None, (price, regular))
            )
        ):
            return reasons.PRICE_CHANGED(usual=before, price=price, currency=currency)
        baseline.price, baseline.regular_price, baseline.currency = price, regular, currency
        baseline.variant_prices = product.variant_prices
    if product.in_stock is None:
        return STOCK_UNREADABLE()
    return reasons.ON_SALE(price=price, currency=currency)


def _is_large_price_change(before: int, after: int, drop_percent: int) -> bool:
    return min(before, after) * 100 <= max(before, after) * (100 - drop_percent)


def _is_different_product(
    site: StorefrontSite, product: Product, baseline: ProductBaseline
) -> bool:
    """Compare ids, because storefronts redirect a removed product's URL to a similar product."""
    if product.url == site.url or product.in_stock is None:
        return True  # the home page or a category, which may show some product's price
    keys = product.key, baseline.key or product.key
    has_ids = site.platform != GENERIC_STOREFRONT.platform and all(key.isdecimal() for key in keys)
    return has_ids and keys[0] != keys[1]


def _propose_products(findings: Findings) -> Iterator[MonitorProposal]:
    for product in findings.products:
        description = _("That it stays on sale, at a price that makes sense.")
        yield MonitorProposal(
            "product", product.url, product.title, description, "tag", priority=30
        )


KIND = MonitorKind(
    name="product",
    label=_l("Product"),
    description=_l("Tells you when a product sells out, disappears or has an odd price."),
    position=20,
    reasons=(STOCK_UNREADABLE,),
    check=check_product,
    config=ProductConfig,
    form=ProductFields,
    policy=CheckPolicy(
        300, failures_to_open=2, successes_to_recover=1, timeout_ms=20_000, slow_ms=10_000
    ),
    title=_l("The page of %(name)s is not working"),
    requests_per_check=2,
    panel_template="monitoring/kinds/_accept_change.html",
    state=ProductState,
    is_on_purchase_path=True,
    can_accept_change=lambda reason, _config: reason is reasons.PRICE_CHANGED,
    reset_baseline=ProductState.reset_baseline,
    propose=_propose_products,
)
