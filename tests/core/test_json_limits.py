"""JSON limits, which are checked on the bytes, and the lazy decoding of large bodies."""

import json
import tracemalloc
from collections.abc import Iterator
from itertools import product
from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, ValidationError
from werkzeug.exceptions import RequestEntityTooLarge

from app.core import json_limits, lazy_json
from app.core.web_security import LimitedRequest
from app.orders import inbox
from tests.benchmarks.order_bodies import BODY_BYTES, INVALID_BODIES, ORDER

PROBE_VALUES = (
    *("null", "true", "-0", "1.0", "1e999", str(2**64), r'" \u00e9\u0000\/ \\ud83d \uD83D\uDE00"'),
    *("[1, 2]", '["a"]', "[[1]]", '[{"a": {}}]', '{"a": [1], "a": "b"}', '{"a": {"b": []}}'),
)
STRINGS = st.text('\\"[]{},a\u2200\u5c22', max_size=6)
DOCUMENTS = st.recursive(
    STRINGS | st.integers(),
    lambda values: st.lists(values, max_size=4) | st.dictionaries(STRINGS, values, max_size=4),
    max_leaves=12,
)


def list_containers(value, depth=1):
    """Return the (depth, width) of every list and object."""
    if not isinstance(value, list | dict):
        return []
    children = value.values() if isinstance(value, dict) else value
    descendants = [entry for child in children for entry in list_containers(child, depth + 1)]
    return [(depth, len(value)), *descendants]


@given(DOCUMENTS, st.sampled_from(["utf-8", "utf-16"]), st.integers(1, 9))
def test_scan_agrees_with_the_parsed_document(document, encoding, chunk_bytes):
    containers = list_containers(document)
    expected = any(max(entry) > 3 for entry in containers)
    limits = {"MAX_JSON_DEPTH": 3, "MAX_JSON_WIDTH": 3}
    body = json.dumps(document, ensure_ascii=False).encode(encoding)
    with patch.multiple(json_limits, _CHUNK_BYTES=chunk_bytes, **limits):
        assert bool(json_limits.check_json_limits(body)) == expected


def post_orders(merchant, body):
    return merchant.api.post("/api/v1/orders", data=body, content_type="application/json")


def measure_post(merchant, path, body):
    """Return the response and the peak of allocated bytes, after a warm-up request."""
    merchant.api.post(path, json=[{}])
    tracemalloc.start()
    try:
        response = merchant.api.post(path, data=body, content_type="application/json")
        return response, tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", INVALID_BODIES)
