"""Oversell risks, days of cover and monitor proposals."""

from datetime import timedelta

from app.connections.models import Connection
from app.core import clock
from app.core.db import db
from app.insights import stock
from app.insights.models import InsightTopic
from app.monitoring.services import select_monitors
from app.stock.models import SourceKind
from tests.insights.helpers import (
    list_incidents,
    list_subjects,
    record_sale,
    run_evaluations_for,
    run_stock_evaluation,
)
from tests.support.stock import build_stock_level, make_source, save_stock


def list_oversold_skus(merchant):
    return [row["sku"] for row in merchant.api.get("/api/v1/stock/oversells").json["data"]]


def test_it_ranks_oversells_by_sales_and_ends_when_channels_agree(
    merchant, alert_timeline, mailbox
):
    shopee, storefront = make_source(merchant, "Shopee"), make_source(merchant, "Shop")
    record_sale("b", 3)
    save_stock(shopee, {"A": 0, "B": 0, "BOTH": 0, "PAUSED": 0, "UNCOUNTED": None})
    others = [
        build_stock_level("BOTH", 0),
        build_stock_level("PAUSED", 9, on_sale=False),
        build_stock_level("UNCOUNTED", 9),
    ]
    save_stock(storefront, [build_stock_level("A", 9), build_stock_level("B", None), *others])
    run_evaluations_for(alert_timeline, InsightTopic.STOCK, seconds=30)

    assert list_oversold_skus(merchant) == ["B", "A"]
    (incident,) = list_incidents("oversell")
    assert incident.cause["en"].startswith(
        "Product B (B): sold out at Shopee, still on sale at Shop;"
    )
    page_text = merchant.client.get("/today").page_text
    assert "Product B: sold out at Shopee, still on sale at Shop" in page_text
    assert page_text.count(incident.title["en"]) == 1 and "See the listing to pause" in page_text
    assert "May oversell" in merchant.add_member("packer").client.get("/today").page_text

    save_stock(
        storefront,
        [
            build_stock_level("A", 9, on_sale=False),
            build_stock_level("B", 9, on_sale=False),
            *others,
        ],
    )
    run_stock_evaluation(alert_timeline)
    assert list_subjects(mailbox)[-1].startswith("Resolved. merchant account: 2 products")


def test_oversells_exclude_feed_listings_and_stale_sources(merchant, alert_timeline, mailbox):
    feed, storefront = make_source(merchant, "ERP", SourceKind.FEED), make_source(merchant)
    save_stock(feed, {"A": 9, "B": 0})
    save_stock(storefront, {"A": 0, "B": 9})
    run_stock_evaluation(alert_timeline)
    assert list_oversold_skus(merchant) == ["B"]

    run_evaluations_for(alert_timeline, InsightTopic.STOCK, hours=6)
    assert list_oversold_skus(merchant) == []
    assert not list_incidents("oversell")
    assert len(mailbox.messages) == 1


def test_it_warns_before_a_best_seller_runs_out_and_does_not_flap(merchant, alert_timeline):
    storefront, shopee = make_source(merchant), make_source(merchant, "Shopee")
    record_sale("HIT", 56)
    record_sale("RARE", 1)

    def is_warned_at(quantity):
        for source in (storefront, shopee):
            save_stock(source, {"HIT": quantity, "RARE": 1})
        run_stock_evaluation(alert_timeline)
        return bool(list_incidents("running_out"))

    assert [is_warned_at(n) for n in (15, 14, 16, 40)] == [False, True, True, False]
    assert (
        "Product HIT (HIT): about 7 days"
        in list_incidents("running_out", "resolved")[0].cause["en"]
    )
    cover = merchant.api.get("/api/v1/stock/cover").json["data"]
    assert [(row["sku"], row["days"]) for row in cover] == [("HIT", 20), ("RARE", 28)]
    assert "about 20 days" in merchant.client.get("/stock/risks").page_text


