"""Reasons that any kind can return: general ones, network errors and broken pages."""

from flask_babel import gettext as _
from flask_babel import lazy_gettext as _l

from app.core.formats import format_number
from app.core.http.probe_types import NetworkErrorCode
from app.core.i18n import TranslatableText
from app.monitoring.results import BLOCKED, MessageTemplate, Outcome, Reason

OK = Reason(0, "ok", Outcome.PASS, _l("Working"))
SLOW = Reason(
    1,
    "slow",
    Outcome.SLOW,
    _l("Slow"),
    lambda detail: _(
        "It works, but took %(seconds)s s to answer.", seconds=format_number(detail["ms"] / 1000, 1)
    ),
    _l("If it stays slow, ask your hosting company whether the server is overloaded."),
)
KEYWORD_MISSING = Reason(
    2,
    "keyword_missing",
    Outcome.FAIL,
    _l("Expected text missing"),
    _l("The page opens, but “%(keyword)s” is not on it."),
    _l("Open the page and see what changed. If the change was on purpose, edit this monitor."),
    title=_l("%(name)s is not showing what it should"),
)
LOCAL_NETWORK_ERROR = Reason(
    3,
    "our_network",
    Outcome.UNKNOWN,
    _l("Our connection failed"),
    _l("We could not look because of a network problem on our side."),
    _l("There is nothing for you to do. We keep trying."),
)
INTERNAL_ERROR = Reason(
    4,
    "our_error",
    Outcome.UNKNOWN,
    _l("Our check failed"),
    _l("We could not finish the check because of an error on our side."),
    _l("There is nothing for you to do. We keep trying."),
)
HOST_QUOTA_EXCEEDED = Reason(
    5,
    "over_budget",
    Outcome.UNKNOWN,
    _l("Waiting its turn"),
    _l("This site has so many monitors that we are spacing our visits, so as not to overload it."),
    _l("Check less often, or remove monitors that you do not need."),
)


CONTACT_HOST_ADVICE = _l(
    "Send the incident's view-only link "
    "to your hosting company or to whoever looks after your site."
)
CANNOT_CHECK_TITLE = _l("We cannot check %(name)s")
_REISSUE_CERTIFICATE_ADVICE = _l(
    "Ask your hosting company to renew or reinstall the site's security certificate."
)


def _define_network_reason(
    code: int,
    error: str,
    label: TranslatableText,
    cause: TranslatableText,
    advice: TranslatableText = CONTACT_HOST_ADVICE,
) -> Reason:
    return Reason(code, error, Outcome.FAIL, label, cause, advice, site_wide=True)


