"""Bot challenges. We are blocked, which says nothing of the shop, and we never evade one."""

from app.core.fetch import Fetched
from app.monitoring.reasons.pages import CHALLENGED, RATE_LIMITED
from app.monitoring.rules.text import parse, visible_text
from app.monitoring.verdicts import Verdict

_HEADERS = {
    "cf-mitigated": "Cloudflare",
    "x-amzn-waf-action": "AWS WAF",
    "sg-captcha": "SiteGround",
    "x-vercel-mitigated": "Vercel",
}
# These mark a challenge even under a 200, provided that the page has little else to show.
_INTERSTITIALS = {
    b"_cf_chl_opt": "Cloudflare",
    b"<title>just a moment...": "Cloudflare",
    b"/.well-known/sgcaptcha/": "SiteGround",
    b"sucuri_cloudproxy_js": "Sucuri",
    b"anubis_challenge": "Anubis",
    b"<title>one moment, please": "Imunify360",
    b"<title>um momento, por favor": "Imunify360",
    b"imunify360 bot-protection": "Imunify360",
    b"incapsula incident id": "Imperva",
    b"/hcdn-cgi/jschallenge": "Hostinger",
}
# Healthy pages carry some of these, so they count only under a refusing status.
_REFUSALS = {
    b"sorry, you have been blocked": "Cloudflare",
    b"attention required! | cloudflare": "Cloudflare",
    b"error code: 1020": "Cloudflare",
    b"error code: 1010": "Cloudflare",
    b"sucuri website firewall - access denied": "Sucuri",
    b"captcha-delivery.com": "DataDome",
    b"px-captcha": "PerimeterX",
    b"checking your browser": "Hostinger",
    b"mod_security": "ModSecurity",
    b"your access to this site has been limited": "Wordfence",
    b"errors&#46;edgesuite&#46;net": "Akamai",
}
_REFUSING = frozenset({401, 403, 405, 406, 415, 429, 503})
_SMALL_BYTES = 24_000
_SHORT_TEXT = 1500


def bot_challenge(page: Fetched) -> Verdict | None:
    if vendor := _by_header(page) or _by_body(page):
        return CHALLENGED(vendor=vendor)
    return RATE_LIMITED() if page.status == 429 else None


def _by_header(page: Fetched) -> str | None:
    for name, vendor in _HEADERS.items():
        if name in page.headers:
            return vendor
    return "DataDome" if page.headers.get("x-dd-b") in ("1", "2") else None


def _by_body(page: Fetched) -> str | None:
    if page.status in _REFUSING:
        html = page.body[:200_000].lower()
        if page.status == 403 and b"access denied" in html and b"reference #" in html:
            return "Akamai"
        return _first_in(html, _INTERSTITIALS | _REFUSALS)
    if page.status >= 500 or len(page.body) > _SMALL_BYTES:
        return None
    vendor = _first_in(page.body.lower(), _INTERSTITIALS)
    return vendor if vendor and len(visible_text(parse(page))) < _SHORT_TEXT else None


def _first_in(html: bytes, markers: dict[bytes, str]) -> str | None:
    return next((vendor for marker, vendor in markers.items() if marker in html), None)
