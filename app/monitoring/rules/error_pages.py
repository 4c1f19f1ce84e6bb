"""Detects maintenance, error and placeholder pages, whatever their status code.

Text patterns are matched against folded text: lower case, without accents.
"""

import re
from urllib.parse import urlsplit

from selectolax.lexbor import LexborHTMLParser

from app.core.byte_search import find_bytes
from app.core.http.probe_types import ProbeResponse
from app.core.text import fold_text, to_single_line
from app.monitoring.reasons import common
from app.monitoring.results import CheckResult, Reason
from app.monitoring.rules.markup import (
    MIN_NAVIGATION_LINKS,
    find_body_offset,
    has_navigation,
    slice_element,
)
from app.monitoring.rules.text import (
    decode_body,
    extract_visible_text,
    get_element_text,
    parse_page,
)

REASON_BY_REDIRECT_PATH = {
    "/password": common.PASSWORD_PAGE,
    "/cgi-sys/suspendedpage.cgi": common.SUSPENDED,
    "/cgi-sys/defaultwebpage.cgi": common.DEFAULT_PAGE,
    "/wp-admin/install.php": common.DEFAULT_PAGE,
    "/wp-admin/setup-config.php": common.DEFAULT_PAGE,
    "/lander": common.PARKED,
    "/404": common.SOFT_404,
}

# Bytes that are cheap to look for, and the selector that confirms them.
MARKUP_SIGNATURES = (
    (b"woo-coming-soon-page", "meta[name=woo-coming-soon-page]", common.COMING_SOON),
    (b"elementor-maintenance-mode", "body.elementor-maintenance-mode", common.MAINTENANCE),
    (b"storefront_password", "input[value=storefront_password]", common.PASSWORD_PAGE),
    (b"section-password", ".section-password input[type=password]", common.PASSWORD_PAGE),
)

_SITE_PREFIX = (
    r"(?:(?:o |a |este |esta |nosso |nossa |this |our |the )?(?:site|website|loja|shop|store) )"
)
_VERB_PREFIX = (
    r"(?:(?:esta|estamos|is|we are|we're) )?(?:(?:currently|temporarily|temporariamente) )?"
)

# Phrases that a healthy page can contain. They match only a whole title or heading of a short page.
HEADLINE_SIGNATURES = {
    common.MAINTENANCE: (
        rf"{_SITE_PREFIX}?{_VERB_PREFIX}"
        r"(?:em manutencao(?: programada)?|(?:under|down for|in) maintenance)"
        r"|maintenance(?: mode)?(?: is on)?|modo (?:de )?manutencao(?: ativado)?"
        r"|voltamos (?:em breve|ja|logo)|we'll be (?:right )?back(?: soon)?"
    ),
    common.COMING_SOON: (
        rf"{_SITE_PREFIX}?{_VERB_PREFIX}"
        r"(?:(?:coming|opening) soon|em breve|em construcao|under construction)"
    ),
    common.SUSPENDED: r"(?:conta|site|hospedagem|loja) suspens[ao]|(?:account|website) suspended",
    common.PARKED: r"dominio (?:a venda|expirado)|domain (?:for sale|expired)|parked domain",
    common.DEFAULT_PAGE: (
        r"index of /.*|it works|pagina padrao|(?:\w+ )?(?:default|placeholder) page"
        r"|iis windows server|caddy works|apache tomcat(?:/.*)?"
    ),
    common.DATABASE_ERROR: r"database error|erro (?:no|de) banco de dados",
    common.SOFT_404: (
        r"(?:(?:erro|error) )?404(?: not found)?|(?:404 )?(?:page |product )?not found"
        r"|(?:404 )?(?:pagina|produto) nao encontrad[ao]"
    ),
}

