"""Shopee's settings, signed API requests and error classification."""

import hmac
import re
from datetime import timedelta
from typing import Any

from pydantic import Field
from pydantic_settings import SettingsConfigDict

from app.core import clock
from app.core.http import client
from app.core.http.errors import (
    PermanentError,
    RateLimitedError,
    TransientError,
    UnauthorizedError,
    UpstreamError,
)
from app.core.settings import BaseUrl, SettingsSection, load_settings
from app.platforms.base import Json, Seller

_SELLER_AUTH_ERRORS = {
    *("invalid_acceess_token", "invalid_access_token", "invalid_code"),
    *("refresh_token_expired", "error_shop_refresh_token", "shop_access_expired"),
    *("shop_no_linked", "partner_shop_no_link", "shop_banned"),
}
# `error_auth` also covers transient errors and restricted apps; only the message distinguishes
# them.
_SELLER_AUTH_MESSAGE_PATTERN = re.compile(r"token|code|shop_?id", re.IGNORECASE)
# Codes may have a module's prefix, as in `product.error_system_busy`.
_TRANSIENT_ERROR_PATTERN = re.compile(r"_server|network|inner|internal|system_(busy|error)|timeout")
_APP_CONFIGURATION_ERRORS = {
    *("error_auth", "error_sign", "invalid_partner_id", "error_partner_key_expired"),
    *("source_ip_undeclared", "error_api_permission", "error_api_call_restricted", "api_suspended"),
}
_SECONDS_PER_DAY = 86400


class ShopeeSettings(SettingsSection):
    model_config = SettingsConfigDict(env_prefix="LOJAVIVA_SHOPEE_")

    partner_id: int = 0
    partner_key: str = Field("", repr=False)
    push_key: str = Field("", repr=False)  # unset: pushes are signed with the partner key
    api_url: BaseUrl = "https://openplatform.shopee.com.br"
    consent_url: BaseUrl = "https://open.shopee.com.br/auth"


def get_settings() -> ShopeeSettings:
    return load_settings(ShopeeSettings)


def compute_signature(key: str, message: bytes) -> str:
    return hmac.digest(key.encode(), message, "sha256").hex()


def build_signed_query(path: str, seller: Seller | None) -> Json:
    query: Json = {
        "partner_id": get_settings().partner_id,
        "timestamp": int(clock.now().timestamp()),
    }
    seller_params = (
        {"access_token": seller.credentials["access_token"], "shop_id": seller.id} if seller else {}
    )
    parts = query["partner_id"], path, query["timestamp"], *seller_params.values()
    return (
        query
        | seller_params
        | {"sign": compute_signature(get_settings().partner_key, "".join(map(str, parts)).encode())}
    )


def get_json(seller: Seller, path: str, **params: Any) -> Json:
    body = _send_request("GET", path, seller, params)
    return body.get("response") or body


def request_tokens(path: str, **grant: Any) -> Json:
    return _send_request(
        "POST", path, None, {}, json=grant | {"partner_id": get_settings().partner_id}
    )


def build_seller(tokens: Json, shop_id: int | str) -> Seller:
    credentials = {name: tokens[name] for name in ("access_token", "refresh_token")}
    return Seller(str(shop_id), credentials, clock.now() + timedelta(seconds=tokens["expire_in"]))


def _send_request(
    method: str, path: str, seller: Seller | None, params: Json, **options: Any
) -> Json:
    path = f"/api/v2{path}"
    query = params | build_signed_query(path, seller)
    response = client.send_request(method, get_settings().api_url + path, params=query, **options)
    if response.status >= 500 or (response.status == 429 and b"error_limit" not in response.body):
        raise response.to_error()
    body: Json = response.json()
    if body.get("error") or not response.ok:
        raise _classify_error(str(body.get("error") or f"http_{response.status}"), body, response)
    return body


def _classify_error(error_code: str, body: Json, response: client.HttpResponse) -> UpstreamError:
    """Classify by `error_code`, not by HTTP status. Omit the message, which may hold a token."""
    detail, message = f"request {body.get('request_id')}", str(body.get("message"))
    base_code = error_code.rpartition(".")[2]
    if base_code in _SELLER_AUTH_ERRORS or (
        error_code == "error_auth" and _SELLER_AUTH_MESSAGE_PATTERN.search(message)
    ):
        return UnauthorizedError(error_code, detail)
    if base_code == "error_rate_limit":
        return RateLimitedError(error_code, detail, response.retry_after)
    if base_code == "error_limit":  # a daily quota that resets at midnight in UTC+8
        return RateLimitedError(
            error_code,
            detail,
            _SECONDS_PER_DAY - (clock.now().timestamp() + 8 * 3600) % _SECONDS_PER_DAY,
        )
    has_clock_skew = "timestamp" in message.lower()
    is_configuration_error = (
        error_code in _APP_CONFIGURATION_ERRORS or has_clock_skew or response.status in (401, 403)
    )
    return (
        TransientError
        if _TRANSIENT_ERROR_PATTERN.search(error_code) or is_configuration_error
        else PermanentError
    )(error_code, detail)
