"""Parses the prices and stock that a page shows after its product's heading.

It reads in document order from the heading to just past the buy button. Hidden elements, related
products and variation selectors are skipped. Word patterns are matched against folded text.
"""

import re
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import lru_cache

from selectolax.lexbor import LexborNode

from app.core.money import parse_cents
from app.core.text import fold_text
from app.platforms.storefront.pages import StorefrontPage

_MAX_NODES, _MAX_CHARACTERS, _CHARACTERS_AFTER_BUTTON = 8000, 5000, 200
_MAX_LABEL_LENGTH = 160  # longer text is prose
_MAX_HEADINGS, _MAX_CARD_DEPTH, _MAX_CONTAINER_DEPTH = 30, 7, 4
_ADJACENT_CHARACTERS, NEAR_CHARACTERS = 60, 600

_SKIPPED_TAGS = frozenset(
    {"script", "style", "noscript", "template", "svg", "iframe", "textarea", "nav", "footer"}
    | {"dialog", "img", "picture", "meta", "link", "br", "-comment"}
)
_HEADING_TAGS = frozenset({"h2", "h3", "h4"})

# Bit flags of an element, inherited by its text. Plain integers: this is the check's inner loop.
_SKIPPED, _PRICE, _STRUCK, _FORMER, _SECONDARY, _SOLD_OUT, _VARIATION, _CENTS = (
    1 << bit for bit in range(8)
)
_FLAG_BY_TAG = {"del": _STRUCK, "s": _STRUCK, "strike": _STRUCK, "sup": _CENTS, "label": _VARIATION}
_PRICE_CLASS = r"pri[cz]e|preco|precio|prezzo|preis|prix|cena|valor"
_FLAG_BY_CLASS_PATTERN = {
    re.compile(pattern): flag
    for pattern, flag in {
        r"related|relacionad|up-?sell|cross-?sell|recommend|recomenda|similar|recently|mini-?cart"
        r"|breadcrumb|(?:^| )(?:hidden|hide|d-none|\w+-hidden)(?: |$)": _SKIPPED,
        _PRICE_CLASS: _PRICE,
        r"strike|line-?through|riscado|crossed": _STRUCK,
        r"(?<![a-z])(?:old|was|regular|compare|original|before|previous|rrp|msrp|antigo)"
        r"|price-?(?:old|was)|list-?price|preco-(?:de|venda)(?![a-z])": _FORMER,
        r"install?ment|parcel|shipping|frete|saving|(?:unit|per)-?price|price-?per": _SECONDARY,
        r"(?:^| )(?:out-?of-?stock|sold-?out|esgotado)(?: |$)": _SOLD_OUT,
        r"swatch|varia(?:nt|tion|ca)|(?<![a-z])(?:sizes?|tamanhos?)(?![a-z])": _VARIATION,
        r"(?<![a-z])(?:cents|centavos|decimals?|fraction)": _CENTS,
    }.items()
}
# A responsive class shows the element again, and a screen reader's text is still true.
_VISIBLE_CLASS_PATTERN = re.compile(
    r"d-(?:sm|md|lg|xl)-(?!none)|(?:sm|md|lg|xl):(?:block|flex|grid|inline)"
    r"|(?:overflow(?:-[xy])?|visually|label|small|medium|large|mobile|xs|sm|md|lg)-+hidden"
)
_HIDDEN_STYLE_PATTERN = re.compile(r"display:\s*none|visibility:\s*hidden")

