"""Simulators of the alert channels' providers, with their rate limits and error responses."""

import base64
import hashlib
import hmac
import html
import json
import math
import re
import secrets
import threading
import time
from collections import deque
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

import requests
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.utils import encode_dss_signature
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from flask import Flask, request
from flask.typing import ResponseReturnValue

DISCORD_WEBHOOK_PATH = "/api/webhooks/1000000001/simulated-token"
SLACK_WEBHOOK_PATH = "/services/T0000000/B0000000/simulatedsecret"
TELEGRAM_BOT_TOKEN = "1000:simulated-bot-token"
TELEGRAM_WEBHOOK_SECRET = "simulated-webhook-secret"
TWILIO_ACCOUNT_SID = "AC" + "0" * 32
TWILIO_AUTH_TOKEN = "simulated-auth-token"
TWILIO_SENDER = "+15005550006"
WHATSAPP_PHONE_NUMBER_ID = "100000000000001"
WHATSAPP_ACCESS_TOKEN = "simulated-access-token"
WHATSAPP_APP_SECRET = "simulated-app-secret"
WHATSAPP_VERIFY_TOKEN = "simulated-verify-token"
WHATSAPP_BUSINESS_ACCOUNT_ID = "200000000000002"
WHATSAPP_NUMBER = "+55 11 4000-0000"
WHATSAPP_TEMPLATE_LAYOUTS = {
    "pt_BR": (
        "Alerta do monitoramento que você ativou na sua conta Lojaviva: {}\n\n"
        "Detalhes do registro:\nLINES\n\nRegistro completo: {}\n\n"
        "Esta é uma atualização automática sobre a situação da sua loja."
    ),
    "en": (
        "Alert from the monitoring that you turned on in your Lojaviva account: {}\n\n"
        "Details of the record:\nLINES\n\nFull record: {}\n\n"
        "This is an automatic update on the status of your shop."
    ),
}
WHATSAPP_TEMPLATES = {
    (name, language): frame.replace("LINES", "\n".join(["• {}"] * lines))
    for name, lines in (("lojaviva_alert", 1), ("lojaviva_alert_3", 3), ("lojaviva_alert_6", 6))
    for language, frame in WHATSAPP_TEMPLATE_LAYOUTS.items()
} | {
    ("lojaviva_code", "pt_BR"): "Seu código de verificação é {}.",
    ("lojaviva_code", "en"): "{} is your verification code.",
}


@dataclass(frozen=True)
class SentMessage:
    id: str
    to: str
    text: str


class ChannelSimulator:
    """Base class that records messages, applies a rate limit and injects faults."""

    # Minimum interval between two messages to one recipient. 0 disables the limit.
    min_send_interval_seconds = 0.0

    def __init__(self) -> None:
        self.app = Flask(type(self).__name__)
        self.app.before_request(self._inject_fault)
        self.messages: list[SentMessage] = []
        self.unreachable_recipients: set[str] = set()
        self.failure_status: int | None = None  # an HTTP status, until set back to None
        # Returned one per request, ahead of `failure_status` and the views.
        self.queued_responses: deque[ResponseReturnValue] = deque()
        self._unblocked = threading.Event()
        self._unblocked.set()
        self._last_sent_at: dict[str, float] = {}
        self._lock = threading.Lock()

    def block_requests(self) -> None:
        """Make POST requests block until `clear_faults` or a 60 s timeout, then return 504."""
        self._unblocked.clear()

    def clear_faults(self) -> None:
        self.failure_status = None
        self._unblocked.set()

    def get_rate_limit_delay(self, to: str) -> float:
        """Return the seconds until `to` may receive a message. If 0, count this send."""
        with self._lock:
            now = time.time()
            wait = self._last_sent_at.get(to, 0) + self.min_send_interval_seconds - now
            if wait <= 0 or not self.min_send_interval_seconds:
                self._last_sent_at[to] = now
                return 0
            return wait

    def record_message(self, to: str, text: str, id_format: str = "{}") -> SentMessage:
        with self._lock:
            self.messages.append(SentMessage(id_format.format(len(self.messages) + 1), to, text))
            return self.messages[-1]

    def _inject_fault(self) -> ResponseReturnValue | None:
        if request.method != "POST":
            return None
        if not self._unblocked.is_set():
            self._unblocked.wait(60)
            return "upstream timed out", 504
        if self.queued_responses:
            return self.queued_responses.popleft()
        return ("service unavailable", self.failure_status) if self.failure_status else None


