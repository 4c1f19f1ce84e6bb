"""URL parameters of the support routes, for the route-wide tests."""

from app.alerts.services.channels import send_test_message
from tests.admin.helpers import create_order_dead_letter
from tests.alerts.helpers import get_owner_email_channel


def create_route_rows(merchant):
    return {
        "delivery_id": send_test_message(get_owner_email_channel()).id,
        "inbox_entry_id": create_order_dead_letter().id,
        "dead_letters.list_dead_letters:kind": "orders",
        "dead_letters.replay_dead_letters:kind": "orders",
    }