_CURRENCY_BY_SYMBOL = {"R$": "BRL", "US$": "USD", "€": "EUR", "£": "GBP"} | {
    code: code for code in ("BRL", "USD", "EUR", "GBP")
}
_CURRENCY = (
    r"(?:R|US|NT|[ACS])?\$|[€£¥₩₪₹₽₺₴₸฿₫元円]"
    r"|(?<![^\W\d])(?:BRL|USD|EUR|GBP|CHF|PLN|SEK|NOK|DKK|CZK|HUF|RON|AED|SAR|RM|R[sp]\.?"
    r"|[zZ]ł|Kč|Ft|[kK][rn]\.?|[lL]ei|TL|руб\.?|грн\.?|тг\.?|лв\.?)(?![^\W\d])"
)
_CURRENCY_BEFORE_PATTERN = re.compile(rf"({_CURRENCY})\s?\Z")
_CURRENCY_AFTER_PATTERN = re.compile(rf"(?:[.,]-)?\s?({_CURRENCY})")
_CURRENCY_PATTERN = re.compile(_CURRENCY)
# A line break separates two text nodes, which themes put on either side of the decimal mark.
_AMOUNT_PATTERN = re.compile(
    r"(?<![\d.,])(?:\d{1,3}(?:[., ']\d{3})+(?!\d)|\d{1,9})(?:\n?[.,]\n?\d\d?)?(?![\d%])"
)
# In a price element, an amount needs no known currency: decimals or a short abbreviation suffice.
_PRICE_TEXT_PATTERN = re.compile(
    r"\D{0,5}\d[\d., ']*[.,](?:\d\d|-)(?: [-–] [\d., ']+)?[^\d%]{0,6}"
    r"|[\d., ']+ (?:[A-Z]{3}|[^\x00-\xff][^\d%]{0,4})|[A-Z]{3} [\d., ']+"
)
_SECONDARY_BEFORE_PATTERN = re.compile(
    r"(?:\d ?x|vezes|parcelas?|cuotas)(?: sem juros| s/ juros)?(?: de| of)?:?\Z|\+\Z|\s-\Z"
    r"|(?:frete|shipping|delivery|postage|envio|econom\w+|save|saving|desconto|cashback"
    r"|(?:ex|excl\.?|sem|sin|bez|brez|ohne) (?:tax|vat|iva|impostos?|dph|ddv|mwst)"
    r"|acima|over|or more|ou mais)(?: de| of)?:?\Z"
)
_SECONDARY_AFTER_PATTERN = re.compile(
    r"(?:/ ?|per |por )(?:mes|mo|kg|l\b|100)|off\b|de (?:desconto|cashback)|(?:de )?frete\Z"
)
_FORMER_BEFORE_PATTERN = re.compile(
    r"(?<!partir )\b(?:de|was|antes|era|rrp|uvp|statt|list price|regular price):?\Z"
)
_BUY_PATTERN = re.compile(
    r"\b(?:comprar|compre agora|adicionar(?:\Z| a\w? (?:\w+ )?(?:carrinho|sacola|cesta|cesto))"
    r"|colocar n[oa] |eu quero|add to (?:\w+ )?(?:cart|bag|basket|trolley)|buy(?: it)?(?: now|\Z)"
    r"|pre-?order|(?:anadir|agregar) a\w? (?:la )?(?:carr|cesta|bolsa)|au panier|acheter"
    r"|warenkorb|kaufen|al carrello|acquista|winkelwagen|koszyka|kosik|ostoskoriin|in cos"
    r"|в корзину|купить)"
)
_BUY_MARKUP_PATTERN = re.compile(
    r"add[-_]?to[-_]?(?:cart|bag|basket)|button-cart|buy-?button", re.I
)
_BUY_ACTION_PATTERN = re.compile(r"cart|basket|carrinho", re.I)
_SOLD_OUT_PATTERN = re.compile(
    r"(?:(?:este|esse|this|ops|o)\W+)*(?:(?:produto|product|item|artigo|estoque) )?"
    r"(?:(?:esta|is|encontra-se|se encontra) )?"
    r"(?:(?:currently|temporarily|temporariamente|actuellement|derzeit|attualmente) )?"
    r"(?:esgotad[oa]|indisponivel|(?:fora de|sem) (?:estoque|stock)|nao (?:esta )?disponivel"
    r"|sold out|out of stock|unavailable|no longer available|agotado|sin stock|epuise|indisponible"
    r"|rupture de stock|ausverkauft|nicht verfugbar|esaurito|non disponibile|нет в наличии)"
    r"(?: no momento| temporariamente| online| and unavailable)?\W*"
)
_IN_STOCK_PATTERN = re.compile(
    r"(?:(?:only |apenas )?[1-9]\d* (?:left |unidades? )?)?(?:in stock|em (?:estoque|stock)"
    r"|en stock|auf lager|disponibilita immediata|pronta entrega|в наличии)\W*"
)
_STOCK_LABEL_PATTERN = re.compile(r"(?:availability|disponibilidade?|estoque|stock) ?: ?(.*)")
_RELATED_HEADING_PATTERN = re.compile(
    r"relacionad|related|(?:veja|compre|aproveite) (?:tambem|junto)|tambem (?:pode|vai) gostar"
    r"|quem (?:viu|comprou)|(?:may|might) also|also (?:bought|viewed)|similar|semelhantes"
)
_WORD_PATTERN = re.compile(r"\w+")


