"""Detects that a page was replaced, by comparing it with a baseline of its title, links and prices.

A redesign keeps at least one of the three. While the page has the baseline's links, the comparison
is two byte searches.
"""

import re
from datetime import datetime, timedelta
from html import unescape
from itertools import islice
from urllib.parse import urljoin, urlsplit

from msgspec import Struct

from app.core.http.probe_types import ProbeResponse
from app.core.text import fold_text, to_single_line
from app.core.urls import get_site_host
from app.monitoring.reasons.common import PAGE_REPLACED, PAGE_UNRECOGNIZED
from app.monitoring.results import CheckResult
from app.monitoring.rules.markup import find_body_offset, slice_element
from app.monitoring.rules.text import decode_body, extract_visible_text, parse_page

# A baseline is rewritten after the first age if the page differs, and after the second regardless.
_MIN_AGE, _MAX_AGE = timedelta(hours=1), timedelta(days=1)
_MAX_STORED_LINKS, _MAX_SCANNED_LINKS = 8, 150
_MIN_MATCHING_LINKS = 2
_MIN_SITE_LINKS = 3  # distinct same-site paths of a page that leads somewhere
_MIN_FULL_SITE_LINKS = 15
_MIN_NOTICE_LENGTH = 20  # less text beside a script is an application's loading screen

_ATTRIBUTE_VALUE = (
    rb"""(=(?:"[ !#-~\x80-\xff]{1,200}"|'[ -&(-~]{1,200}'|[\w/][!#-&(-=?-~]{0,200}))"""
)
_LINK_PATTERN = re.compile(rb"<[aA]\s[^<>]{0,500}?(?:href|HREF)" + _ATTRIBUTE_VALUE)
_SCRIPT_PATTERN = re.compile(rb"<script\s[^<>]{0,500}?src" + _ATTRIBUTE_VALUE)
# A monthly price is a hosting plan's.
_PRICE_PATTERN = re.compile(
    rb"(?:\$|&#0?36;|\xe2\x82\xac|&euro;|\xc2\xa3|&pound;)(?:\s|&nbsp;|\xc2\xa0|<[^<>]{1,200}>){0,6}"
    rb"[0-9]{1,6}[.,][0-9]{2,3}+(?!\s{0,3}/\s?m)"
)
_ENABLE_SCRIPTS_PATTERN = re.compile(
    r"(?:enable|ative|habilite) (?:os? )?(?:javascript|js|cookies)\b", re.IGNORECASE
)
_TEXT_FIELD_SELECTOR = (
    "textarea, input:not([type]), "
    "input:is([type=text], [type=email], [type=password], [type=search], [type=tel])"
)
_GENERIC_TITLE_WORDS = frozenset(
    {"loja", "shop", "store", "site", "website", "online", "virtual", "home", "homepage", "page"}
    | {"pagina", "inicial", "inicio", "welcome", "bem", "vindo", "the", "and", "for", "your"}
    | {"com", "para", "www", "sua", "seu"}
)


class PageBaseline(Struct, gc=False):
    recorded_at: datetime
    host: str
    title: str
    # Same-site links, or scripts if there are none, as in the source: `="/cart"` in Latin-1.
    links: list[str]
    has_prices: bool


def compare_with_baseline(
    page: ProbeResponse, baseline: PageBaseline | None, now: datetime
) -> tuple[CheckResult | None, PageBaseline | None]:
    """Return the failure if `page` was replaced, and the baseline to store."""
    is_unchanged = baseline is not None and _has_baseline_links(page.body, baseline)
    if baseline and is_unchanged and now - baseline.recorded_at < _MAX_AGE:
        return None, baseline
    links = _extract_links(page, _LINK_PATTERN)
    current = _build_baseline(page, links, baseline, now)
    if baseline and not is_unchanged:
        if failure := _detect_replacement(page, baseline, current, links):
            return failure, baseline
        if now - baseline.recorded_at < _MIN_AGE:
            return None, baseline
    return None, current if current.links else None


def _has_baseline_links(html: bytes, baseline: PageBaseline) -> bool:
    matches = (link for link in baseline.links if link.encode("latin-1") in html)
    required_count = min(_MIN_MATCHING_LINKS, len(baseline.links))
    return required_count == len(list(islice(matches, required_count)))


