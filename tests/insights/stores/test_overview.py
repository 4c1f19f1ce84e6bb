from datetime import timedelta

from sqlalchemy import delete

from app.accounts.models import Membership, Role
from app.accounts.services import add_member
from app.accounts.stores import create_store
from app.core import clock
from app.core.db import db
from app.incidents.models import OutageScope
from app.insights.stores import overview
from tests.insights.stores.factories import add_outage, add_uptime
from tests.support.factories import make_merchant
from tests.support.routes import make_staff


def list_rows(client, query=""):
    rows = client.get(f"/shops{query}").page.css("tbody tr")
    return {row.css_first(".row-title").text(): " ".join(row.text().split()) for row in rows}


def test_it_lists_the_stores_of_each_membership(merchant, other_tenant, monkeypatch):
    packed, now = make_merchant("packed"), clock.now()
    make_merchant("stranger")
    for tenant, role in ((other_tenant, Role.MANAGER), (packed, Role.PACKER)):
        with tenant.enter_scope():
            add_member(merchant.user, role)
    with other_tenant.enter_scope():
        add_outage(other_tenant.store, now - timedelta(hours=1), None)
        add_uptime(other_tenant.store, now - timedelta(hours=5), 2, down_seconds=36)
    cafe = create_store("Café", "cafe.example")
    add_outage(cafe, now - timedelta(minutes=30), now - timedelta(minutes=10))
    add_uptime(cafe, now - timedelta(days=2), 2, down_seconds=900)
    add_uptime(cafe, now - timedelta(days=9), 2)

    client = merchant.client
    rows = list_rows(client)
    assert list(rows) == ["outsider shop", "Café", "merchant shop"]
    assert all(text in rows["outsider shop"] for text in ("Cannot sell", "99%", "still open"))
    assert all(
        text in rows["Café"] for text in ("Not watched", "75%", "20 minutes", "only 2 hours")
    )
    for query, expected_names in {
        "?sort=uptime": ["Café", "outsider shop", "merchant shop"],
        "?sort=-incident": ["Café", "outsider shop", "merchant shop"],
        "?sort=-name": ["outsider shop", "merchant shop", "Café"],
        "?q=CAFE&sort=bogus": ["Café"],
        "?q=outsider+acc": ["outsider shop"],
        "?state=bad": ["outsider shop"],
    }.items():
        assert list(list_rows(client, query)) == expected_names, query
    monkeypatch.setattr(overview, "PAGE_SIZE", 2)
    assert list(list_rows(client, "?page=2")) == ["merchant shop"]

    switch_path = client.get("/shops").page.css_first("button.row-title").attrs["formaction"]
    assert client.post(switch_path, follow_redirects=True).page.css_first("h1").text() == (
        "outsider shop"
    )
    with other_tenant.enter_scope():
        db.session.execute(delete(Membership).filter_by(user_id=merchant.user.id))
    assert list(list_rows(client)) == ["Café", "merchant shop"]
    assert client.attach_csrf_token().post(switch_path).status_code == 404


def test_pages_follow_each_other_in_every_sort(merchant, other_tenant, monkeypatch):
    now, accounts = clock.now(), [merchant.account, other_tenant.account]
    for index, name in enumerate(("Ótica", "ipê", "Ipe", "Zebra", "açaí", "Pão", "Ébano", "Pão")):
        with (merchant, other_tenant)[index % 2].enter_scope():
            store = create_store(name, f"{index}.example")
            add_uptime(store, now - timedelta(days=1), 2, down_seconds=index % 3 * 60)
            add_outage(store, now - timedelta(hours=index % 5 + 1), now if index % 3 else None)

    def query_rows(sort, page_size, page_count):
        monkeypatch.setattr(overview, "PAGE_SIZE", page_size)
        pages = (
            overview.query_overview(accounts, "", None, sort, n + 1, now).page
            for n in range(page_count)
        )
        return [row for page in pages for row in page.data]

    for sort in ("state", "name", "-name", "uptime", "-uptime", "-incident"):
        assert query_rows(sort, 2, 2) == query_rows(sort, 10, 1)[:4], sort
    assert "".join(row.store.name[0] for row in query_rows("name", 10, 1)) == "aÉiImÓoPPZ"
    downtimes = [row.uptime.downtime.seconds for row in query_rows("uptime", 10, 1)]
    assert downtimes == [240, 240, 120, 120, 120, 0, 0, 0, 0, 0]


def test_an_open_outage_outranks_a_newer_stock_incident(merchant):
    now = clock.now()
    add_outage(merchant.store, now - timedelta(hours=1), None)
    fields = {"kind": "stock", "component": None, "outage": OutageScope.NONE}
    incident = add_outage(merchant.store, now, None, **fields)
    incident.title, incident.topic = {"en": "Sold out"}, f"{merchant.store.id}:stock"
    assert "The website is down" in list_rows(merchant.client)["merchant shop"]


def test_impersonation_hides_the_staff_members_own_accounts(app, merchant, other_tenant):
    staff = make_staff("support")
    with other_tenant.enter_scope():
        add_member(staff, Role.MANAGER)
    client = app.test_client().log_in(staff)
    with client.session_transaction() as session:
        session["support_view"] = [merchant.account.id, clock.now().timestamp() + 3600]
    assert list(list_rows(client)) == ["merchant shop"]
