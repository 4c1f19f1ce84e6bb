"""A synthetic adapter that authorizes one seller, who has no orders. It makes no requests."""

from app.platforms.base import Adapter, OrderPage, Seller, WebhookEvent


class ApiOnlyAdapter(Adapter):
    def build_authorization_url(self, authorization):
        return f"{authorization.return_url}?state={authorization.state}"

    def exchange_grant(self, authorization, request):
        return [Seller("1", {})]

    def parse_webhook(self, request, seller):
        return WebhookEvent()

    def list_orders(self, seller, window, cursor):
        return OrderPage([])

    def fetch_orders(self, seller, keys):
        return []

    def parse_order(self, payload):
        return None
