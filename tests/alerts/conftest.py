import pytest

from app.alerts.models import ChannelUsage
from app.alerts.services.channels import update_channel
from tests.alerts.helpers import PHONE_NUMBER, create_verified_channel, get_owner_email_channel


@pytest.fixture
def sms_channel(alert_timeline, twilio, mailbox):
    """The owner's main channel, with email as the backup."""
    update_channel(get_owner_email_channel(), ChannelUsage.BACKUP)
    return create_verified_channel("sms", PHONE_NUMBER)