def count_utf16_units(text: str) -> int:
    return len(text.encode("utf-16-le")) // 2


class WebhookReceiver(ChannelSimulator):
    """A user's webhook endpoint. Verifies Standard Webhooks signatures once `secret` is set."""

    def __init__(self) -> None:
        super().__init__()
        self.secret: str | None = None
        self.events: list[dict[str, Any]] = []  # each body, plus its `webhook-id` as "id"
        self.app.post("/", defaults={"path": ""})(self.receive_event)
        self.app.post("/<path:path>")(self.receive_event)

    def receive_event(self, path: str) -> ResponseReturnValue:
        if self.secret and not self._is_signature_valid(self.secret):
            return "bad signature", 401
        self.record_message(path, request.get_data(as_text=True))
        self.events.append(request.get_json() | {"id": request.headers["webhook-id"]})
        return "", 204

    def _is_signature_valid(self, secret: str) -> bool:
        headers = request.headers
        signed = f"{headers['webhook-id']}.{headers['webhook-timestamp']}.".encode() + request.data
        key = base64.b64decode(secret.removeprefix("whsec_"))
        digest = base64.b64encode(hmac.new(key, signed, hashlib.sha256).digest()).decode()
        is_recent = abs(time.time() - int(headers["webhook-timestamp"])) <= 300
        return is_recent and f"v1,{digest}" in headers["webhook-signature"].split()


class DiscordSimulator(ChannelSimulator):
    """Discord's webhook API."""

    min_send_interval_seconds = 0.4

    def __init__(self) -> None:
        super().__init__()
        self.mentions: list[str] = []
        self.app.post("/api/webhooks/<hook>/<token>")(self.create_message)

    def build_environment(self, url: str) -> dict[str, str]:
        return {"LOJAVIVA_DISCORD_API_URL": f"{url}/api"}

    def create_message(self, hook: str, token: str) -> ResponseReturnValue:
        if not re.match(r"DiscordBot \(\S+, \S+\)", request.user_agent.string):
            return {"code": 40333, "message": "internal network error"}, 403
        if hook in self.unreachable_recipients:
            return {"code": 10015, "message": "Unknown Webhook"}, 404
        if request.path != DISCORD_WEBHOOK_PATH:
            return {"code": 50027, "message": "Invalid Webhook Token"}, 401
        body = request.get_json()
        content = body.get("content", "")
        if not 0 < len(content) <= 2000:
            return {"code": 50035, "message": "Invalid Form Body"}, 400
        if wait := self.get_rate_limit_delay(hook):
            return {"message": "You are being rate limited.", "retry_after": wait}, 429
        if body.get("allowed_mentions", {}).get("parse") != []:
            self.mentions += re.findall(r"@everyone|@here", content)
        sent = self.record_message(hook, _render_discord_markdown(content))
        return {"id": sent.id} if request.args.get("wait") == "true" else ("", 204)


def _render_discord_markdown(content: str) -> str:
    """Return the displayed text: outside URLs, unescape characters and drop markup."""
    return re.sub(r"(https?://\S+)|\\(.)|[*_~`]", lambda match: match[1] or match[2] or "", content)