# Sentences that only a broken page contains. They match anywhere in a short page's text.
SENTENCE_SIGNATURES = {
    common.DATABASE_ERROR: (
        r"error establishing a database connection|sqlstate\[\w+\]"
        r"|erro ao estabelecer uma conexao com o banco de dados"
    ),
    common.CODE_ERROR: (
        r"there has been a critical error|um erro critico (?:no seu|neste) site"
        r"|(?:fatal|parse) error ?: .{0,600} on line \d"
    ),
    common.MAINTENANCE: (
        r"unavailable for scheduled maintenance|indisponivel para manutencao"
        r"|(?:site|loja|estamos) (?:esta )?em manutencao"
        r"|(?:site|shop|store) is (?:currently )?(?:under(?:going)?|down for) maintenance"
    ),
    common.COMING_SOON: r"great things are on the horizon|pardon our dust|site em construcao",
    common.PASSWORD_PAGE: r"enter (?:store )?using password|entrar usando a senha",
    common.SUSPENDED: (
        r"(?:account|site|domain|hosting) (?:is|was|has been) (?:\w+ly )?"
        r"(?:suspended|disabled|deactivated)"
        r"|(?:conta|site|hospedagem|dominio) (?:(?:foi|esta|encontra-se) )?(?:\w+mente )?"
        r"(?:suspens|desativad|congelad)[ao]"
        r"|this (?:store|shop) is (?:currently )?unavailable|esta loja esta indisponivel"
        r"|resource limit is reached|bandwidth limit exceeded"
    ),
    common.PARKED: (
        r"domain (?:name )?(?:is|may be) for sale|domain (?:name )?has expired|domain is parked"
        r"|parked domain name"
        r"|dominio (?:esta a venda|expirou|esta expirado)"
    ),
    common.DEFAULT_PAGE: (
        r"welcome to nginx|apache2 \w+ default page|web server's default page"
        r"|this is the (?:default|placeholder) (?:\w+ ){0,2}page|web server is (?:ready|working)"
        r"|no (?:content|website) (?:on|at) this (?:domain|address)"
        r"|upload your (?:own index|site|website)"
        r"|(?:hosting|website|domain) (?:account )?"
        r"(?:is (?:now )?ready|has been (?:\w+ly )?created)"
        r"|esta e a pagina padrao|hospedagem (?:foi|esta) (?:ativada|criada|pronta)"
    ),
}

HEADLINE_PATTERNS = {reason: re.compile(pattern) for reason, pattern in HEADLINE_SIGNATURES.items()}
SENTENCE_PATTERNS = {reason: re.compile(pattern) for reason, pattern in SENTENCE_SIGNATURES.items()}

# A long page is parsed only if its title or first heading has one of these stems.
SUSPICIOUS_HEADLINE_PATTERN = re.compile(
    rb"manuten|maintenance|breve|soon|constru|suspen|dom.{1,8}nio|domain|index of|default|padr"
    rb"|err(?:o|or)\b|404|found|encontrad|voltamos|be back|unavailable|indispon|horizon|dust"
    rb"|caddy|tomcat|placeholder|nginx"
)
# PHP stops where it fails, so its message ends the page however much came before.
PHP_FATAL_ERROR_PATTERN = re.compile(
    rb"(?:Fatal|Parse) error(?:</b>)?: .{0,3000}? on line (?:<b>)?\d+(?:</b>)?\s*(?:<br ?/?>\s*)?$"
    rb"|<div class=.wp-die-message.>.{0,1500}(?:critical error|erro cr)",
    re.DOTALL,
)
SHORTCODES = ("[woocommerce_checkout]", "[woocommerce_cart]")
PARKING_SCRIPT_PATTERN = re.compile(rb"""location(?:\.href)?\s*=\s*["']/lander""")


_SMALL_PAGE_BYTES = 12_000  # from <body> on; a smaller page is parsed unless it has navigation
_SHORT_TEXT_LENGTH = 700  # characters
_TAIL_BYTES = 4000
_REASONS_WITH_NAVIGATION = (common.SOFT_404, common.DEFAULT_PAGE)
# Excludes product pages and blog posts, whose title can be "Error 404".
_CONTENT_PAGE_SELECTOR = (
    "body.single-product, body.single-post, #single-product, "
    'meta[property="og:type"][content$=product]'
)
_HEADLINE_SEPARATOR_PATTERN = re.compile(r" [-|–—·•»›] |[:!?,]|\.(?: |$|\.)")


