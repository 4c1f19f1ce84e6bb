"""The start page, legal documents, settings index, language switch, manifest and user guide."""

from flask import Blueprint, abort, jsonify, redirect, render_template, request, session, url_for
from flask.typing import ResponseReturnValue
from flask_babel import gettext as _
from flask_login import current_user
from markdown_it import MarkdownIt
from markupsafe import Markup

from app.accounts import navigation
from app.accounts.permissions import find_viewer, logged_in, public
from app.accounts.plans import DEFAULT_PLAN, PLANS
from app.accounts.site import LegalDocument, read_legal_document
from app.core.forms import validate_single_field
from app.core.i18n import LANGUAGES, get_language
from app.core.paths import GUIDES_DIRECTORY
from app.core.urls import sanitize_redirect_path

home_blueprint = Blueprint("home", __name__)


@home_blueprint.get("/")
@public
def show_landing_page() -> ResponseReturnValue:
    if current_user.is_authenticated:
        return redirect(url_for(".redirect_to_start_page"))
    return render_template("accounts/landing.html", plans=PLANS, default_plan=DEFAULT_PLAN)


@home_blueprint.get("/start")
@logged_in
def redirect_to_start_page() -> ResponseReturnValue:
    if find_viewer() is None:
        return redirect(
            "/admin/" if current_user.staff_role else url_for("profile.manage_accounts")
        )
    entries = navigation.list_entries("main")
    return redirect(entries[0].url if entries else url_for(".show_settings"))


@home_blueprint.get("/privacy")
@public
def show_privacy_notice() -> str:
    return _render_legal_document("privacy", _("Privacy notice"))


@home_blueprint.get("/terms")
@public
def show_terms() -> str:
    return _render_legal_document("terms", _("Terms of use"))


def _render_legal_document(name: LegalDocument, title: str) -> str:
    html = MarkdownIt(options_update={"html": False}).render(
        read_legal_document(name, get_language())
    )
    return render_template("accounts/legal.html", title=title, document=Markup(html))


@home_blueprint.get("/settings")
@logged_in
def show_settings() -> ResponseReturnValue:
    return render_template("accounts/settings.html", groups=navigation.list_settings_groups())


@home_blueprint.post("/language")
@public
def set_language() -> ResponseReturnValue:
    if request.form.get("language") not in LANGUAGES:
        abort(400)
    session["language"] = request.form["language"]
    return redirect(sanitize_redirect_path(request.form.get("next")))


@home_blueprint.post("/forms/<form_name>")
@public
def validate_field(form_name: str) -> ResponseReturnValue:
    error = validate_single_field(
        form_name, request.form.get("name", ""), request.form.get("value", "")
    )
    return error, {"Content-Type": "text/plain; charset=utf-8"}


@home_blueprint.get("/manifest.webmanifest")
@public
def get_manifest() -> ResponseReturnValue:
    """Return the web app manifest, which lets a phone install the app."""
    icons = [
        {
            "src": url_for("static", filename=f"icon-{size}.png"),
            "sizes": f"{size}x{size}",
            "type": "image/png",
            "purpose": "any maskable",
        }
        for size in (192, 512)
    ]
    response = jsonify(
        name="Lojaviva",
        description=_("Hear of a problem in your shop before your customers do."),
        start_url="/",
        display="standalone",
        background_color="#f7f4ec",
        theme_color="#0d5c56",
        icons=icons,
    )
    response.mimetype = "application/manifest+json"
    return response


guide_blueprint = Blueprint("guide", __name__)


@guide_blueprint.get("/help")
@logged_in
def show_guide() -> str:
    """Render the Markdown guide in `GUIDES_DIRECTORY` for the current language."""
    source = (GUIDES_DIRECTORY / f"{get_language()}.md").read_text(encoding="utf-8")
    return render_template("accounts/guide.html", guide=Markup(MarkdownIt().render(source)))