class NtfySimulator(ChannelSimulator):
    """An ntfy server's JSON publishing API. It requires `access_token` once that is set."""

    def __init__(self) -> None:
        super().__init__()
        self.access_token: str | None = None
        self.published: list[dict[str, Any]] = []
        self.app.post("/")(self.publish_message)
        self.app.get("/v1/account")(self.get_account)

    def build_environment(self, url: str) -> dict[str, str]:
        return {"LOJAVIVA_NTFY_URL": url}

    def get_account(self) -> ResponseReturnValue:
        if "Authorization" in request.headers and not self._is_authorized():
            return {"code": 40101, "http": 401, "error": "unauthorized"}, 401
        return {"role": "anonymous", "limits": {"basis": "ip", "messages": 250}}

    def publish_message(self) -> ResponseReturnValue:
        body = request.get_json()
        if self.access_token and not self._is_authorized():
            return {"code": 40301, "http": 403, "error": "forbidden"}, 403
        if not re.fullmatch(r"[-_A-Za-z0-9]{1,64}", body["topic"]):
            return {"code": 40009, "http": 400, "error": "invalid topic"}, 400
        if len(body["message"].encode()) > 4096 or len(body["title"].encode()) > 1024:
            return {"code": 41303, "http": 413, "error": "JSON body too large"}, 413
        self.published.append(body)
        text = f"{body['title']}\n{body['message']}\n{body.get('click', '')}"
        return {"id": self.record_message(body["topic"], text).id, "event": "message"}

    def _is_authorized(self) -> bool:
        return request.headers.get("Authorization") == f"Bearer {self.access_token}"


@dataclass(frozen=True)
class PushDevice:
    private_key: ec.EllipticCurvePrivateKey
    auth_secret: bytes
    server_key: str  # the `applicationServerKey` to which the subscription is bound

    @property
    def public_key(self) -> bytes:
        return self.private_key.public_key().public_bytes(
            Encoding.X962, PublicFormat.UncompressedPoint
        )

    def decrypt_message(self, body: bytes) -> bytes:
        """Decrypt one `aes128gcm` record, following RFC 8291 section 3.4 and RFC 8188."""
        salt, sender_key, record = body[:16], body[21 : 21 + body[20]], body[21 + body[20] :]
        shared_secret = self.private_key.exchange(ec.ECDH(), _load_public_key(sender_key))
        key_info = b"WebPush: info\0" + self.public_key + sender_key
        material = HKDF(SHA256(), 32, self.auth_secret, key_info).derive(shared_secret)
        key = HKDF(SHA256(), 16, salt, b"Content-Encoding: aes128gcm\0").derive(material)
        nonce = HKDF(SHA256(), 12, salt, b"Content-Encoding: nonce\0").derive(material)
        return AESGCM(key).decrypt(nonce, record, None).rstrip(b"\0").removesuffix(b"\x02")


class PushServiceSimulator(ChannelSimulator):
    """A browser's push service and its devices. A message's `text` is the decrypted payload."""

    def __init__(self) -> None:
        super().__init__()
        self.devices: dict[str, PushDevice] = {}
        self.app.post("/push/<device_id>")(self.receive_message)

    def build_environment(self, url: str) -> dict[str, str]:
        return {"LOJAVIVA_PUSH_ORIGINS": url}

    def create_subscription(self, url: str, server_key: str, device_id: str) -> dict[str, Any]:
        """Add a device, and return what `PushSubscription.toJSON()` would."""
        private_key = ec.generate_private_key(ec.SECP256R1())
        device = PushDevice(private_key, secrets.token_bytes(16), server_key)
        self.devices[device_id] = device
        keys = {"p256dh": device.public_key, "auth": device.auth_secret}
        return {
            "endpoint": f"{url}/push/{device_id}",
            "expirationTime": None,
            "keys": {
                name: base64.urlsafe_b64encode(value).decode().rstrip("=")
                for name, value in keys.items()
            },
        }

    def receive_message(self, device_id: str) -> ResponseReturnValue:
        device, body = self.devices.get(device_id), request.get_data()
        if device is None or device_id in self.unreachable_recipients:
            return {"reason": "Unregistered"}, 410
        if not _is_vapid_token_valid(device.server_key):
            return {"reason": "BadJwtToken"}, 403
        if (
            not request.headers.get("TTL", "").isdecimal()
            or request.content_encoding != "aes128gcm"
        ):
            return {"reason": "BadWebPushRequest"}, 400
        if len(body) > 2744:  # the limit of Firefox on Android, which is the lowest
            return {"reason": "PayloadTooLarge"}, 413
        self.record_message(device_id, device.decrypt_message(body).decode())
        return "", 201


