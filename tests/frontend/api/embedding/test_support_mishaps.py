"""examples/support as two uvicorn processes on one PostgreSQL server, while things go wrong.

`MISHAPS` is how many times, and `MISHAPS_SEED` chooses them.
"""

import json
import os
import random
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import httpx2
import pytest

from tests.support.postgres import PASSWORD
from tests.support.server import Say, Server

ROOT = Path(__file__).parents[4]
MISHAPS = int(os.environ.get("MISHAPS", "9"))
CUSTOMERS = "ada", "bob"

# Imports take seconds, so each server is forked from a process that has made them.
SUPERVISOR = """
import gc, importlib, os, pkgutil, sys, kernel, openai.resources.chat, uvicorn, app
import frontend._runtime.session.conversation
for module in pkgutil.walk_packages(kernel.__path__, "kernel."):
    if module.name.startswith(("kernel.journal", "kernel._doors", "kernel._providers")):
        importlib.import_module(module.name)
uvicorn.Config(app.app).load()
gc.freeze()
while True:
    if not (pid := os.fork()):
        print(os.getpid(), flush=True)
        uvicorn.run(app.app, fd=int(sys.argv[1]), log_level="warning")
        os._exit(1)
    os.waitpid(pid, 0)
"""

# The shop would hide a second refund. This bank pays once for each key, as real ones do.
BANK = """

import asyncio, frontend

async def pay(db: sqlite3.Connection, customer: str, order: int, call: frontend.Call) -> str:
    with open("bank", "a") as bank:
        bank.write(f"{customer} {order} {call.key}\\n")
    await asyncio.sleep(0.02)
    return f"Paid {order}."
"""


def respond(request):
    """A model that asks for a refund unless it can see that it has made it."""
    messages = request.body["messages"]
    order = int([m["content"] for m in messages if m["role"] == "user"][-1].split()[-1])
    if any(m["role"] == "tool" and f"Paid {order}." in m["content"] for m in messages):
        return f"Refunded {order}."
    return Say(calls=[("refund", {"order": order, "reason": "broken"})])


class Uvicorn:
    def __init__(self, url, supervisor):
        self.url, self._supervisor = url, supervisor

    def kill(self):
        os.kill(int(self._supervisor.stdout.readline()), signal.SIGKILL)


@contextmanager
def serving(folder, environment):
    with socket.create_server(("127.0.0.1", 0)) as listener, open(folder / "log", "a") as log:
        command = [sys.executable, "-c", SUPERVISOR, str(listener.fileno())]
        files = {"pass_fds": [listener.fileno()], "stdout": subprocess.PIPE, "stderr": log}
        with subprocess.Popen(command, cwd=folder, env=environment, process_group=0, **files) as it:
            try:
                yield Uvicorn(f"http://127.0.0.1:{listener.getsockname()[1]}", it)
            finally:
                os.killpg(it.pid, signal.SIGKILL)


def get_refund(client, urls, customer, order, patience):
    """Send a message and approve its refund, on any server, until the reply has come.

    `patience` is in seconds, for the first attempt. Returns how many attempts failed.
    """
    give_up, failed = time.monotonic() + 90, 0
    deadline = time.monotonic() + patience

    def ask(method, path, **body):
        timeout = max(0.001, (give_up if failed else deadline) - time.monotonic())
        response = client.request(method, urls.choice() + path, json=body or None, timeout=timeout)
        assert response.status_code != 500
        return response.raise_for_status()

    while time.monotonic() < give_up:
        with suppress(httpx2.HTTPError):
            events = ask("POST", f"/chat/{customer}", text=f"Refund {order}").text
            if f"event: reply\ndata: {json.dumps(f'Refunded {order}.')}" in events:
                return failed
            for asked in ask("GET", "/approvals").json() if "event: waiting" in events else ():
                if asked["customer"] == customer:
                    path = f"/approvals/{customer}/{asked['id']}"
                    if ask("POST", path, approved=True).json() == [f"Refunded {order}."]:
                        return failed
        failed += 1
        time.sleep(0.05)  # as a client backs off
    raise AssertionError(f"{customer} never heard of order {order}")


class Balancer:
    def __init__(self, servers, seed):
        self._servers, self._random = servers, random.Random(seed)

    def choice(self):
        return self._random.choice(self._servers).url


@pytest.mark.timeout(120 + 10 * MISHAPS)
def test_no_refund_is_repeated_and_no_turn_is_lost(postgres, tmp_path):
    chance = random.Random(int(os.environ.get("MISHAPS_SEED", "0")))
    skip = shutil.ignore_patterns("data")
    folder = shutil.copytree(ROOT / "examples/support", tmp_path / "support", ignore=skip)
    with open(folder / "shop.py", "a") as shop:
        shop.write(BANK)
    mishaps = [("kill", "restart", "timeout")[n % 3] for n in range(MISHAPS)]
    chance.shuffle(mishaps)
    struck = Counter()

    with ExitStack() as stack:
        model = stack.enter_context(Server(respond=respond))
        environment = {
            "PYTHONPATH": str(ROOT),
            "SUPPORT_STORE": postgres.new_database(),
            "PLUMB_PROVIDER": "openai",
            "PLUMB_MODEL": "m",
            "PLUMB_ENDPOINT": f"{model.url}/v1",
            "OPENAI_API_KEY": "dummy",
        }
        servers = [stack.enter_context(serving(folder, environment)) for _ in range(2)]
        client = stack.enter_context(httpx2.Client(trust_env=False, timeout=60))
        pool = stack.enter_context(ThreadPoolExecutor())
        calm = []  # how long each undisturbed round took, so that mishaps fall within a turn

        for order, mishap in enumerate([None, None, None, *mishaps]):
            start, moment = time.monotonic(), chance.uniform(0, min(calm, default=0))
            patience = moment if mishap == "timeout" else 90
            rounds = [
                pool.submit(
                    get_refund, client, Balancer(servers, chance.random()), c, order, patience
                )
                for c in CUSTOMERS
            ]
            if mishap == "kill":
                time.sleep(moment)
                for server in chance.sample(servers, chance.choice([1, 2])):
                    server.kill()
            elif mishap == "restart":
                time.sleep(moment)
                postgres.stop(chance.choice(["immediate", "fast"]))
                postgres.start()
            struck[mishap] += any([each.result() for each in rounds])  # noqa: C419
            if mishap is None:
                calm.append(time.monotonic() - start)
        histories = [client.get(f"{servers[0].url}/chat/{name}").json() for name in CUSTOMERS]

    orders = range(MISHAPS + 3)
    payments = {tuple(line.split()) for line in (folder / "bank").read_text().splitlines()}
    assert sorted((name, int(order)) for name, order, _ in payments) == [
        (name, order) for name in CUSTOMERS for order in orders
    ]
    for history in histories:
        # A reply that is lost between the server and its client is asked for in a second turn.
        turns = dict.fromkeys((turn["text"], *turn["replies"]) for turn in history)
        assert [*turns] == [(f"Refund {order}", f"Refunded {order}.") for order in orders]
    print(f"rounds in which a request failed: {dict(struck)}")
    assert struck[None] == 0 < struck.total()
    assert model.refusals == []
    log = (folder / "log").read_text()
    assert PASSWORD not in log and "Traceback" not in log
