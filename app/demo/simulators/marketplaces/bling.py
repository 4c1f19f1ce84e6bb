"""Simulator of Bling's API v3, written from its OpenAPI specification, and of its orders export."""

import csv
import hmac
import io
import json
import uuid
from copy import deepcopy
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from typing import Any, NoReturn
from zoneinfo import ZoneInfo

from flask import Response, request

from app.demo.simulators.marketplaces.base import (
    MarketplaceSimulator,
    Routes,
    Sale,
    abort_with_json,
)

Json = dict[str, Any]
_ZONE = ZoneInfo("America/Sao_Paulo")
_MAX_PAGE_SIZE = 100

# By id: (`descricao`, `tipo`).
CHANNELS = {
    201: ("Mercado Livre", "MercadoLivre"),
    202: ("Shopee", "Shopee"),
    203: ("Shein", "Shein"),
    204: ("Amazon", "Amazon"),
    205: ("Magalu", "IntegraCommerce"),
    206: ("TikTok Shop", "TikTok"),
    207: ("Loja do atacado", "LojaIntegrada"),
    208: ("Meu site", "Shopify"),
}
CHANNEL_IDS = {channel_type: channel_id for channel_id, (_, channel_type) in CHANNELS.items()}
# By id: (`nome`, `idHerdado`). Those above 100 are the company's own.
_STATUSES = {
    6: ("Em aberto", 0),
    9: ("Atendido", 0),
    12: ("Cancelado", 0),
    21: ("Em digitação", 0),
    24: ("Verificado", 0),
    501: ("Aguardando pagamento", 6),
    502: ("Entregue", 9),
    503: ("Devolvido", 12),
    504: ("Extraviado", 9),
    505: ("Fraude", 12),
}
_STATUS_IDS = {
    "unpaid": 501,
    "paid": 6,
    "packed": 24,
    "shipped": 9,
    "delivered": 502,
    "cancelled": 12,
    "returned": 503,
}
_EXPORT_HEADER = (
    "ID;N° do Pedido;N° do Pedido na Loja Virtual;Data;Nome do contato;Bairro;Município;Estado;"
    "Desconto pedido;Frete;Situação;Descrição;Quantidade;Valor unitário;Preço de Custo;"
    "Preço Total;Código do produto;Situação da NFe;Loja virtual"
)


@dataclass
class Origin:
    """Where a sale was made. The default is an order typed into Bling."""

    channel_id: int = 0
    number: str = ""
    commission: int = 0


