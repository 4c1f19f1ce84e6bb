"""The Portuguese catalog is complete, and matches the messages in the source."""

import re
import subprocess

from app.core.i18n import read_catalog
from tests.support.translations import PROJECT_ROOT


def list_messages():
    return [message for message in read_catalog("pt_BR") if message.id]


def list_plural_forms(text):
    return [text] if isinstance(text, str) else list(text)


def extract_placeholders(text):
    return [sorted(set(re.findall(r"%\(\w+\)\w", form))) for form in list_plural_forms(text)]


def test_the_catalog_has_exactly_the_messages_of_the_source():
    command = [PROJECT_ROOT / "scripts/translations", "--check"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, f"run scripts/translations\n{result.stderr}"


def test_every_message_is_translated():
    untranslated_ids = [
        message.id
        for message in list_messages()
        if message.fuzzy or not all(list_plural_forms(message.string))
    ]
    assert untranslated_ids == []


def test_a_translation_keeps_its_placeholders():
    for message in list_messages():
        assert extract_placeholders(message.string) == extract_placeholders(message.id), message.id
