"""Nuvemshop's settings, API requests and error classification."""

from typing import Any

from pydantic import Field
from pydantic_settings import SettingsConfigDict

from app.core import settings
from app.core.http import client
from app.core.http.errors import RateLimitedError, TransientError, UnauthorizedError, UpstreamError
from app.core.settings import BaseUrl, SettingsSection, load_settings
from app.platforms.base import Json, Seller
from app.platforms.pagination import Page, parse_total

PAGE_SIZE = 200


class NuvemshopSettings(SettingsSection):
    model_config = SettingsConfigDict(env_prefix="LOJAVIVA_NUVEMSHOP_")

    app_id: str = ""
    client_secret: str = Field("", repr=False)
    api_url: BaseUrl = "https://api.nuvemshop.com.br/2025-03"
    apps_url: BaseUrl = "https://www.nuvemshop.com.br/apps"


def get_settings() -> NuvemshopSettings:
    return load_settings(NuvemshopSettings)


def send_request(seller: Seller, method: str, path: str, **options: Any) -> client.HttpResponse:
    """Send a request as `seller`. A 404 is returned, not raised: it can mean an empty list."""
    token = seller.credentials["access_token"]
    headers = {
        # The older and the newer documentation each name one of these.
        "Authentication": f"bearer {token}",
        "Authorization": f"Bearer {token}",
        "User-Agent": f"Lojaviva ({settings.get_settings().base_url})",
    }
    response = client.send_request(
        method, f"{get_settings().api_url}/{seller.id}{path}", headers=headers, **options
    )
    if not response.ok and response.status != 404:
        raise _classify_error(response)
    return response


def fetch_page(seller: Seller, path: str, **params: Any) -> Page[Json]:
    response = send_request(seller, "GET", path, params=params | {"per_page": PAGE_SIZE})
    if response.ok:
        return Page(response.json(), parse_total(response.headers.get("x-total-count")))
    if "Last page is" not in response.text:
        raise TransientError("http_404")
    return Page([])


def request_token(code: str) -> Json:
    app_keys = {"client_id": get_settings().app_id, "client_secret": get_settings().client_secret}
    grant = {"grant_type": "authorization_code", "code": code}
    response = client.send_request(
        "POST", f"{get_settings().apps_url}/authorize/token", data=app_keys | grant
    )
    if response.status >= 500 or response.status == 429:
        raise response.to_error()
    body: Json = response.json()
    if error := body.get("error"):  # with any status, even 200
        raise (
            UnauthorizedError(error)
            if error == "invalid_grant"
            else TransientError("app_refused", error)
        )
    return body


def _classify_error(response: client.HttpResponse) -> UpstreamError:
    """Treat 402 (unpaid plan) and 403 (app scopes) as transient: reconnecting fixes neither."""
    reset = response.headers.get("x-rate-limit-reset", "")
    if response.status == 429 and reset.isdecimal():
        return RateLimitedError("http_429", retry_after=int(reset) / 1000)
    if response.status in (402, 403):
        return TransientError("shop_unpaid" if response.status == 402 else "app_refused")
    return response.to_error()


def get_localized_text(text: Json | str | None) -> str:
    """Return the Portuguese text of a language map, or else its first non-empty text."""
    if isinstance(text, dict):
        return str(text.get("pt") or next(filter(None, text.values()), ""))
    return text or ""
