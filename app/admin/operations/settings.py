"""Settings of the metrics endpoint and the canary."""

from pydantic import Field, HttpUrl

from app.core.settings import SettingsSection


class OperatorSettings(SettingsSection):
    metrics_token: str = Field("", repr=False)
    dead_mans_switch_url: HttpUrl | None = Field(None, repr=False)
