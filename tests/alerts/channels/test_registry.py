"""Only a kind's own module and the registry may name that kind."""

import ast
from pathlib import Path

import pytest

import app.alerts
from app.accounts.plans import PLANS
from app.alerts.channels.base import VerificationMethod
from app.alerts.channels.registry import CHANNEL_KINDS

PACKAGE_DIRECTORY = Path(app.alerts.__file__).parent


def find_kind_names(source):
    """Return the kind names that `source` uses as a string literal or imports as a module."""
    names = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Constant):
            names.add(node.value)
        elif isinstance(node, ast.ImportFrom) and node.module.startswith("app.alerts.channels"):
            names |= {node.module.rpartition(".")[2], *(alias.name for alias in node.names)}
    return names & CHANNEL_KINDS.keys()


def test_find_kind_names_detects_literals_and_imports():
    source = "from app.alerts.channels import slack\nis_sms = kind == 'sms'"
    assert find_kind_names(source) == {"slack", "sms"}


def test_no_module_outside_the_channels_package_names_a_kind():
    names_by_path = {
        path: find_kind_names(path.read_text())
        for path in PACKAGE_DIRECTORY.rglob("*.py")
        if path.parent != PACKAGE_DIRECTORY / "channels"
    }
    assert PACKAGE_DIRECTORY / "outbox/worker.py" in names_by_path
    assert {path: names for path, names in names_by_path.items() if names} == {}


@pytest.mark.parametrize("kind", CHANNEL_KINDS.values(), ids=CHANNEL_KINDS)
def test_descriptor_is_consistent(kind):
    assert kind.start_link or kind.verification_method is not VerificationMethod.START_LINK
    assert any(kind.name in plan.channels for plan in PLANS.values())
    if kind.monthly_quota_field:
        assert all(hasattr(plan, kind.monthly_quota_field) for plan in PLANS.values())