def test_it_waits_for_a_new_connections_history(merchant, alert_timeline):
    connection = Connection(
        account_id=merchant.account.id,
        marketplace="shopee",
        seller_id="1",
        credentials={},
        backfill_percent=40,
    )
    db.session.add(connection)
    record_sale("HIT", 56)
    save_stock(make_source(merchant), {"HIT": 8})
    run_stock_evaluation(alert_timeline)
    assert not list_incidents("running_out")

    connection.backfill_percent = None
    run_stock_evaluation(alert_timeline)
    assert list_incidents("running_out")


def test_selling_out_is_no_recovery(merchant, alert_timeline, mailbox):
    storefront = make_source(merchant)
    record_sale("HIT", 56)
    for quantity in (8, 0):
        save_stock(storefront, {"HIT": quantity})
        run_stock_evaluation(alert_timeline)
    assert list_incidents("running_out", "resolved")
    assert not [subject for subject in list_subjects(mailbox) if "Resolved" in subject]


def test_accepting_proposals_monitors_the_best_sellers(merchant, alert_timeline):
    skus = [f"P{n}" for n in range(7)]
    pages = [build_stock_level(sku, 900, url=f"https://merchant.example/{sku}") for sku in skus]
    save_stock(make_source(merchant), pages)
    for n, sku in enumerate(skus):
        record_sale(sku, 1, cents=1000 + n)
    run_stock_evaluation(alert_timeline)
    first, *others = merchant.api.get("/api/v1/proposals").json["data"]
    assert first["name"] == "Product P6"

    merchant.api.post("/api/v1/proposals/decline", json={"keys": [first["key"]]})
    keys = merchant.client.get("/today").page.css("#proposals [name=keys]")[-1].attrs["value"]
    for _ in range(2):
        merchant.client.post("/today/proposals/accept", data={"keys": keys})

    monitors = db.session.scalars(select_monitors().filter_by(kind="product"))
    assert [monitor.url for monitor in monitors] == [proposal["url"] for proposal in others]
    assert len(others) == 4
    assert not merchant.client.get("/today").page.css("#proposals")


def test_it_proposes_a_stock_monitor_for_a_known_platform(merchant, alert_timeline):
    merchant.store.platform = "woocommerce"
    record_sale("A", 5)
    run_stock_evaluation(alert_timeline)
    (proposal,) = merchant.api.get("/api/v1/proposals").json["data"]
    merchant.api.post("/api/v1/proposals/accept", json={"keys": [proposal["key"]]})
    assert [monitor.kind for monitor in db.session.scalars(select_monitors())] == ["stock"]
    assert merchant.api.get("/api/v1/proposals").json["total"] == 0


def test_today_counts_best_sellers_as_their_incident_does(merchant, alert_timeline):
    best_sellers = [f"HIT{n}" for n in range(5)]
    for sku in (*best_sellers, "GONE"):
        record_sale(sku, 8)
    save_stock(make_source(merchant), dict.fromkeys(best_sellers, 1) | {"GONE": 0})
    run_stock_evaluation(alert_timeline)
    (incident,) = list_incidents("running_out")
    assert merchant.client.get("/today").page_text.count(incident.title["en"]) == 1
    card = merchant.add_member("packer").client.get("/today").page_text.partition("Running out")[2]
    assert incident.title["en"] == "5 best sellers are about to run out"
    assert incident.title["en"] in card
    assert "And 2 more. 1 other product is nearly or already sold out." in card


def test_page_reads_cached_velocities_of_a_large_catalog_for_one_day(
    merchant, alert_timeline, monkeypatch
):
    monkeypatch.setattr(stock, "_MIN_CACHED_VELOCITIES", 1)
    save_stock(make_source(merchant), {"HIT": 400})
    record_sale("HIT", 56)
    live_text = merchant.client.get("/stock/risks").page_text
    run_stock_evaluation(alert_timeline)
    monkeypatch.setattr(stock, "query_sales_velocities", lambda now: [])
    assert "Product HIT" in live_text
    assert merchant.client.get("/stock/risks").page_text == live_text
    assert stock.get_sales_velocities(clock.now() + timedelta(days=1)) == []
