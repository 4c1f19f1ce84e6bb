"""Scenario that monitors the demo store's stock and a simulated ERP's JSON feed."""

from datetime import timedelta

from flask_babel import gettext as _
from flask_babel import lazy_gettext as _l

from app.accounts.permissions import get_current_account
from app.accounts.stores import select_stores
from app.core import clock
from app.core.db import db
from app.core.i18n import override_locale
from app.demo.base import Button, Scenario, SimulatorRegistry
from app.demo.simulators.erp import AUTHORIZATION_HEADER, ErpSimulator
from app.monitoring.services import create_monitor

INTERVAL_SECONDS = 10
FEED_MAPPING = {
    "headers": {"Authorization": AUTHORIZATION_HEADER},
    "items_path": "dados.produtos",
    "sku_path": "codigo",
    "quantity_path": "estoque.saldo",
    "title_path": "nome",
    "updated_at_path": "atualizado",
    "next_page_path": "proxima",
}
_PRODUCT_NAMES = (
    "Pano de Prato",
    "Jogo Americano",
    "Toalha de Mesa",
    "Avental",
    "Guardanapo",
    "Cesto",
)
_COLOURS = ("Açafrão", "Azul", "Café", "Cru", "Goiaba", "Limão", "Musgo", "Pêssego", "Rosa", "Uva")
NAMES = {
    f"DEP-{row}{column:02d}": f"{product} {colour}"
    for row, product in enumerate(_PRODUCT_NAMES, 1)
    for column, colour in enumerate(_COLOURS, 1)
}


def build_scenario(simulators: SimulatorRegistry) -> Scenario:
    erp, skus = ErpSimulator(names=NAMES), list(NAMES)

    def reset_feed() -> None:
        erp.stock = {sku: 12 + 7 * number % 40 for number, sku in enumerate(skus)}
        erp.failing_pages, erp.frozen_at = set(), None

    def freeze_feed() -> None:
        erp.frozen_at = clock.now() - timedelta(days=2)

    reset_feed()
    url = simulators.register_app("erp", erp.app)
    return Scenario(
        title=_l("An invented warehouse"),
        description=_l("Its stock, and the shop's, are read every 10 seconds."),
        environment={"LOJAVIVA_STOCK_SYNC_MINUTES": "0.5"},
        buttons=[
            Button(_l("Mend everything"), reset_feed),
            Button(_l("Leave 2 of one product"), lambda: erp.stock.update({skus[-1]: 2})),
            Button(
                _l("Sell out 50 products"), lambda: erp.stock.update(dict.fromkeys(skus[:50], 0))
            ),
            Button(_l("Sell out one more"), lambda: erp.stock.update({skus[-2]: 0})),
            Button(_l("Delete a product"), lambda: erp.stock.pop(skus[-3], None)),
            Button(_l("Stop updating the stock"), freeze_feed),
            Button(_l("Take the system down"), lambda: erp.failing_pages.add(1)),
        ],
        seed=lambda: _create_monitors(simulators.get_url("shop"), f"{url}/estoque"),
    )


def _create_monitors(shop_url: str, feed_url: str) -> None:
    store = db.session.scalars(select_stores().filter_by(url=shop_url)).first()
    assert store
    timing = {"interval_seconds": INTERVAL_SECONDS, "stale_after_minutes": 1}
    with override_locale(get_current_account().language):
        create_monitor(store, "stock", shop_url, _("Shop's stock"), **timing)
        create_monitor(
            store, "stock_feed", feed_url, _("Warehouse (invented)"), **timing, **FEED_MAPPING
        )
