"""A platform is added with one directory and one entry in `app/platforms/installed.py`."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

PROJECT_ROOT = Path(__file__).parents[2]
SYNTHETIC_DIRECTORY = Path(__file__).parent / "synthetic"


def run_python(*arguments, directory):
    process = subprocess.run(
        [sys.executable, *arguments], cwd=directory, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


def install_platform(project_directory, name):
    shutil.copytree(SYNTHETIC_DIRECTORY / name, project_directory / "app/platforms" / name)
    path = project_directory / "app/platforms/installed.py"
    source = path.read_text().replace("import (", f"import ({name},")
    path.write_text(source.replace("generic.PLATFORM,", f"{name}.PLATFORM, generic.PLATFORM,"))


@pytest.mark.usefixtures("app")  # the child process inherits its servers
def test_platforms_are_added_through_the_installed_list_alone(tmp_path):
    shutil.copytree(PROJECT_ROOT / "app", tmp_path / "app")
    for name in ("docs", "jobs", "migrations", "static", "templates", "tests", "pyproject.toml"):
        (tmp_path / name).symlink_to(PROJECT_ROOT / name)
    for name in ("apionly", "exportonly", "storefrontonly"):
        install_platform(tmp_path, name)
    run_python("-m", "pytest", "-q", "tests/platforms/synthetic/checks.py", directory=tmp_path)


def test_parser_subprocess_imports_no_adapter_or_web_framework():
    program = "import sys, app.platforms.spreadsheets.parser_process; print(*sys.modules)"
    modules = set(run_python("-c", program, directory=PROJECT_ROOT).split())
    assert "app.platforms.shopify.export" in modules
    assert not modules & {"app.platforms.base", "flask", "pydantic", "requests", "selectolax"}
