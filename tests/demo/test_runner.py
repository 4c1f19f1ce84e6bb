"""Tests of the demo's seeding."""

from sqlalchemy import select

from app.accounts.models import Store
from app.connections.models import Connection
from app.core.db import count_rows
from app.core.tenancy import all_accounts
from app.demo.runner import SCENARIO_BUILDERS, DemoRunner

RELEASED_MARKERS = {
    f"{key}.seeded"
    for key in (
        "alerts",
        "imports",
        "markets",
        "shop",
        "shop_orders",
        "silence",
        "staff",
        "stock",
        "today",
    )
}


def count_stores_and_connections():
    with all_accounts():
        return count_rows(select(Store)), count_rows(select(Connection))


def test_it_seeds_only_the_scenarios_without_a_released_marker(app, configure, tmp_path):
    configure(LOJAVIVA_DATA_DIR=tmp_path, LOJAVIVA_ALLOWED_NETWORKS="127.0.0.1/32")
    markers = {f"{key}.seeded" for key in SCENARIO_BUILDERS}
    assert markers >= RELEASED_MARKERS
    for marker in markers:
        (tmp_path / marker).touch()
    runner = DemoRunner()
    configure(**runner.build_environment())
    runner.prepare_demo(app)

    runner.start_scenarios(app)
    assert count_stores_and_connections() == (0, 0)
    assert {path.name for path in tmp_path.glob("*.seeded")} == markers

    (tmp_path / "shop.seeded").unlink()
    for _ in range(2):
        runner.start_scenarios(app)
        assert count_stores_and_connections() == (1, 0)
    for listener in runner._simulators.sockets.values():
        listener.close()
