"""Mercado Livre's settings, API requests and error classification."""

from contextlib import suppress
from datetime import timedelta
from typing import Any

from pydantic import Field
from pydantic_settings import SettingsConfigDict

from app.core import clock
from app.core.http import client
from app.core.http.errors import PermanentError, TransientError, UnauthorizedError, UpstreamError
from app.core.settings import BaseUrl, SettingsSection, load_settings
from app.platforms.adapter_helpers import MALFORMED_JSON_ERRORS
from app.platforms.base import Json, Seller


class MercadoLivreSettings(SettingsSection):
    model_config = SettingsConfigDict(env_prefix="LOJAVIVA_MERCADOLIVRE_")

    client_id: str = ""
    client_secret: str = Field("", repr=False)
    api_url: BaseUrl = "https://api.mercadolibre.com"
    consent_url: BaseUrl = "https://auth.mercadolivre.com.br/authorization"


class MercadoPagoSettings(SettingsSection):
    model_config = SettingsConfigDict(env_prefix="LOJAVIVA_MERCADOPAGO_")

    api_url: BaseUrl = "https://api.mercadopago.com"


def get_settings() -> MercadoLivreSettings:
    return load_settings(MercadoLivreSettings)


def get_json(
    seller: Seller, path: str, params: Json | None = None, headers: Json | None = None
) -> Any:
    return _fetch_json(seller, get_settings().api_url + path, params, headers)


def fetch_payment(seller: Seller, payment_id: int) -> Any:
    """Fetch a payment from Mercado Pago, which accepts Mercado Livre's token."""
    url = f"{load_settings(MercadoPagoSettings).api_url}/v1/payments/{payment_id}"
    return _fetch_json(seller, url, None, None)


def _fetch_json(seller: Seller, url: str, params: Json | None, headers: Json | None) -> Any:
    bearer = {"Authorization": f"Bearer {seller.credentials['access_token']}"}
    response = client.send_request("GET", url, params=params, headers=bearer | (headers or {}))
    if not response.ok:
        raise _classify_error(response)
    # A shipment that has no orders yet returns 204.
    return None if response.status == 204 else response.json()


def get_json_or_none(seller: Seller, path: str, headers: Json | None = None) -> Any:
    """Return None if the resource is missing, is another seller's, or does not apply."""
    try:
        return get_json(seller, path, headers=headers)
    except PermanentError as error:
        if error.code in ("http_400", "http_404", "forbidden"):
            return None
        raise


def request_tokens(**grant: str) -> Seller:
    app_keys = {
        "client_id": get_settings().client_id,
        "client_secret": get_settings().client_secret,
    }
    response = client.send_request(
        "POST", f"{get_settings().api_url}/oauth/token", data=app_keys | grant
    )
    if not response.ok:
        error_code, error = (
            _parse_error_code(response),
            response.to_error(_parse_error_code(response)),
        )
        if error_code in ("invalid_grant", "invalid_operator_user_id"):
            raise UnauthorizedError(error_code)
        raise (
            error
            if isinstance(error, TransientError)
            else TransientError("app_refused", error_code)
        )
    tokens = response.json()
    credentials = {name: tokens[name] for name in ("access_token", "refresh_token")}
    expires_at = clock.now() + timedelta(seconds=tokens["expires_in"])
    return Seller(str(tokens["user_id"]), credentials, expires_at)


def _classify_error(response: client.HttpResponse) -> UpstreamError:
    """Only 401 invalidates the token. A 403 concerns one resource or the app's permissions."""
    error_code = _parse_error_code(response)
    if response.status != 403:
        return response.to_error(error_code)
    if error_code == "PA_UNAUTHORIZED_RESULT_FROM_POLICIES" or not error_code:
        return TransientError("app_refused", error_code)
    return PermanentError("forbidden", error_code)


def _parse_error_code(response: client.HttpResponse) -> str:
    with suppress(UpstreamError, *MALFORMED_JSON_ERRORS):
        body = response.json()
        return str(body.get("error") or body["code"])[:80]
    return ""
