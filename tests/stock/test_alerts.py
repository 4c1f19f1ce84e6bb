"""Stock incidents, their alerts, and rule edits."""

from sqlalchemy import text

from app.core.db import db
from app.stock import services
from tests.insights.helpers import list_subjects
from tests.stock.conftest import get_items_by_sku, get_states_by_sku, list_incidents
from tests.support.stock import build_stock_level, make_source, save_stock

FULL_STOCK = {f"S{number:02d}": 20 for number in range(60)}


def test_it_sends_one_alert_per_fetch_with_changes(source, alert_timeline, mailbox):
    save_stock(source, FULL_STOCK | {"OLD": 0})
    fifty_sold_out = FULL_STOCK | dict.fromkeys(list(FULL_STOCK)[:50], 0) | {"OLD": 0}
    for stock in (
        fifty_sold_out,
        fifty_sold_out,
        fifty_sold_out | {"S59": 0},
        fifty_sold_out | {"S59": 0},
        FULL_STOCK | {"OLD": 0},
    ):
        save_stock(source, stock)
        alert_timeline.advance_time(minutes=15)
    assert list_subjects(mailbox) == [
        "merchant shop: 50 products out of stock",
        "merchant shop: 51 products out of stock",
        "Resolved. merchant shop: 51 products out of stock",
    ]
    [incident] = list_incidents()
    assert incident.cause["en"].startswith("Out of stock: Product S59 (S59); Product S00")
    assert incident.cause["en"].endswith("and 46 more.")


def test_it_notifies_every_transition_from_low_to_restocked(source, alert_timeline, mailbox):
    for a, b in ((9, 9), (3, 9), (2, 9), (0, 9), (0, 0), (9, 0), (9, 9)):
        save_stock(source, {"A": a, "B": b})
        alert_timeline.advance_time(minutes=15)
    assert [subject.replace("merchant shop: ", "") for subject in list_subjects(mailbox)] == [
        "Product A is running low",
        "Product A is out of stock",
        "2 products out of stock",
        "Product B is out of stock",
        "Resolved. Product B is out of stock",
    ]
    assert list_incidents()[0].cause["en"].startswith("Restocked: Product A (A).")


def test_it_applies_a_threshold_to_the_sku_everywhere_now_and_later(merchant, source):
    save_stock(source, {"CAFÉ-1": 30, "B": 30})
    services.set_rule_for_sku(" cafe-1 ", 20, True)
    later = make_source(merchant, "Other")
    save_stock(later, {"Café-1": 25})
    save_stock(later, {"Café-1": 20})
    save_stock(source, {"CAFÉ-1": 19, "B": 19})
    assert get_states_by_sku() == {"CAFÉ-1": "low", "Café-1": "low", "B": "normal"}
    assert len(list_incidents()) == 2


def test_it_sends_no_message_for_a_change_of_rule(source, alert_timeline, mailbox):
    save_stock(source, {"A": 8, "B": 9})
    save_stock(source, {"A": 8, "B": 0})
    alert_timeline.advance_time(minutes=1)
    services.set_default_threshold(10)
    services.set_rule_for_item(get_items_by_sku()["B"], None, watched=False)
    save_stock(source, {"A": 8, "B": 9})
    save_stock(source, {"A": 8, "B": 0})
    alert_timeline.advance_time(minutes=15)
    assert get_states_by_sku() == {"A": "low", "B": "out"}
    assert len(mailbox.messages) == 1
    assert list_incidents()[0].resolved_at


def test_it_writes_only_what_changed(source):
    def get_row_versions():
        return dict(db.session.execute(text("SELECT sku, xmin::text FROM stock_items")).all())

    save_stock(source, FULL_STOCK)
    before = get_row_versions()
    save_stock(source, FULL_STOCK | {"S07": 19})
    assert [sku for sku, version in get_row_versions().items() if version != before[sku]] == ["S07"]


def test_it_sanitizes_malformed_item_fields(source):
    malformed_level = build_stock_level(
        "A\x00", 10**30, key="k" * 9000, title='TV 50" %(x)s\n📺', url="javascript:x"
    )
    save_stock(
        source, [malformed_level, malformed_level, build_stock_level(None, 1, key="1", title="")]
    )
    assert (get_items_by_sku()["A"].title, get_items_by_sku()["A"].url) == ('TV 50" %(x)s 📺', None)
    assert get_items_by_sku()[None].title == "1"


def test_it_derives_the_frozen_threshold_from_change_history(source, alert_timeline):
    save_stock(source, {"A": 100})
    alert_timeline.traveller.shift(86400 * 30)
    save_stock(source, {"A": 100})
    assert not source.frozen  # no baseline of changes yet
    source.changed_at = source.read_at
    for sold in range(1, 11):
        alert_timeline.traveller.shift(3600)
        save_stock(source, {"A": 100 - sold})
    for days, quantity, frozen in ((2.5, 90, False), (1, 90, True), (0.1, 89, False)):
        alert_timeline.traveller.shift(86400 * days)
        save_stock(source, {"A": quantity})
        assert (source.frozen, source.fresh) == (frozen, not frozen)
    [incident] = list_incidents()
    assert "has stopped changing" in incident.title["en"]
    assert incident.resolved_at
