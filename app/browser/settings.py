"""The operator's settings for the browser check."""

from pydantic import NonNegativeInt, PositiveInt

from app.core.settings import SettingsSection, load_settings


class BrowserSettings(SettingsSection):
    browser_executable: str | None = None  # by default, found on the PATH
    browser_concurrency: NonNegativeInt = 2  # runs per worker process; 0 turns the check off
    browser_memory_mb: PositiveInt = 1500  # per run


def get_browser_settings() -> BrowserSettings:
    return load_settings(BrowserSettings)