REASON_BY_NETWORK_ERROR = {
    NetworkErrorCode.NO_ROUTE: LOCAL_NETWORK_ERROR,
    NetworkErrorCode.DNS: _define_network_reason(
        10,
        "dns",
        _l("Address not found"),
        _l("The site's address leads nowhere: its domain was not found."),
        _l("See whether the domain is paid for and whether its DNS settings were changed."),
    ),
    NetworkErrorCode.CONNECTION_REFUSED: _define_network_reason(
        11,
        "connection_refused",
        _l("Connection refused"),
        _l("The server refused the connection. It is probably switched off or restarting."),
    ),
    NetworkErrorCode.CONNECT_TIMEOUT: _define_network_reason(
        12, "connect_timeout", _l("No answer"), _l("The server did not answer at all.")
    ),
    NetworkErrorCode.TIMEOUT: _define_network_reason(
        13, "timeout", _l("Took too long"), _l("The page did not finish loading in time.")
    ),
    NetworkErrorCode.CONNECTION_LOST: _define_network_reason(
        14,
        "connection_lost",
        _l("Connection dropped"),
        _l("The server dropped the connection before the page arrived."),
    ),
    NetworkErrorCode.TLS: _define_network_reason(
        15,
        "tls",
        _l("No secure connection"),
        _l("The server could not set up a secure connection."),
        _REISSUE_CERTIFICATE_ADVICE,
    ),
    NetworkErrorCode.CERTIFICATE_EXPIRED: _define_network_reason(
        16,
        "certificate_expired",
        _l("Certificate expired"),
        _l("The security certificate has expired, so browsers warn customers away."),
        _REISSUE_CERTIFICATE_ADVICE,
    ),
    NetworkErrorCode.CERTIFICATE_WRONG_HOST: _define_network_reason(
        17,
        "certificate_wrong_host",
        _l("Certificate of another site"),
        _l("The security certificate is for another address, so browsers warn customers away."),
        _REISSUE_CERTIFICATE_ADVICE,
    ),
    NetworkErrorCode.CERTIFICATE_INCOMPLETE: _define_network_reason(
        18,
        "certificate_incomplete",
        _l("Certificate incomplete"),
        _l("The security certificate is missing a part, so some phones and apps refuse the site."),
        _l(
            "Ask your hosting company to install the full chain, with the intermediate certificate."
        ),
    ),
    NetworkErrorCode.CERTIFICATE_UNTRUSTED: _define_network_reason(
        19,
        "certificate_untrusted",
        _l("Certificate not trusted"),
        _l("Browsers do not trust the site's security certificate, and warn customers away."),
        _REISSUE_CERTIFICATE_ADVICE,
    ),
    NetworkErrorCode.REDIRECT_LOOP: _define_network_reason(
        20,
        "redirect_loop",
        _l("Endless redirects"),
        _l("The page keeps sending visitors to another address and never opens."),
    ),
    NetworkErrorCode.INVALID_RESPONSE: _define_network_reason(
        21, "bad_reply", _l("Unreadable answer"), _l("The server's answer could not be read.")
    ),
    NetworkErrorCode.TOO_LARGE: Reason(
        22,
        "too_large",
        Outcome.UNKNOWN,
        _l("Too large to check"),
        _l("The page is larger than 10 MB, which is more than we read."),
        _l("Edit this monitor and choose a lighter page."),
        title=CANNOT_CHECK_TITLE,
        incident_kind=BLOCKED,
    ),
    NetworkErrorCode.ADDRESS_BLOCKED: Reason(
        23,
        "address_refused",
        Outcome.UNKNOWN,
        _l("Private address"),
        _l("This address leads to a private network, which we are not allowed to visit."),
        _l(
            "Use the address that your customers use. "
            "If this is it, check the domain's DNS settings."
        ),
        title=CANNOT_CHECK_TITLE,
        incident_kind=BLOCKED,
    ),
}

_ALLOWLIST_ADVICE = _l(
    "In your firewall or bot protection, allow visitors whose User-Agent contains “Lojaviva”. "
    "Until then we cannot tell whether the shop is working."
)
_REOPEN_ADVICE = _l("If it is not on purpose, switch it off in your shop's settings.")
_PAGE_MOVED_ADVICE = _l("If the page has moved, edit this monitor. If not, put the page back.")


def _define_blocked_reason(
    code: int, name: str, label: TranslatableText, cause: MessageTemplate
) -> Reason:
    return Reason(
        code, name, Outcome.UNKNOWN, label, cause, _ALLOWLIST_ADVICE, CANNOT_CHECK_TITLE, BLOCKED
    )


def _define_page_reason(
    code: int,
    name: str,
    label: TranslatableText,
    cause: TranslatableText,
    advice: TranslatableText = CONTACT_HOST_ADVICE,
) -> Reason:
    return Reason(
        code, name, Outcome.FAIL, label, cause, advice, site_wide=advice is not _PAGE_MOVED_ADVICE
    )


