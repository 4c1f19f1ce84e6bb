"""Scenario with a monitored WooCommerce storefront and buttons that inject faults."""

from collections.abc import Callable

from flask_babel import gettext as _
from flask_babel import lazy_gettext as _l

from app.accounts.permissions import get_current_account
from app.accounts.stores import create_store
from app.browser.availability import find_missing_requirement
from app.core.i18n import TranslatableText, override_locale
from app.demo.base import Button, Scenario, SimulatorRegistry
from app.demo.simulators.storefronts.base import StorefrontProduct, build_default_products
from app.demo.simulators.storefronts.woocommerce import WooCommerceStorefrontSimulator
from app.monitoring.services import create_monitor

MONITORED_PRODUCT_SLUGS = ("cafe-especial", "camiseta-algodao")
INTERVAL_SECONDS = 10

_FAULT_LABELS = {
    "dead_buy_button": _l("Break the Buy button's script"),
    "invisible_overlay": _l("Cover products with an invisible pop-up"),
    "hidden_on_phones": _l("Hide the Buy button on phones"),
    "no_rate": _l("Stop delivering to São Paulo"),
    "no_zone": _l("Delete the shipping zones"),
    "plugin_off": _l("Deactivate WooCommerce"),
    "plain_permalinks": _l("Change the format of links"),
    "php_fatal": _l("Install a faulty plugin"),
    "database_down": _l("Stop the database"),
    "maintenance": _l("Get stuck in maintenance"),
    "origin_dead": _l("Kill the server behind the CDN"),
    "down": _l("Take the whole shop down"),
    "challenge": _l("Block robots"),
}


class FaultControls:
    def __init__(self, shop: WooCommerceStorefrontSimulator) -> None:
        self.shop = shop
        self.payments = list(shop.payments)
        self.applied_faults: list[TranslatableText] = []

    @property
    def coffee(self) -> StorefrontProduct:
        return self.shop.catalog[0]

    def build_buttons(self) -> list[Button]:
        shop = self.shop
        return [
            Button(_l("Mend everything"), self.clear_faults),
            self._build_button(_l("Switch payments off"), lambda: shop.payments.clear()),
            self._build_button(_l("Remove Pix"), self._remove_pix),
            self._build_button(_l("Sell out the coffee"), lambda: self.coffee.set_stock(0)),
            self._build_button(
                _l("Delete the coffee"), lambda: setattr(self.coffee, "trashed", True)
            ),
            self._build_button(_l("Mistype the coffee's price"), self._set_wrong_price),
            *(self._build_fault_button(fault) for fault in _FAULT_LABELS),
        ]

    def clear_faults(self) -> None:
        self.shop.faults.clear()
        self.shop.payments = list(self.payments)
        self.shop.catalog[0] = build_default_products()[0]
        self.applied_faults.clear()

    def get_status(self) -> str:
        if not self.applied_faults:
            return _("The shop is working.")
        return _("What you have done: %(things)s.", things="; ".join(map(str, self.applied_faults)))

    def _build_button(self, label: TranslatableText, change: Callable[[], object]) -> Button:
        def apply_fault() -> None:
            change()
            if label not in self.applied_faults:
                self.applied_faults.append(label)

        return Button(label, apply_fault)

    def _build_fault_button(self, fault: str) -> Button:
        return self._build_button(_FAULT_LABELS[fault], lambda: self.shop.faults.add(fault))

    def _remove_pix(self) -> None:
        self.shop.payments = [method for method in self.shop.payments if method != "pix"]

    def _set_wrong_price(self) -> None:
        self.coffee.price_cents = 399


def build_scenario(simulators: SimulatorRegistry) -> Scenario:
    shop = WooCommerceStorefrontSimulator()
    url = simulators.register_app("shop", shop.app)
    controls = FaultControls(shop)
    return Scenario(
        title=_l("Empório Sabiá, an invented shop"),
        description=_l("It is checked every 10 seconds, so an alert follows within half a minute."),
        links={_l("Open the shop"): url},
        buttons=controls.build_buttons(),
        get_status=controls.get_status,
        seed=lambda: create_monitors(shop, url),
    )


def create_monitors(shop: WooCommerceStorefrontSimulator, url: str) -> None:
    store = create_store("Empório Sabiá (loja inventada)", url)
    store.platform, store.postcode = "woocommerce", "01310100"
    with override_locale(get_current_account().language):
        monitors = [("page", url, _("Home page")), ("checkout", url, _("Checkout"))]
        monitors += [
            ("product", f"{url}/produto/{slug}/", shop.get_product(slug).name)
            for slug in MONITORED_PRODUCT_SLUGS
        ]
        for kind, monitor_url, name in monitors:
            create_monitor(store, kind, monitor_url, name, interval_seconds=INTERVAL_SECONDS)
        if not find_missing_requirement():
            # The checkout monitor triggers it when the shop's scripts change.
            create_monitor(store, "browser", url, _("Shopping on a phone"), failures_to_open=1)