class PriceRole(Enum):
    CURRENT = auto()
    FORMER = auto()  # named as the regular price, which is also the one charged outside a sale
    STRUCK = auto()
    SECONDARY = auto()  # an instalment, a saving, shipping, or a price per unit


@dataclass(slots=True)
class VisiblePrice:
    cents: int
    currency: str | None
    role: PriceRole
    offset: int
    is_in_price_element: bool


@dataclass(slots=True)
class VisibleProduct:
    prices: list[VisiblePrice] = field(default_factory=list)
    has_buy_button: bool = False  # an enabled one
    has_sold_out_marker: bool = False
    has_in_stock_marker: bool = False
    has_variations: bool = False
    labelled_stock: bool | None = None  # from a line such as "Availability: In Stock"
    has_unknown_stock_label: bool = False

    @property
    def has_stock_evidence(self) -> bool:
        return (
            self.has_buy_button
            or self.has_sold_out_marker
            or self.has_in_stock_marker
            or self.labelled_stock is not None
        )

    def find_charged_price(self) -> VisiblePrice | None:
        prices = [p for p in self.prices if p.role in (PriceRole.CURRENT, PriceRole.FORMER)]
        prices = [price for price in prices if price.cents] or prices  # scripts fill in zeros
        if not prices:
            return None
        near = (price for price in prices if price.offset - prices[0].offset < NEAR_CHARACTERS)
        first = next((price for price in near if price.is_in_price_element), prices[0])
        if first.role is PriceRole.FORMER:
            for price in prices:
                if price.cents < first.cents and _are_adjacent(price, first):
                    return price
        return first

    def find_regular_cents(self, charged_cents: int) -> int | None:
        """Return the higher price that is struck out beside `charged_cents`, if any."""
        charged = [price for price in self.prices if price.cents == charged_cents][:5]
        for price in self.prices:
            if (
                price.role in (PriceRole.STRUCK, PriceRole.FORMER)
                and price.cents > charged_cents
                and any(_are_adjacent(price, other) for other in charged)
            ):
                return price.cents
        return None


def find_heading(page: StorefrontPage) -> LexborNode | None:
    """Return the heading that best matches the page's title: a logo or a dialog may be an `h1`."""
    title_words = split_words(f"{page.get_text('title')} {page.get_meta_content('og:title')}")

    def score_heading(node: LexborNode) -> float:
        words = split_words(node.text(separator=" ")[:300])
        score = len(words & title_words) ** 2 / len(words) if words else -1
        return score / 10 if _is_home_link(node) else score

    headings = page.tree.css("h1")[:_MAX_HEADINGS]
    best = max(headings, key=score_heading, default=None)
    if best and (score_heading(best) >= 0.5 or not title_words):
        return best
    others = page.tree.css('h2, h3, [class*="product" i][class*="name" i], [class*="title" i]')
    other = max(others[: _MAX_HEADINGS * 2], key=score_heading, default=None)
    return other if other and score_heading(other) >= 1.5 else best


def split_words(text: str) -> set[str]:
    return set(_WORD_PATTERN.findall(fold_text(text)))


def parse_amount(text: str) -> int | None:
    """Return the first amount of text written for people, in which `1.090` is over a thousand."""
    match = _AMOUNT_PATTERN.search(" ".join(text[:200].split()))
    return _to_cents(match[0]) if match else None