def _is_vapid_token_valid(server_key: str) -> bool:
    """Verify the request's JWT by RFC 8292."""
    header = request.headers.get("Authorization", "")
    match = re.fullmatch(r"vapid t=([\w-]+\.([\w-]+))\.([\w-]+), ?k=([\w-]+)", header)
    if not match or match[4] != server_key:
        return False
    raw_signature, claims = decode_base64url(match[3]), json.loads(decode_base64url(match[2]))
    signature = encode_dss_signature(
        int.from_bytes(raw_signature[:32]), int.from_bytes(raw_signature[32:])
    )
    try:
        public_key = _load_public_key(decode_base64url(server_key))
        public_key.verify(signature, match[1].encode(), ec.ECDSA(SHA256()))
    except InvalidSignature:
        return False
    return bool(
        claims["aud"] == request.host_url.rstrip("/")
        and 0 < claims["exp"] - time.time() <= 86400
        and re.fullmatch(r"(mailto:|https://)[^\s<>]+", claims["sub"])
    )


def decode_base64url(text: str) -> bytes:
    return base64.urlsafe_b64decode(text + "=" * (-len(text) % 4))


def _load_public_key(point: bytes) -> ec.EllipticCurvePublicKey:
    return ec.EllipticCurvePublicKey.from_encoded_point(ec.SECP256R1(), point)


class SlackSimulator(ChannelSimulator):
    """Slack's incoming webhooks."""

    min_send_interval_seconds = 0.9

    def __init__(self) -> None:
        super().__init__()
        self.mentions: list[str] = []
        self.app.post("/services/<team>/<hook>/<secret>")(self.create_message)

    def build_environment(self, url: str) -> dict[str, str]:
        return {"LOJAVIVA_SLACK_HOOKS_URL": url}

    def create_message(self, team: str, hook: str, secret: str) -> ResponseReturnValue:
        if request.path != SLACK_WEBHOOK_PATH:
            return "no_service", 404
        if hook in self.unreachable_recipients:
            return "channel_is_archived", 410
        body = request.get_json(silent=True)
        if not body or not body.get("text"):
            return "no_text", 400
        if wait := self.get_rate_limit_delay(hook):
            return "rate_limited", 429, {"Retry-After": str(math.ceil(wait))}
        self.mentions += re.findall(r"<[!@][^>]*>", body["text"])
        self.record_message(hook, html.unescape(body["text"]))
        return "ok"


