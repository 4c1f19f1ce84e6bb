"""Shared parts of the JSON API: base schemas, pagination, error bodies and OpenAPI additions."""

from collections.abc import Callable
from functools import cache
from typing import Annotated, Any, get_args, override

from apiflask import APIBlueprint
from flask import request
from flask.typing import ResponseReturnValue
from msgspec import Raw
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, model_validator
from pydantic.alias_generators import to_camel
from pydantic_core import InitErrorDetails, PydanticCustomError

from app.core.db import MAX_ID
from app.core.lazy_json import decode_level
from app.core.pagination import MAX_PAGE
from app.core.text import sanitize_text

API_PREFIX = "/api/v1"
MAX_FIELD_ERRORS = 100  # in one response

Id = Annotated[int, Field(ge=1, le=MAX_ID)]
Text = Annotated[str, AfterValidator(sanitize_text)]


_STRING_SCHEMA = {"type": "string"}
_FIELD_ERROR_SCHEMA = {
    "type": "object",
    "properties": {"field": _STRING_SCHEMA, "message": _STRING_SCHEMA},
}
ERROR_SCHEMA = {
    "type": "object",
    "properties": {
        "message": _STRING_SCHEMA,
        "errors": {"type": "array", "items": _FIELD_ERROR_SCHEMA},
    },
    "required": ["message", "errors"],
}
_ERROR_CONTENT = {"application/json": {"schema": {"$ref": "#/components/schemas/HTTPError"}}}
_COMMON_ERROR_RESPONSES = {
    "401": "No token, or a revoked one",
    "403": "Past the plan's limit, or the account is suspended",
    "429": "Past a rate; `Retry-After` gives the seconds to wait",
}
_WRITE_ERROR_RESPONSES = {"404": "No such id in this account", "422": "Refused; `message` says why"}
_BODY_ERROR_RESPONSES = {"400": "The body cannot be read", "413": "The body is too large"}


class Schema(BaseModel):
    """Base of the request and response schemas. JSON keys are camelCase."""

    model_config = ConfigDict(
        alias_generator=to_camel,
        validate_by_name=True,
        serialize_by_alias=True,
        from_attributes=True,
        str_strip_whitespace=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _prepare_input(cls, data: Any) -> Any:
        """Decode the fields that `lazy_json` left raw, and check for booleans."""
        if type(data) is Raw:
            data = decode_level(data)
        if type(data) is not dict:
            return data
        value_types = set(map(type, data.values()))
        if bool in value_types:
            _reject_boolean_numbers(cls, data)
        if Raw in value_types:
            keys = (key for key in _get_input_keys(cls) if type(data.get(key)) is Raw)
            return data | {key: decode_level(data[key]) for key in keys}
        return data


@cache
def _get_input_keys(schema: type[Schema]) -> set[str]:
    return {*schema.model_fields, *(f.alias for f in schema.model_fields.values() if f.alias)}


def _reject_boolean_numbers(schema: type[Schema], data: dict[Any, Any]) -> None:
    """Reject a boolean in a numeric field: pydantic would coerce `true` to the id 1."""
    for name, field in schema.model_fields.items():
        value = data.get(field.alias, data.get(name))
        if type(value) is bool and _is_numeric_type(field.annotation):
            raise ValueError(f"{field.alias} must be a number")


def _is_numeric_type(annotation: Any) -> bool:
    type_arguments = get_args(annotation)
    return annotation in (int, float) or (
        bool not in type_arguments and any(map(_is_numeric_type, type_arguments))
    )


def validate_entries(schema: type[Schema], entries: list[Any]) -> list[Any]:
    """Validate `entries` one at a time, so that an invalid list takes bounded memory.

    It stops at `MAX_FIELD_ERRORS`, and its errors hold no input. A `Raw` entry is returned as it
    is, for the list's own validator, and any other as an instance of `schema`.
    """
    validated: list[Any] = []
    errors: list[InitErrorDetails] = []
    for index, entry in enumerate(entries):
        try:
            instance = schema.model_validate(entry)
            validated.append(entry if type(entry) is Raw else instance)
        except ValidationError as error:
            for details in error.errors(include_url=False):
                cause = PydanticCustomError(details["type"], details["msg"])
                errors.append(
                    InitErrorDetails(type=cause, loc=(index, *details["loc"]), input=None)
                )
            if len(errors) >= MAX_FIELD_ERRORS:
                break
    if errors:
        raise ValidationError.from_exception_data(schema.__name__, errors)
    return validated


class PageQuery(Schema):
    page: int = Field(1, ge=1, le=MAX_PAGE)
    limit: int = Field(50, ge=1, le=100)


class PaginatedList[Row](Schema):
    """One page of rows. Subclass it to name the schema: `StoreList(PaginatedList[StoreOut])`."""

    data: list[Row]
    total: int
    current_page: int
    total_pages: int


def is_api_request() -> bool:
    return request.path.startswith(API_PREFIX + "/")


class SerializingBlueprint(APIBlueprint):
    """Lets a view declare the model or schema that it returns.

    APIFlask types `output` as keeping the view's return type, although its wrapper returns a
    serialized response, so the route decorators would reject the view.
    """

    @override
    def output(  # type: ignore[override]
        self, *args: Any, **kwargs: Any
    ) -> Callable[[Callable[..., Any]], Callable[..., ResponseReturnValue]]:
        return super().output(*args, **kwargs)


def create_api_blueprint(name: str, import_name: str) -> SerializingBlueprint:
    return SerializingBlueprint(f"{name}_api", import_name, tag=name, url_prefix=API_PREFIX)


def build_error_body(message: str, fields: dict[str, str] | None = None) -> dict[str, Any]:
    errors = [{"field": name, "message": text} for name, text in (fields or {}).items()]
    return {"message": message, "errors": errors}


def complete_openapi_spec(document: Any) -> Any:
    """Add the error responses and security requirement that the views do not declare."""
    for path_item in document["paths"].values():
        for method, operation in path_item.items():
            error_responses = _COMMON_ERROR_RESPONSES | (
                {} if method == "get" else _WRITE_ERROR_RESPONSES
            )
            if "requestBody" in operation:
                operation["requestBody"]["required"] = True
                error_responses |= _BODY_ERROR_RESPONSES
            for status, description in error_responses.items():
                operation["responses"].setdefault(
                    status, {"description": description, "content": _ERROR_CONTENT}
                )
    return document | {"security": [{"token": []}]}
