from datetime import time

from app.alerts.services.maintenance import add_weekly_window
from tests.alerts.helpers import get_owner_email_channel, get_owner_recipient


def create_route_rows(merchant):
    return {
        "channel_id": get_owner_email_channel().id,
        "recipient_id": get_owner_recipient().id,
        "maintenance_window_id": add_weekly_window([6], time(2), time(3)).id,
        "alert_callbacks.receive_receipts:kind": "sms",
        "alert_callbacks.verify_receipt_url:kind": "whatsapp",
        "alert_callbacks.receive_start_command:kind": "telegram",
    }