BOT_CHALLENGE = _define_blocked_reason(
    30,
    "blocked",
    _l("We are blocked"),
    lambda detail: (
        _("The site's bot protection (%(vendor)s) is blocking our visits.", vendor=detail["vendor"])
        if detail["vendor"]
        else _("The site's firewall or bot protection is blocking our visits.")
    ),
)
RATE_LIMITED = _define_blocked_reason(
    31,
    "rate_limited",
    _l("We are being limited"),
    _l("The site is turning us away because it is getting too many visits."),
)
HTML_TOO_DEEP = Reason(
    32,
    "too_nested",
    Outcome.UNKNOWN,
    _l("Too tangled to check"),
    _l("The page's code has thousands of parts inside one another, which is more than we read."),
    CONTACT_HOST_ADVICE,
    CANNOT_CHECK_TITLE,
    BLOCKED,
)
PARSE_SHARE_EXCEEDED = Reason(
    39,
    "too_heavy",
    Outcome.UNKNOWN,
    _l("Too heavy to check"),
    _l("The page answered, but this account's pages are too heavy to read them all in time."),
    _l("Check the heaviest pages less often, or remove monitors that repeat the same page."),
    CANNOT_CHECK_TITLE,
    BLOCKED,
)
SERVER_ERROR = _define_page_reason(
    40, "server_error", _l("Server error"), _l("The server answered with error %(status)s.")
)
NOT_FOUND = _define_page_reason(
    41,
    "not_found",
    _l("Page not found"),
    _l("The server says that this page does not exist (error %(status)s)."),
    _PAGE_MOVED_ADVICE,
)
REJECTED = _define_page_reason(
    42,
    "rejected",
    _l("Page refused"),
    _l("The server would not show the page (code %(status)s)."),
)
MAINTENANCE = _define_page_reason(
    50,
    "maintenance",
    _l("Maintenance page"),
    _l("Customers see a maintenance notice instead of the shop."),
    _REOPEN_ADVICE,
)
COMING_SOON = _define_page_reason(
    51,
    "coming_soon",
    _l("“Coming soon” page"),
    _l("Customers see a “coming soon” page instead of the shop."),
    _REOPEN_ADVICE,
)
PASSWORD_PAGE = _define_page_reason(
    52,
    "password_page",
    _l("Locked with a password"),
    _l("Customers are asked for a password to enter the shop."),
    _REOPEN_ADVICE,
)
SUSPENDED = _define_page_reason(
    53,
    "suspended",
    _l("Hosting suspended"),
    _l("Customers see a notice that the site is suspended or over its limits."),
    _l("See whether a bill is unpaid, and talk to your hosting company or platform."),
)
PARKED = _define_page_reason(
    54,
    "parked",
    _l("Domain expired or parked"),
    _l("Customers see a notice that the domain has expired or is for sale."),
    _l("Renew the domain with the company where you registered it, as soon as you can."),
)
DEFAULT_PAGE = _define_page_reason(
    55,
    "default_page",
    _l("Shop missing from the server"),
    _l("Customers see the server's own start or set-up page instead of the shop."),
)
CODE_ERROR = _define_page_reason(
    56,
    "code_error",
    _l("Error on the page"),
    _l("Customers see a programming error on the page."),
    _l(
        "Undo the latest plugin or theme update, or send the incident's view-only link "
        "to whoever looks after your site."
    ),
)
DATABASE_ERROR = _define_page_reason(
    57, "database_error", _l("Database error"), _l("The shop cannot reach its database.")
)
EMPTY_PAGE = _define_page_reason(
    58, "empty_page", _l("Blank page"), _l("Customers see a blank page.")
)
SOFT_404 = _define_page_reason(
    59,
    "soft_404",
    _l("Page not found"),
    _l("Customers are told that the page was not found."),
    _PAGE_MOVED_ADVICE,
)
_ACCEPT_CHANGE_ADVICE = _l(
    "Open the page and see what it shows. If the change was on purpose, say so on this monitor's "
    "page. If not, talk to your hosting company."
)
PAGE_REPLACED = _define_page_reason(
    60,
    "page_replaced",
    _l("Another page in its place"),
    _l("The address opens another page, without the shop's usual title and links."),
    _ACCEPT_CHANGE_ADVICE,
)
PAGE_UNRECOGNIZED = Reason(
    61,
    "page_unrecognized",
    Outcome.UNKNOWN,
    _l("We do not recognise the page"),
    _l("The page has changed so much that we cannot tell whether it is still your shop."),
    _ACCEPT_CHANGE_ADVICE,
    CANNOT_CHECK_TITLE,
    BLOCKED,
)

ALL_REASONS = (
    OK,
    SLOW,
    KEYWORD_MISSING,
    LOCAL_NETWORK_ERROR,
    INTERNAL_ERROR,
    HOST_QUOTA_EXCEEDED,
    BOT_CHALLENGE,
    RATE_LIMITED,
    HTML_TOO_DEEP,
    PARSE_SHARE_EXCEEDED,
    SERVER_ERROR,
    NOT_FOUND,
    REJECTED,
    MAINTENANCE,
    COMING_SOON,
    PASSWORD_PAGE,
    SUSPENDED,
    PARKED,
    DEFAULT_PAGE,
    CODE_ERROR,
    DATABASE_ERROR,
    EMPTY_PAGE,
    SOFT_404,
    PAGE_REPLACED,
    PAGE_UNRECOGNIZED,
    *REASON_BY_NETWORK_ERROR.values(),
)
