"""Simulator of an ERP that serves its stock as paginated JSON behind a bearer token."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from flask import Flask, request
from flask.typing import ResponseReturnValue

AUTHORIZATION_HEADER = "Bearer invented-key"


@dataclass
class ErpSimulator:
    stock: dict[str, Any] = field(default_factory=dict)  # SKU to its balance
    names: dict[str, str] = field(default_factory=dict)
    page_size: int = 100
    failing_pages: set[int] = field(default_factory=set)
    frozen_at: datetime | None = None  # if set, reported as the time of the last update

    def __post_init__(self) -> None:
        self.app = Flask(__name__)
        self.app.add_url_rule("/estoque", view_func=self._serve_page)

    def _serve_page(self) -> ResponseReturnValue:
        if request.headers.get("Authorization") != AUTHORIZATION_HEADER:
            return {"erro": "chave inválida"}, 401
        page = request.args.get("pagina", 1, type=int)
        if page in self.failing_pages:
            return {"erro": "tente mais tarde"}, 503
        end = page * self.page_size
        products = [
            {"codigo": sku, "nome": self.names.get(sku, sku), "estoque": {"saldo": balance}}
            for sku, balance in list(self.stock.items())[end - self.page_size : end]
        ]
        return {
            "atualizado": (self.frozen_at or datetime.now(UTC)).isoformat(),
            "dados": {"produtos": products},
            "proxima": f"?pagina={page + 1}" if end < len(self.stock) else None,
        }
