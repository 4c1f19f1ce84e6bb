"""The address policy and URL normalization, as pure functions."""

from ipaddress import ip_network

import pytest

from app.core.errors import ServiceError
from app.core.http.address_policy import is_address_allowed
from app.core.urls import normalize_url

NOT_PUBLIC = """
    0.0.0.0 10.1.2.3 100.64.0.1 127.0.0.1 169.254.1.1 172.16.0.1 192.0.0.9 192.0.2.1 192.168.1.1
    198.18.0.1 224.0.0.1 240.0.0.1 255.255.255.255 :: ::1 ::10.0.0.1 ::ffff:10.0.0.1
    64:ff9b::a00:1 2001::1 2001:db8::1 2002:a00:1:: fc00::1 fe80::1%eth0 fec0::1 ff02::1
"""


@pytest.mark.parametrize("address", NOT_PUBLIC.split())
def test_it_rejects_a_non_public_address(address):
    assert not is_address_allowed(address, [])


@pytest.mark.parametrize("address", ["200.160.2.3", "::ffff:200.160.2.3", "2001:12ff:0:2::3"])
def test_it_accepts_a_public_address(address):
    assert is_address_allowed(address, [])


def test_it_accepts_only_the_listed_private_ranges():
    allowed = [ip_network("10.1.0.0/16"), ip_network("::1/128")]
    assert all(is_address_allowed(a, allowed) for a in ("10.1.2.3", "::ffff:10.1.2.3", "::1"))
    assert not any(is_address_allowed(a, allowed) for a in ("10.2.0.1", "127.0.0.1"))


@pytest.mark.parametrize(
    ("raw_url", "expected"),
    [
        (" Calçados.Example ", "https://xn--calados-wxa.example/"),
        (
            "HTTP://shop.example:8080/promoção?a=b c#top",
            "http://shop.example:8080/promo%C3%A7%C3%A3o?a=b%20c",
        ),
        ("//shop.example/a%20b", "https://shop.example/a%20b"),
        ("localhost:8000", "https://localhost:8000/"),
        ("http://[::1]:81", "http://[::1]:81/"),
    ],
)
def test_it_normalizes_a_url(raw_url, expected):
    assert normalize_url(raw_url) == expected


@pytest.mark.parametrize(
    "raw_url",
    [
        "",
        "my shop",
        "ftp://a.example",
        "javascript:alert(1)",
        "a.example:99999",
        "a:b@a.example",
        "a.example/\r\nX: y",
        "a.example/" + "x" * 2000,
    ],
)
def test_it_rejects_an_invalid_url(raw_url):
    with pytest.raises(ServiceError):
        normalize_url(raw_url)
