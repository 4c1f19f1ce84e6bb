"""Shows a run's steps on the monitor's page, on an incident's pages and in email."""

from base64 import b64encode

from flask import Blueprint, Response, render_template, url_for
from markupsafe import Markup

from app.accounts.permissions import Permission, require_permission
from app.browser import runs
from app.browser.models import BrowserRun, BrowserScreenshot
from app.browser.reasons import STEP_LABELS
from app.core import clock
from app.core.tenancy import get_for_account_or_404
from app.incidents.extensions import PageExtension
from app.incidents.models import Incident
from app.monitoring.models import Monitor

blueprint = Blueprint("browser", __name__)


@blueprint.get("/screenshots/<int:screenshot_id>")
@require_permission(Permission.VIEW_STORE)
def show_screenshot(screenshot_id: int) -> Response:
    screenshot = get_for_account_or_404(BrowserScreenshot, screenshot_id)
    return Response(screenshot.jpeg, mimetype="image/jpeg")


@blueprint.app_template_global()
def render_latest_browser_run(monitor: Monitor) -> Markup:
    """Render the run in progress, or else the last one that ended."""
    is_current = BrowserRun.started_at > clock.now() - runs.MAX_RUN_DURATION
    is_shown = BrowserRun.reason.is_not(None)
    run = runs.find_latest_run(
        monitor.id, is_shown | is_current if monitor.state.lease else is_shown
    )
    return _render_run(run, None) if run else Markup()


def build_incident_extension(incident: Incident) -> PageExtension | None:
    pair = runs.find_incident_runs(incident)
    return PageExtension(_render_run(*pair)) if pair else None


def render_public_card(incident: Incident) -> Markup:
    """A link's page has no session, so its images are embedded."""
    pair = runs.find_incident_runs(incident)
    return _render_run(*pair, is_embedded=True) if pair else Markup()


def find_failure_screenshot(incident: Incident) -> bytes | None:
    pair = runs.find_incident_runs(incident)
    screenshot = pair[0].get_screenshot(pair[0].failed_step) if pair else None
    return screenshot.jpeg if screenshot else None


def _render_run(
    run: BrowserRun, last_success: BrowserRun | None, is_embedded: bool = False
) -> Markup:
    def build_image_url(screenshot: BrowserScreenshot) -> str:
        if is_embedded:
            return f"data:image/jpeg;base64,{b64encode(screenshot.jpeg).decode()}"
        return url_for("browser.show_screenshot", screenshot_id=screenshot.id)

    return Markup(
        render_template(
            "browser/_run.html",
            run=run,
            last_success=last_success,
            is_embedded=is_embedded,
            build_image_url=build_image_url,
            step_labels=STEP_LABELS,
        )
    )
