import re

from app.core.api import API_PREFIX


def test_it_describes_responses_as_they_are_sent(merchant):
    schemas = merchant.api.get(f"{API_PREFIX}/openapi.json").json["components"]["schemas"]
    stats = merchant.api.get(f"{API_PREFIX}/orders/stats").json
    assert set(schemas["OrderStats"]["required"]) == set(stats)
    assert "'format': 'time'" not in str(schemas), "our times of day have no offset"


def test_it_describes_every_error_status_of_a_route(routes, merchant, anonymous_client):
    paths = merchant.api.get(f"{API_PREFIX}/openapi.json").json["paths"]
    calls = {(re.sub("{.*?}", "", p), m.upper()): c for p in paths for m, c in paths[p].items()}
    for route in (item for item in routes if item.is_api and item.method != "DELETE"):
        call = calls[re.sub(r"(?<=/)\d+", "", route.path), route.method]
        responses = (
            route.send_request(anonymous_client),
            route.send_request(merchant.api),
            route.send_request(merchant.api, json=None),
        )
        assert {str(response.status_code) for response in responses} <= set(call["responses"]), (
            route
        )
        assert "429" in call["responses"] and call.get("requestBody", {"required": 1})["required"]


def test_it_takes_neither_null_for_a_body_nor_true_for_a_number(merchant):
    assert merchant.api.patch(f"{API_PREFIX}/account", data="null").status_code == 400
    for call, path, body in (
        (merchant.api.put, "stock/settings", {"defaultThreshold": False}),
        (merchant.api.post, "monitors", {"storeId": True, "url": "merchant.example"}),
        (merchant.api.patch, "preferences", {"reportChannelId": True}),
    ):
        response = call(f"{API_PREFIX}/{path}", json=body)
        assert response.status_code == 422
        assert f"{next(iter(body))} must be a number" in response.json["message"]
