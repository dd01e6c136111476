"""examples/support, under uvicorn."""

import json
import os
import shutil
import socket
import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

import httpx2
import pytest

from tests.support.server import Say, Server

ROOT = Path(__file__).parents[4]


@pytest.fixture
def folder(tmp_path):
    skip = shutil.ignore_patterns("data")
    return shutil.copytree(ROOT / "examples/support", tmp_path / "support", ignore=skip)


@contextmanager
def serving(folder, **variables):
    """Give a client of the application, which the end of the block kills with SIGKILL."""
    environment = {"PYTHONPATH": str(ROOT), "PATH": os.defpath, **variables}
    # Requests wait at the socket until uvicorn has started, and fail if it exits.
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url, fd = f"http://127.0.0.1:{listener.getsockname()[1]}", listener.fileno()
        command = [sys.executable, "-m", "uvicorn", "app:app", f"--fd={fd}", "--log-level=warning"]
        process = subprocess.Popen(
            command, cwd=folder, env=environment, pass_fds=[fd], stderr=subprocess.PIPE, text=True
        )
    try:
        with httpx2.Client(base_url=url, timeout=60, trust_env=False) as client:
            yield client
    finally:
        process.kill()
        print(complaints := process.communicate()[1])
    assert complaints == ""


def events_of(response):
    assert response.headers["content-type"].startswith("text/event-stream")
    for line in response.iter_lines():
        field, _, value = line.partition(": ")
        if field == "event":
            name = value
        elif field == "data":
            yield name, json.loads(value)


def say(client, customer, text):
    return [*events_of(client.post(f"/chat/{customer}", json={"text": text}))]


def decide(client, approval, approved):
    path = f"/approvals/{approval['customer']}/{approval['id']}"
    return client.post(path, json={"approved": approved})


def query(file, sql):
    with closing(sqlite3.connect(file)) as connection:
        return connection.execute(sql).fetchall()


def customer_said(request):
    return [message["content"] for message in request.body["messages"] if message["role"] == "user"]


def test_a_refund_is_paid_once_through_a_disconnect_a_kill_and_an_edit(folder):
    both = threading.Barrier(2, timeout=30)

    def respond(request):
        last = request.body["messages"][-1]
        match last["role"], last["content"]:
            case "tool", result:
                return result
            case _, "Where is order 1?":
                both.wait()  # neither customer is answered until both have asked
                return Say(calls=[("get_order", {"order": 1})])
            case _, "Tell me a story.":
                return Say("Once upon a time", mishap="hang")
            case _, "Refund order 1.":
                return Say(calls=[("refund", {"order": 1, "reason": "broken"})])
        return "Goodbye."

    with Server(respond=respond) as model:
        where = {"PLUMB_PROVIDER": "openai", "PLUMB_MODEL": "m", "OPENAI_API_KEY": "dummy"}
        where["PLUMB_ENDPOINT"] = f"{model.url}/v1"
        with serving(folder, **where) as client:
            with ThreadPoolExecutor() as pool:
                ada, bob = pool.map(lambda c: say(client, c, "Where is order 1?"), ["ada", "bob"])
            assert [name for name, _ in ada] == ["text", "text", "reply"]
            assert json.loads(ada[-1][1]) == {"item": "teapot", "cents": 4200, "refunded": False}
            assert bob[-1] == ("reply", "null")

            with client.stream("POST", "/chat/ada", json={"text": "Tell me a story."}) as response:
                assert next(events_of(response)) == ("text", "Once upo")
            model.wait_until(lambda: model.open == 0)  # the application has hung up too

            assert [name for name, _ in say(client, "ada", "Refund order 1.")] == ["waiting"]
            assert customer_said(model.requests[-1]) == ["Where is order 1?", "Refund order 1."]
            [approval] = client.get("/approvals").json()
            assert approval.items() >= {"customer": "ada", "order": 1, "reason": "broken"}.items()

        source = folder / "support.plumb"
        source.write_text("# Edited.\n" + source.read_text().replace("Be brief.", "Be warm."))
        assert query(folder / "data/shop.db", "SELECT id FROM orders WHERE refunded") == []
        before = len(model.requests)

        with serving(folder, **where) as client:
            assert [name for name, _ in say(client, "ada", "Hello?")] == ["waiting"]
            assert client.get("/approvals").json() == [approval]
            with ThreadPoolExecutor() as pool:  # the manager clicks twice
                clicks = [*pool.map(lambda _: decide(client, approval, True), range(2))]
            first, second = sorted(clicks, key=lambda response: response.status_code)
            assert (first.json(), second.status_code) == (["The order is refunded."], 404)
            assert client.get("/approvals").json() == []
            assert say(client, "ada", "Thanks.")[-1] == ("reply", "Goodbye.")

    finishing, later = model.requests[before:]
    assert "Be brief." in finishing.body["messages"][0]["content"]
    assert "Be warm." in later.body["messages"][0]["content"]
    assert customer_said(later) == ["Where is order 1?", "Refund order 1.", "Thanks."]
    assert model.refusals == []
    assert query(folder / "data/shop.db", "SELECT id FROM orders WHERE refunded") == [(1,)]
    payments = query(folder / "data/chats.db", "SELECT status FROM calls WHERE name = 'pay'")
    assert payments == [("done",)]


def test_it_runs_from_its_script_and_a_declined_refund_is_not_paid(folder):
    with serving(folder, SUPPORT_SCRIPT="script.json") as client:
        assert say(client, "ada", "Order 1 arrived broken.")[-1][0] == "waiting"
        [approval] = client.get("/approvals").json()
        assert f"/approvals/ada/{approval['id']} " in (folder / "app.py").read_text()
        assert decide(client, approval, False).json() == ["The manager has decided on your teapot."]
    assert [(folder / name).stat().st_mode & 0o077 for name in ("data", "data/shop.db")] == [0, 0]
    assert query(folder / "data/shop.db", "SELECT id FROM orders WHERE refunded") == []
