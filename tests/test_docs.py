"""Checks that the docs' links, source paths and list of settings match the project."""

import re

import pytest

from tests.release.test_public_names import collect_settings
from tests.support.translations import PROJECT_ROOT

PAGES = [*PROJECT_ROOT.glob("*.md"), *(PROJECT_ROOT / "docs").rglob("*.md")]


def list_anchors(page):
    headings = re.findall(r"(?m)^#+ (.+)", page.read_text())
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def is_valid_link(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in list_anchors(target))


@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: page.stem)
def test_relative_links_and_source_paths_exist(page):
    text = page.read_text()
    links = re.findall(r"\]\((?!https?:|mailto:|/)([^)\s]+)\)", text)
    paths = re.findall(r"`((?:app|jobs|tests|templates|scripts|deploy)/[a-z0-9_./-]*)`", text)
    assert [link for link in links if not is_valid_link(page, link)] == []
    assert [path for path in paths if not (PROJECT_ROOT / path).exists()] == []


def test_every_setting_is_on_the_settings_page():
    page = (PROJECT_ROOT / "docs/operator/settings.md").read_text()
    assert [name for name in collect_settings() if f"`{name}`" not in page] == []
