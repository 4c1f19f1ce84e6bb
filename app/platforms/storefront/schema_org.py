"""Parses a page's product from JSON-LD, microdata or Open Graph.

JSON-LD and microdata become the same nodes, whose keys are in lower case.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from selectolax.lexbor import LexborNode

from app.core.money import parse_cents
from app.platforms.storefront.client import get_min_price, to_optional_cents
from app.platforms.storefront.pages import StorefrontPage, is_same_page, strip_html
from app.platforms.storefront.visible_product import parse_amount, split_words

_AVAILABILITY_MAP = dict.fromkeys(
    (
        "instock",
        "limitedavailability",
        "onlineonly",
        "preorder",
        "presale",
        "backorder",
        "madetoorder",
    ),
    True,
) | dict.fromkeys(("outofstock", "soldout", "discontinued", "instoreonly", "oos"), False)
_PRODUCT_TYPES = frozenset({"product", "productgroup", "individualproduct", "productmodel"})
_REGULAR_PRICE_TYPES = frozenset({"listprice", "strikethroughprice", "msrp", "srp", "regularprice"})
_MAX_PRODUCT_NODES, _MAX_MICRODATA_PROPERTIES = 200, 3000
_MIN_NAME_SIMILARITY = 0.8
_JSON_START_PATTERN = re.compile(r"\{|\[(?=\s*\{)")
_TRAILING_COMMA_PATTERN = re.compile(r",(?=\s*[}\]])")
_JSON_DECODER = json.JSONDecoder(
    strict=False,  # themes leave raw line breaks in descriptions
    object_pairs_hook=lambda pairs: {key.lower(): value for key, value in pairs},
)

type Node = dict[str, Any]


@dataclass(frozen=True, slots=True)
class Offer:
    price_cents: int | None
    regular_price_cents: int | None
    currency: str | None
    in_stock: bool | None


@dataclass(frozen=True, slots=True)
class StructuredProduct:
    """What one vocabulary states about the page's product, with an offer for each variation."""

    name: str
    sku: str
    offers: list[Offer]

    @property
    def price_cents(self) -> int | None:
        return get_min_price((o.price_cents, o.in_stock is not False) for o in self.offers)

    @property
    def in_stock(self) -> bool | None:
        stock = {offer.in_stock for offer in self.offers}
        return True if True in stock else False if stock == {False} else None


def list_structured_products(
    page: StorefrontPage, heading: LexborNode | None
) -> list[StructuredProduct]:
    """Return the page's own product in each vocabulary that has it, the most reliable first."""
    heading_text = heading.text(separator=" ")[:300] if heading else ""
    node_groups = (
        _select_main_nodes(page, _list_json_ld_products(page), heading_text),
        _select_microdata_nodes(page, heading, heading_text),
        _parse_open_graph(page),
    )
    return [
        StructuredProduct(
            strip_html(_as_text(nodes[0].get("name"))),
            strip_html(_as_text(nodes[0].get("sku"))),
            [_parse_offer(offer) for node in nodes for offer in _list_offers(node)],
        )
        for nodes in node_groups
        if nodes
    ]


def _select_main_nodes(page: StorefrontPage, nodes: list[Node], heading_text: str) -> list[Node]:
    """Return the nodes of the page's product, one for each variation, without related products."""
    if not nodes:
        return []
    canonical_url = page.resolve_link(page.get_attribute('link[rel="canonical"]', "href"))
    page_urls, heading_words = {page.url, canonical_url or page.url}, split_words(heading_text)
    own_nodes, nodes_without_url, named_nodes = [], [], []
    for node in nodes[:_MAX_PRODUCT_NODES]:
        links = _list_node_links(node)
        urls = filter(None, map(page.resolve_link, links))
        if any(_is_same_product_url(url, page_url) for url in urls for page_url in page_urls):
            own_nodes.append(node)
        elif not links:
            nodes_without_url.append(node)
        if _compute_similarity(_split_name(node), heading_words) >= _MIN_NAME_SIMILARITY:
            named_nodes.append(node)
    if own_nodes:
        # Some themes give the page's URL to related products too.
        return [
            node for node in own_nodes if heading_words and heading_words <= _split_name(node)
        ] or own_nodes
    if named_nodes:
        return named_nodes
    if len(nodes_without_url) == 1:
        return nodes_without_url
    names = [_split_name(node) for node in nodes_without_url]
    is_variation_list = all(
        heading_words <= name and len(name - heading_words) <= 2 for name in names
    )
    # A category's heading is in its products' names too, but its page is not typed as a product.
    return nodes_without_url if is_variation_list and _has_product_type(page) else []


