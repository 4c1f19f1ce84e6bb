"""Default names, presets and store components of monitors."""

import pytest

from app.core.db import db
from app.monitoring.services import update_monitor
from tests.support.monitors import make_monitor


@pytest.mark.parametrize(("name", "expected"), [(None, "shop.example/new"), ("Sale", "Sale")])
def test_only_a_default_name_follows_the_url(merchant, name, expected):
    monitor = make_monitor(merchant, "https://shop.example/old", name=name)
    update_monitor(monitor, url="https://shop.example/new", name=monitor.name)
    assert monitor.name == expected


def test_it_applies_a_preset_and_an_edited_field(merchant):
    monitor = make_monitor(merchant, timeout_ms=9000)
    form = {"url": monitor.url, "preset": "calm", "interval_seconds": 60, "failures_to_open": 3}
    merchant.client.post(f"/monitors/{monitor.id}/edit", data=form | {"slow_ms": 2500})
    db.session.expire_all()
    assert (monitor.interval_seconds, monitor.failures_to_open, monitor.slow_ms) == (300, 5, 2500)


@pytest.mark.parametrize(
    ("path", "kind", "expected"),
    [
        ("/loja", "page", "website"),
        ("/", "page", "website"),
        ("/about", "page", None),
        ("/", "product", None),
        ("/", "checkout", "checkout"),
    ],
)
def test_it_derives_the_store_component(merchant, path, kind, expected):
    merchant.store.url = "https://shop.example/loja/"
    assert make_monitor(merchant, f"https://shop.example{path}", kind).component == expected
