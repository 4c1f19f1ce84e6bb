"""A worker that was suspended past its deadline sends nothing more."""

import smtplib

import pytest

from app.core import mail
from app.core.http import client
from app.core.http.errors import TransientError


def test_smtp_aborts_after_a_stall(mailbox, monkeypatch):
    def simulate_stall_after_rcpt(*arguments, rcpt=smtplib.SMTP.rcpt):
        response = rcpt(*arguments)
        mail._thread_state.last_command_at -= 30
        return response

    monkeypatch.setattr(smtplib.SMTP, "rcpt", simulate_stall_after_rcpt)
    with pytest.raises(TransientError):
        mail.send_email(mail.compose_email("ana@example.com", "Down", "Stale news"))
    assert mailbox.messages == []


def test_http_sends_no_request_after_its_deadline(receiver, monkeypatch):
    def simulate_stall_during_lookup(*arguments, resolve=client._resolve_allowed_addresses):
        client._thread_state.deadline -= 30
        return resolve(*arguments)

    monkeypatch.setattr(client, "_resolve_allowed_addresses", simulate_stall_during_lookup)
    with pytest.raises(TransientError):
        client.send_request("POST", receiver.url, data=b"{}", headers={"webhook-id": "msg_1"})
    assert receiver.messages == []
