"""Helpers that connect a simulated store through the pages."""

from urllib.parse import urlsplit

from app.connections.services import select_connections
from app.core.db import db
from app.demo.simulators.marketplaces.base import Line


def list_connections():
    return db.session.scalars(select_connections()).all()


def get_path_and_query(url):
    return "{0.path}?{0.query}".format(urlsplit(url))


def submit_connect_form(merchant, simulator):
    data = {"store_id": merchant.store.id}
    return merchant.client.post(f"/connections/{simulator.slug}/connect", data=data).location


def get_authorization_url(merchant, simulator):
    url = submit_connect_form(merchant, simulator)
    if simulator.slug == "shopify":
        store_url, merchant.store.url = merchant.store.url, simulator.url  # it serves /meta.json
        db.session.commit()
        url = merchant.client.post(url).location
        merchant.store.url = store_url
        db.session.commit()
    return url


def connect_store(merchant, simulator):
    if simulator.slug == "woocommerce":
        key, secret = simulator.create_key()
        merchant.client.post(
            submit_connect_form(merchant, simulator), data={"key": key, "secret": secret}
        )
        page = merchant.client.get(f"/connections/{list_connections()[0].id}/webhooks").page
        simulator.webhook_url, simulator.webhook_secret = (
            code.text() for code in page.css(".copy code")
        )
    else:
        merchant.client.get(
            get_path_and_query(
                simulator.submit_authorization(get_authorization_url(merchant, simulator))
            )
        )
    [connection] = (c for c in list_connections() if c.marketplace == simulator.slug)
    return connection


def get_order_number(simulator, sale):
    number = simulator.get_order_number(sale)
    return {"woocommerce": sale.id, "nuvemshop": str(number), "shopify": f"#{number}"}[
        simulator.slug
    ]


def create_sale(simulator, **details):
    return simulator.create_sale(Line(simulator.products[0], 2), **details)
