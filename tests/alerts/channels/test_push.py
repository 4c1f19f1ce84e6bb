"""The Web Push adapter: encryption, endpoint validation and payload size."""

import json

import pytest
from cryptography.hazmat.primitives.asymmetric import ec
from hypothesis import given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st

from app.alerts.channels import push
from app.alerts.channels.base import Message
from app.core.errors import ServiceError
from app.demo.simulators.channels import PushDevice, decode_base64url

# The example of RFC 8291, section 5.
RFC_PLAINTEXT = b"When I grow up, I want to be a watermelon"
RFC_KEYS = {
    "p256dh": "BCVxsr7N_eNgVRqvHtD0zTZsEc6-VV-JvLexhqUzORcxaOzi6-AYWXvTBHm4bjyPjs7Vd8pZGH6SRpkNtoIAiw4",  # noqa: E501
    "auth": "BTBZMqHH6r4Tts7J_aSIgg",
}
RFC_BODY = decode_base64url(
    "DGv6ra1nlYgDCS1FRnbzlwAAEABBBP4z9KsN6nGRTbVYI_c7VJSPQTBtkgcy27ml"
    "mlMoZIIgDll6e3vCYLocInmYWAmS6TlzAC8wEqKK6PBru3jl7A_yl95bQpu6cVPT"
    "pK4Mqgkf1CXztLVBSt2Ks3oZwbuwXPXLWyouBWLVWGNWQexSgSxsj_Qulcy4a-fN"
)


def load_private_key(encoded):
    return ec.derive_private_key(int.from_bytes(decode_base64url(encoded)), ec.SECP256R1())


def test_encryption_matches_the_rfc_example():
    sender_key = load_private_key("yfWPiYE-n46HLnH0KqZOF1fJJU3MYrct3AELtAQ-oRw")
    keys = push.SubscriptionKeys(**RFC_KEYS)
    assert push.encrypt_payload(RFC_PLAINTEXT, keys, sender_key, RFC_BODY[:16]) == RFC_BODY


def test_simulator_decrypts_the_rfc_example():
    device_key = load_private_key("q1dXpw3UpT5VOmu_cf_v6ih07Aems3njxI-JWgLcM94")
    device = PushDevice(device_key, decode_base64url(RFC_KEYS["auth"]), "")
    assert device.decrypt_message(RFC_BODY) == RFC_PLAINTEXT


@pytest.mark.parametrize(
    ("endpoint", "is_allowed"),
    [
        ("https://fcm.googleapis.com/fcm/send/a:b", True),
        ("https://web.push.apple.com/QAbc", True),
        ("https://wns2-bl2p.notify.windows.com/w/?token=a%2b", True),
        ("http://fcm.googleapis.com/a", False),
        ("https://fcm.googleapis.com:8443/a", False),
        ("https://fcm.googleapis.com.other.example/a", False),
        ("https://fcm.googleapis.com@other.example/a", False),
        ("https://other.example/.push.apple.com/a", False),
        ("https://other.example\\.push.apple.com/a", False),
        ("https://fcm.googleapis.com/a\n", False),
    ],
)
def test_default_origins_allow_only_push_services(configure, endpoint, is_allowed):
    configure(LOJAVIVA_PUSH_ORIGINS="")  # the function makes no request
    assert bool(push.get_allowed_origin(endpoint)) == is_allowed


@pytest.mark.parametrize(
    "keys", [None, {}, RFC_KEYS | {"auth": "AAAA"}, RFC_KEYS | {"p256dh": "B" * 87}]
)
def test_it_rejects_invalid_subscription_keys(push_service, keys):
    with pytest.raises(ServiceError):
        push.parse_address(json.dumps({"endpoint": f"{push_service.url}/push/a", "keys": keys}))


@hypothesis_settings(max_examples=40)
@given(st.text(max_size=8), st.integers(0, 2000))
def test_payload_fits_every_browser_and_keeps_the_link(text, repeat_count):
    link, long_text = "https://lojaviva.example/a/1.signature", text * repeat_count
    message = Message(id="m1", language="en", title=long_text, lines=(long_text,), link=link)
    payload = push.build_payload(message)
    assert len(payload) <= 2641
    assert json.loads(payload)["notification"]["navigate"] == link
