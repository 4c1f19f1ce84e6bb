"""Shein's settings, signed API requests, payload decryption and error classification."""

import base64
import hmac
import secrets
from typing import Any

from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.padding import PKCS7
from pydantic import Field
from pydantic_settings import SettingsConfigDict

from app.core import clock
from app.core.http import client
from app.core.http.errors import PermanentError, TransientError, UnauthorizedError, UpstreamError
from app.core.settings import BaseUrl, SettingsSection, load_settings
from app.platforms.base import Json, Seller

SALT_LENGTH = 5
_IV = b"space-station-de"
_INVALID_SIGNATURE_CODE = "openapi00001"  # also returned for a revoked or replaced key
_IP_NOT_ALLOWED_CODE = "openapi00002"


class SheinSettings(SettingsSection):
    model_config = SettingsConfigDict(env_prefix="LOJAVIVA_SHEIN_")

    app_id: str = ""
    app_secret: str = Field("", repr=False)
    api_url: BaseUrl = "https://openapi.sheincorp.com"
    consent_url: BaseUrl = "https://openapi-sem.sheincorp.com/#/empower"


def get_settings() -> SheinSettings:
    return load_settings(SheinSettings)


def compute_signature(key_id: str, secret: str, timestamp: str, path: str, salt: str) -> str:
    message = f"{key_id}&{timestamp}&{path}".encode()
    digest = hmac.digest((secret + salt).encode(), message, "sha256")
    return salt + base64.b64encode(digest.hex().encode()).decode()


def decrypt_text(ciphertext: str) -> str:
    key = get_settings().app_secret.encode()[:16].ljust(16, b"\0")
    cipher, padding = Cipher(algorithms.AES(key), modes.CBC(_IV)).decryptor(), PKCS7(128).unpadder()
    padded = cipher.update(base64.b64decode(ciphertext)) + cipher.finalize()
    return (padding.update(padded) + padding.finalize()).decode()


def post_as_seller(seller: Seller, path: str, **body: Any) -> Any:
    return _send_request(path, body, "x-lt-openKeyId", seller.id, seller.credentials["secret_key"])


def post_as_app(path: str, **body: Any) -> Any:
    return _send_request(path, body, "x-lt-appid", get_settings().app_id, get_settings().app_secret)


def _send_request(path: str, body: Json, id_header: str, key_id: str, secret: str) -> Any:
    path, timestamp = f"/open-api{path}", str(int(clock.now().timestamp() * 1000))
    headers = {
        id_header: key_id,
        "x-lt-timestamp": timestamp,
        "x-lt-signature": compute_signature(
            key_id, secret, timestamp, path, secrets.token_hex()[:SALT_LENGTH]
        ),
        "Content-Type": "application/json;charset=UTF-8",
    }
    response = client.send_request(
        "POST", get_settings().api_url + path, json=body, headers=headers
    )
    if response.status == 429 or response.status >= 500:
        raise response.to_error()
    envelope = response.json()
    if str(envelope.get("code")) != "0":
        raise _classify_error(envelope, response)
    return envelope.get("info")


def _classify_error(envelope: Json, response: client.HttpResponse) -> UpstreamError:
    code, detail = (
        str(envelope.get("code")),
        f"{envelope.get('msg')} (trace {envelope.get('traceId')})",
    )
    if code == _INVALID_SIGNATURE_CODE or (response.status == 401 and code != _IP_NOT_ALLOWED_CODE):
        return UnauthorizedError(code, detail)
    # Other gateway codes concern load or the app's configuration, not this request.
    return (TransientError if code.startswith("openapi") else PermanentError)(code, detail)
