"""Platform responses with no body."""

from app.connections.adapter_calls import call_adapter
from tests.support.marketplaces import connect_marketplace


def test_it_takes_a_shipment_with_no_orders_yet_as_empty(merchant, mercadolivre):
    connection = connect_marketplace(merchant, mercadolivre)
    mercadolivre.failures.append(204)
    references = call_adapter(
        connection.id, lambda adapter, seller: adapter.fetch_orders(seller, ["shipment:1"])
    )
    assert (references, list(mercadolivre.failures)) == ([], [])
