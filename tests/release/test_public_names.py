"""Names that users and operators of the released commit 5a495af depend on.

`fixtures/public_names.json` holds what this module's `collect_*` functions returned for 5a495af.
Names may be added, but none may be removed or changed, so never edit that file to pass a test.
OpenAPI schema names, summaries and descriptions are not pinned.
"""

import importlib
import json
import pkgutil

import click
import pytest
from prometheus_client.parser import text_string_to_metric_families
from pydantic_settings import BaseSettings

from jobs.cli import run_cli
from tests.release.conftest import FIXTURE_DIRECTORY, METRICS_TOKEN

SOURCE_PACKAGES = ("app", "jobs")


@pytest.fixture(scope="module")
def released():
    return json.loads((FIXTURE_DIRECTORY / "public_names.json").read_text())


def expand_schema(schema, components):
    """Yield the alternatives of `schema`, with references resolved."""
    if "$ref" in schema:
        yield from expand_schema(components[schema["$ref"].rpartition("/")[2]], components)
    elif alternatives := schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf"):
        for alternative in alternatives:
            yield from expand_schema(alternative, components)
    else:
        yield schema


def describe_schema(schema, components, path):
    """Yield one line for each type, enum value and required field at or below `path`."""
    alternatives = list(expand_schema(schema, components))
    types = set()
    for alternative in alternatives:
        declared = alternative.get("type", "any")
        suffix = f"({alternative['format']})" if "format" in alternative else ""
        types |= {name + suffix for name in ([declared] if isinstance(declared, str) else declared)}
    yield f"{path}: {'|'.join(sorted(types))}"
    for alternative in alternatives:
        for value in [alternative["const"]] if "const" in alternative else []:
            yield f"{path} = {value}"
        for value in alternative.get("enum", ()):
            yield f"{path} = {value}"
        for name in alternative.get("required", ()):
            yield f"{path}.{name} is required"
        children = {f".{name}": child for name, child in alternative.get("properties", {}).items()}
        children["[]"] = alternative.get("items")
        children["{}"] = alternative.get("additionalProperties")
        children["{key}"] = alternative.get("propertyNames")
        for suffix, child in children.items():
            if isinstance(child, dict):
                yield from describe_schema(child, components, path + suffix)


def describe_operation(operation, components):
    for parameter in operation.get("parameters", ()):
        path = f"request {parameter['in']}.{parameter['name']}"
        yield from describe_schema(parameter["schema"], components, path)
        if parameter.get("required"):
            yield f"{path} is required"
    for media_type, content in operation.get("requestBody", {}).get("content", {}).items():
        yield from describe_schema(content["schema"], components, f"request {media_type} body")
    for status, response in operation["responses"].items():
        yield status
        for content in response.get("content", {}).values():
            yield from describe_schema(content.get("schema", {}), components, f"{status} body")


def collect_api(installation):
    specification = installation.get_json("/api/v1/openapi.json")
    components = specification["components"]["schemas"]
    return {
        f"{method.upper()} {path}": sorted(set(describe_operation(operation, components)))
        for path, operations in specification["paths"].items()
        for method, operation in operations.items()
    }


def collect_settings():
    for package in map(importlib.import_module, SOURCE_PACKAGES):
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            if not module.name.endswith("__main__"):
                importlib.import_module(module.name)
    names, classes = set(), [BaseSettings]
    for settings_class in classes:
        classes += settings_class.__subclasses__()
        if settings_class.__module__.partition(".")[0] in SOURCE_PACKAGES:
            prefix = settings_class.model_config["env_prefix"]
            for name, field in settings_class.model_fields.items():
                alias = field.validation_alias or prefix + name
                names |= {choice.upper() for choice in getattr(alias, "choices", [alias])}
    return sorted(names)


def collect_commands(command=run_cli, path="lojaviva"):
    """Arguments are pinned by index, because users never type their names."""
    context, names = click.Context(command), [path]
    arguments = [param for param in command.params if isinstance(param, click.Argument)]
    for parameter in command.params:
        if parameter in arguments:
            labels = [f"{path} argument {arguments.index(parameter)} nargs={parameter.nargs}"]
        else:
            suffix = "" if parameter.is_flag else " VALUE"
            labels = [
                f"{path} {flag}{suffix}" for flag in parameter.opts + parameter.secondary_opts
            ]
        for label in labels:
            choices = parameter.type.to_info_dict().get("choices", ())
            names += [label, *(f"{label} = {choice}" for choice in choices)]
    if isinstance(command, click.Group):
        for name in command.list_commands(context):
            names += collect_commands(command.get_command(context, name), f"{path} {name}")
    return sorted(names)


def fetch_metric_families(installation):
    # Labels appear only in samples, so first process a request, an order and a delivery.
    installation.get_json("/api/v1/account")
    installation.run_queues("sync-orders", "deliveries-webhook")
    response = installation.call_api("GET", "/metrics", token=METRICS_TOKEN)
    assert response.status_code == 200
    return list(text_string_to_metric_families(response.text))


def collect_metrics(installation):
    names = set()
    for family in fetch_metric_families(installation):
        names.add(f"{family.name}: {family.type}")
        for sample in family.samples:
            names.add(f"{sample.name}{{{','.join(sorted(sample.labels))}}}")
    return sorted(names)


def collect_queues(installation):
    families = {family.name: family for family in fetch_metric_families(installation)}
    return sorted(sample.labels["queue"] for sample in families["lojaviva_queue_served"].samples)


def find_missing(expected, actual):
    assert expected, "the released list is empty"
    return sorted(set(expected) - set(actual))


def test_api_keeps_its_operations_parameters_fields_and_enum_values(upgraded, released):
    api = collect_api(upgraded)
    assert find_missing(released["api"], api) == []
    missing = [
        f"{operation}: {line}"
        for operation, lines in released["api"].items()
        for line in find_missing(lines, api[operation])
    ]
    assert missing == []


def test_api_requires_no_new_field_in_a_released_request(upgraded, released):
    """A required field is allowed inside an object that was itself added."""
    api, newly_required = collect_api(upgraded), []
    for operation, lines in released["api"].items():
        objects = {"request query", "request header", *(line.partition(": ")[0] for line in lines)}
        newly_required += [
            f"{operation}: {line}"
            for line in set(api[operation]) - set(lines)
            if line.startswith("request ")
            and line.endswith(" is required")
            and line.rpartition(".")[0] in objects
        ]
    assert newly_required == []


def test_settings_keep_their_environment_variables(released):
    assert find_missing(released["settings"], collect_settings()) == []


def test_commands_keep_their_names_and_options(released):
    assert find_missing(released["commands"], collect_commands()) == []


def test_metrics_keep_their_names_types_and_labels(upgraded, released):
    assert find_missing(released["metrics"], collect_metrics(upgraded)) == []


def test_queues_keep_their_names(upgraded, released):
    assert find_missing(released["queues"], collect_queues(upgraded)) == []
