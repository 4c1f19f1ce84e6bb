"""Settings from environment variables. Each provider defines its own `SettingsSection`."""

from functools import cache
from pathlib import Path
from typing import Annotated, cast

from pydantic import AfterValidator, BeforeValidator, Field, FilePath, HttpUrl, IPvAnyNetwork
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict


def _split_commas(value: object) -> object:
    if isinstance(value, str):
        return [part.strip() for part in value.split(",") if part.strip()]
    return value


def _validate_base_url(value: str) -> str:
    HttpUrl(value)
    return value.rstrip("/")


type CommaSeparated[Item] = Annotated[tuple[Item, ...], NoDecode, BeforeValidator(_split_commas)]
BaseUrl = Annotated[str, AfterValidator(_validate_base_url)]


class SettingsSection(BaseSettings):
    """A group of settings. Subclasses may narrow `env_prefix`."""

    model_config = SettingsConfigDict(
        env_prefix="LOJAVIVA_", env_ignore_empty=True, frozen=True, hide_input_in_errors=True
    )


class Settings(SettingsSection):
    # The CLI sets these two when it runs its own Postgres and Redis servers.
    database_url: str = Field("", validation_alias="DATABASE_URL", repr=False)
    redis_url: str = Field("", validation_alias="REDIS_URL", repr=False)

    data_dir: Path = Path.home() / ".local/share/lojaviva"
    base_url: BaseUrl = "http://127.0.0.1:8000"
    allowed_networks: CommaSeparated[IPvAnyNetwork] = ()
    ca_bundle: FilePath | None = None


@cache
def _read_section(section: type[SettingsSection]) -> SettingsSection:
    return section()


def load_settings[S: SettingsSection](section: type[S]) -> S:
    return cast(S, _read_section(section))


def get_settings() -> Settings:
    return load_settings(Settings)


def reload_settings() -> None:
    """Clear the cache, so that the next `load_settings` reads the environment again."""
    _read_section.cache_clear()
