"""Simulator of a storefront on no known platform, with a sitemap and JSON-LD."""

import gzip
from typing import Any

from flask import render_template, request
from flask.typing import ResponseReturnValue

from app.demo.simulators.storefronts.base import StorefrontSimulator, build_json_ld, build_sitemap


class GenericStorefrontSimulator(StorefrontSimulator):
    """Additional fault: `no_sitemap`."""

    def add_routes(self) -> None:
        self.add_route("/", lambda: self._render_page("Início"))
        self.add_route("/sobre", lambda: self._render_page("Sobre nós"))
        self.add_route("/loja/<slug>", self._serve_product)
        self.add_route("/robots.txt", self._serve_robots)
        self.add_route(
            "/mapa.xml", lambda: build_sitemap(["paginas.xml", "produtos.xml.gz"], index=True)
        )
        self.add_route("/paginas.xml", lambda: build_sitemap(["", "sobre"]))
        self.add_route("/produtos.xml.gz", self._serve_gzip_sitemap)
        self.forbid_routes("/carrinho/adicionar/<slug>")

    def _serve_robots(self) -> str:
        declared = "" if "no_sitemap" in self.faults else f"Sitemap: {request.host_url}mapa.xml"
        return f"User-agent: *\n{declared}\n"

    def _serve_gzip_sitemap(self) -> ResponseReturnValue:
        xml = build_sitemap(f"loja/{product.slug}" for product in self.published).data
        return gzip.compress(xml), {"Content-Type": "application/gzip"}

    def _render_page(self, title: str, data: dict[str, Any] | None = None) -> str:
        links = {f"/loja/{product.slug}": product.name for product in self.published[:12]}
        links |= {"/sobre": "Sobre nós", "/carrinho/adicionar/cafe-especial": "Comprar"}
        return render_template("plain.html", title=title, links=links, data=data)

    def _serve_product(self, slug: str) -> str:
        product, related = self.get_product(slug), self.published[-1]
        graph = [
            build_json_ld(related, f"{request.host_url}loja/{related.slug}"),
            build_json_ld(product, request.base_url),
        ]
        return self._render_page(product.name, {"@graph": graph})
