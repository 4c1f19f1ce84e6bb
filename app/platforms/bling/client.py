"""Bling's settings, API requests and error classification."""

from datetime import timedelta
from typing import Any

from pydantic import Field
from pydantic_settings import SettingsConfigDict

from app.core import clock
from app.core.http import client
from app.core.http.errors import RateLimitedError, TransientError, UnauthorizedError
from app.core.settings import BaseUrl, SettingsSection, load_settings
from app.platforms.base import AppKeys, Json, Seller
from app.platforms.pagination import Page, Position

PAGE_SIZE = 100
_JWT_HEADER = {"enable-jwt": "1"}  # opaque tokens are deprecated
_DAILY_LIMIT_RETRY_SECONDS = 1800
_RETRY_SECONDS = 5  # Bling sends no `Retry-After`


class BlingSettings(SettingsSection):
    model_config = SettingsConfigDict(env_prefix="LOJAVIVA_BLING_")

    client_id: str = ""
    client_secret: str = Field("", repr=False)
    api_url: BaseUrl = "https://api.bling.com.br/Api/v3"
    consent_url: BaseUrl = "https://www.bling.com.br/Api/v3/oauth/authorize"
    # A company's apps share 3 requests a second and 120,000 a day. The default takes at most a
    # sixth of the first and 36% of the second. 0 removes the limit, for simulators.
    request_interval_ms: int = Field(2000, ge=0, le=5000)


def get_settings() -> BlingSettings:
    return load_settings(BlingSettings)


def get_app_keys(own_keys: AppKeys | None) -> tuple[str, str]:
    """Return the client id and secret of `own_keys`, or else of the operator's app."""
    keys = own_keys or get_settings().model_dump()
    return keys["client_id"], keys["client_secret"]


def get_data(seller: Seller, path: str, params: Json | None = None) -> Any:
    """Return the response's `data`, or None if Bling reports that the resource does not exist."""
    seller.wait_for_rate_limit()
    headers = _JWT_HEADER | {"Authorization": f"Bearer {seller.credentials['access_token']}"}
    response = client.send_request(
        "GET", get_settings().api_url + path, params=params, headers=headers
    )
    if response.ok:
        return response.json()["data"]
    # Only Bling's own error body counts: a proxy's 404 must not delete orders.
    if response.status == 404 and "RESOURCE_NOT_FOUND" in response.text:
        return None
    if response.status == 403 and _parse_error(response).get("type") in (
        "insufficient_scope",
        "FORBIDDEN",
    ):
        raise UnauthorizedError("scopes_missing", path.split("/")[1])
    raise _classify_error(response)


def fetch_page(seller: Seller, path: str, params: Json, position: Position) -> Page[Json]:
    paging = {"pagina": position.page_number, "limite": PAGE_SIZE}
    return Page(list(get_data(seller, path, params | paging)))


def request_tokens(seller_id: str, own_keys: AppKeys | None, **grant: str) -> Seller:
    url = f"{get_settings().api_url}/oauth/token"
    response = client.send_request(
        "POST", url, data=grant, auth=get_app_keys(own_keys), headers=_JWT_HEADER
    )
    if response.status in (400, 401):
        if "invalid_client" in response.text and not own_keys:
            raise TransientError("app_refused", "invalid_client")
        raise UnauthorizedError("grant_refused")
    if not response.ok:
        raise _classify_error(response)
    tokens = response.json()
    credentials = {name: tokens[name] for name in ("access_token", "refresh_token")}
    return Seller(seller_id, credentials, clock.now() + timedelta(seconds=tokens["expires_in"]))


def _classify_error(response: client.HttpResponse) -> Exception:
    if response.status == 429:
        is_daily = _parse_error(response).get("period") == "day"
        delay_seconds = _DAILY_LIMIT_RETRY_SECONDS if is_daily else _RETRY_SECONDS
        return RateLimitedError("http_429", retry_after=response.retry_after or delay_seconds)
    if response.status in (403, 404):  # such as a block of the server's IP address
        return TransientError(f"http_{response.status}")
    return response.to_error()


def _parse_error(response: client.HttpResponse) -> Json:
    try:
        return dict(response.json()["error"])
    except TransientError, LookupError, TypeError, ValueError:
        return {}
