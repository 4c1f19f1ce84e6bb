"""Paths of the data directories, in a checkout or in an installed wheel."""

from pathlib import Path

_PACKAGE_DIRECTORY = Path(__file__).resolve().parent.parent
_BUNDLED_DIRECTORY = _PACKAGE_DIRECTORY / "_bundled"
_ROOT_DIRECTORY = _BUNDLED_DIRECTORY if _BUNDLED_DIRECTORY.is_dir() else _PACKAGE_DIRECTORY.parent

TEMPLATES_DIRECTORY = _ROOT_DIRECTORY / "templates"
STATIC_DIRECTORY = _ROOT_DIRECTORY / "static"
MIGRATIONS_DIRECTORY = _ROOT_DIRECTORY / "migrations"
GUIDES_DIRECTORY = _ROOT_DIRECTORY / "docs" / "guide"
TRANSLATIONS_DIRECTORY = _PACKAGE_DIRECTORY / "translations"
