"""Default settings that keep every test away from the real providers.

Each provider URL points at a closed loopback port until a simulator fixture overrides it.
"""

import atexit
import socket

# Bound without `listen()`: every connection fails, and no other process can take the port.
_closed_socket = socket.socket()
_closed_socket.bind(("127.0.0.1", 0))
atexit.register(_closed_socket.close)

CLOSED_PORT_URL = f"http://127.0.0.1:{_closed_socket.getsockname()[1]}"

OFFLINE_ENVIRONMENT = {
    "LOJAVIVA_DISCORD_API_URL": CLOSED_PORT_URL,
    "LOJAVIVA_MERCADOLIVRE_API_URL": CLOSED_PORT_URL,
    "LOJAVIVA_MERCADOLIVRE_CONSENT_URL": CLOSED_PORT_URL,
    "LOJAVIVA_MERCADOPAGO_API_URL": CLOSED_PORT_URL,
    "LOJAVIVA_NTFY_URL": CLOSED_PORT_URL,
    "LOJAVIVA_NUVEMSHOP_API_URL": CLOSED_PORT_URL,
    "LOJAVIVA_NUVEMSHOP_APPS_URL": CLOSED_PORT_URL,
    "LOJAVIVA_PUSH_ORIGINS": CLOSED_PORT_URL,
    "LOJAVIVA_RDAP_BOOTSTRAP_URL": CLOSED_PORT_URL,
    "LOJAVIVA_SHEIN_API_URL": CLOSED_PORT_URL,
    "LOJAVIVA_SHEIN_CONSENT_URL": CLOSED_PORT_URL,
    "LOJAVIVA_SHOPEE_API_URL": CLOSED_PORT_URL,
    "LOJAVIVA_SHOPEE_CONSENT_URL": CLOSED_PORT_URL,
    "LOJAVIVA_SHOPIFY_ADMIN_URL": f"{CLOSED_PORT_URL}/{{shop}}",
    "LOJAVIVA_SLACK_HOOKS_URL": CLOSED_PORT_URL,
    "LOJAVIVA_TELEGRAM_API_URL": CLOSED_PORT_URL,
    "LOJAVIVA_TELEGRAM_LINK_URL": CLOSED_PORT_URL,
    "LOJAVIVA_TWILIO_API_URL": CLOSED_PORT_URL,
    "LOJAVIVA_WHATSAPP_API_URL": CLOSED_PORT_URL,
    "LOJAVIVA_WHATSAPP_LINK_URL": CLOSED_PORT_URL,
    # A test that needs a browser turns it on.
    "LOJAVIVA_BROWSER_CONCURRENCY": "0",
    # These have no default host. The empty value discards one inherited from the shell.
    "LOJAVIVA_REFERENCE_URLS": "",
    "LOJAVIVA_SMTP_URL": "",
}