def _split_name(node: Node) -> set[str]:
    return split_words(strip_html(_as_text(node.get("name"))))


def _compute_similarity(words: set[str], other_words: set[str]) -> float:
    return len(words & other_words) / (len(words | other_words) or 1)


def _is_same_product_url(url: str, page_url: str) -> bool:
    """Compare the id too, since a script such as `index.php` serves every product."""
    query, page_query = (dict(parse_qsl(urlsplit(link).query)) for link in (url, page_url))
    names = ("product_id", "id_product", "id", "p", "product")
    return is_same_page(url, page_url) and all(
        query[name] == page_query[name] for name in names if name in query and name in page_query
    )


def _list_node_links(node: Node) -> list[str]:
    links = [node.get("url"), node.get("@id"), *(offer.get("url") for offer in _list_offers(node))]
    return list(dict.fromkeys(link for link in map(_as_text, links) if "/" in link))[:5]


def _list_json_ld_products(page: StorefrontPage) -> list[Node]:
    nodes = list(_iter_json_ld_nodes(page))
    node_by_id = {_as_text(node["@id"]): node for node in nodes if "@id" in node and len(node) > 1}
    return [
        node
        | {
            "offers": [
                node_by_id.get(_as_text(offer.get("@id")), offer) if len(offer) == 1 else offer
                for offer in _as_node_list(node.get("offers"))
            ]
        }
        for node in nodes
        if _is_product(node.get("@type"))
    ]


def _iter_json_ld_nodes(page: StorefrontPage) -> Iterator[Node]:
    for script in page.tree.css('script[type*="ld+json" i]'):
        for root in _as_node_list(_decode_json_ld(script.text())):
            for node in (root, *_as_node_list(root.get("@graph"))):
                yield from (node, *_as_node_list(node.get("mainentity")))


def _decode_json_ld(text: str) -> Any:
    """Decode the first JSON value, ignoring comments or CDATA around it and trailing commas."""
    if start := _JSON_START_PATTERN.search(text):
        with suppress(ValueError, RecursionError):
            return _JSON_DECODER.raw_decode(text, start.start())[0]
        with suppress(ValueError, RecursionError):
            return _JSON_DECODER.raw_decode(_TRAILING_COMMA_PATTERN.sub("", text[start.start() :]))[
                0
            ]
    return None


def _is_product(types: Any) -> bool:
    names = types if isinstance(types, list) else [types]
    return any(_parse_term(name) in _PRODUCT_TYPES for name in names)


def _select_microdata_nodes(
    page: StorefrontPage, heading: LexborNode | None, heading_text: str
) -> list[Node]:
    scopes = [
        scope
        for scope in page.tree.css("[itemtype]")
        if _is_product((scope.attributes.get("itemtype") or "").strip())
    ][:_MAX_PRODUCT_NODES]
    scope_ids, ancestor = {scope.mem_id for scope in scopes}, heading
    while scopes and ancestor:
        if ancestor.mem_id in scope_ids:
            return [_parse_microdata_item(ancestor)]
        ancestor = ancestor.parent
    # Outside the heading's scope, an item with another name is a related product.
    heading_words = split_words(heading_text)
    nodes = [
        node
        for node in map(_parse_microdata_item, scopes)
        if not (words := _split_name(node))
        or not heading_words
        or _compute_similarity(words, heading_words) >= _MIN_NAME_SIMILARITY / 2
    ]
    return _select_main_nodes(page, nodes, heading_text)