class TelegramSimulator(ChannelSimulator):
    """Telegram's Bot API and the updates that it posts."""

    min_send_interval_seconds = 1.0

    def __init__(self) -> None:
        super().__init__()
        self.chats: set[int] = set()  # chats that have started the bot
        self.muted: set[int] = set()  # groups where the bot may not write
        self.migrated: dict[int, int] = {}
        self.webhook: dict[str, Any] = {}  # the parameters of the last `setWebhook`
        self.app.post("/bot<token>/sendMessage")(self.create_message)
        self.app.post("/bot<token>/<any(getMe, getWebhookInfo, setWebhook):method>")(
            self.call_method
        )

    def build_environment(self, url: str) -> dict[str, str]:
        return {
            "LOJAVIVA_TELEGRAM_API_URL": url,
            "LOJAVIVA_TELEGRAM_LINK_URL": url,
            "LOJAVIVA_TELEGRAM_BOT_TOKEN": TELEGRAM_BOT_TOKEN,
            "LOJAVIVA_TELEGRAM_BOT_NAME": "simulated_bot",
            "LOJAVIVA_TELEGRAM_WEBHOOK_SECRET": TELEGRAM_WEBHOOK_SECRET,
        }

    def create_message(self, token: str) -> ResponseReturnValue:
        if token != TELEGRAM_BOT_TOKEN:
            return _build_telegram_error(401, "Unauthorized")
        body = request.get_json()
        chat = int(body["chat_id"])
        if chat in self.migrated:
            moved = "Bad Request: group chat was upgraded to a supergroup chat"
            return _build_telegram_error(400, moved, migrate_to_chat_id=self.migrated[chat])
        if chat not in self.chats:
            return _build_telegram_error(400, "Bad Request: chat not found")
        if str(chat) in self.unreachable_recipients:
            return _build_telegram_error(403, "Forbidden: bot was blocked by the user")
        if chat in self.muted:
            return _build_telegram_error(
                400, "Bad Request: not enough rights to send text messages to the chat"
            )
        if not 0 < count_utf16_units(body["text"]) <= 4096:
            return _build_telegram_error(400, "Bad Request: message is too long")
        if wait := self.get_rate_limit_delay(str(chat)):
            return _build_telegram_error(429, "Too Many Requests", retry_after=math.ceil(wait))
        return {
            "ok": True,
            "result": {"message_id": int(self.record_message(str(chat), body["text"]).id)},
        }

    def call_method(self, token: str, method: str) -> ResponseReturnValue:
        if token != TELEGRAM_BOT_TOKEN:
            return _build_telegram_error(401, "Unauthorized")
        if method == "getMe":
            return {"ok": True, "result": {"is_bot": True, "username": "simulated_bot"}}
        if method == "getWebhookInfo":
            return {"ok": True, "result": {"url": self.webhook.get("url", "")}}
        if not request.get_json()["url"].startswith("https://"):
            return _build_telegram_error(
                400, "Bad Request: bad webhook: An HTTPS URL must be provided"
            )
        self.webhook = request.get_json()
        return {"ok": True, "result": True}

    def send_start_command(self, webhook_url: str, code: str, chat: int) -> int:
        """Post the `/start` update of `chat` and return the HTTP status of the response."""
        self.chats.add(chat)
        update = {"update_id": 1, "message": {"chat": {"id": chat}, "text": f"/start {code}"}}
        headers = {"X-Telegram-Bot-Api-Secret-Token": TELEGRAM_WEBHOOK_SECRET}
        return requests.post(webhook_url, json=update, headers=headers, timeout=30).status_code


def _build_telegram_error(status: int, description: str, **parameters: int) -> ResponseReturnValue:
    body = {"ok": False, "error_code": status, "description": description}
    return body | ({"parameters": parameters} if parameters else {}), status


