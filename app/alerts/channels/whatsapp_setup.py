"""WhatsApp's settings, its message templates, and the check of both against Meta's API."""

import hmac
import secrets
from collections.abc import Iterator
from typing import Any

from pydantic import Field
from pydantic_settings import SettingsConfigDict

from app.alerts.channels.base import parse_json_object
from app.alerts.channels.setup_checks import (
    SetupContext,
    SetupError,
    request_provider,
    require_settings,
)
from app.core.findings import Finding, Severity
from app.core.settings import BaseUrl, SettingsSection, get_settings, load_settings
from app.core.text import extract_digits

# A parameter holds no line break and is never empty, so each number of lines has its own template.
TEMPLATE_SUFFIXES = {1: "", 3: "_3", 6: "_6"}
# Meta classes a template as utility only if its fixed text shows a non-promotional update on the
# user's own account. It also rejects one that starts or ends with a parameter, or has few words.
_TEMPLATE_LAYOUTS = {
    "pt_BR": (
        "Alerta do monitoramento que você ativou na sua conta Lojaviva: {title}\n\n"
        "Detalhes do registro:\n{lines}\n\nRegistro completo: {link}\n\n"
        "Esta é uma atualização automática sobre a situação da sua loja."
    ),
    "en": (
        "Alert from the monitoring that you turned on in your Lojaviva account: {title}\n\n"
        "Details of the record:\n{lines}\n\nFull record: {link}\n\n"
        "This is an automatic update on the status of your shop."
    ),
}
# Meta reviews a template with an example for each parameter: a title, then up to six lines.
_EXAMPLE_PARAMETERS = {
    "pt_BR": (
        "Loja Exemplo: a página inicial está fora do ar",
        "O site respondeu com o erro 503.",
        "Desde 12/03 às 14:05.",
        "O que fazer: fale com a sua hospedagem.",
        "Também: o carrinho não abre.",
        "Também: a página do produto não abre.",
        "Ninguém respondeu a este alerta ainda.",
    ),
    "en": (
        "Example Shop: the home page is down",
        "The site answered with error 503.",
        "Since 12 March, 14:05.",
        "What to do: contact your host.",
        "Also: the cart does not open.",
        "Also: the product page does not open.",
        "Nobody has answered this alert yet.",
    ),
}


class WhatsAppSettings(SettingsSection):
    model_config = SettingsConfigDict(env_prefix="LOJAVIVA_WHATSAPP_")

    phone_number_id: str = ""
    business_account_id: str = ""
    number: str = ""  # the business number, with its country code; enables the start link
    access_token: str = Field("", repr=False)
    app_secret: str = Field("", repr=False)
    verify_token: str = Field("", repr=False)
    alert_template: str = "lojaviva_alert"
    code_template: str = "lojaviva_code"
    api_url: BaseUrl = "https://graph.facebook.com/v23.0"
    link_url: BaseUrl = "https://wa.me"


def has_start_link() -> bool:
    """Return whether an incoming message can verify a number, with no authentication template."""
    whatsapp = load_settings(WhatsAppSettings)
    return bool(whatsapp.number and whatsapp.app_secret)


def build_template_definitions() -> list[dict[str, Any]]:
    """Return one body for `POST /BUSINESS_ACCOUNT_ID/message_templates` per required template."""
    definitions = [
        _build_alert_definition(language, line_count)
        for language in _TEMPLATE_LAYOUTS
        for line_count in TEMPLATE_SUFFIXES
    ]
    if not has_start_link():
        definitions += map(_build_code_definition, _TEMPLATE_LAYOUTS)
    return definitions


def _build_alert_definition(language: str, line_count: int) -> dict[str, Any]:
    title, *lines, link = (f"{{{{{number}}}}}" for number in range(1, line_count + 3))
    bullets = "\n".join(f"• {line}" for line in lines)
    text = _TEMPLATE_LAYOUTS[language].format(title=title, lines=bullets, link=link)
    examples = [*_EXAMPLE_PARAMETERS[language][: line_count + 1], f"{get_settings().base_url}/a/1"]
    return {
        "name": load_settings(WhatsAppSettings).alert_template + TEMPLATE_SUFFIXES[line_count],
        "language": language,
        "category": "UTILITY",
        "components": [{"type": "BODY", "text": text, "example": {"body_text": [examples]}}],
    }


def _build_code_definition(language: str) -> dict[str, Any]:
    buttons = {"type": "BUTTONS", "buttons": [{"type": "OTP", "otp_type": "COPY_CODE"}]}
    return {
        "name": load_settings(WhatsAppSettings).code_template,
        "language": language,
        "category": "AUTHENTICATION",
        "components": [{"type": "BODY"}, buttons],
    }


