"""Runs the demo: its account, the process that serves the simulators, and the controls page."""

import logging
import multiprocessing
import threading
import time
from collections.abc import Callable, Mapping

import structlog
from flask import Flask, abort, redirect, render_template, request
from flask.typing import ResponseReturnValue
from sqlalchemy import select
from werkzeug.serving import make_server

from app.accounts.models import Membership, User
from app.accounts.services import create_account, create_user
from app.core import formats, i18n, paths, ui
from app.core.db import db
from app.core.settings import get_settings
from app.core.tenancy import account_scope, all_accounts
from app.demo.base import HOST, Scenario, SimulatorRegistry, derive_password
from app.demo.scenarios import (
    alerts,
    amazon_and_tiktokshop,
    bling,
    imports,
    marketplaces,
    sales_anomalies,
    shop,
    shop_orders,
    staff,
    stock,
    today,
)

EMAIL = "demo@example.com"
_TICK_INTERVAL_SECONDS = 10
# In the order of building, seeding and display; a scenario may depend on earlier ones. Each key
# names a `KEY.seeded` marker in existing data directories, so changing it would seed again.
SCENARIO_BUILDERS: dict[str, Callable[[SimulatorRegistry], Scenario]] = {
    "shop": shop.build_scenario,
    "alerts": alerts.build_scenario,
    "markets": marketplaces.build_scenario,
    "amazon_and_tiktokshop": amazon_and_tiktokshop.build_scenario,
    "bling": bling.build_scenario,
    "shop_orders": shop_orders.build_scenario,
    "stock": stock.build_scenario,
    "silence": sales_anomalies.build_scenario,
    "today": today.build_scenario,
    "imports": imports.build_scenario,
    "staff": staff.build_scenario,
}

log = structlog.get_logger()


class DemoRunner:
    def __init__(self) -> None:
        self.started = multiprocessing.get_context("fork").Event()
        self._simulators = SimulatorRegistry()
        self._account_id = 0
        self._scenarios = {key: build(self._simulators) for key, build in SCENARIO_BUILDERS.items()}

    def build_environment(self) -> dict[str, str]:
        networks = [f"{HOST}/32", *map(str, get_settings().allowed_networks)]
        variables = {"LOJAVIVA_ALLOWED_NETWORKS": ",".join(networks)}
        for scenario in self._scenarios.values():
            variables |= scenario.environment
        return variables

    def prepare_demo(self, app: Flask) -> str:
        """Create the demo account if missing; return its login and the controls URL as text."""
        with app.app_context():
            self._account_id = _get_or_create_demo_account_id()
        controls = create_controls_app(self._scenarios, lambda step: self._run_step(app, step))
        controls_url = self._simulators.register_app("controls", controls)
        return (
            f"Demo login: {EMAIL}\nDemo password: {derive_password()}\n"
            f"Demo controls, to break and mend things: {controls_url}"
        )

    def run(self, app: Flask) -> None:
        """Serve the simulators, seed and resume the scenarios, then call their `tick` forever."""
        logging.getLogger("werkzeug").setLevel(logging.WARNING)
        for name, simulator in self._simulators.apps.items():
            descriptor = self._simulators.sockets[name].fileno()
            server = make_server(HOST, 0, simulator, threaded=True, fd=descriptor)
            threading.Thread(target=server.serve_forever, args=(60,), daemon=True).start()
        self.start_scenarios(app)
        self.started.set()
        while True:
            time.sleep(_TICK_INTERVAL_SECONDS)
            for key, scenario in self._scenarios.items():
                self._try_step(app, key, scenario.tick)

    def start_scenarios(self, app: Flask) -> None:
        """Seed each scenario that has no marker in the data directory, then resume it."""
        for key, scenario in self._scenarios.items():
            marker = get_settings().data_dir / f"{key}.seeded"
            if not marker.exists() and self._try_step(app, key, scenario.seed):
                marker.touch()
            self._try_step(app, key, scenario.resume)

    def _run_step[T](self, app: Flask, step: Callable[[], T]) -> T:
        with app.app_context(), account_scope(self._account_id):
            result = step()
            db.session.commit()
        return result

    def _try_step(self, app: Flask, key: str, step: Callable[[], object]) -> bool:
        """Run `step` and return whether it succeeded. A failure is logged, not raised."""
        try:
            self._run_step(app, step)
        except Exception:
            log.exception("scenario_failed", scenario=key)
            return False
        return True


def _get_or_create_demo_account_id() -> int:
    with all_accounts():
        account_id = db.session.scalar(
            select(Membership.account_id).join(User).where(User.email == EMAIL)
        )
    if account_id:
        return account_id
    owner = create_user("Demo", EMAIL, derive_password(), verified=True)
    account = create_account("Demo (dados inventados)", owner, "unlimited")
    db.session.commit()
    return account.id


def create_controls_app(
    scenarios: Mapping[str, Scenario], run_step: Callable[[Callable[[], object]], object]
) -> Flask:
    """Return the app of the controls page, which passes each scenario callback to `run_step`."""
    app = Flask(
        __name__, template_folder=paths.TEMPLATES_DIRECTORY, static_folder=paths.STATIC_DIRECTORY
    )
    app.config["TRUSTED_HOSTS"] = [HOST, "localhost"]
    for extension in (i18n, formats, ui):
        extension.init_app(app)

    @app.get("/")
    def show_controls() -> str:
        statuses = {name: run_step(scenario.get_status) for name, scenario in scenarios.items()}
        return render_template(
            "demo/controls.html",
            scenarios=scenarios,
            statuses=statuses,
            base_url=get_settings().base_url,
        )

    @app.post("/<name>/<int:index>")
    def press_button(name: str, index: int) -> ResponseReturnValue:
        if request.origin not in (None, request.host_url.rstrip("/")):
            abort(403)
        if name not in scenarios or index >= len(scenarios[name].buttons):
            abort(404)
        run_step(scenarios[name].buttons[index].action)
        return redirect(f"/#{name}", 303)

    return app
