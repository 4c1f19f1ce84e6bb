"""One attempt: from the home page to the pay button, which it never presses.

It reports what it observes. Whether a failure is an outage is decided outside the sandbox.
"""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice, product

from msgspec import Struct, structs

from app.browser.shopper.blocklist import is_checkout_url
from app.browser.shopper.protocol import (
    ACCESS_FAULTS,
    INCONCLUSIVE_FAULTS,
    MAX_SAVED_COUNT,
    MAX_URL_LENGTH,
    Fault,
    Feature,
    RunRequest,
    Step,
    StepReport,
    truncate_text,
)
from app.browser.shopper.tab import IDLE_TIMEOUT_SECONDS, Activity, Control, StepError, Tab

MAX_PRODUCT_COUNT, MAX_PRODUCT_FAILURES = 8, 3
MAX_CATALOG_PAGES, MAX_VARIATION_COUNT = 4, 8
_MAX_DEFERRED_COUNT = 4  # simple products passed over in search of one with variations
_MAX_QUANTITY = 500
_NO_PAYMENT = (Step.PAYMENT, Fault.REJECTED)

_FAULT_BY_MISSING_FEATURE = {
    Feature.STYLES: Fault.UNSTYLED,
    Feature.PRICE: Fault.INVALID_PRICE,
    Feature.TOTAL: Fault.INVALID_PRICE,
    Feature.CONTACT_FIELDS: Fault.FORM_UNUSABLE,
    Feature.SUBMIT_BUTTON: Fault.NO_SUBMIT_BUTTON,
    Feature.PAYMENT_SECTION: Fault.INCOMPLETE,
    Feature.PAY_BUTTON: Fault.INCOMPLETE,
    Feature.UNCOVERED_PAY_BUTTON: Fault.PAY_BUTTON_COVERED,
}


class AttemptPlan(Struct, kw_only=True):
    index: int = 0
    product_url: str = ""  # to try first, instead of the saved product
    avoided_urls: list[str] = []
    avoided_titles: list[str] = []  # one product can have several URLs
    needs_options: bool = False  # prefer a product with variations


class _Product(Struct):
    title: str = ""
    url: str = ""
    price: str = ""
    sold_out_notice: str = ""
    needs_input: bool = False
    has_empty_field: bool = False


class _Cart(Struct):
    is_cart_page: bool
    has_item: bool
    has_drawer_item: bool
    has_page_link: bool
    empty_notice: str
    minimum_notice: str


class _Quote(Struct):
    rate: str
    rejection: str


class _Checkout(Struct):
    is_open: bool
    needs_login: bool
    first_field: Control | None
    payment_options: list[Control]
    payment_rejection: str
    has_guest_path: bool
    needs_address: bool
    has_next_step: bool


class _ProductSkippedError(StepError):
    """This product cannot be used, but another may."""


class _ProductDeferredError(Exception):
    """The attempt's plan prefers another product, and returns to this one if there is none."""


class _ProductSearch(Struct):
    """The products of one attempt that did not get into the cart."""

    failures: list[StepReport] = []
    skipped: list[StepReport] = []
    deferred_urls: list[str] = []
    has_more_products: bool = False

    @property
    def is_over_limit(self) -> bool:
        return (
            len(self.failures) + len(self.skipped) >= MAX_PRODUCT_COUNT
            or len(self.failures) >= MAX_PRODUCT_FAILURES
            or len(self.deferred_urls) >= _MAX_DEFERRED_COUNT
        )

    def build_error(self) -> StepError:
        if self.failures:
            return StepError(Fault.MISSING, report=self.failures[-1])
        if not self.skipped:
            return StepError(Fault.MISSING)
        if self.has_more_products or any(item.fault is not Fault.SOLD_OUT for item in self.skipped):
            return StepError(Fault.NO_SUITABLE_PRODUCT)
        return StepError(Fault.SOLD_OUT, report=self.skipped[-1])