def test_invalid_body_is_rejected_within_three_times_its_size(merchant, monkeypatch, name):
    """At a fortieth of the benchmark's size, plus 1 MB that does not depend on the size."""
    monkeypatch.setattr(lazy_json, "MAX_EAGER_BYTES", 0)
    body = INVALID_BODIES[name](BODY_BYTES // 40)
    response, peak_bytes = measure_post(merchant, "/api/v1/orders", body)
    assert response.status_code == (400 if name == "one list" else 422)
    assert peak_bytes < 3 * len(body) + 2**20


def test_monitors_are_rejected_within_three_times_the_body(merchant):
    store = merchant.api.post("/api/v1/stores", json={"url": "https://shop.example"}).json
    monitor = {
        "storeId": store["id"],
        "kind": "api",
        "url": store["url"],
        "assertions": ["ab"] * 2000,
    }
    body = json.dumps([monitor] * 51).encode()
    response, peak_bytes = measure_post(merchant, "/api/v1/monitors", body)
    assert (response.status_code, response.json["errors"][0]["field"]) == (422, "0.assertions")
    assert peak_bytes < 3 * len(body) + 2**20


def test_lazy_decoding_gives_the_same_responses_and_orders(merchant, monkeypatch):
    item = {
        "quantity": 1.0,
        "unit_price_cents": 5,
        "title": "Caf\u00e9 \U0001f600 \\ud83d",
        "x": [[]],
    }
    order = ORDER | {"items": [item], "buyer": {"name": "Ana", "x": {}}, "note": "cut \ud83d"}
    documents = [
        [order],
        [order, order | {"totalCents": True}, 1, [], {"buyer": [], "items": {}, "status": [1]}],
        [order | {"items": [item, {"sku": {}}, 1], "address": {"city": [{}]}}],
        [{}] * 30,
        [order] + [{}] * 1000,
        order,
        None,
        7,
    ]
    texts = [*map(json.dumps, documents), '[{"x": [1,]}]', "[] []", '[{"totalCents": 1e999}]']
    bodies = [text.encode() for text in texts] + [b'[{"x": ["\xff"]}]', b""]
    bodies += [texts[0].encode(encoding) for encoding in ("utf-16", "utf-8-sig")]

    def list_results():
        results = []
        for body in bodies:
            with patch.object(inbox, "enqueue_orders", return_value="id") as enqueue_orders:
                response = post_orders(merchant, body)
            results.append((response.status_code, response.json, enqueue_orders.call_args))
        return results

    expected = list_results()
    assert [status for status, *_ in expected] == [
        *(202, 422, 422, 422, 422, 422, 400, 422),
        *(400, 400, 422, 400, 400, 202, 202),
    ]
    assert [error["field"] for error in expected[2][1]["errors"]] == [
        *("0.address.city", "0.items.1.sku", "0.items.1.quantity", "0.items.1.unitPriceCents")
    ]
    assert len(expected[3][1]["errors"]) == 100
    assert expected[4][1]["message"].endswith("at most 1000 items after validation, not 1001")
    monkeypatch.setattr(lazy_json, "MAX_EAGER_BYTES", -1)
    assert list_results() == expected


def dump_validated(value):
    """Return `value` as plain data. A `Raw` left in it differs from any decoded value."""
    if isinstance(value, BaseModel):
        value = vars(value)
    if isinstance(value, dict):
        return {key: dump_validated(entry) for key, entry in value.items()}
    return list(map(dump_validated, value)) if isinstance(value, list | Iterator) else repr(value)


def validate_body(schema, body):
    request = LimitedRequest.from_values(data=body, content_type="application/json")
    try:
        return dump_validated(schema.model_validate(request.get_json()))
    except ValidationError as error:
        return [(details["loc"], details["msg"]) for details in error.errors()]


def list_probe_bodies(schema):
    """Return bodies that have every required field, and then each probe value in one field."""
    document, template = schema.model_json_schema(), "{%s}"
    if "properties" not in document:  # a list
        entry_name = "OrderIn" if "OrderIn" in document["$defs"] else "MonitorIn"
        document, template = document["$defs"][entry_name], "[{%s}]"
    required = "".join(
        f'"{name}": {json.dumps(ORDER.get(name, "1"))}, ' for name in document.get("required", ())
    )
    fields = product([*document["properties"], "unknown"], PROBE_VALUES)
    return [template % f'{required}"{name}": {value}' for name, value in fields]


def test_every_request_schema_validates_a_lazy_body_like_an_eager_one(app):
    """It fails for a field that nests deeper than `Schema` decodes, such as `dict[str, Any]`."""
    specs = (getattr(view, "_spec", {}) for view in app.view_functions.values())
    schemas = {spec["body"] for spec in specs if spec.get("body")}
    assert len(schemas) > 20
    with app.test_request_context("/api/v1/x"):
        for schema in schemas:
            for body in list_probe_bodies(schema):
                expected = validate_body(schema, body)
                with patch.object(lazy_json, "MAX_EAGER_BYTES", 0):
                    assert validate_body(schema, body) == expected, (schema, body)


def test_large_body_of_another_route_is_accepted(merchant):
    ignored = [[{}] * 2000] * 101
    body = {"url": "https://shop.example", "name": "Shop", "ignored": ignored}
    response = merchant.api.post("/api/v1/stores", json=body)
    assert (response.status_code, response.json["name"]) == (201, "Shop")


def test_large_json_body_is_rejected_outside_the_api(app):
    with (
        app.test_request_context("/login", method="POST", json=[[0] * 2000] * 51) as context,
        pytest.raises(RequestEntityTooLarge),
    ):
        context.request.get_json()
