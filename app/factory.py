"""The Flask application factory."""

from typing import Any

from apiflask import APIFlask
from flask import request
from werkzeug.routing import IntegerConverter, Map

from app.accounts import middleware
from app.accounts import wiring as accounts
from app.admin import wiring as admin
from app.alerts import wiring as alerts
from app.browser import wiring as browser
from app.connections import wiring as connections
from app.core import api, db, error_handlers, formats, i18n, paths, tenancy, ui, web_security
from app.core.api import API_PREFIX, ERROR_SCHEMA
from app.core.secrets import get_secret_key
from app.incidents import wiring as incidents
from app.insights import incident_actions
from app.insights import wiring as insights
from app.insights.campaigns import wiring as campaigns
from app.insights.stores import wiring as store_insights
from app.monitoring import wiring as monitoring
from app.orders import wiring as orders
from app.stock import wiring as stock

FEATURES = (
    accounts,
    incidents,
    alerts,
    connections,
    monitoring,
    browser,
    stock,
    orders,
    insights,
    store_insights,
    campaigns,
    incident_actions,
    admin,
)


class IdConverter(IntegerConverter):
    """Matches only integers that fit a BIGINT, so that a larger id gives 404."""

    regex = r"[0-9]{1,19}"

    def __init__(self, url_map: Map) -> None:
        super().__init__(url_map, max=db.MAX_ID)


class LojavivaApp(APIFlask):
    def log_exception(self, exc_info: Any) -> None:
        """Log the URL rule instead of the path, which may contain a token."""
        self.logger.error("Exception on %s %s", request.method, request.url_rule, exc_info=exc_info)


def create_app() -> APIFlask:
    app = LojavivaApp(
        "lojaviva",
        title="Lojaviva",
        version="1",
        spec_path=f"{API_PREFIX}/openapi.json",
        docs_path=None,  # the viewer would load from a CDN
        template_folder=str(paths.TEMPLATES_DIRECTORY),
        static_folder=str(paths.STATIC_DIRECTORY),
    )
    app.config.update(
        SECRET_KEY=get_secret_key(),
        SECURITY_SCHEMES={"token": {"type": "http", "scheme": "bearer"}},
        AUTO_SERVERS=False,  # it would cache the first request's Host header
        HTTP_ERROR_SCHEMA=ERROR_SCHEMA,
        VALIDATION_ERROR_SCHEMA=ERROR_SCHEMA,
    )
    app.spec_processor(api.complete_openapi_spec)
    app.url_map.converters["int"] = IdConverter
    for module in (db, tenancy, i18n, formats, ui, web_security, middleware, error_handlers):
        module.init_app(app)
    for feature in FEATURES:
        feature.register(app)
    monitoring.register_api(app)
    return app
