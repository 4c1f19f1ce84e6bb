import ssl
from datetime import timedelta

import pytest
import trustme
from flask import Flask, redirect

from app.core import clock
from app.core.db import db
from app.core.tenancy import select_for_account
from app.incidents.models import Incident
from tests.support.monitors import check_monitor, make_monitor
from tests.support.servers import find_free_port


@pytest.fixture
def secure_site(serve, configure, tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    configure(LOJAVIVA_CA_BUNDLE=tmp_path / "ca.pem")

    def start(days, name="127.0.0.1", redirect_to=None, intermediate=False):
        issuer = authority.create_child_ca() if intermediate else authority
        leaf = issuer.issue_cert(name, not_after=clock.now() + timedelta(days=days))
        (tmp_path / "leaf.pem").write_bytes(
            leaf.private_key_pem.bytes() + leaf.cert_chain_pems[0].bytes()
        )
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        context.load_cert_chain(tmp_path / "leaf.pem")
        site = Flask("site")
        site.get("/")(lambda: redirect(redirect_to) if redirect_to else "Welcome")
        return serve(site, ssl_context=context)

    return start


@pytest.mark.parametrize(
    ("certificate", "reason", "incidents"),
    [
        ({"days": 60}, "certificate_valid", 0),
        ({"days": 5}, "certificate_expiring", 1),
        ({"days": 1}, "certificate_last_days", 1),
        ({"days": -1}, "certificate_expired", 1),
        ({"days": 60, "name": "other.example"}, "certificate_wrong_host", 1),
        ({"days": 60, "intermediate": True}, "certificate_incomplete", 1),
    ],
)
def test_it_names_each_fault_and_still_tracks_expiry(
    merchant, secure_site, certificate, reason, incidents
):
    monitor = check_monitor(
        make_monitor(merchant, secure_site(**certificate), "certificate"), check_count=3
    )
    assert monitor.reason.name == reason
    assert len(db.session.scalars(select_for_account(Incident)).all()) == incidents
    assert "Expires on" in merchant.client.get(f"/monitors/{monitor.id}").page_text


@pytest.mark.parametrize(("bare_days", "www_days"), [(5, 60), (60, 5)])
def test_it_watches_both_ends_of_a_redirect(merchant, secure_site, bare_days, www_days):
    www = secure_site(www_days)
    bare = secure_site(bare_days, redirect_to=www)
    check_monitor(make_monitor(merchant, bare, "certificate"))
    incident = db.session.scalars(select_for_account(Incident)).one()
    assert incident.kind == "certificate"
    assert (bare if bare_days < www_days else www).removeprefix("https://") in incident.cause["en"]


def test_it_leaves_an_unreachable_site_to_the_page_monitor(merchant):
    monitor = make_monitor(merchant, f"https://127.0.0.1:{find_free_port()}", "certificate")
    assert check_monitor(monitor, check_count=3).status == "unknown"
    assert db.session.scalars(select_for_account(Incident)).all() == []