def parse_visible_details(heading: LexborNode) -> VisibleProduct:
    product = _PageReader(heading).read_nodes(_iter_following_nodes(heading))
    if product.prices and product.has_stock_evidence:
        return product
    # Some layouts put the price or the button before the heading.
    preceding = _PageReader(heading).read_nodes(_iter_preceding_nodes(heading))
    if product.has_stock_evidence or not preceding.has_stock_evidence:
        product.prices = product.prices or preceding.prices
        return product
    preceding.prices = product.prices or preceding.prices
    return preceding


class _PageReader:
    def __init__(self, heading: LexborNode) -> None:
        self._product = VisibleProduct()
        self._heading_ancestor_ids = {node.mem_id for node in _iter_ancestors(heading)}
        self._texts: list[str] = []
        self._offsets: list[int] = []
        self._sources: list[tuple[LexborNode, int]] = []  # each text's node and flags
        self._length, self._max_length = 0, _MAX_CHARACTERS
        self._has_price = self._expects_stock_value = False

    def read_nodes(self, roots: Iterator[LexborNode]) -> VisibleProduct:
        stack = [(roots, 0)]
        for _ in range(_MAX_NODES):
            if not stack or self._length > self._max_length:
                break
            siblings, flags = stack[-1]
            if (node := next(siblings, None)) is None:
                stack.pop()
            elif (tag := node.tag) == "-text":
                self._read_text(node, flags)
            elif tag not in _SKIPPED_TAGS:
                flags = self._read_element(node, tag, flags)
                if not flags & _SKIPPED:
                    stack.append((node.iter(include_text=True, skip_empty=True), flags))
        self._product.prices = list(self._iter_prices())
        return self._product

    def _read_element(self, node: LexborNode, tag: str | None, flags: int) -> int:
        """Return the flags of the element's content."""
        if attributes := node.attributes:
            own_flags = _classify_names(attributes.get("class"), attributes.get("id"))
            style = attributes.get("style") or ""
            if "hidden" in attributes or (style and _HIDDEN_STYLE_PATTERN.search(style)):
                return _SKIPPED
            flags |= own_flags | (_STRUCK if "line-through" in style else 0)
            if flags & _SKIPPED:
                return flags
            if own_flags & _SOLD_OUT and tag not in ("li", "label", "option"):
                self._mark_sold_out(node, flags)
        if tag == "select" or attributes.get("type") == "radio":
            name = attributes.get("name") or ""
            self._product.has_variations |= not re.search("q(?:ty|td|uant)", name)
            return _SKIPPED
        if tag in ("button", "input", "a", "form"):
            return flags | self._read_control(node, attributes, flags)
        if tag in _HEADING_TAGS and _RELATED_HEADING_PATTERN.search(fold_text(node.text()[:80])):
            self._max_length = -1 if self._has_price else self._max_length
        return flags | _FLAG_BY_TAG.get(tag or "", 0)

    def _read_control(self, node: LexborNode, attributes: dict[str, str | None], flags: int) -> int:
        tag, class_name = node.tag, attributes.get("class") or ""
        if tag == "form":
            # A form with a button is evaluated by the button, which may be disabled.
            is_buy_control = bool(_BUY_ACTION_PATTERN.search(attributes.get("action") or ""))
            if (
                is_buy_control
                and not node.css_first("button, input")
                and not self._is_in_card(node)
            ):
                self._product.has_buy_button = True
            return 0
        if tag == "input" and attributes.get("type") not in ("submit", "button", "image"):
            return _SKIPPED
        text = (attributes.get("value") or attributes.get("alt")) if tag == "input" else node.text()
        label = fold_text((text or "").strip()[:_MAX_LABEL_LENGTH])
        if _SOLD_OUT_PATTERN.fullmatch(label):
            self._mark_sold_out(node, flags & ~_VARIATION if tag != "a" else flags)
            return _SKIPPED
        names = f"{class_name} {attributes.get('id')} {attributes.get('name')}"
        is_button = tag != "a" or (self._has_price and len(label) < 25)
        if not (is_button and (_BUY_PATTERN.search(label) or _BUY_MARKUP_PATTERN.search(names))):
            return 0
        if self._is_in_card(node):
            return _SKIPPED
        if "disabled" not in attributes and "disabled" not in class_name.split():
            self._product.has_buy_button = True
        if self._has_price:
            self._max_length = min(self._max_length, self._length + _CHARACTERS_AFTER_BUTTON)
        return 0

    def _read_text(self, node: LexborNode, flags: int) -> None:
        text = " ".join((node.text_content or "").split())
        if not text:
            return
        if len(text) > _MAX_LABEL_LENGTH:
            text = "…" * 40
        elif len(text) < 70:
            self._read_stock_text(node, fold_text(text), flags)
        is_cents = flags & (_CENTS | _PRICE) and len(text) == 2 and text.isdecimal()
        if is_cents and self._texts and self._texts[-1][-1].isdecimal():
            text = f",{text}"
        self._has_price = self._has_price or bool(flags & _PRICE or _CURRENCY_PATTERN.search(text))
        self._texts.append(text)
        self._offsets.append(self._length)
        self._sources.append((node, flags))
        self._length += len(text) + 1

    def _read_stock_text(self, node: LexborNode, text: str, flags: int) -> None:
        product, is_labelled = self._product, self._expects_stock_value
        if label := _STOCK_LABEL_PATTERN.fullmatch(text):
            text, is_labelled = label[1], True
        self._expects_stock_value = not text
        is_sold_out = bool(_SOLD_OUT_PATTERN.fullmatch(text))
        is_in_stock = bool(_IN_STOCK_PATTERN.fullmatch(text))
        if is_labelled and text and product.labelled_stock is None and not self._is_in_card(node):
            if quantity := re.fullmatch(r"(-?\d+)(?: unidades?| units?)?", text):
                product.labelled_stock = int(quantity[1]) > 0
            elif is_sold_out or is_in_stock:
                product.labelled_stock = is_in_stock
            else:
                product.has_unknown_stock_label = True
        elif is_sold_out:
            self._mark_sold_out(node, flags)
        elif is_in_stock and not self._is_in_card(node):
            product.has_in_stock_marker = True

    def _mark_sold_out(self, node: LexborNode, flags: int) -> None:
        if flags & _VARIATION:
            self._product.has_variations = True
        elif not self._is_in_card(node):
            self._product.has_sold_out_marker = True

    def _iter_prices(self) -> Iterator[VisiblePrice]:
        text = "\n".join(self._texts)
        consumed_until = 0  # a currency symbol belongs to one amount
        for match in _AMOUNT_PATTERN.finditer(text):
            start, end = match.span()
            index = bisect_right(self._offsets, start) - 1
            node, flags = self._sources[index]
            if symbol := _CURRENCY_BEFORE_PATTERN.search(
                text, max(consumed_until, start - 6), start
            ):
                start = symbol.start()
            elif symbol := _CURRENCY_AFTER_PATTERN.match(text, end):
                if symbol[0][0].isspace() and symbol[1][-1] == "$" and not flags & _PRICE:
                    continue  # the symbol starts the next amount
                end = consumed_until = symbol.end()
            elif not (flags & _PRICE and _PRICE_TEXT_PATTERN.fullmatch(self._texts[index])):
                continue
            if (cents := _to_cents(match[0])) is None or self._is_in_card(node):
                continue
            before, after = text[max(0, start - 30) : start], text[end : end + 20]
            role = _classify_price(flags, before, after)
            currency = _CURRENCY_BY_SYMBOL.get(symbol[1]) if symbol else None
            yield VisiblePrice(cents, currency, role, start, bool(flags & _PRICE))

    def _is_in_card(self, start: LexborNode) -> bool:
        """Return whether `start` is in the card of another product, as in a list of them."""
        for node, _ in zip(_iter_ancestors(start), range(_MAX_CARD_DEPTH), strict=False):
            if node.mem_id in self._heading_ancestor_ids:
                return False
            if node.tag == "a" and _is_page_link(node) and node.css_first("img, h2, h3, h4"):
                return True
            if node.tag == "li" and node.css_first("form") and _has_price(node):
                return True
            if node.tag in ("li", "div", "article") and _is_repeated_card(node):
                return True
        return False


