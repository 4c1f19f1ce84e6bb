"""Checks the script files without which WooCommerce's checkout cannot take an order."""

import re
from zlib import crc32

from app.core.http.probe_types import ProbeCoroutine
from app.platforms.storefront.base import CheckoutStep
from app.platforms.storefront.pages import StorefrontPage
from app.platforms.storefront.scripts import list_scripts, verify_script

MAX_CHECKOUT_SCRIPTS = 20
# The block checkout also needs about 35 of WordPress's libraries, which are checked in rotation.
LIBRARIES_PER_CHECK = 10

# These patterns are searched in "ID URL", since plugins may rewrite either.
_BLOCK_SCRIPT_PATTERN = re.compile(
    r"/woocommerce/(?:assets/client/blocks|packages/woocommerce-blocks/build)/"
    r"(?:wc-(?!payment-method)|blocks-|price-format|checkout)"
    r"|^wc-(?:checkout-block|blocks-|cart-checkout-|settings-)"
)
_CLASSIC_SCRIPT_PATTERN = re.compile(
    r"/woocommerce/assets/js/(?:frontend/checkout|jquery-blockui/jquery\.blockUI)\."
    r"|/wp-includes/js/jquery/jquery(?:\.min)?\.js|^(?:wc-checkout|jquery-core)-js "
)
_LIBRARY_PATTERN = re.compile(r"/wp-includes/js/dist/(?!vendor/wp-polyfill|script-modules/)")
_ENTRY_SCRIPT_PATTERN = re.compile(r"/checkout(?:-frontend|\.min)?\.js|^wc-checkout-")
# Where optimization plugins put the files that they combine.
_BUNDLE_PATTERN = re.compile(
    r"/wp-content/(?:cache|litespeed|uploads/siteground-optimizer-assets)/"
)


def has_block_entry_script(page: StorefrontPage) -> bool | None:
    """Return whether `page` loads the block checkout's script, or None if a bundle may hold it."""
    # Plugins that delay scripts move `src` to an attribute of their own.
    urls = [
        value
        for script in page.tree.css("script")
        for name, value in script.attributes.items()
        if value and name.endswith("src")
    ]
    # The page also loads the classic checkout's script, which does not count.
    if page.tree.css_first("#wc-checkout-block-frontend-js") or any(
        "/checkout-frontend" in url for url in urls
    ):
        return True
    if any(map(_BUNDLE_PATTERN.search, urls)):
        return None
    is_truncated = b"</body>" not in page.response.body and b"</html>" not in page.response.body
    return False if is_truncated or any(map(_BLOCK_SCRIPT_PATTERN.search, urls)) else None


def verify_checkout_scripts(
    page: StorefrontPage, is_block: bool, verified_hashes: list[int]
) -> ProbeCoroutine[None]:
    """Raise if a required script does not load. Other scripts may fail without harm.

    `verified_hashes` holds the libraries checked in this rotation, and is updated in place. One
    that fails is not added, so the next check starts with it.
    """
    urls = {url: f"{id_} {url}" for url, id_ in list_scripts(page).items()}
    pattern = _BLOCK_SCRIPT_PATTERN if is_block else _CLASSIC_SCRIPT_PATTERN
    required = [url for url in urls if pattern.search(urls[url])]
    if not any(_ENTRY_SCRIPT_PATTERN.search(urls[url]) for url in required):
        required += filter(_BUNDLE_PATTERN.search, urls)
    # The checkout's own script comes last in the page.
    for url in required[::-1][:MAX_CHECKOUT_SCRIPTS]:
        yield from verify_script(
            page, url, CheckoutStep.PAYMENT, allow_empty=bool(_BUNDLE_PATTERN.search(url))
        )
    libraries = {
        crc32(url.encode()): url for url in urls if is_block and _LIBRARY_PATTERN.search(url)
    }
    verified = libraries.keys() & verified_hashes
    verified_hashes[:] = sorted(verified) if verified != libraries.keys() else []
    for url_hash in [key for key in libraries if key not in verified_hashes][:LIBRARIES_PER_CHECK]:
        yield from verify_script(page, libraries[url_hash], CheckoutStep.PAYMENT)
        verified_hashes.append(url_hash)
