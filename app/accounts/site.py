"""The operator's support contact and legal documents."""

from typing import Annotated, Literal

from pydantic import DirectoryPath, StringConstraints

from app.core.i18n import LANGUAGES
from app.core.paths import TEMPLATES_DIRECTORY
from app.core.settings import SettingsSection, load_settings

type LegalDocument = Literal["privacy", "terms"]

_CONTACT_PATTERN = r"^(https://[^\s/]+\S*|[^\s@:/]+@[^\s@:/]+)$"


class SiteSettings(SettingsSection):
    support_contact: Annotated[str, StringConstraints(pattern=_CONTACT_PATTERN)] | None = None
    legal_dir: DirectoryPath | None = None


def get_support_url() -> str | None:
    """Return the `https:` or `mailto:` URL of the support contact, if one is set."""
    contact = load_settings(SiteSettings).support_contact
    return contact if not contact or contact.startswith("https://") else f"mailto:{contact}"


def read_legal_document(name: LegalDocument, language: str) -> str:
    """Return the Markdown source of the document `name`.

    The operator's file in any language outranks the default, whose terms may differ from it.
    """
    if directory := load_settings(SiteSettings).legal_dir:
        for code in (language, *LANGUAGES):
            if (path := directory / f"{name}.{code}.md").is_file():
                return path.read_text(encoding="utf-8")
    return (TEMPLATES_DIRECTORY / "legal" / f"{name}.{language}.md").read_text(encoding="utf-8")
