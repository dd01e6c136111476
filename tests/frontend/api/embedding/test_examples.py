import ast
import asyncio
import json
import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[4] / "examples" / "embedding"
TICKET = b'{"id": 1, "text": "You charged me twice."}'
VERDICT = {"team": "billing", "urgent": True}


@pytest.fixture(scope="module")
def make_app():
    return runpy.run_path(str(EXAMPLES / "web.py"))["make_app"]


async def post(app, body, leave=None):
    """Be the server for one request. The client leaves when the event is set."""
    unread, sent = [{"type": "http.request", "body": body}], []

    async def receive():
        if unread:
            return unread.pop()
        await (leave or asyncio.Event()).wait()
        return {"type": "http.disconnect"}

    async def send(message):
        sent.append(message)

    await app({"type": "http", "method": "POST", "path": "/triage", "headers": []}, receive, send)
    return sent[0]["status"], json.loads(sent[1]["body"] or "null")


@pytest.mark.parametrize(
    ("body", "reply", "status", "shown"),
    [
        (TICKET, VERDICT, 200, str([{"id": 1, **VERDICT}])),
        (b"hello", VERDICT, 400, "not JSON"),
        (b'{"id": "1", "text": ""}', VERDICT, 422, "id: expected int"),
        (TICKET, {"$fail": "refused"}, 502, "refused"),
    ],
)
def test_the_handler_gives_each_outcome_its_status(make_app, body, reply, status, shown):
    found, content = asyncio.run(post(make_app(script={"sorter": [reply]}), body))
    assert found == status and shown in str(content)


def test_a_slow_request_holds_up_no_other_and_its_run_ends_when_its_client_leaves(make_app):
    async def main():
        ended = []
        started, leave = asyncio.Event(), asyncio.Event()

        async def sorter(ticket):
            if ticket["text"] == "slow":
                started.set()
                try:
                    await asyncio.Event().wait()
                finally:
                    ended.append(ticket)
            return VERDICT

        app = make_app(bind={"sorter": sorter})
        slow = asyncio.create_task(post(app, b'{"id": 2, "text": "slow"}', leave))
        await started.wait()
        assert await post(app, TICKET) == (200, [{"id": 1, **VERDICT}])
        assert not ended
        leave.set()
        assert await slow == (499, None)
        assert ended == [{"text": "slow"}]

    asyncio.run(main())


def test_the_notebook_runs_inside_an_event_loop(monkeypatch, capsys):
    monkeypatch.chdir(EXAMPLES)
    cells = json.loads(Path("notebook.ipynb").read_bytes())["cells"]
    source = "\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")
    asyncio.run(eval(compile(source, "<cells>", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), {}))
    one, two, three = ([{"id": id, **VERDICT}] for id in (1, 2, 3))
    assert capsys.readouterr().out == f"{one}\n{[two, three]}\n"
