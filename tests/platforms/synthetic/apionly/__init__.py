"""A synthetic marketplace that has only an order API."""

lazy from app.platforms.apionly.adapter import ApiOnlyAdapter

from app.platforms.descriptor import Platform, PlatformKind

PLATFORM = Platform(
    name="apionly",
    label="API Only",
    kind=PlatformKind.MARKETPLACE,
    build_adapter=lambda platform: ApiOnlyAdapter(platform),
)
