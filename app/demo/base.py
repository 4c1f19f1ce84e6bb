"""The `Scenario` descriptor and the registry of simulators' ports."""

import json
import random
import socket
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from flask import Flask

from app.core.errors import ServiceError
from app.core.i18n import TranslatableText
from app.core.secrets import get_secret_key, hash_token
from app.core.settings import get_settings

HOST = "127.0.0.1"
# Below the ephemeral port range, so that no outgoing connection takes a persisted port.
_PORT_RANGE = range(20000, 30000)


@dataclass(frozen=True)
class Button:
    label: TranslatableText
    action: Callable[[], object]


@dataclass(frozen=True, kw_only=True)
class Scenario:
    """One section of the demo: its seed data, settings and controls.

    Each callback runs in the demo process, in the demo account's scope, followed by a commit.
    """

    title: TranslatableText
    description: TranslatableText = ""
    links: dict[TranslatableText, str] = field(default_factory=dict)  # label to URL
    environment: dict[str, str] = field(default_factory=dict)
    buttons: Sequence[Button] = ()
    get_status: Callable[[], str] = lambda: ""
    seed: Callable[[], object] = lambda: None  # once per data directory
    # On every start, after seeding: simulators keep their state in memory.
    resume: Callable[[], object] = lambda: None
    tick: Callable[[], object] = lambda: None  # every ten seconds


class SimulatorRegistry:
    """Assigns each simulator a port and persists it, because stored URLs include the port."""

    def __init__(self) -> None:
        self.apps: dict[str, Flask] = {}
        self.sockets: dict[str, socket.socket] = {}
        self._ports_file = get_settings().data_dir / "ports.json"
        self._ports: dict[str, int] = (
            json.loads(self._ports_file.read_text()) if self._ports_file.exists() else {}
        )

    def get_url(self, name: str) -> str:
        if name not in self.sockets:
            self.sockets[name] = self._open_socket(name)
            self._ports[name] = self.sockets[name].getsockname()[1]
            self._ports_file.write_text(json.dumps(self._ports))
        return f"http://{HOST}:{self._ports[name]}"

    def register_app(self, name: str, wsgi_app: Flask) -> str:
        self.apps[name] = wsgi_app
        return self.get_url(name)

    def _open_socket(self, name: str) -> socket.socket:
        unclaimed = [
            port for port in random.sample(_PORT_RANGE, 50) if port not in self._ports.values()
        ]
        for port in [self._ports[name]] if name in self._ports else unclaimed:
            try:
                return socket.create_server((HOST, port))
            except OSError:
                continue
        raise ServiceError(
            f"The demo needs port {port}: free it, or delete {self._ports_file.parent}."
        )


def derive_password() -> str:
    """Derive the demo password from the secret key, so that it is stable but not guessable."""
    return "demo-" + hash_token(f"demo password {get_secret_key()}")[:12]