def _parse_microdata_item(scope: LexborNode) -> Node:
    root: Node = {}
    item_by_id = {scope.mem_id: root}
    for element in scope.css(":is([itemprop], [itemtype])")[:_MAX_MICRODATA_PROPERTIES]:
        if element.mem_id in item_by_id:
            continue
        owner = element.parent
        while owner and owner.mem_id not in item_by_id:
            owner = owner.parent
        item, attributes = item_by_id[owner.mem_id] if owner else root, element.attributes
        name = (attributes.get("itemprop") or "").lower()
        if "itemscope" in attributes or "itemtype" in attributes:
            child = item_by_id[element.mem_id] = {}
            if _parse_term(attributes.get("itemtype")) in ("offer", "aggregateoffer"):
                name = "offers"
            if isinstance(children := item.setdefault(name, []), list):
                children.append(child)
        elif name not in item:
            item[name] = (
                attributes.get("content") or attributes.get("href") or _parse_text(element, name)
            )
    if "offers" not in root and ("price" in root or "availability" in root):
        root["offers"] = dict(root)
    return root


def _parse_text(element: LexborNode, name: str) -> str | float | None:
    if name in ("price", "lowprice"):
        cents = parse_amount(element.text())
        return None if cents is None else cents / 100
    is_used = name in ("name", "sku", "availability", "pricecurrency")
    return element.text().strip() if is_used else None


def _has_product_type(page: StorefrontPage) -> bool:
    return page.get_meta_content("og:type").lower().endswith(("product", "product.item"))


def _parse_open_graph(page: StorefrontPage) -> list[Node]:
    if not _has_product_type(page):
        return []

    def get_content(*names: str) -> str | None:
        return next(filter(None, map(page.get_meta_content, names)), None)

    offer = {
        "price": get_content(
            "product:sale_price:amount", "product:price:amount", "og:price:amount"
        ),
        "pricecurrency": get_content("product:price:currency", "og:price:currency"),
        "availability": get_content("product:availability", "og:availability"),
    }
    return [{"name": page.get_text("h1") or get_content("og:title"), "offers": offer}]


def _list_offers(node: Node) -> list[Node]:
    parents = [node, *_as_node_list(node.get("hasvariant"))]
    offers = [offer for parent in parents for offer in _as_node_list(parent.get("offers"))]
    return [inner for offer in offers for inner in _as_node_list(offer.get("offers")) or [offer]]


def _parse_offer(offer: Node) -> Offer:
    parts = [offer, *_as_node_list(offer.get("pricespecification"))]
    charged: list[int] = []
    regular: list[int] = []
    for part in parts:
        cents = _parse_price(part.get("price"))
        if (cents := _parse_price(part.get("lowprice")) if cents is None else cents) is not None:
            is_regular = _parse_term(part.get("pricetype")) in _REGULAR_PRICE_TYPES
            (regular if is_regular else charged).append(cents)
    currencies = (_as_text(part.get("pricecurrency")).upper() for part in parts)
    return Offer(
        price_cents=next(iter(charged or regular), None),
        regular_price_cents=regular[0] if charged and regular else None,
        currency=next((code for code in currencies if len(code) == 3), None),
        in_stock=_AVAILABILITY_MAP.get(_parse_term(offer.get("availability"))),
    )


def _parse_price(amount: Any) -> int | None:
    if isinstance(amount, str):
        # An amount with a currency symbol was written for people.
        is_formatted = not amount.strip()[:1].isdecimal()
        with suppress(ValueError):
            return parse_cents(amount, decimal_mark="," if is_formatted else ".")
    return to_optional_cents(amount)


def _parse_term(value: Any) -> str:
    """Return a schema.org term in lower case, given its URL, its name or a reference to it."""
    text = _as_text(value.get("@id") if isinstance(value, dict) else value)
    return "".join(filter(str.isalpha, re.split("[/:]", text.rstrip("/"))[-1].lower()))


def _as_node_list(value: Any) -> list[Node]:
    values = value if isinstance(value, list) else [value]
    return [item for item in values if isinstance(item, dict)]


def _as_text(value: Any) -> str:
    return str(value) if isinstance(value, str | int) else ""
