"""Vectors computed with the providers' own SDKs, or from their guides."""

import pytest
import time_machine
from werkzeug import Request

from app.platforms.base import InvalidSignatureError, Seller
from app.platforms.registry import ADAPTERS
from app.platforms.shein import client as shein
from app.platforms.shopee import client as shopee


@pytest.fixture(autouse=True)
def app_keys(configure):
    configure(
        LOJAVIVA_SHOPEE_PARTNER_ID=1000001,
        LOJAVIVA_SHOPEE_PARTNER_KEY="demo-partner-key",
        LOJAVIVA_SHEIN_APP_SECRET="DEMOAPPSECRET0123456789",
        LOJAVIVA_BASE_URL="https://hub.example",
    )


@time_machine.travel(1700000000, tick=False)
def test_it_signs_shopee_calls():
    public = shopee.build_signed_query("/api/v2/auth/token/get", None)
    seller = Seller("2000002", {"access_token": "demo-token"})
    for_shop = shopee.build_signed_query("/api/v2/order/get_order_list", seller)

    assert public["sign"] == "c684af38dc94b6c9a9d3884e13cf9f72d7bc82ddb08f5cbbfc8935c6a8178569"
    assert for_shop["sign"] == "025972d4f32d36270c8ffa9f579ec89c9756bf07daf82253cc2613605427501d"


def test_it_signs_shopee_pushes_over_the_configured_address_and_the_raw_body():
    signature = shopee.compute_signature("demo-partner-key", b'https://hub.example/push|{"code":3}')
    assert signature == "23e2f9b2a3c8400b6a0cd5754798499010b079e8caed397c1df672d8db070806"

    body = b'{"code":2,"data":{"shop_id":7}}'
    signed = {
        "Authorization": shopee.compute_signature(
            "demo-partner-key", b"https://hub.example/push|" + body
        )
    }

    def read(data):
        request = Request.from_values("/push", "http://behind-a-proxy", data=data, headers=signed)
        return ADAPTERS["shopee"].parse_webhook(request, None)

    assert (read(body).seller_id, read(body).access_changed) == ("7", True)
    with pytest.raises(InvalidSignatureError):
        read(body + b" ")


def test_it_signs_shein_calls():
    assert shein.compute_signature(
        "DEMOKEYID", "DEMOSECRET", "1700000000000", "/open-api/order/order-list", "abcde"
    ) == (
        "abcdeNDg3YTljNDkwMzc1YmI3ZDVlZTE4NjVlZjc3ZTFjNGU1MmFkNzQzZDEwNzhiODIwOWVjMDljOWIxZjZlM2U2NQ=="
    )


def test_it_decrypts_sheins_key():
    assert shein.decrypt_text("1KfJvD6FfxLzEpaf2qEPVw==") == "DEMOSECRET"
