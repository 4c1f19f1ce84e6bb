"""The operator's settings for monitoring."""

from pydantic import PositiveInt

from app.core.settings import BaseUrl, CommaSeparated, SettingsSection, load_settings


class MonitoringSettings(SettingsSection):
    host_requests_per_minute: PositiveInt = 120
    # URLs that always respond. If all are unreachable, the fault is in the local network.
    reference_urls: CommaSeparated[BaseUrl] = ()
    raw_check_days: PositiveInt = 7


def get_monitoring_settings() -> MonitoringSettings:
    return load_settings(MonitoringSettings)
