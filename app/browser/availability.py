"""Finds out whether this machine can run the browser check."""

import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from app.browser.sandbox import SandboxOptions, run_shopper
from app.browser.settings import get_browser_settings
from app.core.settings import get_settings

# The headless shell comes first: it has no user interface or background services to start.
CHROMIUM_NAMES = ("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome")
_SELF_TEST_TIMEOUT_SECONDS = 90


@dataclass(frozen=True)
class BrowserAvailability:
    problem: str = ""  # for the operator: what is wrong and what to do

    @property
    def is_usable(self) -> bool:
        return not self.problem


def find_chromium() -> str | None:
    configured = get_browser_settings().browser_executable
    return next(
        filter(None, map(shutil.which, [configured] if configured else CHROMIUM_NAMES)), None
    )


def build_sandbox_options(timeout_seconds: float, niceness: int = 0) -> SandboxOptions:
    settings = get_settings()
    return SandboxOptions(
        executable=find_chromium() or CHROMIUM_NAMES[0],
        allowed_networks=settings.allowed_networks,
        hidden_directories=[settings.data_dir, Path.cwd()],
        timeout_seconds=timeout_seconds,
        max_memory_bytes=get_browser_settings().browser_memory_mb * 2**20,
        niceness=niceness,
    )


def find_missing_requirement() -> str:
    """Return what is missing, or an empty string, without starting a process."""
    if not get_browser_settings().browser_concurrency:
        return "LOJAVIVA_BROWSER_CONCURRENCY is 0."
    if sys.platform != "linux":
        return f"The browser's sandbox needs Linux, but platform={sys.platform}."
    if not find_chromium():
        return (
            "Chromium was not found. Install the package chromium-headless-shell, or set "
            "LOJAVIVA_BROWSER_EXECUTABLE."
        )
    if not shutil.which("bwrap"):
        return "bwrap was not found. Install the package bubblewrap."
    if get_settings().ca_bundle and not shutil.which("certutil"):
        return "LOJAVIVA_CA_BUNDLE needs certutil. Install the package libnss3-tools."
    return ""


def check_browser_availability() -> BrowserAvailability:
    """Start Chromium in its sandbox, on a blank page, and return whether that worked."""
    if problem := find_missing_requirement():
        return BrowserAvailability(problem)
    error = run_shopper(None, build_sandbox_options(_SELF_TEST_TIMEOUT_SECONDS)).error
    return BrowserAvailability(
        error
        and f"Chromium cannot run in its sandbox ({error}). Check LOJAVIVA_BROWSER_EXECUTABLE, "
        "and that the kernel and the container allow unprivileged user namespaces."
    )