class ShopperScript:
    def __init__(
        self,
        tab: Tab,
        request: RunRequest,
        plan: AttemptPlan,
        send_step: Callable[[StepReport], None],
    ) -> None:
        self._tab, self._request, self._plan, self._send_step = tab, request, plan, send_step
        self._step = Step.HOME
        self._product = _Product()
        self._has_quote = self._has_options = False
        self.reports: list[StepReport] = []
        self.product_url = ""
        self.path = structs.replace(request.path, features=list(request.path.features))

    @property
    def product_title(self) -> str:
        return self._product.title

    @property
    def has_repeated_product(self) -> bool:
        return self.product_url in self._plan.avoided_urls

    @property
    def has_failed(self) -> bool:
        return any(
            report.fault and report.fault not in INCONCLUSIVE_FAULTS for report in self.reports
        )

    def run_steps(self) -> None:
        try:
            self._fill_cart(self._open_home_page())
            self._quote_shipping()
            self._open_checkout()
            self._inspect_payment()
        except StepError as error:
            self._send_report(self._build_report(error))
        if not any(
            report.step in self._request.known_steps
            and report.fault
            and report.fault not in INCONCLUSIVE_FAULTS - ACCESS_FAULTS
            for report in self.reports
        ):
            self.path.harmless_errors = [*self._tab.traffic.list_access_errors()][:MAX_SAVED_COUNT]

    def _build_report(self, error: StepError | None = None, note: str = "") -> StepReport:
        if error and error.report:
            return error.report
        tab = self._tab
        script_errors = tab.list_script_errors()  # before the next page replaces them
        report = StepReport(
            attempt=self._plan.index,
            step=self._step,
            fault=self._classify_fault(error.fault) if error else None,
            note=truncate_text(error.note if error else note),
            has_options=self._has_options,
            url=tab.url.partition("?")[0][:MAX_URL_LENGTH],
            screenshot=tab.capture_screenshot(),
        )
        if error:
            report.script_errors = script_errors
            report.failed_requests = list(tab.traffic.failed_requests)
            report.document = tab.capture_document()
        return report

    def _classify_fault(self, fault: Fault) -> Fault:
        """Return an inconclusive fault if one that affects only our browser explains `fault`."""
        traffic = self._tab.traffic
        if fault in INCONCLUSIVE_FAULTS or traffic.document.status >= 400:
            return fault
        if self._tab.is_starved:
            return Fault.OVERLOADED
        for key, access_fault in traffic.list_access_errors().items():
            # A checkout with no payment method may try to save that to its draft order.
            is_unrelated = access_fault is Fault.UNSAFE and (self._step, fault) == _NO_PAYMENT
            if key not in self._request.path.harmless_errors and not is_unrelated:
                return access_fault
        if traffic.has_blocked_write and self._step in (Step.ADD_TO_CART, Step.CART):
            return Fault.UNSAFE
        return fault

    def _is_feature_known(self, feature: Feature) -> bool:
        return (self._step, feature) in self.path.features

    def _save_feature(self, feature: Feature) -> None:
        if (self._step, feature) not in self.path.features:
            self.path.features.append((self._step, feature))

    def _verify_features(self, *features: Feature) -> None:
        """Raise `StepError` if the page has lost one of `features` that it had at this step."""
        for feature in features:
            is_known = self._is_feature_known(feature)
            is_present = partial(self._tab.query_page, bool, "hasFeature", feature, self._step)
            if self._tab.wait_until(is_present, IDLE_TIMEOUT_SECONDS if is_known else 0):
                self._save_feature(feature)
            elif is_known:
                raise StepError(_FAULT_BY_MISSING_FEATURE[feature])

    def _send_report(self, report: StepReport) -> None:
        self.reports.append(report)
        self._send_step(report)

    def _report_success(self, note: str = "") -> None:
        self._send_report(self._build_report(note=note))

    def _open_home_page(self) -> list[Control]:
        tab = self._tab
        tab.open_url(self._request.url)
        if not tab.wait_until(lambda: not tab.query_page(bool, "isBlank")):
            raise StepError(Fault.PAGE_ERROR)
        tab.dismiss_overlays()
        self._verify_features(Feature.STYLES)
        report = self._build_report()
        links = self._find_product_links()
        entries = links or tab.query_page(list[Control], "findCatalogLinks")
        # A slide of a carousel is covered by design, so one reachable link is enough.
        if visible_links := [link for link in entries if link.visible]:
            tab.reveal_any_control(visible_links)
        self._send_report(report)
        return links

    def _find_product_links(self) -> list[Control]:
        """Return the page's product links, scrolling down if none is displayed yet."""
        tab, links = self._tab, list[Control]()

        def has_visible_link() -> bool:
            links[:] = tab.query_page(list[Control], "findProductLinks")
            return any(link.visible for link in links) or not tab.query_page(bool, "scrollDown")

        tab.wait_until(has_visible_link, 1.5)
        for link, url in zip(
            links, tab.strip_session_ids(item.href for item in links), strict=True
        ):
            link.href = url
        return links

    def _iterate_catalog_pages(self, catalog_links: list[Control]) -> Iterator[list[Control]]:
        """Open each of `catalog_links`, and yield its product links."""
        for url in islice(dict.fromkeys(link.href for link in catalog_links), MAX_CATALOG_PAGES):
            with suppress(StepError):
                self._tab.open_url(url)
                yield self._find_product_links()

    def _iterate_product_urls(self, links: list[Control]) -> Iterator[str]:
        """Yield the saved products, those on the home page, then those in catalog pages."""
        catalog_links = self._tab.query_page(list[Control], "findCatalogLinks")
        self._step, catalog_pages = Step.PRODUCT, self._iterate_catalog_pages(catalog_links)
        # A saved URL would work even if no customer could find a product.
        while not any(link.visible for link in links):
            if (page_links := next(catalog_pages, None)) is None:
                if self._is_feature_known(Feature.PRODUCT_LINKS):
                    raise StepError(Fault.MISSING)
                break
            links = page_links + links
        else:
            self._verify_product_links(links)
        yield self._plan.product_url
        yield from self._request.path.product_urls
        yield from (link.href for link in links)
        for page_links in catalog_pages:
            yield from (link.href for link in page_links)

    def _verify_product_links(self, links: list[Control]) -> None:
        """Raise `StepError` if `links` lead to error pages, unless the saved product is one."""
        urls, saved_urls = (
            [link.href for link in links if link.href],
            self._request.path.product_urls,
        )
        is_unvisited = urls and saved_urls and saved_urls[0] not in urls
        if is_unvisited and not self._tab.query_page(bool, "hasWorkingUrl", urls[:4]):
            self._tab.open_url(urls[0])  # raises, with the error page as evidence
        self._save_feature(Feature.PRODUCT_LINKS)

    def _fill_cart(self, home_links: list[Control]) -> None:
        search, avoided_urls = _ProductSearch(), self._plan.avoided_urls
        tried_urls = {"", *avoided_urls}
        for url in self._iterate_product_urls(home_links):
            if url in tried_urls:
                continue
            if search.is_over_limit:
                search.has_more_products = True
                break
            tried_urls.add(url)
            if self._try_product(url, search, can_defer=True):
                return
        # The avoided products come last: a shop may have only one.
        for url in dict.fromkeys(filter(None, [*search.deferred_urls, *avoided_urls])):
            if len(search.failures) < MAX_PRODUCT_FAILURES and self._try_product(url, search):
                return
        self._step = Step.PRODUCT
        raise search.build_error()

    def _try_product(self, url: str, search: _ProductSearch, can_defer: bool = False) -> bool:
        try:
            self._add_product(url, can_defer)
        except _ProductDeferredError:
            search.deferred_urls.append(url)
        except _ProductSkippedError as error:
            is_failure = error.fault not in (Fault.SOLD_OUT, *INCONCLUSIVE_FAULTS)
            (search.failures if is_failure else search.skipped).append(self._build_report(error))
        else:
            return True
        return False

    def _add_product(self, url: str, can_defer: bool) -> None:
        """Send the reports of its steps only once it is known that the product is not skipped."""
        tab, saved, self._step = self._tab, self._request.path, Step.PRODUCT
        had_options = saved.has_options and url in saved.product_urls
        self.product_url, self._product, self._has_options = url, _Product(), had_options
        reports: list[StepReport] = []
        try:
            self._open_product(url)
            self._verify_product(can_defer)
            self._verify_features(Feature.STYLES)
            reports.append(self._build_report(note=self._product.title))
            self._step = Step.VARIATION
            if has_options := self._choose_variation():
                reports.append(self._build_report())
            self._step = Step.PRODUCT
            self._verify_features(Feature.PRICE)
            tab.traffic.visited_urls.add(tab.url)
            tab.traffic.is_checkout_blocked |= saved.has_replaced_checkout or tab.query_page(
                bool, "canCheckoutCreateDraft"
            )
            self._press_buy_button(reports)
        except StepError as error:
            # Another product would hide a fault in all those with variations.
            is_skipped = isinstance(error, _ProductSkippedError) and not (
                had_options and self._is_product_broken(url, error.fault)
            )
            if is_skipped or self._step is Step.PRODUCT:
                reports.clear()
            if is_skipped:
                raise
            raise StepError(error.fault, error.note, error.report) from error
        finally:
            for report in reports:
                self._send_report(report)
        self.path.is_shipping_explored &= url in saved.product_urls
        self.path.product_urls, self.path.has_options = [url], has_options
        self._report_success()

    def _is_product_broken(self, url: str, fault: Fault) -> bool:
        """Whether `fault` is no sign that the merchant has withdrawn the product."""
        if fault is Fault.PAGE_ERROR:
            return not 400 <= self._tab.traffic.document.status < 500
        if fault is Fault.MISSING:
            return bool(self._product.price) and self._tab.url == url
        return fault is Fault.REJECTED

    def _open_product(self, url: str) -> None:
        tab = self._tab
        try:
            tab.open_url(url)
        except StepError as error:
            if error.fault is Fault.PAGE_ERROR:
                raise _ProductSkippedError(error.fault) from error
            raise
        if not tab.wait_until(lambda: not tab.query_page(bool, "isBlank")):
            raise _ProductSkippedError(Fault.PAGE_ERROR)

        def is_ready() -> bool:
            self._product = tab.query_page(_Product, "getProduct")
            button = tab.find_control("findBuyButtons")
            return bool((button and button.visible) or self._product.sold_out_notice)

        tab.wait_until(is_ready)

    def _verify_product(self, can_defer: bool) -> None:
        """Raise an error unless the open product can be bought and suits the attempt's plan."""
        tab = self._tab
        button = tab.find_control("findBuyButtons")
        if self._product.needs_input:
            raise _ProductSkippedError(Fault.NO_SUITABLE_PRODUCT)
        has_options = bool(tab.query_page(list[int], "countOptionChoices"))
        self._has_options |= has_options
        if (button and button.visible and not button.disabled) or (button and has_options):
            is_avoided = self._product.title in self._plan.avoided_titles
            if can_defer and (is_avoided or (self._plan.needs_options and not has_options)):
                raise _ProductDeferredError
            return
        if self._product.sold_out_notice:
            raise _ProductSkippedError(Fault.SOLD_OUT, self._product.sold_out_notice)
        if tab.query_page(bool, "isLoginRequired"):
            raise StepError(Fault.LOGIN_REQUIRED)
        if not button:
            self._step = Step.ADD_TO_CART
            raise _ProductSkippedError(Fault.MISSING)

    def _choose_variation(self) -> bool:
        """Choose options until the buy button is enabled. Return False if there are none."""
        tab = self._tab
        self._accept_terms()
        counts = tab.query_page(list[int], "countOptionChoices")
        if not counts:
            return False

        def get_state() -> str:
            button = tab.find_control("findBuyButtons")
            if button and button.visible and not button.disabled:
                return "buyable"
            return tab.query_page(_Product, "getProduct").sold_out_notice

        state = "" if all(counts) else "sold out"
        for indexes in islice(product(*map(range, counts)), MAX_VARIATION_COUNT):
            self._select_options(indexes)
            if (state := tab.wait_until(get_state, 2)) == "buyable":
                return True
            if not state and sum(indexes) >= 2:
                break
        if state:
            self._step = Step.PRODUCT
            raise _ProductSkippedError(Fault.SOLD_OUT)
        button = tab.find_control("findBuyButtons")
        if button and button.visible:
            raise StepError(Fault.DISABLED)
        return False

    def _accept_terms(self) -> None:
        """Tick the terms checkboxes, which can gate a button. That submits no form."""
        if self._tab.query_page(bool, "acceptTerms"):
            self._tab.wait_until_idle()

    def _select_options(self, indexes: Sequence[int]) -> None:
        for group_index, choice_index in enumerate(indexes):
            if select := self._tab.find_control("findOptionSelects", group_index):
                self._tab.reveal_control(select, is_optional=True)
            if swatch := self._tab.find_control("chooseOption", group_index, choice_index):
                self._tab.press_control(swatch)
            self._tab.wait_for_duration(0.35)  # themes debounce the change
            self._tab.wait_until_idle()

    def _press_buy_button(self, reports: list[StepReport]) -> None:
        tab = self._tab
        if tab.find_control("findPostcodeFields"):
            self._quote_shipping(reports.append)
        self._step, tab.traffic.has_blocked_write = Step.ADD_TO_CART, False
        before, announcements = tab.get_activity(), tab.query_page(list[str], "listErrorNotices")
        has_reacted = self._press_until_reaction("findBuyButtons", self._has_drawer_item)
        tab.wait_for_page()
        failure = self._detect_request_failure(before)
        notice = tab.query_page(str, "findErrorNotice", announcements) or tab.alert_text
        if notice and tab.query_page(bool, "isSoldOutNotice", notice):
            self._step = Step.PRODUCT
            raise _ProductSkippedError(Fault.SOLD_OUT, notice)
        if notice and not failure:
            failure = StepError(Fault.REJECTED, notice)
        if not has_reacted:
            failure = failure or StepError(Fault.UNRESPONSIVE)
        added_report = self._build_report(failure)
        self._step = Step.CART
        try:
            self._open_cart()
        except StepError as error:
            if failure and error.fault in (Fault.CART_EMPTY, Fault.MISSING, Fault.HIDDEN):
                if failure.fault is Fault.REJECTED:
                    # The shop may be asking for a value, or for a larger quantity.
                    if self._product.has_empty_field or tab.query_page(
                        bool, "isMinimumNotice", notice
                    ):
                        raise _ProductSkippedError(Fault.NO_SUITABLE_PRODUCT) from error
                    raise _ProductSkippedError(failure.fault, notice, added_report) from error
                raise StepError(failure.fault, report=added_report) from error
            if not failure:
                reports.append(added_report)
            raise
        reports.append(
            structs.replace(
                added_report,
                fault=None,
                note="",
                script_errors=[],
                failed_requests=[],
                document=None,
            )
        )

    def _press_until_reaction(self, finder: str, has_changed: Callable[[], bool]) -> bool:
        """Press twice if need be: some themes load their scripts only at the first touch."""
        tab = self._tab
        is_pressed = False
        for _ in range(3):
            try:
                control = self._wait_for_control(finder)
            except StepError:
                if is_pressed:  # the press has disabled the button, or relabelled it "Adding…"
                    return False
                raise
            before, url = tab.get_activity(), tab.url

            def has_reacted(before: Activity = before, url: str = url) -> bool:
                after = tab.get_activity()
                return (
                    after.document_id != before.document_id
                    or after.request_count > before.request_count
                    or tab.url != url
                    or tab.has_popup
                    or tab.traffic.has_blocked_navigation
                    or has_changed()
                )

            try:
                tab.press_control(control)
            except StepError as error:
                if error.fault is not Fault.MISSING:  # missing: the page has rendered it again
                    raise
            else:
                is_pressed = True
                if tab.wait_until(has_reacted, 2):
                    return True
        return False

    def _wait_for_control(self, finder: str) -> Control:
        tab = self._tab

        def find_enabled_control() -> Control | None:
            controls = tab.query_page(list[Control], finder)
            if controls and not controls[0].visible:  # it may be displayed once it is scrolled to
                tab.query_page(object, "hitTest", controls[0].id)
            return next((item for item in controls if item.visible and not item.disabled), None)

        if control := tab.wait_until(find_enabled_control):
            return control
        if not (control := tab.find_control(finder)):
            raise StepError(Fault.MISSING, tab.query_page(str, "findErrorNotice"))
        raise StepError(Fault.DISABLED if control.visible else Fault.HIDDEN)

    def _detect_request_failure(self, before: Activity) -> StepError | None:
        after = self._tab.get_activity()
        start = len(before.failed_cart_requests) if after.document_id == before.document_id else 0
        return StepError(Fault.REQUEST_FAILED) if after.failed_cart_requests[start:] else None

    def _get_cart(self) -> _Cart:
        return self._tab.query_page(_Cart, "getCart", self._product.title)

    def _get_checkout(self) -> _Checkout:
        return self._tab.query_page(_Checkout, "getCheckout")

    def _has_drawer_item(self) -> bool:
        return self._get_cart().has_drawer_item

    def _has_left_product(self) -> bool:
        # A product named "Cesta" or "Bag" would otherwise pass for the cart.
        if self._tab.query_page(bool, "isProductPage", self._product.title, self._product.url):
            return False
        return self._get_cart().is_cart_page or self._get_checkout().is_open

    def _find_visible_cart_links(self) -> list[Control]:
        links = self._tab.query_page(list[Control], "findCartLinks")
        if not (visible_links := [link for link in links if link.visible]):
            self._tab.query_page(bool, "scrollToTop")  # a header may hide while scrolled down
        return visible_links

    def _find_cart_links_in_menu(self) -> list[Control]:
        if not (toggle := self._tab.find_control("findMenuToggles")):
            return []
        with suppress(StepError):
            self._tab.press_control(toggle)
        return self._tab.wait_until(self._find_visible_cart_links, 2)

    def _navigate_to_cart(self) -> bool:
        """Open the cart's page, or return False if a drawer is the only cart."""
        tab = self._tab
        pressed_links: set[tuple[str, str]] = set()
        for _ in range(3):
            cart = self._get_cart()
            if self._has_left_product():
                break
            if cart.has_drawer_item and not cart.has_page_link:
                return False
            links = tab.wait_until(self._find_visible_cart_links, 2)
            if not links and not pressed_links:
                links = self._find_cart_links_in_menu()
            links = [link for link in links if (link.label, link.href) not in pressed_links]
            if not (link := next(iter(links), None)):
                break
            self._save_feature(Feature.CART_LINK)
            pressed_links.add((link.label, link.href))
            with suppress(StepError):
                tab.press_control(link)
                tab.wait_until(lambda: self._has_left_product() or self._has_drawer_item(), 1.5)
            tab.wait_for_page()
        if not self._has_left_product():
            # The cart's URL would work even if no customer could get there.
            if not pressed_links and self._is_feature_known(Feature.CART_LINK):
                raise StepError(Fault.HIDDEN)
            links = tab.query_page(list[Control], "findCartLinks")
            if not (url := next((link.href for link in links if link.href), self.path.cart_url)):
                raise StepError(Fault.MISSING)
            tab.open_url(url)
        return True

    def _open_cart(self) -> None:
        tab = self._tab
        if not self._navigate_to_cart():
            return
        if not tab.wait_until(lambda: self._get_cart().has_item or self._get_checkout().is_open):
            if self._get_checkout().needs_login:
                raise StepError(Fault.LOGIN_REQUIRED)
            raise StepError(Fault.CART_EMPTY if self._get_cart().empty_notice else Fault.MISSING)
        [cart_url] = tab.strip_session_ids([tab.url])
        self.path.cart_url = cart_url if len(cart_url) <= MAX_URL_LENGTH else None
        self._apply_minimum_order()
        if not self._get_checkout().is_open:
            self._verify_features(Feature.STYLES, Feature.TOTAL)

    def _apply_minimum_order(self) -> None:
        tab, quantity = self._tab, 1
        for _ in range(3):
            notice = self._get_cart().minimum_notice
            if not notice or not (field := tab.find_control("findQuantityFields")):
                return
            quantity = max(quantity * 2, compute_minimum_quantity(notice, self._product.price))
            tab.fill_control(field, str(min(quantity, _MAX_QUANTITY)))
            # On a one-page checkout, Enter would submit the order form.
            tab.press_key("Tab" if self._get_checkout().is_open else "Enter")
            tab.wait_until(lambda: not self._get_cart().minimum_notice, 3)
            tab.wait_for_page()

    def _quote_shipping(
        self, send_report: Callable[[StepReport], None] | None = None, is_checkout: bool = False
    ) -> None:
        """Ask for a quote if this page offers one. Its failure does not end the attempt."""
        if self._has_quote or (not is_checkout and self._get_checkout().is_open):
            return
        self._step = Step.SHIPPING
        try:
            if not (rate := self._request_quote(is_checkout)):
                return
            report = self._build_report(note=rate)
        except StepError as error:
            report = self._build_report(error)
        self._has_quote = True
        (send_report or self._send_report)(report)

    def _open_quote_form(self) -> bool:
        """Show the postcode field and set the region beside it. Return False if there is none."""
        tab, destination = self._tab, self._request.destination

        def find_field() -> Control | None:
            return tab.find_control("findPostcodeFields")

        if not find_field() and (toggle := tab.find_control("findShippingToggles")):
            tab.press_control(toggle)
            tab.wait_until(find_field, 1)
            tab.wait_for_duration(0.4)  # the panel slides open
        if not find_field():
            return False
        regions = {
            "country": ["BR", "Brasil", "Brazil"],
            "state": [destination.state_code, destination.state_name],
        }
        for field_name, names in regions.items():
            if tab.query_page(bool, "chooseRegion", field_name, names):
                tab.wait_for_duration(0.1)
                tab.wait_until_idle()
        if city := tab.find_control("findCityFields"):
            tab.fill_control(city, destination.state_name)
        return True

    def _request_quote(self, is_checkout: bool) -> str:
        tab, destination = self._tab, self._request.destination
        if not self._open_quote_form():
            return ""
        before = tab.get_activity()
        tab.fill_control(self._wait_for_control("findPostcodeFields"), destination.postcode)
        # Never Enter, which could submit the order form.
        if not is_checkout and (button := tab.find_control("findQuoteButtons")):
            tab.press_control(button)
        else:
            tab.press_key("Tab")
        tab.wait_until(lambda: tab.get_activity().request_count != before.request_count, 3)
        tab.wait_until_idle(700)

        def read_quote() -> _Quote | None:
            quote = tab.query_page(_Quote, "getQuote")
            return quote if quote.rate or quote.rejection else None

        if failure := self._detect_request_failure(before):
            raise failure
        quote = tab.wait_until(read_quote, 2)
        if quote and quote.rejection:
            raise StepError(Fault.REJECTED, quote.rejection)
        if not quote and not is_checkout and not self._get_checkout().needs_address:
            raise StepError(Fault.UNRESPONSIVE, tab.query_page(str, "findErrorNotice"))
        return quote.rate if quote else ""

    def _open_checkout(self) -> None:
        tab, self._step = self._tab, Step.CHECKOUT
        if not self._get_checkout().is_open:
            tab.traffic.is_checkout_blocked |= tab.query_page(bool, "hasExtensionMarkup")
        if tab.traffic.is_checkout_blocked:
            raise StepError(Fault.UNSAFE)
        minimum_notice = self._get_cart().minimum_notice
        cart_script_paths = tab.query_page(list[str], "listScriptPaths")
        try:
            self._navigate_to_checkout()
            self._reject_replaced_checkout(cart_script_paths)
            self._verify_checkout()
        except StepError as error:
            if is_checkout_url(tab.url) and error.fault not in (Fault.PAGE_ERROR, Fault.FROZEN):
                self._reject_replaced_checkout(cart_script_paths)
            minimum_notice = minimum_notice or self._get_cart().minimum_notice
            if minimum_notice and error.fault not in (Fault.PAGE_ERROR, Fault.UNSAFE):
                raise StepError(Fault.MINIMUM_ORDER, minimum_notice) from error
            raise
        report = self._build_report()
        if field := self._get_checkout().first_field:
            tab.reveal_control(field, is_optional=True)
        self._send_report(report)
        self._quote_shipping(is_checkout=True)
        if not self._has_quote and Step.SHIPPING in self._request.known_steps:
            self._report_absent_quote()

    def _report_absent_quote(self) -> None:
        """Report a fault unless the checkout shows a rate, or will after more input."""
        checkout, self._step = self._get_checkout(), Step.SHIPPING
        quote = self._tab.query_page(_Quote, "getQuote")
        if quote.rate:
            self._report_success(quote.rate)
        elif not checkout.has_next_step and not checkout.needs_address:
            fault = Fault.REJECTED if quote.rejection else Fault.MISSING
            self._send_report(self._build_report(StepError(fault, quote.rejection)))

    def _reject_replaced_checkout(self, cart_script_paths: list[str]) -> None:
        if self._tab.query_page(bool, "isCheckoutReplaced", cart_script_paths):
            self.path.has_replaced_checkout = True
            raise StepError(Fault.UNSAFE)

    def _verify_checkout(self) -> None:
        checkout = self._get_checkout()
        if checkout.has_next_step and not self._is_feature_known(Feature.NEXT_STEP):
            # It has been split into steps, so what it showed may have moved to a later one.
            self.path.features = [item for item in self.path.features if item[0] is not self._step]
            self._save_feature(Feature.NEXT_STEP)
        self._verify_features(Feature.STYLES, Feature.CONTACT_FIELDS, Feature.TOTAL)
        self._verify_no_failure_notice()
        if not checkout.payment_options and Step.PAYMENT not in self._request.known_steps:
            self._verify_features(Feature.PAYMENT_SECTION)
        if Step.PAY_BUTTON not in self._request.known_steps:
            self._verify_disabled_pay_button()
            self._verify_features(Feature.SUBMIT_BUTTON)

    def _verify_no_failure_notice(self) -> None:
        """Nothing is typed yet, so a new error message is the shop's, and rejects the order."""
        if not (notice := self._tab.query_page(str, "findFailureNotice")):
            self._save_feature(Feature.NO_FAILURE_NOTICE)
        elif self._is_feature_known(Feature.NO_FAILURE_NOTICE):
            raise StepError(Fault.REJECTED, notice)

    def _verify_disabled_pay_button(self) -> None:
        """A button that awaits contact data never passes its own step, but must be in reach."""
        self._verify_features(Feature.PAY_BUTTON)
        if (button := self._tab.find_control("findPayButtons")) and button.disabled:
            with suppress(StepError):  # it closes overlays; the feature decides
                self._tab.reveal_control(button, is_optional=True)
            self._verify_features(Feature.UNCOVERED_PAY_BUTTON)

    def _navigate_to_checkout(self) -> None:
        tab, cart_url = self._tab, self._tab.url

        def has_arrived() -> bool:
            checkout = self._get_checkout()
            return checkout.is_open or checkout.needs_login or checkout.has_guest_path

        # A drawer's button may lead to the cart page, which has a button of its own.
        for _ in range(2):
            if has_arrived():
                break
            self._accept_terms()
            if not self._press_until_reaction("findCheckoutButtons", has_arrived):
                raise StepError(Fault.UNRESPONSIVE)
            tab.wait_for_page()
            if tab.wait_until(has_arrived) or self._get_cart().empty_notice:
                break
            if not self._get_cart().is_cart_page:
                break
        self._follow_guest_path()
        if self._get_checkout().needs_login:
            self._verify_features(Feature.SUBMIT_BUTTON)
            raise StepError(Fault.LOGIN_REQUIRED)
        if not self._get_checkout().is_open:
            tab.wait_for_page()
            if self._get_cart().empty_notice:
                raise StepError(Fault.CART_EMPTY)
            notice = tab.query_page(str, "findErrorNotice")
            fault = Fault.UNRESPONSIVE if tab.url == cart_url else Fault.MISSING
            raise StepError(Fault.REJECTED if notice else fault, notice)

    def _follow_guest_path(self) -> None:
        """On a login-or-guest page, choose the guest option and press its button."""
        tab = self._tab
        for _ in range(2):
            if not self._get_checkout().has_guest_path:
                return
            tab.press_control(self._wait_for_control("findGuestControls"))
            tab.wait_until(lambda: not self._get_checkout().has_guest_path, 1)
            tab.wait_for_page()
        tab.wait_until(lambda: self._get_checkout().is_open or self._get_checkout().needs_login)

    def _inspect_payment(self) -> None:
        tab, self._step = self._tab, Step.PAYMENT
        known_methods = set(self._request.known_payment_methods)

        def has_known_methods() -> bool:
            labels = {option.label for option in self._get_checkout().payment_options}
            return bool(labels) and known_methods <= labels

        tab.wait_until(has_known_methods, 4 if known_methods else 1.5)
        checkout = self._get_checkout()
        if checkout.payment_options:
            for option in checkout.payment_options[:4]:
                tab.reveal_control(option, is_optional=True)
            report = self._build_report()
            report.payment_methods = [option.label for option in checkout.payment_options]
            self._send_report(report)
        elif checkout.payment_rejection:
            raise StepError(Fault.REJECTED, checkout.payment_rejection)
        else:
            fault = Fault.NOT_OFFERED if checkout.has_next_step else Fault.MISSING
            self._send_report(self._build_report(StepError(fault)))
        self._inspect_pay_button(checkout)

    def _inspect_pay_button(self, checkout: _Checkout) -> None:
        tab, self._step = self._tab, Step.PAY_BUTTON
        if not checkout.payment_options and Step.PAY_BUTTON not in self._request.known_steps:
            button = tab.find_control("findPayButtons")
            if not button or button.disabled or not button.visible:
                return
        button = tab.find_control("findPayButtons")
        if checkout.has_next_step and not (button and button.visible):
            raise StepError(Fault.NOT_OFFERED)
        if button and button.disabled:
            self._accept_terms()
            if tab.query_page(bool, "isFormInputNeeded"):
                raise StepError(Fault.NOT_OFFERED)
        # If the page has replaced the button meanwhile, look for its replacement.
        for _ in range(3):
            button = self._wait_for_control("findPayButtons")
            if not tab.reveal_control(button, is_optional=True).fault:
                break
        self._report_success()


def compute_minimum_quantity(notice: str, price_text: str) -> int:
    """Return the quantity that meets the minimum in `notice`, which is an amount or a count."""
    amounts, prices = _parse_amounts(notice), _parse_amounts(price_text)
    if not amounts:
        return int(match[0]) if (match := re.search(r"\d{1,3}", notice)) else 1
    return math.ceil(max(amounts) / prices[0]) if prices and prices[0] else 1


def _parse_amounts(text: str) -> list[float]:
    matches = re.findall(r"[$€£]\s?(\d{1,3}(?:[.,]\d{3})+|\d+)(?:[.,](\d\d))?", text)
    return [float(f"{re.sub(r'\D', '', units)}.{cents or 0}") for units, cents in matches]