class TwilioSimulator(ChannelSimulator):
    """Twilio's Messages API and its status callbacks."""

    def __init__(self) -> None:
        super().__init__()
        self.callbacks: dict[str, str] = {}
        self.app.post("/2010-04-01/Accounts/<sid>/Messages.json")(self.create_message)
        self.app.get("/2010-04-01/Accounts/<sid>.json")(self.get_account)
        self.app.get("/2010-04-01/Accounts/<sid>/IncomingPhoneNumbers.json")(self.list_numbers)

    def build_environment(self, url: str) -> dict[str, str]:
        return {
            "LOJAVIVA_TWILIO_API_URL": url,
            "LOJAVIVA_TWILIO_ACCOUNT_SID": TWILIO_ACCOUNT_SID,
            "LOJAVIVA_TWILIO_AUTH_TOKEN": TWILIO_AUTH_TOKEN,
            "LOJAVIVA_TWILIO_SENDER": TWILIO_SENDER,
        }

    def get_account(self, sid: str) -> ResponseReturnValue:
        return _check_twilio_login(sid) or {"sid": sid, "status": "active", "type": "Full"}

    def list_numbers(self, sid: str) -> ResponseReturnValue:
        is_match = request.args.get("PhoneNumber", "") in TWILIO_SENDER
        numbers = [{"phone_number": TWILIO_SENDER}] if is_match else []
        return _check_twilio_login(sid) or {"incoming_phone_numbers": numbers}

    def create_message(self, sid: str) -> ResponseReturnValue:
        if error := _check_twilio_login(sid):
            return error
        form = request.form
        to, body = form.get("To", ""), form.get("Body", "")
        if not re.fullmatch(r"\+[1-9]\d{7,14}", to):
            return _build_twilio_error(400, 21211, f"Invalid 'To' Phone Number: {to}")
        if form.get("From") != TWILIO_SENDER:
            return _build_twilio_error(400, 21659, "'From' is not a Twilio phone number")
        # 127.0.0.1 is accepted in place of a public host.
        if urlsplit(form.get("StatusCallback", "")).hostname == "localhost":
            return _build_twilio_error(400, 21609, "The StatusCallback URL is not a valid URL")
        if to in self.unreachable_recipients:
            return _build_twilio_error(400, 21610, "Attempt to send to unsubscribed recipient")
        if not 0 < len(body) <= 1600:
            return _build_twilio_error(400, 21617, "The message body is empty or too long")
        sent = self.record_message(to, body, "SM{:032}")
        self.callbacks[sent.id] = form.get("StatusCallback", "")
        return {"sid": sent.id, "status": "queued"}, 201

    def post_status(self, message_id: str, status: str, error_code: int | None = None) -> int:
        """Post a signed status callback and return the HTTP status of the response."""
        url = self.callbacks[message_id]
        form = {"AccountSid": TWILIO_ACCOUNT_SID, "MessageSid": message_id, "MessageStatus": status}
        if error_code:
            form["ErrorCode"] = str(error_code)
        mac = hmac.new(TWILIO_AUTH_TOKEN.encode(), url.encode(), hashlib.sha1)
        for name in sorted(form):
            mac.update(f"{name}{form[name]}".encode())
        headers = {"X-Twilio-Signature": base64.b64encode(mac.digest()).decode()}
        return requests.post(url, form, headers=headers, timeout=30).status_code


def _check_twilio_login(sid: str) -> ResponseReturnValue | None:
    login, expected = request.authorization, (TWILIO_ACCOUNT_SID, sid, TWILIO_AUTH_TOKEN)
    is_valid = login and (sid, login.username, login.password) == expected
    return None if is_valid else _build_twilio_error(401, 20003, "Authenticate")


def _build_twilio_error(status: int, code: int, message: str) -> ResponseReturnValue:
    return {"code": code, "message": message, "status": status}, status


