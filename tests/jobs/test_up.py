"""Tests of `lojaviva up` on one real installation: crashes, backup, restore and shutdown."""

import os
import signal
import stat
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from threading import Event

import psutil
import psycopg
import pytest
import requests

from jobs.local.data_directory import DataDirectory, is_running
from jobs.local.servers import get_server_urls, get_socket_directory
from tests.support.installation import ApiSession, Installation
from tests.support.servers import wait_until

GRANTS_SQL = """
    SELECT table_name, privilege_type FROM information_schema.role_table_grants
    WHERE grantee = 'lojaviva_tenant'
"""
POLICIES_SQL = "SELECT tablename, qual FROM pg_policies"


@pytest.fixture(scope="module")
def shared_installation(tmp_path_factory):
    # Longer than a socket's path may be, with a space, below a directory closed to other users.
    directory = tmp_path_factory.mktemp("up") / "minha loja" / ("ç" * 60)
    with Installation(directory) as installation:
        installation.api = installation.create_account()  # on servers of its own
        yield installation


@pytest.fixture
def running_installation(shared_installation):
    is_up = shared_installation.process and shared_installation.process.poll() is None
    return shared_installation if is_up else shared_installation.start()


def is_ready(installation):
    with suppress(requests.RequestException):
        return requests.get(f"{installation.url}/readyz", timeout=10).ok


def list_child_processes(installation):
    return psutil.Process(installation.process.pid).children(recursive=True)


def add_store(api, name):
    response = api.post("/stores", json={"name": name, "url": f"https://{name}.example"})
    assert response.status_code == 201, response.text


def list_store_names(api):
    return {store["name"] for store in api.get("/stores?limit=100").json()["data"]}


def run_query(installation, sql):
    with psycopg.connect(
        get_server_urls(DataDirectory(installation.data_dir))["DATABASE_URL"]
    ) as connection:
        return connection.execute(sql).fetchall()


def test_it_keeps_the_servers_private_and_durable(running_installation):
    for path in (
        running_installation.data_dir,
        get_socket_directory(DataDirectory(running_installation.data_dir)),
    ):
        assert stat.S_IMODE(path.stat().st_mode) == 0o700
    listening = set()
    for process in list_child_processes(running_installation):
        with suppress(psutil.Error):
            listening |= {c.laddr for c in process.net_connections("tcp") if c.status == "LISTEN"}
    assert listening == {("127.0.0.1", running_installation.port)}
    assert run_query(running_installation, "SHOW fsync") == [("on",)]


def test_it_rejects_a_second_up_on_the_same_directory(running_installation):
    second = running_installation.run_command("up", "--port", running_installation.port)
    assert second.returncode == 1
    assert (
        second.stderr == f"Error: Lojaviva is already running on {running_installation.data_dir}.\n"
    )
    assert is_ready(running_installation)


def test_it_restarts_every_child_that_is_killed(running_installation):
    parent = psutil.Process(running_installation.process.pid)
    children = parent.children()
    for child in children:
        child.kill()
    wait_until(lambda: not any(child.is_running() for child in children))
    wait_until(lambda: len(parent.children()) == len(children) and is_ready(running_installation))
    wait_until(lambda: running_installation.api.get("/stores").ok)


def test_it_restarts_after_all_processes_are_killed(running_installation):
    add_store(running_installation.api, "before")
    # The suspended process simulates a child that outlives its parent.
    frozen, *others = reversed(psutil.Process(running_installation.process.pid).children())
    frozen.suspend()
    for process in (running_installation.process, *others):
        os.kill(process.pid, signal.SIGKILL)
    running_installation.process.wait()
    running_installation.start()
    assert "before" in list_store_names(running_installation.api)
    assert not is_running(frozen.pid)


def test_it_restores_a_backup_taken_under_load(running_installation, receiver, tmp_path):
    add_store(running_installation.api, "saved")
    channel = running_installation.api.post(
        "/channels", json={"kind": "webhook", "url": receiver.url}
    ).json()
    done, file = Event(), tmp_path / "lojaviva backup.zip"

    def generate_writes():
        while not done.wait(0.05):
            body = {"name": "busy", "url": "https://busy.example"}
            running_installation.api.delete(
                f"/stores/{running_installation.api.post('/stores', json=body).json()['id']}"
            )

    with ThreadPoolExecutor() as pool:
        load = pool.submit(generate_writes)
        backup = running_installation.run_command("backup", file)
        done.set()
        load.result()
    assert backup.returncode == 0, backup.stderr
    assert stat.S_IMODE(file.stat().st_mode) == 0o600

    with Installation(tmp_path / "new") as new:
        restored = new.run_command("restore", file)
        assert restored.returncode == 0, restored.stderr
        new.start()  # fails with the wrong keys
        for sql in (GRANTS_SQL, POLICIES_SQL, "TABLE users", "TABLE accounts", "TABLE key_checks"):
            assert sorted(run_query(new, sql)) == sorted(run_query(running_installation, sql))
        api = ApiSession(
            new.url, running_installation.api.account_id, running_installation.api.token
        )
        assert list_store_names(api) - {"busy"} == list_store_names(running_installation.api) - {
            "busy"
        }
        add_store(api, "after")
        # Sending proves that the channel's destination and secret still decrypt.
        assert api.post(f"/channels/{channel['id']}/test").ok
        wait_until(lambda: receiver.events)


def test_it_stops_everything_on_sigterm(running_installation):
    processes = list_child_processes(running_installation)
    assert running_installation.stop() == 0
    wait_until(lambda: not any(is_running(process.pid) for process in processes))
    assert not get_socket_directory(DataDirectory(running_installation.data_dir)).exists()
