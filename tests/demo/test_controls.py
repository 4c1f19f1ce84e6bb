"""Tests of the demo's controls page and port registry."""

import pytest

from app.demo.base import Button, Scenario, SimulatorRegistry
from app.demo.runner import create_controls_app


@pytest.fixture
def button_clicks():
    return []


@pytest.fixture
def controls(button_clicks):
    scenario = Scenario(
        title="Shop",
        buttons=[Button("Break it", lambda: button_clicks.append("broken"))],
        get_status=lambda: f"Broken {len(button_clicks)} times",
        links={"Open the shop": "http://127.0.0.1:1"},
    )
    return create_controls_app({"shop": scenario}, lambda step: step()).test_client()


def test_it_presses_a_button_and_shows_the_result(controls):
    assert 'formaction="/shop/0"' in controls.get("/").text
    assert "Broken 1 times" in controls.post("/shop/0", follow_redirects=True).text
    assert controls.post("/shop/1").status_code == 404


def test_it_rejects_a_cross_origin_post(controls, button_clicks):
    assert controls.post("/shop/0", headers={"Origin": "https://other.example"}).status_code == 403
    assert button_clicks == []


def test_it_keeps_each_simulators_port_across_restarts(configure, tmp_path):
    configure(LOJAVIVA_DATA_DIR=tmp_path)

    def allocate_urls(*names):
        simulators = SimulatorRegistry()
        urls = {name: simulators.get_url(name) for name in names}
        for listener in simulators.sockets.values():
            listener.close()
        return urls

    assert allocate_urls("shop", "bank") == allocate_urls("bank", "shop")
