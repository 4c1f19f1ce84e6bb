import pytest
from flask import Flask, Response, request

from app.core.db import db
from app.core.errors import ServiceError
from app.core.tenancy import select_for_account
from app.incidents.models import Incident
from app.monitoring.kinds.json_api import OWNERSHIP_TOKEN_PATH, build_ownership_token
from app.monitoring.models import Monitor
from app.monitoring.rules.json_assertions import Assertion, validate_assertion
from tests.support.monitors import check_monitor, make_monitor

DOCUMENT = {"status": "OK", "up": True, "items": [{"stock": 2.0, "name": "Pão de mel"}], "id": None}
DOCUMENT |= {"price": 12.5, "total": "1.234,50", "rate": 1e-7, "jobs": {"sync.erp = 1": "a and b"}}


@pytest.fixture
def erp(serve):
    erp = Flask("erp")
    erp.calls, erp.proof = [], ""

    @erp.route("/health", methods=["GET", "POST"])
    def get_health():
        erp.calls.append((request.method, request.headers.get("X-Key"), request.data))
        return DOCUMENT

    erp.get(OWNERSHIP_TOKEN_PATH)(lambda: erp.proof)
    erp.url = serve(erp) + "/health"
    return erp


@pytest.mark.parametrize(
    ("rule", "holds"),
    [
        ("status = ok", True),
        ('$.status=="OK"', True),
        ("status != ok", False),
        ("up = true", True),
        ("items[0].stock = 2", True),
        ("items.0.stock > 1,5", True),
        ("items[-1].stock >= 3", False),
        ("items[1].stock < 3", False),
        ("status > 0", False),
        ("items[0].name contains PAO", True),
        ("items exists", True),
        ("id exists", False),
        ("gone != ok", False),
        ("price = 12,5", True),
        ("price != 12,50", False),
        ("total > 1234,49", True),
        ("total = 1234.5", True),
        ("rate < 0,001", True),
        ("items.length = 1", True),
        ('jobs["sync.erp = 1"] = a and b', True),
        ("$['jobs']['sync.erp = 1'] exists", True),
        ('status != "a && b = 1"', True),
        ("status contains <b>", False),
    ],
)
def test_a_rule_reads_as_written(rule, holds):
    validate_assertion(rule)
    assert Assertion.parse(rule).is_satisfied_by(DOCUMENT) is holds


def test_it_says_what_it_found_instead(merchant, erp):
    rules = ["status = ok", "items[0].stock > 5"]
    check_monitor(make_monitor(merchant, erp.url, "api", assertions=rules), check_count=3)
    cause = db.session.scalars(select_for_account(Incident)).one().cause["en"]
    assert cause == "We expected “items[0].stock > 5”, but found “2.0”."


def test_it_checks_the_expected_status(merchant, erp):
    monitor = make_monitor(merchant, erp.url + "/gone", "api", expected_status=404)
    assert check_monitor(monitor).status == "healthy"
    monitor = make_monitor(merchant, erp.url, "api", expected_status=204)
    assert check_monitor(monitor).reason.name == "wrong_status"


def test_it_posts_only_after_ownership_is_verified(merchant, other_tenant, erp):
    erp.proof = build_ownership_token(other_tenant.account.id)
    monitor = make_monitor(merchant, erp.url, "api", method="POST", body="{}", proof=erp.proof)
    assert check_monitor(monitor, check_count=3).reason.name == "ownership_not_proved"
    assert erp.calls == []

    erp.proof = build_ownership_token(merchant.account.id)
    assert erp.proof in merchant.client.get(f"/monitors/{monitor.id}").page_text
    assert check_monitor(monitor).reason.name == "ok"
    assert erp.calls == [("POST", None, b"{}")]


def test_the_form_takes_lines_and_never_shows_a_header_again(merchant, erp):
    form_data = {
        "url": erp.url,
        "method": "GET",
        "headers": "X-Key: s3cret\r\n",
        "assertions": "up = true\n\nstatus = ok",
    }
    response = merchant.client.post(
        "/monitors/new?kind=api",
        data=form_data | {"store_id": merchant.store.id, "preset": "balanced"},
    )
    assert response.status_code == 302, response.page_text
    monitor = check_monitor(db.session.scalars(select_for_account(Monitor)).one())
    assert (monitor.status, erp.calls) == ("healthy", [("GET", "s3cret", b"")])
    edit = merchant.client.get(f"/monitors/{monitor.id}/edit").text
    assert "up = true\nstatus = ok" in edit
    assert "s3cret" not in edit + merchant.api.get(f"/api/v1/monitors/{monitor.id}").text


@pytest.mark.parametrize(
    ("settings", "field"),
    [
        ({"headers": {"User-Agent": "Googlebot"}}, "headers"),
        ({"headers": {"X-HTTP-Method-Override": "DELETE"}}, "headers"),
        ({"headers": {"X-Key": "a\r\nHost: b"}}, "headers"),
        ({"body": "{}"}, "body"),
        ({"assertions": ["stock > many"]}, "assertions"),
    ],
)
def test_it_rejects_settings_and_names_the_field(merchant, erp, settings, field):
    with pytest.raises(ServiceError) as error:
        make_monitor(merchant, erp.url, "api", **settings)
    assert error.value.field == field


@pytest.mark.parametrize(
    "rule",
    [
        *("items[*].stock > 0", "$..stock > 0", "items[0:2] exists", "items[0.stock > 1"),
        *("length(items) > 0", 'jobs."a.b" = 1', "price => 1", "status === ok", "price <> 1"),
        *("status = ok and up = true", "status = ok || status = up", "up = true e price > 1"),
        'status = "ok" or status = "up"',
    ],
)
def test_a_rule_that_would_be_misread_is_rejected(rule):
    with pytest.raises(ValueError, match=r"unsupported|invalid|not a number"):
        validate_assertion(rule)


def test_a_stored_rule_with_rejected_syntax_keeps_its_meaning():
    assert Assertion.parse("items..0..stock = 2").is_satisfied_by(DOCUMENT)


@pytest.mark.parametrize(
    ("encoding", "charset", "reason"),
    [
        ("latin-1", "ISO-8859-1", "ok"),
        ("utf-8", "ISO-8859-1", "ok"),
        ("utf-16", "UTF-16", "ok"),
        ("latin-1", "punycode", "not_json"),
    ],
)
def test_it_honours_the_declared_charset(merchant, serve, encoding, charset, reason):
    body = '{"estado": "operação"}\n'.encode(encoding)
    url = serve(Response(body, content_type=f"application/json; charset={charset}"))
    monitor = make_monitor(merchant, url, "api", assertions=["estado = operação"])
    assert check_monitor(monitor).reason.name == reason


def test_saved_secrets_are_listed_and_removable(merchant, erp):
    monitor = make_monitor(merchant, erp.url, "api", method="POST", body="{}", headers={"A": "b"})
    path, form_data = f"/monitors/{monitor.id}", {"url": erp.url, "preset": "balanced"}

    def submit_form(**fields):
        assert merchant.client.post(f"{path}/edit", data=form_data | fields).status_code == 302
        db.session.expire_all()
        return sorted(monitor.secrets or ())

    assert merchant.client.get(f"{path}/edit").page_text.count("A value is saved") == 2
    assert submit_form(method="POST") == ["body", "headers"]
    assert submit_form(method="GET") == ["headers"]
    assert submit_form(method="GET", remove_headers="y") == []
    assert "Remove the saved value" not in merchant.client.get(f"{path}/edit").page_text
