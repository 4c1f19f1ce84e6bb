"""Scenario with synthetic export files to download and import."""

from io import BytesIO

from flask import Flask, Response, abort, send_file
from flask_babel import lazy_gettext as _l

from app.core import clock
from app.core.settings import get_settings
from app.demo.base import Scenario, SimulatorRegistry
from app.demo.exports import EXPORT_FORMATS, generate_sales

_SALE_COUNT = 60


def create_samples_app() -> Flask:
    app = Flask(__name__)
    until = clock.now()  # fixed, so that a second download holds the same orders

    @app.get("/<platform>")
    def download_export(platform: str) -> Response:
        export = EXPORT_FORMATS.get(platform) or abort(404)
        file = BytesIO(export.render_file(generate_sales(platform, _SALE_COUNT, until)))
        return send_file(file, as_attachment=True, download_name=export.file_name)

    return app


def build_scenario(simulators: SimulatorRegistry) -> Scenario:
    url = simulators.register_app("sample-exports", create_samples_app())
    return Scenario(
        title=_l("Sample spreadsheets"),
        description=_l(
            "Exports with invented orders. Download one, then send it on the import page."
        ),
        links={
            "Mercado Livre (xlsx)": f"{url}/mercadolivre",
            "Shopee (xlsx)": f"{url}/shopee",
            "Shein (xlsx)": f"{url}/shein",
            "Nuvemshop (CSV)": f"{url}/nuvemshop",
            "Shopify (CSV)": f"{url}/shopify",
            _l("A sheet kept by hand (CSV)"): f"{url}/other",
            _l("Open the import page"): f"{get_settings().base_url}/imports",
        },
    )