def check_setup(context: SetupContext) -> Iterator[Finding]:
    whatsapp = load_settings(WhatsAppSettings)
    require_settings(whatsapp, "phone_number_id", "access_token")
    number = _fetch_graph_object(
        whatsapp.phone_number_id, "PHONE_NUMBER_ID", fields="display_phone_number"
    ).get("display_phone_number", "")
    yield Finding(Severity.OK, f"Meta accepts the access token for {number}.")
    if whatsapp.number and extract_digits(whatsapp.number) != extract_digits(number):
        next_step = f"Set LOJAVIVA_WHATSAPP_NUMBER to {number}."
        yield Finding(Severity.FAILED, "The chat link opens another number.", next_step)
    if whatsapp.business_account_id:
        yield from _check_templates(whatsapp)
    else:
        next_step = "Set LOJAVIVA_WHATSAPP_BUSINESS_ACCOUNT_ID."
        yield Finding(Severity.WARNING, "The templates were not checked.", next_step)
    yield _check_webhook(whatsapp, context.callback_url)


def _check_templates(whatsapp: WhatsAppSettings) -> Iterator[Finding]:
    listing = _fetch_graph_object(
        f"{whatsapp.business_account_id}/message_templates",
        "BUSINESS_ACCOUNT_ID",
        fields="name,language,status,category",
        limit="1000",
    )
    templates = {(item["name"], item["language"]): item for item in listing.get("data", ())}
    errors_by_category: dict[str, list[str]] = {}
    for definition in build_template_definitions():
        name, language, category = (definition[key] for key in ("name", "language", "category"))
        template = templates.get((name, language), {"status": "missing", "category": category})
        state = template["status"] if template["category"] == category else template["category"]
        if state != "APPROVED":
            errors_by_category.setdefault(category, []).append(
                f"{name} {language}: {state.lower()}"
            )
    next_steps = {
        "UTILITY": "Submit the output of `lojaviva doctor --whatsapp-templates`, or correct "
        "LOJAVIVA_WHATSAPP_ALERT_TEMPLATE. Appeal if Meta classed one as marketing.",
        "AUTHENTICATION": "Set LOJAVIVA_WHATSAPP_NUMBER and LOJAVIVA_WHATSAPP_APP_SECRET, so that "
        "merchants confirm by starting the chat and this template is not needed.",
    }
    for category, errors in errors_by_category.items():
        detail = f"These templates are not usable: {'; '.join(errors)}."
        yield Finding(Severity.FAILED, detail, next_steps[category])
    if not errors_by_category:
        yield Finding(Severity.OK, "Every template is approved in its category.")


def _check_webhook(whatsapp: WhatsAppSettings, callback_url: str) -> Finding:
    """Meta reports most undelivered messages only by webhook, so fallbacks depend on it."""
    instructions = f"subscribe the Meta app's `messages` webhook to {callback_url}"
    if not (whatsapp.app_secret and whatsapp.verify_token):
        return Finding(
            Severity.FAILED,
            "Without the webhook, an undelivered message counts as sent.",
            "Set LOJAVIVA_WHATSAPP_APP_SECRET and LOJAVIVA_WHATSAPP_VERIFY_TOKEN, "
            f"then {instructions}.",
        )
    proof = hmac.digest(whatsapp.app_secret.encode(), whatsapp.access_token.encode(), "sha256")
    _fetch_graph_object(whatsapp.phone_number_id, "APP_SECRET", appsecret_proof=proof.hex())
    challenge = secrets.token_hex(8)
    params = {"hub.verify_token": whatsapp.verify_token, "hub.challenge": challenge}
    if request_provider("GET", callback_url, "LOJAVIVA_BASE_URL", params=params).text != challenge:
        return Finding(
            Severity.FAILED,
            f"{callback_url} does not answer Meta's challenge.",
            "Restart the web process with this LOJAVIVA_WHATSAPP_VERIFY_TOKEN.",
        )
    path = f"{whatsapp.business_account_id}/subscribed_apps"
    if whatsapp.business_account_id and not _fetch_graph_object(path, "BUSINESS_ACCOUNT_ID").get(
        "data"
    ):
        return Finding(
            Severity.FAILED,
            "No app is subscribed to LOJAVIVA_WHATSAPP_BUSINESS_ACCOUNT_ID.",
            f"POST to /{path} with the access token, and {instructions}.",
        )
    next_step = f"If you have not, {instructions}."
    return Finding(Severity.OK, "The app secret and the callback URL work.", next_step)


def _fetch_graph_object(path: str, setting_suffix: str, **params: str) -> dict[str, Any]:
    """Return the object at `path`. A rejection names the token's setting or `setting_suffix`."""
    whatsapp = load_settings(WhatsAppSettings)
    response = request_provider(
        "GET",
        f"{whatsapp.api_url}/{path}",
        "LOJAVIVA_WHATSAPP_API_URL",
        params=params,
        headers={"Authorization": f"Bearer {whatsapp.access_token}"},
    )
    fields = parse_json_object(response)
    if response.ok:
        return fields
    code = fields.get("error", {}).get("code", response.status)
    is_token_error = code in (0, 10, 190, 200)
    setting = f"LOJAVIVA_WHATSAPP_{'ACCESS_TOKEN' if is_token_error else setting_suffix}"
    detail = f"Meta rejected the request (error {code})."
    raise SetupError(Finding(Severity.FAILED, detail, f"Copy {setting} again from the Meta app."))
