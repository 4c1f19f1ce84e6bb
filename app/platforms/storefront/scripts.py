"""Reads a page's inline settings, and checks that its own script files load."""

import json
import re
from typing import Any

from app.core.http.probe_types import ProbeCoroutine, ProbeRequest, ProbeResponse
from app.platforms.storefront.base import CheckoutStep, StorefrontError, StorefrontErrorCode
from app.platforms.storefront.client import build_response_error, is_successful
from app.platforms.storefront.pages import StorefrontPage, resolve_same_site_url


def read_script_variable(page: StorefrontPage, name: str) -> dict[str, Any]:
    """Return the JSON object that an inline script assigns to `name`, or an empty one."""
    match = re.search(rb"%s\s{0,3}=\s{0,3}(?=\{)" % re.escape(name.encode()), page.response.body)
    if match is None:
        return {}
    try:
        source = page.response.body[match.end() :].decode(errors="replace")
        value: dict[str, Any] = json.JSONDecoder().raw_decode(source)[0]
    except ValueError, RecursionError:
        return {}
    return value


def list_scripts(page: StorefrontPage) -> dict[str, str]:
    """Return the `id` attributes of the same-site scripts of `page` by URL, in document order."""
    base_url = page.resolve_link(page.get_attribute("base[href]", "href")) or page.url
    return {
        url: node.attributes.get("id") or ""
        for node in page.tree.css("script[src]")
        if (url := resolve_same_site_url(base_url, node.attributes.get("src")))
    }


def verify_script(
    page: StorefrontPage, url: str, step: CheckoutStep, allow_empty: bool = False
) -> ProbeCoroutine[None]:
    """Raise `SCRIPT_MISSING` if the server has no script at `url`."""
    headers = {"Accept": "*/*", "Referer": page.url}
    # GET confirms a failure, because some servers reject or misroute HEAD.
    for method in ("HEAD", "GET"):
        response = yield ProbeRequest(url=url, method=method, headers=headers)
        is_empty = (
            response.headers.get("content-length") == "0" if method == "HEAD" else not response.body
        )
        if _is_script(response) and (allow_empty or not is_empty):
            return
    if response.error is None and response.status in (200, 404, 410):
        file_name = url.partition("?")[0].rpartition("/")[2][:100]
        raise StorefrontError(step, response, StorefrontErrorCode.SCRIPT_MISSING, file_name)
    raise build_response_error(response, step)


def _is_script(response: ProbeResponse) -> bool:
    return is_successful(response) and "text/html" not in response.headers.get("content-type", "")
