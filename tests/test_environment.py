"""No setting points at a real provider during a test."""

import re

import pytest

from app.core.http.client import send_request
from app.core.http.errors import TransientError
from app.core.settings import SettingsSection, load_settings
from tests.support.environment import CLOSED_PORT_URL, OFFLINE_ENVIRONMENT
from tests.support.installation import Installation


def list_settings_sections(base=SettingsSection):
    subclasses = base.__subclasses__()
    return subclasses + [section for cls in subclasses for section in list_settings_sections(cls)]


def find_remote_urls():
    return [
        url
        for section in list_settings_sections()
        for url in re.findall(r"https?://[^'/:]+", str(dict(load_settings(section))))
        if url != "http://127.0.0.1"
    ]


def test_every_url_setting_is_loopback():
    assert find_remote_urls() == []


def test_a_url_setting_without_an_override_is_detected(configure):
    configure(LOJAVIVA_TWILIO_API_URL="")
    assert find_remote_urls() == ["https://api.twilio.com"]


def test_the_default_provider_port_is_closed():
    with pytest.raises(TransientError):
        send_request("GET", CLOSED_PORT_URL, timeout=2)


def test_an_installation_has_the_same_defaults(tmp_path):
    assert OFFLINE_ENVIRONMENT.items() <= Installation(tmp_path).environment.items()
