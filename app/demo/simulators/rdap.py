"""Simulator of IANA's RDAP bootstrap file and of the `br` registry's RDAP service."""

from datetime import datetime

from flask import Flask, request
from flask.typing import ResponseReturnValue


class RdapSimulator:
    def __init__(self) -> None:
        self.expiries: dict[str, datetime] = {}
        self.failure_status: int | None = None
        self.app = Flask("registry")
        self.app.get("/rdap/dns.json")(self.serve_bootstrap)
        self.app.get("/br/domain/<name>")(self.serve_domain)

    def build_environment(self, url: str) -> dict[str, str]:
        return {"LOJAVIVA_RDAP_BOOTSTRAP_URL": f"{url}/rdap/dns.json"}

    def serve_bootstrap(self) -> ResponseReturnValue:
        """List top-level domains only, as IANA does: `com.br` resolves through `br`."""
        return {"version": "1.0", "services": [[["br"], [f"{request.host_url}br/"]]]}

    def serve_domain(self, name: str) -> ResponseReturnValue:
        if self.failure_status or name not in self.expiries:
            status = self.failure_status or 404
            return {"errorCode": status}, status
        events = [
            {"eventAction": "registration", "eventDate": "2020-01-01T12:00:00Z"},
            {"eventAction": "expiration", "eventDate": f"{self.expiries[name]:%Y-%m-%dT%H:%M:%SZ}"},
        ]
        record = {"objectClassName": "domain", "ldhName": name, "events": events}
        return record, {"Content-Type": "application/rdap+json"}