@lru_cache(8192)
def _classify_short_names(names: str) -> int:
    names = re.sub(r"(?<=[a-z])(?=[A-Z])|_", "-", names).lower()
    flags = sum(flag for pattern, flag in _FLAG_BY_CLASS_PATTERN.items() if pattern.search(names))
    return flags & ~_SKIPPED if _VISIBLE_CLASS_PATTERN.search(names) else flags


def _classify_names(class_name: str | None, element_id: str | None) -> int:
    return _classify_short_names(f"{class_name or ''} {element_id or ''}"[:200])


def _classify_price(flags: int, before: str, after: str) -> PriceRole:
    # "R$ 10 - R$ 20" is a range, and the following text node may be about another amount.
    before, after = fold_text(before), fold_text(after.partition("\n")[0])
    if flags & _STRUCK:
        return PriceRole.STRUCK
    if (
        flags & _SECONDARY
        or _SECONDARY_BEFORE_PATTERN.search(before)
        or _SECONDARY_AFTER_PATTERN.match(after)
    ):
        return PriceRole.SECONDARY
    is_former = flags & _FORMER or _FORMER_BEFORE_PATTERN.search(before)
    return PriceRole.FORMER if is_former else PriceRole.CURRENT


def _to_cents(amount: str) -> int | None:
    digits = re.sub(r"[\s']", "", amount)
    try:
        return parse_cents(digits, decimal_mark="," if "." in digits else ".")
    except ValueError:
        return None