def detect_broken_page(page: ProbeResponse, requested_url: str | None = None) -> CheckResult | None:
    """Classify `page`. With `requested_url`, a redirect to a password or setup page counts too."""
    if (
        requested_url
        and page.url != requested_url
        and (reason := _classify_redirect(requested_url, page.url))
    ):
        return reason()
    html = page.body
    if not html or html.isspace():
        return None if page.status == 204 else common.EMPTY_PAGE()
    if html.startswith(b"<?php"):
        return common.CODE_ERROR()
    if "html" not in page.headers.get("content-type", "html") and page.status < 400:
        return None
    return _detect_php_fatal_error(page) or (
        _classify_document(page) if _should_parse(html) else None
    )


def _classify_redirect(requested_url: str, final_url: str) -> Reason | None:
    before, after = (urlsplit(url).path.rstrip("/") for url in (requested_url, final_url))
    return None if before == after else REASON_BY_REDIRECT_PATH.get(after)


def _detect_php_fatal_error(page: ProbeResponse) -> CheckResult | None:
    ending = page.body[-_TAIL_BYTES:]
    if b" on line " not in ending and b"wp-die-message" not in ending:
        return None
    if not (match := PHP_FATAL_ERROR_PATTERN.search(ending)):
        return None
    excerpt = extract_visible_text(LexborHTMLParser(decode_body(page, ending[match.start() :])))
    return common.CODE_ERROR(excerpt=to_single_line(excerpt, 200))


def _should_parse(html: bytes) -> bool:
    """Use byte searches to rule out a healthy page without parsing it."""
    body = find_body_offset(html)
    is_small = len(html) - body < _SMALL_PAGE_BYTES
    if is_small and not has_navigation(html, body):
        return True
    headlines = slice_element(html, b"title", 0) + slice_element(html, b"h1", body)
    if is_small:
        headlines += slice_element(html, b"h2", body)
    if SUSPICIOUS_HEADLINE_PATTERN.search(headlines.lower()):
        return True
    top = html[: body + _SMALL_PAGE_BYTES]
    return (
        any(find_bytes(top, marker) >= 0 for marker, _, _ in MARKUP_SIGNATURES)
        or find_bytes(html, b"[woocommerce_c") >= 0
    )


def _classify_document(page: ProbeResponse) -> CheckResult | None:
    tree = parse_page(page)
    for marker, selector, reason in MARKUP_SIGNATURES:
        if marker in page.body and tree.css_first(selector):
            return reason()
    title, heading = (
        get_element_text(tree, "title"),
        get_element_text(tree, "h1") or get_element_text(tree, "h2"),
    )
    has_content = tree.css_first("script, img, svg, iframe, frame, video, input, meta[http-equiv]")
    if any(fold_text(node.text()) in SHORTCODES for node in tree.css("p, .entry-content")):
        return common.CODE_ERROR()
    text = extract_visible_text(tree)
    if not text and PARKING_SCRIPT_PATTERN.search(page.body):
        return common.PARKED()
    if not text and not has_content:
        return common.EMPTY_PAGE()
    lacks_navigation = len(tree.css("a[href]")) < MIN_NAVIGATION_LINKS
    text_reason = _classify_text(title, heading, text, lacks_navigation)
    if (
        text_reason in _REASONS_WITH_NAVIGATION
        and not lacks_navigation
        and tree.css_first(_CONTENT_PAGE_SELECTOR)
    ):
        return None
    return text_reason(excerpt=to_single_line(text or title, 200)) if text_reason else None


def _classify_text(title: str, heading: str, text: str, lacks_navigation: bool) -> Reason | None:
    short = lacks_navigation and len(text) < _SHORT_TEXT_LENGTH
    short_text = fold_text(f"{title} {text}") if short else ""
    for reason, pattern in SENTENCE_PATTERNS.items():
        if pattern.search(short_text) or pattern.match(title):
            return reason
    parts = [
        part.strip()
        for line in (title, heading)
        for part in _HEADLINE_SEPARATOR_PATTERN.split(line)
    ]
    for reason, pattern in HEADLINE_PATTERNS.items():
        if short and any(map(pattern.fullmatch, [*parts, fold_text(text).rstrip(".!")])):
            return reason
        if reason in _REASONS_WITH_NAVIGATION and any(
            pattern.fullmatch(part) for part in parts if " " in part and part != "it works"
        ):
            return reason
    return None
