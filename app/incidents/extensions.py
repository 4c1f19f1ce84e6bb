"""Lets other features add cards and timeline rows to an incident's page, and shareable evidence."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from flask import Flask, current_app
from markupsafe import Markup

from app.incidents.models import Incident
from app.incidents.queries import TimelineRow


class PageExtension(NamedTuple):
    card: Markup = Markup()
    lines: Sequence[TimelineRow] = ()


ExtensionProvider = Callable[[Incident], PageExtension | None]


def register_provider(app: Flask, provider: ExtensionProvider) -> None:
    """Add `provider`, which runs in the request and must check the viewer's permissions."""
    app.extensions.setdefault("incident_page_providers", []).append(provider)


def collect_extensions(incident: Incident) -> list[PageExtension]:
    providers: list[ExtensionProvider] = current_app.extensions["incident_page_providers"]
    return [extension for provider in providers if (extension := provider(incident))]


class EvidenceProvider(NamedTuple):
    """Evidence that anyone with an alert or a share link may see."""

    render_card: Callable[[Incident], Markup]
    find_screenshot: Callable[[Incident], bytes | None]  # JPEG


def register_evidence_provider(app: Flask, provider: EvidenceProvider) -> None:
    app.extensions.setdefault("incident_evidence_providers", []).append(provider)
    app.add_template_global(render_evidence_cards)


def render_evidence_cards(incident: Incident) -> Markup:
    return Markup().join(provider.render_card(incident) for provider in _list_evidence_providers())


def find_screenshot(incident: Incident) -> bytes | None:
    screenshots = (provider.find_screenshot(incident) for provider in _list_evidence_providers())
    return next(filter(None, screenshots), None)


def _list_evidence_providers() -> list[EvidenceProvider]:
    providers: list[EvidenceProvider] = current_app.extensions["incident_evidence_providers"]
    return providers