def _build_baseline(
    page: ProbeResponse, links: dict[str, str], previous: PageBaseline | None, now: datetime
) -> PageBaseline:
    sources = list((links or _extract_links(page, _SCRIPT_PATTERN)).values())
    # Links that were present last time come first, so rotating ones drop out.
    sources.sort(key=lambda source: not (previous and source in previous.links))
    title = decode_body(page, slice_element(page.body, b"title").partition(b">")[2])
    return PageBaseline(
        recorded_at=now,
        host=get_site_host(page.url),
        title=to_single_line(unescape(title), 150),
        links=sources[:_MAX_STORED_LINKS],
        has_prices=len(links) >= _MIN_SITE_LINKS and bool(_PRICE_PATTERN.search(page.body)),
    )


def _extract_links(page: ProbeResponse, pattern: re.Pattern[bytes]) -> dict[str, str]:
    """Return the source of each distinct same-site link by its path, excluding the home page."""
    links: dict[str, str] = {}
    offset = find_body_offset(page.body) if pattern is _LINK_PATTERN else 0
    for match in islice(pattern.finditer(page.body, offset), _MAX_SCANNED_LINKS):
        source = match[1].decode("latin-1")
        if path := _resolve_path(page.url, source):
            links.setdefault(path, source)
            if len(links) == _MIN_FULL_SITE_LINKS:
                break
    return links


def _resolve_path(page_url: str, source: str) -> str:
    """Return the path and query of a link, or "" if it leads to another site or the same page."""
    link = source[1:].strip("\"' ")
    try:
        url = urljoin(page_url, link)
        if not link or link.startswith("#") or get_site_host(url) != get_site_host(page_url):
            return ""
        parts = urlsplit(url)
    except ValueError:
        return ""
    is_proxy_link = parts.path.startswith("/cdn-cgi/")
    return "" if is_proxy_link else f"{parts.path.rstrip('/')}?{parts.query}".removesuffix("?")


def _detect_replacement(
    page: ProbeResponse, baseline: PageBaseline, current: PageBaseline, links: dict[str, str]
) -> CheckResult | None:
    has_title = _is_similar_title(baseline, current)
    is_same_host = current.host == baseline.host
    old_paths = {_resolve_path(f"https://{baseline.host}/", link) for link in baseline.links}
    retained_count = len(old_paths & links.keys())
    if len(links) >= _MIN_SITE_LINKS:
        has_links = retained_count >= _MIN_MATCHING_LINKS
        is_full_site = len(links) >= _MIN_FULL_SITE_LINKS and not baseline.has_prices
        if has_title or has_links or (is_same_host and (current.has_prices or is_full_site)):
            return None
    elif has_title and (retained_count or not baseline.has_prices):
        return None
    tree = parse_page(page)
    text = extract_visible_text(tree)
    needs_browser = len(text) < _MIN_NOTICE_LENGTH or _ENABLE_SCRIPTS_PATTERN.search(text[:400])
    is_application_shell = bool(needs_browser and tree.css_first("script"))
    if has_title and is_application_shell:
        return None
    # A browser may show a working shop here, or the shop may have become another whole site.
    # A form with nothing to type is a gate that a shopper passes: age, consent or a challenge.
    is_ambiguous = (
        has_title
        or is_application_shell
        or len(links) >= _MIN_FULL_SITE_LINKS
        or any(
            not form.css_first(_TEXT_FIELD_SELECTOR) for form in tree.css("form:has(button, input)")
        )
    )
    reason = PAGE_UNRECOGNIZED if is_ambiguous else PAGE_REPLACED
    return reason(excerpt=to_single_line(f"{current.title} {text[:400]}", 200))


def _is_similar_title(baseline: PageBaseline, current: PageBaseline) -> bool:
    if baseline.title and baseline.title == current.title:
        return True
    old_words, new_words = (_list_title_words(page.title) for page in (baseline, current))
    return 0 < 2 * len(old_words & new_words) >= min(len(old_words), len(new_words))


def _list_title_words(title: str) -> set[str]:
    """Return the distinctive words. Domain names are excluded, because placeholders show them."""
    words = re.findall(r"\w+(?:\.\w+)*", fold_text(title))
    return {word for word in words if len(word) > 2 and "." not in word} - _GENERIC_TITLE_WORDS
