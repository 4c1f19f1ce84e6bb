"""Every channel kind, in the order of the "Add a channel" page."""

from app.alerts.channels import discord, email, ntfy, push, slack, sms, telegram, webhook, whatsapp
from app.alerts.channels.base import Audience

CHANNEL_KINDS = {
    kind.name: kind
    for kind in (
        push.KIND,
        whatsapp.KIND,
        email.KIND,
        sms.KIND,
        telegram.KIND,
        ntfy.KIND,
        slack.KIND,
        discord.KIND,
        webhook.KIND,
    )
}

# Each owner and manager gets a channel of this kind for their login address.
MEMBER_CHANNEL_KIND = email.KIND
# The kind that subscribes the browser in use.
DEVICE_CHANNEL_KIND = push.KIND
# For SQL conditions, and for deliveries whose `channel_kind` may be empty.
PROGRAM_KIND_NAMES = [
    kind.name for kind in CHANNEL_KINDS.values() if kind.audience is Audience.PROGRAM
]