class BlingSimulator(MarketplaceSimulator):
    name, slug = "Bling", "bling"
    app_id, app_secret = "invented-bling-app", "invented-bling-secret"
    seller_id = "0123456789abcdef0123456789abcdef"
    token_ttl_seconds = 21600
    return_url = ""  # registered with the app

    def add_routes(self) -> None:
        self.origins: dict[str, Origin] = {}  # by sale id
        self.channels = dict(CHANNELS)
        self.denied_endpoints: set[str] = set()  # for which the app lacks the scope
        self._used_codes: set[str] = set()
        self.register_routes("", "POST", [("/oauth/token", self.handle_token)])
        views: Routes = [
            ("/empresas/me/dados-basicos", self.handle_company),
            ("/pedidos/vendas", self.handle_orders),
            ("/pedidos/vendas/<order_id>", self.handle_order),
            ("/canais-venda", self.handle_channels),
            ("/canais-venda/<int:channel_id>", self.handle_channel),
            ("/situacoes/modulos", self.handle_status_modules),
            ("/situacoes/<int:status_id>", self.handle_status),
            ("/produtos", self.handle_products),
        ]
        self.register_routes("", "GET", views)
        self.app.before_request(self._check_request)

    def build_environment(self, url: str) -> dict[str, str]:
        """Set no operator keys, so that a merchant connects with a private app."""
        return {
            "LOJAVIVA_BLING_API_URL": url,
            "LOJAVIVA_BLING_CONSENT_URL": f"{url}/consent",
            "LOJAVIVA_BLING_REQUEST_INTERVAL_MS": "0",
        }

    def build_order_id(self, serial: int, placed_at: datetime) -> str:
        return str(20_000_000_000 + serial)

    def import_sale(
        self, sale: Sale, channel_type: str, number: str | None = None, serial: int | None = None
    ) -> Sale:
        """Import `sale` from another simulator, under `number` or else its id there."""
        copy = self.create_sale(
            *deepcopy(sale.lines),
            at=sale.placed_at,
            stage=sale.stage,
            serial=serial,
            customer=sale.customer,
            voucher=sale.voucher,
            freight=sale.freight,
        )
        self.origins[copy.id] = Origin(CHANNEL_IDS[channel_type], number or sale.id)
        return copy

    def grant_authorization(self, params: dict[str, str]) -> tuple[str, dict[str, str]]:
        if (params.get("client_id"), params.get("response_type")) != (self.app_id, "code"):
            _abort_with_error(400, "BAD_REQUEST")
        return self.return_url, {"code": self.create_code(params)}

    def build_webhook(self, topic: str, sale: Sale) -> Json:
        event = {
            "eventId": str(uuid.uuid4()),
            "date": sale.updated_at.isoformat(),
            "version": "v1",
            "event": "order.updated" if sale.id in self.sales else "order.deleted",
            "companyId": self.seller_id,
            "data": {"id": int(sale.id)},
        }
        body = json.dumps(event).encode()
        signature = hmac.new(self.app_secret.encode(), body, "sha256").hexdigest()
        return {"data": body, "headers": {"X-Bling-Signature-256": f"sha256={signature}"}}

    def handle_token(self) -> Json:
        basic, form = request.authorization, request.form
        if not basic or (basic.username, basic.password) != (self.app_id, self.app_secret):
            _abort_with_error(400, "invalid_client")
        if form["grant_type"] == "refresh_token":
            is_valid = self.consume_refresh_token(form["refresh_token"])
        else:
            if form["code"] in self._used_codes:
                self.revoke_access()
            self._used_codes.add(form["code"])
            is_valid = self.consume_code(form["code"]) is not None
        if not is_valid:
            _abort_with_error(400, "invalid_grant")
        return self.create_tokens() | {"expires_in": self.token_ttl_seconds, "token_type": "Bearer"}

    def handle_company(self) -> Json:
        return {"data": {"id": self.seller_id, "nome": self.seller_name}}

    def handle_orders(self) -> Json:
        sales = self.list_sales()[::-1]
        if "dataInicial" in request.args:
            first, last = (
                date.fromisoformat(request.args[f"data{end}"]) for end in ("Inicial", "Final")
            )
            if last - first > timedelta(days=366):
                _abort_with_error(400, "VALIDATION_ERROR")
            sales = [sale for sale in sales if first <= _get_date(sale) <= last]
        if "dataAlteracaoInicial" in request.args:
            start, end = (
                datetime.strptime(request.args[f"dataAlteracao{end}"], "%Y-%m-%d %H:%M:%S").replace(
                    tzinfo=_ZONE
                )
                for end in ("Inicial", "Final")
            )
            sales = [sale for sale in sales if start <= sale.updated_at <= end]
        return {"data": [self._serialize_summary(sale) for sale in _paginate_rows(sales)]}

    def handle_order(self, order_id: str) -> Json:
        sale = self.sales.get(order_id) or _abort_with_error(404, "RESOURCE_NOT_FOUND")
        customer = sale.customer
        label = {"endereco": customer.street, "numero": customer.number, "uf": customer.state}
        label |= {"bairro": customer.district, "municipio": customer.city, "cep": customer.postcode}
        volume = {
            "id": sale.serial,
            "servico": "PAC",
            "codigoRastreamento": sale.tracking_code or "",
        }
        items = [
            {
                "id": sale.serial + index,
                "codigo": line.sku or "",
                "descricao": line.product.title,
                "quantidade": line.quantity,
                "valor": sale.to_reais(line.price),
                "valorLista": line.product.price / 100,
                "desconto": round(100 * line.discount / line.product.price, 2),
            }
            for index, line in enumerate(sale.lines)
        ]
        details = {
            "itens": items,
            "parcelas": [],
            "desconto": {"valor": sale.voucher / 100, "unidade": "REAL"},
            "transporte": {"frete": sale.freight / 100, "etiqueta": label, "volumes": [volume]},
            "taxas": {
                "taxaComissao": self._get_origin(sale).commission / 100,
                "custoFrete": sale.seller_freight / 100,
                "valorBase": 0,
            },
        }
        return {"data": self._serialize_summary(sale) | details}

    def handle_channels(self) -> Json:
        return {
            "data": [
                self.handle_channel(id_)["data"] for id_ in _paginate_rows(list(self.channels))
            ]
        }

    def handle_channel(self, channel_id: int) -> Json:
        name, channel_type = self.channels.get(channel_id) or _abort_with_error(
            404, "RESOURCE_NOT_FOUND"
        )
        return {"data": {"id": channel_id, "descricao": name, "tipo": channel_type, "situacao": 1}}

    def handle_status_modules(self) -> Json:
        module = {"id": 98310, "nome": "Vendas", "descricao": "Pedidos de Venda"}
        return {"data": [module | {"criarSituacoes": True}]}

    def handle_status(self, status_id: int) -> Json:
        name, parent_id = _STATUSES.get(status_id) or _abort_with_error(404, "RESOURCE_NOT_FOUND")
        return {"data": {"id": status_id, "nome": name, "idHerdado": parent_id}}

    def handle_products(self) -> Json:
        rows: list[Json] = []
        for product in self.products:
            common = {
                "nome": product.title,
                "preco": self.get_price_reais(product),
                "tipo": "P",
                "situacao": "A",
            }
            balances = {id_: (sku, self.get_quantity(sku)) for id_, sku in product.list_variants()}
            if product.sizes:
                balances[0] = product.sku, sum(balance for _, balance in balances.values())
            rows += [
                common
                | {
                    "id": id_ or product.number,
                    "codigo": sku or "",
                    "estoque": {"saldoVirtualTotal": balance},
                }
                | {"formato": "V" if product.sizes and not id_ else "S"}
                for id_, (sku, balance) in balances.items()
            ]
        sign = {"0": 0, "1": 1, "2": -1}[request.args.get("filtroSaldoEstoque", "1")]
        rows = [row for row in rows if max(-1, min(row["estoque"]["saldoVirtualTotal"], 1)) == sign]
        return {"data": _paginate_rows(rows)}

    def render_export(self) -> bytes:
        """Return the sales orders as the CSV file that Bling exports."""
        output = io.StringIO()
        writer = csv.writer(output, delimiter=";")
        writer.writerow(_EXPORT_HEADER.split(";"))
        for sale in self.list_sales():
            origin, customer = self._get_origin(sale), sale.customer
            order_cells = [sale.id, sale.serial // 10, origin.number, f"{_get_date(sale):%d/%m/%Y}"]
            order_cells += [customer.name, customer.district, customer.city, customer.state]
            order_cells += [
                _format_reais(sale.voucher),
                _format_reais(sale.freight),
                _STATUSES[_get_status_id(sale)][0],
            ]
            channel_name = self.channels[origin.channel_id][0] if origin.channel_id else ""
            for line in sale.lines:
                amounts = map(
                    _format_reais, (line.quantity * 100, line.price, 0, line.price * line.quantity)
                )
                writer.writerow(
                    [*order_cells, line.product.title, *amounts, line.sku, "", channel_name]
                )
        return output.getvalue().encode("utf-8-sig")

    def _get_origin(self, sale: Sale) -> Origin:
        return self.origins.get(sale.id, Origin())

    def _serialize_summary(self, sale: Sale) -> Json:
        origin, day = self._get_origin(sale), _get_date(sale).isoformat()
        return {
            "id": int(sale.id),
            "numero": sale.serial // 10,
            "numeroLoja": origin.number,
            "data": day,
            "dataSaida": day,
            "dataPrevista": day,
            "totalProdutos": (sale.total + sale.voucher) / 100,
            "total": (sale.total + sale.freight) / 100,
            "contato": {
                "id": sale.serial,
                "nome": sale.customer.name,
                "tipoPessoa": "F",
                "numeroDocumento": "",
            },
            "situacao": {"id": _get_status_id(sale), "valor": 0},
            "loja": {"id": origin.channel_id},
        }

    def _check_request(self) -> Response | None:
        if request.endpoint in ("consent", "export"):
            return None
        if request.headers.get("enable-jwt") != "1":
            _abort_with_error(401, "UNAUTHENTICATED")
        if request.endpoint == "token":
            return None
        if not self.is_token_valid(
            request.headers.get("Authorization", "").removeprefix("Bearer ")
        ):
            _abort_with_error(401, "UNAUTHORIZED")
        if request.endpoint in self.denied_endpoints:
            _abort_with_error(403, "FORBIDDEN")
        return None


def _get_date(sale: Sale) -> date:
    return sale.placed_at.astimezone(_ZONE).date()


def _get_status_id(sale: Sale) -> int:
    return int(sale.status_override or _STATUS_IDS[sale.stage])


def _paginate_rows[Row](rows: list[Row]) -> list[Row]:
    size = min(request.args.get("limite", _MAX_PAGE_SIZE, type=int), _MAX_PAGE_SIZE)
    end = request.args.get("pagina", 1, type=int) * size
    return rows[end - size : end]


def _format_reais(cents: int) -> str:
    return f"{cents / 100:.2f}".replace(".", ",")


def _abort_with_error(status: int, error_type: str) -> NoReturn:
    abort_with_json(
        status, error={"type": error_type, "message": error_type, "description": error_type}
    )
