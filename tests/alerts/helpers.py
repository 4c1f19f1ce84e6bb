"""Factories and mailbox readers for the alert tests."""

import re

from sqlalchemy import select

from app.alerts.channels.registry import CHANNEL_KINDS
from app.alerts.models import Channel, ChannelUsage, Recipient
from app.alerts.services import recipients
from app.alerts.services.channels import insert_channel, mark_verified
from app.alerts.timeline import build_timeline
from app.core.db import db

PHONE_NUMBER = "+5511912345678"


def list_subjects(mailbox, to="merchant@example.com"):
    return [message["Subject"] for message in mailbox.messages if message["To"] == to]


def get_text_body(message):
    return message.get_body(["plain"]).get_content()


def extract_alert_link(message):
    return re.search(r"/a/\S+", get_text_body(message))[0]


def get_owner_recipient():
    return db.session.scalars(select(Recipient).order_by(Recipient.id)).first()


def get_owner_email_channel():
    return db.session.scalars(select(Channel).order_by(Channel.id)).first()


def update_owner_policy(**policy):
    recipients.update_recipient(get_owner_recipient(), **policy)


def create_verified_channel(kind, address, recipient=None, usage=ChannelUsage.ALWAYS):
    channel = insert_channel(CHANNEL_KINDS[kind], address, recipient or get_owner_recipient())
    channel.usage = usage
    mark_verified(channel)
    return channel


def create_partner_channel(email="partner@example.com", **policy):
    return create_verified_channel(
        "email", email, recipients.add_recipient("Partner", language="en", **policy)
    )


def list_delivery_reasons(incident):
    return [line.reason for line in build_timeline(incident) if line.reason]