def _are_adjacent(price: VisiblePrice, other: VisiblePrice) -> bool:
    return abs(price.offset - other.offset) < _ADJACENT_CHARACTERS


def _is_repeated_card(node: LexborNode) -> bool:
    for sibling in (_get_sibling(node, "next"), _get_sibling(node, "prev")):
        if (
            sibling
            and sibling.tag == node.tag
            and _get_first_class(sibling) == _get_first_class(node)
            and all(_has_page_link(card) and _has_price(card) for card in (sibling, node))
        ):
            return True
    return False


def _get_sibling(node: LexborNode, direction: str) -> LexborNode | None:
    sibling: LexborNode | None = getattr(node, direction)
    while sibling and not sibling.is_element_node:
        sibling = getattr(sibling, direction)
    return sibling


def _get_first_class(node: LexborNode) -> list[str]:
    return (node.attributes.get("class") or "").split()[:1]


def _has_price(node: LexborNode) -> bool:
    return bool(_CURRENCY_PATTERN.search(node.text()))


def _has_page_link(node: LexborNode) -> bool:
    return any(map(_is_page_link, node.css("a[href]")[:5]))


def _is_page_link(node: LexborNode) -> bool:
    return not (node.attributes.get("href") or "#").startswith(("#", "javascript:"))


def _is_home_link(heading: LexborNode) -> bool:
    link = heading.css_first("a") or heading.parent
    href = link.attributes.get("href") if link else None
    return bool(href and re.fullmatch(r"(?:https?:)?(?://[^/]+)?/?", href))


def _iter_ancestors(start: LexborNode) -> Iterator[LexborNode]:
    node: LexborNode | None = start
    while node and node.tag != "html":
        yield node
        node = node.parent


def _iter_following_nodes(heading: LexborNode) -> Iterator[LexborNode]:
    # A heading may contain the price, in an element of its own.
    yield from heading.css('h1 [class*="price" i], h2 [class*="price" i]')[:1]
    for ancestor in _iter_ancestors(heading):
        node = ancestor.next
        while node:
            yield node
            node = node.next


def _iter_preceding_nodes(heading: LexborNode) -> Iterator[LexborNode]:
    """Yield the nodes before the heading in its nearest containers, which exclude the header."""
    for ancestor, _ in zip(_iter_ancestors(heading), range(_MAX_CONTAINER_DEPTH), strict=False):
        if ancestor.tag in ("main", "body") or (ancestor.parent and ancestor.parent.tag == "body"):
            return
        node = ancestor.prev
        while node:
            if node.tag != "header":
                yield node
            node = node.prev
