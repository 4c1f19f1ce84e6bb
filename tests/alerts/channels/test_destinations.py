"""Parsing and display of channel addresses."""

import pytest

from app.alerts.channels.registry import CHANNEL_KINDS
from app.core.errors import ServiceError


@pytest.fixture(autouse=True)
def use_default_webhook_hosts(configure):
    """Restore the real host names. These tests only parse text, and send nothing."""
    configure(LOJAVIVA_SLACK_HOOKS_URL="", LOJAVIVA_DISCORD_API_URL="")


@pytest.mark.parametrize(
    "raw_address",
    [
        "(11) 91234-5678",
        "11912345678",
        "011 9 1234 5678",
        "+55 11 91234-5678",
        "5511912345678",
        "0055 11 912345678",
        "0 15 11 91234-5678",
    ],
)
def test_it_parses_a_brazilian_mobile_in_any_format(raw_address):
    assert CHANNEL_KINDS["sms"].parse_address(raw_address) == "+5511912345678"
    assert CHANNEL_KINDS["sms"].format_address("+5511912345678") == "(11) 91234-5678"


@pytest.mark.parametrize(
    ("kind", "raw_address", "stored"),
    [
        ("whatsapp", "(31) 8765-4321", "+5531987654321"),
        ("whatsapp", "(55) 99123-4567", "+5555991234567"),
        ("sms", "+351 912 345 678", "+351912345678"),
        ("email", " Ana@Calçados.com.br ", "ana@xn--calados-wxa.com.br"),
        (
            "slack",
            "hooks.slack.com/services/T1/B2/c3 ",
            "https://hooks.slack.com/services/T1/B2/c3",
        ),
        (
            "discord",
            "https://discordapp.com/api/webhooks/1/a-b",
            "https://discord.com/api/webhooks/1/a-b",
        ),
    ],
)
def test_it_normalises_an_address(kind, raw_address, stored):
    assert CHANNEL_KINDS[kind].parse_address(raw_address) == stored


@pytest.mark.parametrize(
    ("kind", "raw_address", "message"),
    [
        ("sms", "91234-5678", "area code"),
        ("sms", "call me", "area code"),
        ("sms", "(11) 3234-5678", "not a mobile"),
        ("email", "ana@example.com\nBcc: x@example.com", "email address"),
        ("slack", "https://elsewhere.example/services/T1/B2/c3", "hooks.slack.com"),
        ("discord", "https://discord.com/channels/1/2", "api/webhooks"),
        ("webhook", "file:///etc/passwd", "web address"),
    ],
)
def test_it_says_what_is_wrong_with_an_address(kind, raw_address, message):
    with pytest.raises(ServiceError, match=message):
        CHANNEL_KINDS[kind].parse_address(raw_address)


@pytest.mark.parametrize("kind", ["slack", "discord", "webhook"])
def test_it_shows_no_secret_part_of_an_address(kind):
    assert "secret" not in CHANNEL_KINDS[kind].format_address("https://hooks.example/a/b/c/secret")
