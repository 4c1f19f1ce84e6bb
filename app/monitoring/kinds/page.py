"""The page kind: fetches a URL as a first-time visitor's browser would."""

from collections.abc import Iterator

from flask_babel import gettext as _
from flask_babel import lazy_gettext as _l
from pydantic import Field
from wtforms import BooleanField, Form, StringField

from app.core.api import Schema, Text
from app.core.html import leave_event_loop
from app.core.http.probe_types import ProbeCoroutine, ProbeRequest, ProbeResponse
from app.monitoring.asset_changes import AssetHistory, scan_assets
from app.monitoring.discovery.findings import Findings, MonitorProposal
from app.monitoring.kinds.base import CheckTarget, KindState, MonitorKind
from app.monitoring.reasons.common import KEYWORD_MISSING, OK, PAGE_REPLACED, PAGE_UNRECOGNIZED
from app.monitoring.results import CheckResult
from app.monitoring.rules.baseline import PageBaseline, compare_with_baseline
from app.monitoring.rules.keywords import search_source, search_tree
from app.monitoring.rules.responses import detect_page_error, detect_response_error

# After byte searches have failed to decide on the keyword, checks skip them for this long.
_SOURCE_SEARCH_RETRY_SECONDS = 3600
# Just under five minutes, so that a monitor with that interval scans on every check.
_ASSET_SCAN_INTERVAL_SECONDS = 290


class PageConfig(Schema):
    keyword: Text | None = Field(None, max_length=200)
    detect_broken_pages: bool = True


class PageState(KindState):
    baseline: PageBaseline | None = None
    undecided_at: int = 0  # Unix time at which byte searches last failed to decide on the keyword
    assets: AssetHistory | None = None
    assets_scanned_at: int = 0  # Unix time

    def reset_baseline(self) -> None:
        self.baseline = None

    def needs_parse(self, now: int) -> bool:
        return 0 <= now - self.undecided_at < _SOURCE_SEARCH_RETRY_SECONDS


class PageFields(Form):
    keyword = StringField(
        _l("Text that must be on the page (optional)"),
        description=_l("For example: Add to cart. Capitals and accents make no difference."),
    )
    detect_broken_pages = BooleanField(
        _l("Alert me to maintenance, password, error and empty pages too"), default=True
    )


def check_page(target: CheckTarget[PageConfig, PageState]) -> ProbeCoroutine[CheckResult]:
    config, state = target.config, target.state
    page, now = (yield ProbeRequest(url=target.url)), int(target.now.timestamp())
    if config.keyword and state.needs_parse(now):
        leave_event_loop(page.body)
    error_result = (
        detect_page_error(page, target.url)
        if config.detect_broken_pages
        else detect_response_error(page)
    )
    if not config.detect_broken_pages:
        state.reset_baseline()
    elif not error_result:
        error_result, state.baseline = compare_with_baseline(page, state.baseline, target.now)
    if error_result:
        return error_result
    if abs(now - state.assets_scanned_at) >= _ASSET_SCAN_INTERVAL_SECONDS:
        state.assets, state.assets_scanned_at = scan_assets(page.body, state.assets), now
    if config.keyword and not _has_keyword(page, config.keyword, state, now):
        return KEYWORD_MISSING(keyword=config.keyword)
    return OK()


def _has_keyword(page: ProbeResponse, keyword: str, state: PageState, now: int) -> bool:
    if not state.needs_parse(now):
        if (is_visible := search_source(page, keyword)) is not None:
            return is_visible
        state.undecided_at = now
    return search_tree(page, keyword)


def _propose_home_page(findings: Findings) -> Iterator[MonitorProposal]:
    description = _("That it opens, and is not an error or a maintenance notice.")
    yield MonitorProposal("page", findings.home, _("Home page"), description, "globe", priority=10)


KIND = MonitorKind(
    name="page",
    label=_l("Page"),
    description=_l("Opens a page as a customer would and sees that it really works."),
    position=10,
    check=check_page,
    config=PageConfig,
    form=PageFields,
    state=PageState,
    can_accept_change=lambda reason, _config: reason in (PAGE_REPLACED, PAGE_UNRECOGNIZED),
    reset_baseline=PageState.reset_baseline,
    panel_template="monitoring/kinds/_accept_change.html",
    is_on_purchase_path=True,
    is_page_fetch=True,
    propose=_propose_home_page,
)
