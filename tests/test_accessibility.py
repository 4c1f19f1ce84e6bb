"""Runs axe on every page, in Portuguese at phone width, in light and dark mode."""

import pytest
from axe_playwright_python.base import AXE_SCRIPT

from app.accounts.models import StaffRole
from app.core.db import db
from tests.support.browser import log_in

FIND_VIOLATIONS_SCRIPT = """async (only) => {
    const options = {resultTypes: ["violations"], preload: false, ...(only && {runOnly: only})};
    const violations = (await axe.run(options)).violations
        .filter(rule => ["serious", "critical"].includes(rule.impact))
        .map(rule => `${rule.id}: ${rule.nodes[0].html}`);
    const { scrollWidth, clientWidth } = document.documentElement;
    return scrollWidth > clientWidth ? [...violations, "horizontal overflow"] : violations;
}"""


def filter_html_routes(routes, client):
    """Return the paths of full pages: no fragments, downloads, redirects or RQ dashboard."""
    get_routes = [r for r in routes if r.method == "GET" and not r.path.startswith("/admin/rq")]
    return [r.path for r in get_routes if b'<main id="main"' in r.send_request(client).data]


def find_violations(page, url):
    page.emulate_media(color_scheme="light")
    page.goto(url)
    violations = page.evaluate(FIND_VIOLATIONS_SCRIPT, None)
    page.emulate_media(color_scheme="dark")
    return violations + page.evaluate(FIND_VIOLATIONS_SCRIPT, ["color-contrast"])


@pytest.mark.timeout(600)
def test_no_page_has_a_serious_violation_or_horizontal_overflow(
    page, site_url, routes, merchant, anonymous_client
):
    merchant.user.language, merchant.user.staff_role = "pt_BR", StaffRole.OPERATOR
    merchant.account.name = merchant.user.name = merchant.store.name = "Paralelepípedo" * 7
    public_paths = filter_html_routes(
        [r for r in routes if not r.access.requires_login], anonymous_client
    )
    private_paths = filter_html_routes(
        [r for r in routes if r.access.requires_login], merchant.client
    )
    assert "/login" in public_paths and "/settings" in private_paths
    db.session.commit()
    page.add_init_script(AXE_SCRIPT)
    external_urls = []
    page.on(
        "request",
        lambda request: request.url.startswith(site_url) or external_urls.append(request.url),
    )
    page.goto(f"{site_url}/login")
    page.get_by_role("button", name="Português").click()
    page.wait_for_selector("html[lang=pt-BR]")

    violations = {path: find_violations(page, site_url + path) for path in public_paths}
    log_in(page, site_url, merchant.user.email)
    violations |= {path: find_violations(page, site_url + path) for path in private_paths}
    assert {path: errors for path, errors in violations.items() if errors} == {}
    assert external_urls == []