class WhatsAppSimulator(ChannelSimulator):
    """WhatsApp's Cloud API, with `WHATSAPP_TEMPLATES` approved, and its status webhooks."""

    min_send_interval_seconds = 5.0

    def __init__(self) -> None:
        super().__init__()
        self.app.post(f"/v23.0/{WHATSAPP_PHONE_NUMBER_ID}/messages")(self.create_message)
        self.app.get("/v23.0/<path:path>")(self.get_graph_object)
        self.template_categories = {
            name: "AUTHENTICATION" if name == "lojaviva_code" else "UTILITY"
            for name, _ in WHATSAPP_TEMPLATES
        }

    def build_environment(self, url: str) -> dict[str, str]:
        return {
            "LOJAVIVA_WHATSAPP_API_URL": f"{url}/v23.0",
            "LOJAVIVA_WHATSAPP_PHONE_NUMBER_ID": WHATSAPP_PHONE_NUMBER_ID,
            "LOJAVIVA_WHATSAPP_BUSINESS_ACCOUNT_ID": WHATSAPP_BUSINESS_ACCOUNT_ID,
            "LOJAVIVA_WHATSAPP_ACCESS_TOKEN": WHATSAPP_ACCESS_TOKEN,
            "LOJAVIVA_WHATSAPP_APP_SECRET": WHATSAPP_APP_SECRET,
            "LOJAVIVA_WHATSAPP_VERIFY_TOKEN": WHATSAPP_VERIFY_TOKEN,
        }

    def get_graph_object(self, path: str) -> ResponseReturnValue:
        if request.headers.get("Authorization") != f"Bearer {WHATSAPP_ACCESS_TOKEN}":
            return _build_whatsapp_error(190, 401)
        proof = hmac.new(WHATSAPP_APP_SECRET.encode(), WHATSAPP_ACCESS_TOKEN.encode(), "sha256")
        templates = [
            {"name": name, "language": language, "status": "APPROVED", "category": category}
            for name, category in self.template_categories.items()
            for language in WHATSAPP_TEMPLATE_LAYOUTS
        ]
        objects: dict[str, dict[str, Any]] = {
            WHATSAPP_PHONE_NUMBER_ID: {"display_phone_number": WHATSAPP_NUMBER},
            f"{WHATSAPP_BUSINESS_ACCOUNT_ID}/message_templates": {"data": templates},
            f"{WHATSAPP_BUSINESS_ACCOUNT_ID}/subscribed_apps": {"data": [{"id": "1"}]},
        }
        if path not in objects or request.args.get("appsecret_proof") not in (
            None,
            proof.hexdigest(),
        ):
            return _build_whatsapp_error(100)
        return objects[path]

    def create_message(self) -> ResponseReturnValue:
        if request.headers.get("Authorization") != f"Bearer {WHATSAPP_ACCESS_TOKEN}":
            return _build_whatsapp_error(190, 401)
        body = request.get_json()
        if body.get("messaging_product") != "whatsapp" or body.get("type") != "template":
            return _build_whatsapp_error(131047)
        text = _render_whatsapp_template(body["template"])
        if isinstance(text, int):
            return _build_whatsapp_error(text)
        if body["to"] in self.unreachable_recipients:
            return _build_whatsapp_error(131026)
        if self.get_rate_limit_delay(body["to"]):
            return _build_whatsapp_error(131056)
        sent = self.record_message(body["to"], text, "wamid.{:012}")
        return {"messaging_product": "whatsapp", "messages": [{"id": sent.id}]}

    def post_status(
        self, url: str, message_id: str, status: str, error_code: int | None = None
    ) -> int:
        """Post a signed status webhook and return the HTTP status of the response."""
        item: dict[str, Any] = {"id": message_id, "status": status}
        if error_code:
            item["errors"] = [{"code": error_code}]
        return self._post_webhook(url, {"statuses": [item]})

    def post_message(self, url: str, sender: str, text: str) -> int:
        """Post the webhook of a text message from the WhatsApp id `sender`."""
        message = {"from": sender, "id": "wamid.in", "type": "text", "text": {"body": text}}
        return self._post_webhook(url, {"messages": [message]})

    def _post_webhook(self, url: str, value: dict[str, Any]) -> int:
        change = {"field": "messages", "value": value}
        body = json.dumps({"object": "whatsapp_business_account", "entry": [{"changes": [change]}]})
        signature = hmac.new(
            WHATSAPP_APP_SECRET.encode(), body.encode(), hashlib.sha256
        ).hexdigest()
        headers = {"Content-Type": "application/json", "X-Hub-Signature-256": f"sha256={signature}"}
        return requests.post(url, body, headers=headers, timeout=30).status_code


def _render_whatsapp_template(template: dict[str, Any]) -> str | int:
    """Return the displayed text, or WhatsApp's error code if `template` is invalid."""
    pattern = WHATSAPP_TEMPLATES.get((template["name"], template["language"]["code"]))
    if pattern is None:
        return 132001
    parts = {c["type"]: [p["text"] for p in c["parameters"]] for c in template["components"]}
    values = parts.get("body", [])
    has_button = template["name"] == "lojaviva_code"
    if len(values) != pattern.count("{}") or has_button != ("button" in parts):
        return 132000
    if any(not value or re.search(r"[\n\t]| {5}", value) for value in values):
        return 132018
    text = pattern.format(*values)
    return text if len(text) <= 1024 else 132005


def _build_whatsapp_error(code: int, status: int = 400) -> ResponseReturnValue:
    return {"error": {"code": code, "message": f"(#{code})", "type": "OAuthException"}}, status
