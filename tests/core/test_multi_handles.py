"""Distribution of DNS lookups over `CurlMulti` handles."""

from concurrent.futures import ThreadPoolExecutor

from flask import Flask
from werkzeug import Response

from app.core.curl.loop import (
    MAX_IDLE_MULTI_HANDLES,
    MAX_LOOKUPS_PER_MULTI_HANDLE,
    ProbeLoop,
    run_probe,
    select_multi_handle,
)
from app.core.curl.transfer import Transfer
from app.core.http.client import get_ca_bundle
from app.core.http.probe_types import ProbeRequest


def test_it_skips_a_handle_whose_resolver_threads_are_busy(app):
    handles, socket_callback = [], lambda *event: None
    transfers = [Transfer(get_ca_bundle(), bool) for _ in range(MAX_LOOKUPS_PER_MULTI_HANDLE)]
    for transfer in transfers:
        select_multi_handle(handles, socket_callback).add_transfer(transfer)
    assert (len(handles), select_multi_handle(handles, socket_callback)) == (1, handles[1])

    for transfer in transfers[1:]:
        handles[0].remove_transfer(transfer, timed_out=True)
    assert select_multi_handle(handles, socket_callback) is handles[1]
    handles[0].remove_transfer(transfers[0], timed_out=False)
    assert select_multi_handle(handles, socket_callback) is handles[0]


def test_it_completes_the_probes_of_every_handle(app, serve):
    site = Flask("site")
    site.get("/")(lambda: "open")
    url, loop, bodies = serve(site), ProbeLoop(), []

    def request_twice():
        return (yield ProbeRequest(url=url)).body + (yield ProbeRequest(url=url)).body

    for _ in range(2 * MAX_LOOKUPS_PER_MULTI_HANDLE + 1):
        loop.start_probe(request_twice(), 60)
    while len(loop):
        bodies += [task.result for task in loop.poll(1)]
    assert bodies == [b"openopen"] * (2 * MAX_LOOKUPS_PER_MULTI_HANDLE + 1)


def fetch_twice(url):
    yield ProbeRequest(url=url)
    return (yield ProbeRequest(url=url)).status


def test_a_burst_leaves_no_extra_handles_and_a_second_request_takes_no_lookup_slot(app, serve):
    url, loop = serve(Response("ok")), ProbeLoop()
    for _ in range(2):
        for _ in range(50):
            loop.start_probe(fetch_twice(url), 60)
        statuses = []
        while len(loop):
            statuses += [task.result for task in loop.poll(1)]
            assert statuses.count(200) == len(statuses)
        assert (len(statuses), len(loop._multi_handles)) == (50, 5)
        loop.cancel_all()
        assert len(loop._multi_handles) == MAX_IDLE_MULTI_HANDLES
    loop.start_probe(fetch_twice(url), 60)
    (task, handle), *_ = loop._running_tasks.values()
    while task.last_response is None:
        loop.poll(1)
    assert not handle._resolving_transfers
    loop.cancel_all()


def test_short_lived_threads_share_a_loop(app, serve, monkeypatch):
    url = serve(Response("ok"))
    run_probe(fetch_twice(url))
    monkeypatch.setattr("app.core.curl.loop.ProbeLoop", None)  # creating another would raise
    with ThreadPoolExecutor(1) as executor:
        assert executor.submit(run_probe, fetch_twice(url)).result() == 200
