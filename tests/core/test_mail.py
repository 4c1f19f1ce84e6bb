"""Sending email to a connect SMTP server."""

import socket

import pytest

from app.core import mail


@pytest.fixture
def connections(app, mailbox, monkeypatch):
    opened, connect = [], mail._connect_to_server
    monkeypatch.setattr(
        mail, "_connect_to_server", lambda url: opened.append(connect(url)) or opened[-1]
    )
    return opened


def send_test_email(subject="Hello"):
    mail.send_email(mail.compose_email("ana@example.com", subject, "Olá.\n.\nTchau", "<p>Olá</p>"))


def test_the_pool_reuses_a_connection_and_replaces_a_closed_one(mailbox, connections):
    with mail.pool_connections():
        send_test_email()
        send_test_email()
        connections[0].sock.shutdown(socket.SHUT_RDWR)
        send_test_email()
    assert len(mailbox.messages) == 3
    assert [server.sock for server in connections] == [None, None]


@pytest.mark.parametrize("subject", ["Promoção 📺 " * 12 + "fim", "long " * 30 + "x", "x" * 150])
def test_it_preserves_long_and_non_ascii_text(app, mailbox, subject):
    send_test_email(subject)
    (message,) = mailbox.messages
    assert message["Subject"].strip() == subject
    assert message.get_body(["plain"]).get_content().splitlines() == ["Olá.", ".", "Tchau"]
