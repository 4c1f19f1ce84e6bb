"""Finds the storefront behind a page, which may be a landing page that only links to it."""

import re
from urllib.parse import urlsplit

from app.core.http.probe_types import ProbeCoroutine, ProbeRequest
from app.platforms import generic
from app.platforms.registry import detect_storefront
from app.platforms.storefront.base import StorefrontSite
from app.platforms.storefront.client import is_successful
from app.platforms.storefront.pages import StorefrontPage, is_same_page

MAX_FOLLOWED_LINKS = 3

_STORE_WORD_PATTERN = re.compile(r"loja|shop|store|e-?commerce|produtos|cat[aá]logo", re.IGNORECASE)
_STORE_LABEL_PATTERN = re.compile(rf"{_STORE_WORD_PATTERN.pattern}|compr[ae]", re.IGNORECASE)
# A storefront's own directory, such as /loja/. Deeper links and queries could change a cart.
_DIRECTORY_PATTERN = re.compile(r"/[\w-]+(?:/|/index\.php)?")


def locate_storefront(
    page: StorefrontPage, known: StorefrontSite | None = None
) -> ProbeCoroutine[StorefrontSite]:
    """Detect the platform of `page`, or else of a directory of the same site that it links to."""
    site = yield from detect_storefront(page, known)
    if site.platform == generic.PLATFORM.name:
        for url in _list_store_links(page)[:MAX_FOLLOWED_LINKS]:
            response = yield ProbeRequest(url=url)
            if is_successful(response):
                linked_site = yield from detect_storefront(StorefrontPage(response))
                if linked_site.platform != generic.PLATFORM.name and page.resolve_link(
                    linked_site.url
                ):
                    return linked_site
    return site


def _list_store_links(page: StorefrontPage) -> list[str]:
    urls = []
    for link in page.tree.css("a[href]")[:200]:
        url = page.resolve_link(link.attributes.get("href"))
        if url is None or is_same_page(url, page.url):
            continue
        parts = urlsplit(url)
        if (
            not parts.query
            and _DIRECTORY_PATTERN.fullmatch(parts.path)
            and (_STORE_WORD_PATTERN.search(parts.path) or _STORE_LABEL_PATTERN.search(link.text()))
        ):
            urls.append(url)
    return list(dict.fromkeys(urls))
