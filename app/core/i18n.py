"""The current language and time zone, and the message catalog, compiled on first use."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from io import BytesIO
from zoneinfo import ZoneInfo

from babel.messages import Catalog
from babel.messages.mofile import write_mo
from babel.messages.pofile import read_po
from babel.support import Translations
from flask import Flask, g, has_request_context, request
from flask_babel import Babel, Domain, get_babel, refresh
from flask_babel.speaklater import LazyString

from app.core.paths import TRANSLATIONS_DIRECTORY

LANGUAGES = {"pt_BR": "Português (Brasil)", "en": "English"}
SOURCE_LANGUAGE = "en"  # the language of the message ids, which needs no catalog
DEFAULT_TIME_ZONE = "America/Sao_Paulo"

# Text by language code. It is stored translated, so it does not depend on the current catalog.
LocalizedText = dict[str, str]
# A `LazyString` is translated when it is rendered, in the current language.
type TranslatableText = str | LazyString


def get_language() -> str:
    """Return the language of `set_locale`, else of the Accept-Language header, else English."""
    if language := g.get("language"):
        return str(language)
    for tag in request.accept_languages.values() if has_request_context() else ():
        if accepted_language := {"pt": "pt_BR", "en": "en"}.get(tag[:2].lower()):
            return accepted_language
    return "en"


def get_time_zone() -> ZoneInfo:
    return ZoneInfo(g.get("time_zone") or DEFAULT_TIME_ZONE)


def set_locale(language: str | None, zone: str | None = None) -> None:
    """Set the language and time zone for the rest of the app context."""
    g.language, g.time_zone = language, zone
    refresh()


@contextmanager
def override_locale(language: str, zone: str | None = None) -> Iterator[None]:
    previous = g.get("language"), g.get("time_zone")
    set_locale(language, zone or previous[1])
    try:
        yield
    finally:
        set_locale(*previous)


def localize_text(build_text: Callable[[], str], zone: str | None = None) -> LocalizedText:
    """Call `build_text` once per language: `localize_text(lambda: _("The shop is down"))`."""
    localized = {}
    for code in LANGUAGES:
        with override_locale(code, zone):
            localized[code] = str(build_text())
    return localized


def get_localized_text(text: LocalizedText | None) -> str:
    return text.get(get_language(), text["en"]) if text else ""


def read_catalog(language: str) -> Catalog:
    with (TRANSLATIONS_DIRECTORY / language / "LC_MESSAGES/messages.po").open("rb") as file:
        return read_po(file, locale=language)


@cache
def load_translations(language: str) -> Translations:
    """Compile the catalog of `language` in memory, so that no .mo file has to be built."""
    if language == SOURCE_LANGUAGE:
        return Translations()
    compiled = BytesIO()
    write_mo(compiled, read_catalog(language))
    return Translations(BytesIO(compiled.getvalue()))


class _CatalogDomain(Domain):
    def get_translations(self) -> Translations:
        return load_translations(get_language())


def init_app(app: Flask) -> None:
    Babel(app, locale_selector=get_language)
    get_babel(app).domain_instance = _CatalogDomain()
    app.jinja_env.policies["ext.i18n.trimmed"] = True
