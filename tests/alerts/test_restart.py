"""The whole installation is stopped and started while a shop is down."""

from flask import Flask

from tests.alerts.helpers import list_subjects
from tests.support.servers import wait_until

PAGE = f"<h1>Loja</h1><p>{'Café especial. ' * 50}</p>"


def test_it_repeats_no_alert_and_sends_one_recovery(installation, serve, receiver, mailbox):
    shop, statuses = Flask("shop"), [503]
    shop.before_request(lambda: (PAGE, statuses[-1]))
    url, running_installation = serve(shop), installation(LOJAVIVA_SMTP_URL=mailbox.url)
    api = running_installation.create_account()
    api.post("/channels", json={"kind": "webhook", "url": receiver.url}).raise_for_status()
    store = api.post("/stores", json={"name": "Loja", "url": url}).json()
    policy = {"intervalSeconds": 5, "failuresToOpen": 1, "successesToRecover": 1}
    page = {"storeId": store["id"], "kind": "page", "url": url}
    monitor = api.post("/monitors", json=page | policy).json()

    def get_last_check_time():
        return api.get(f"/monitors/{monitor['id']}").json()["lastCheckedAt"]

    wait_until(lambda: receiver.events and mailbox.messages, 90)
    before = get_last_check_time()
    running_installation.stop()
    running_installation.start()
    wait_until(lambda: get_last_check_time() != before, 90)
    statuses.append(200)
    wait_until(lambda: len(receiver.events) > 1 and len(mailbox.messages) > 1, 90)
    assert api.get("/incidents").json()["total"] == 1
    running_installation.stop()
    assert [event["type"] for event in receiver.events] == ["incident.opened", "incident.resolved"]
    assert [subject.startswith("Resolvid") for subject in list_subjects(mailbox)] == [False, True]
