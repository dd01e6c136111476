"""Conversations that outgrow what a server takes, on a server that checks pairs and signatures."""

import json
from base64 import b64decode
from io import BytesIO
from itertools import pairwise
from os.path import commonprefix
from pathlib import Path
from types import SimpleNamespace

import pytest
import trio

import frontend
from kernel._providers.chat import Chat
from kernel._providers.habits import Habits
from kernel._providers.tools import Toolbox
from kernel.door import Model, ModelCall, Reply
from tests.support import wire
from tests.support.server import Say, Server, Status

FULL = {
    "openai": "This model's maximum context length is {most} tokens.",
    "anthropic": "prompt is too long: {sent} tokens > {most} maximum",
    "no size": "Your input exceeds the context window of this model.",
    "with the reply": "This model's maximum context length is {most} tokens. However, you requested"
    " more ({sent} in the messages, {reply} in the completion).",
    "mistral": "Prompt contains {sent} tokens, too large for model with {most}"
    " maximum context length",
    "copilot": "prompt token count of {sent} exceeds the limit of {most}",
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=["anthropic", "openai"])
def provider(request):
    return request.param


class Worker(Server):
    """Makes `calls` tool calls for each task, in a context of `most` tokens."""

    def __init__(self, calls, most=8000, words="openai", refuse=lambda messages: None):
        super().__init__(respond=self.work)
        self.calls, self.most, self.words, self.refuse = calls, most, words, refuse
        self.taken, self.turned_away = [], 0

    def work(self, request):
        sent, reply = len(json.dumps(request.body)) // 4, request.body["max_tokens"]
        why = self.refuse(request.body["messages"])
        if sent + reply * (self.words == "with the reply") > self.most:
            why = FULL[self.words].format(most=self.most, sent=sent, reply=reply)
        if why:
            self.turned_away += 1
            return Status(400, why)
        self.taken.append(json.dumps(request.body["messages"]))
        if step := len(self.taken) % (self.calls + 1):
            return Say(calls=[("read", {"n": step})], thinking="hm")
        return Say("done", thinking="hm")


def run(server, provider="openai", result="x" * 2000, settings="", tasks=("task 0",), **options):
    type = "string" if isinstance(result, str) else "file"
    program = frontend.compile(f"""
    let get : !{{n: int}} -> !{type} = python {{ call: "bound:get" }}
    let read : {{n: int}} -> {type} = tool {{ process: get }}
    let main : !string -> !string = agent {{ tools: [read], max_tool_calls: 500, {settings} }}
    """)
    options |= {"provider": provider, "model": "m", "endpoint": server.url}

    async def converse():
        async with program.open(bind={"get": lambda _: result}, trace="trace", **options) as run:
            await run.inlet.send_batch([*tasks])
            await run.inlet.aclose()
            return [output async for output in run.outlet]

    return trio.run(converse)


def trims():
    events = map(json.loads, Path("trace").read_text().splitlines())
    return [event for event in events if event["event"] == "trimmed"]


@pytest.mark.parametrize("words", FULL)
def test_a_long_tool_loop_keeps_its_task_and_its_newest_result(words):
    with Worker(30, words=words) as server:
        assert run(server, "anthropic" if words == "anthropic" else "openai") == ["done"]
    assert server.refusals == []
    assert all("task 0" in sent and "x" * 2000 in sent for sent in server.taken[1:])
    assert trims()[0]["results"] > 0 == trims()[0]["exchanges"]
    # A server that counts the reply also refuses, once, each prompt that fills over half its
    # context: only its refusal tells exactly how much room is left.
    assert server.turned_away == (10 if words == "with the reply" else 1)


def test_a_stated_size_is_kept_to_in_steps_that_spare_the_prompt_cache():
    with Worker(60, 3000) as server:
        assert run(server, result="x" * 200, settings="context: 3000") == ["done"]
    assert (server.turned_away, server.refusals) == (0, [])
    shared = sum(len(commonprefix(pair)) for pair in pairwise(server.taken))  # noqa: RUF071
    assert shared / sum(map(len, server.taken)) > 0.8
    assert any(trim["exchanges"] for trim in trims())


def test_a_chat_loses_its_oldest_exchanges_and_goes_on(provider):
    tasks = [f"task {n} " + "y" * 3000 for n in range(20)]
    with Worker(1) as server:
        assert run(server, provider, tasks=tasks) == ["done"] * 20
    assert (server.turned_away, server.refusals) == (1, [])
    assert "task 18 " in server.taken[-1]
    assert "task 0 " not in server.taken[-1]


def test_a_session_keeps_what_was_trimmed():
    program = frontend.compile("let main : !string -> !string = agent { context: 8000 }")
    with Worker(0) as server:
        options = {"provider": "anthropic", "endpoint": server.url}
        for _ in range(2):
            with program.session_sync("chat.db", **options) as session:
                for _ in range(7):
                    assert session.send(f"task {len(server.taken)} " + "y" * 3000) == ["done"]
    assert (server.turned_away, server.refusals) == (0, [])
    assert sum(not new.startswith(old[:100]) for old, new in pairwise(server.taken)) == 2


@pytest.mark.parametrize(("most", "words"), [(8000, "openai"), (8000, "no size"), (1e9, "openai")])
def test_an_oversized_result_keeps_its_two_ends(most, words):
    with Worker(1, most, words) as server:
        assert run(server, result="head" + "é" * 500_000 + "tail") == ["done"]
    told = json.loads(server.taken[-1])[-1]["content"]
    assert (told[:4], told[-4:]) == ("head", "tail")
    assert told.count("was cut") == 1
    assert 2000 < len(told.encode()) <= 400_000


def test_a_call_of_several_requests_counts_as_its_last():
    paused = wire.messages("so", stop="pause_turn", usage=(3000, 5))
    answers = [paused, paused, wire.messages("one", usage=(3000, 5)), wire.messages("two")]
    sent = []

    async def respond(path, body):
        sent.append(len(body["messages"]))
        return answers.pop(0)

    with wire.wired(respond):
        run(SimpleNamespace(url=wire.URL), "anthropic", settings="context: 8000", tasks="ab")
    assert (sent[-1], trims()) == (3, [])


def test_the_default_reply_gives_way_to_a_task_when_vllm_states_only_a_lower_bound():
    def respond(request):
        if (reply := request.body["max_tokens"]) <= 6000:
            return "done"
        asked = f"you requested {reply} output tokens"
        found = f"your prompt contains at least {10_001 - reply} input tokens"
        return Status(400, f"{FULL['openai'].format(most=10_000)} However, {asked} and {found}.")

    with Server(respond=respond) as server:
        assert run(server) == ["done"]


def test_with_context_fail_the_servers_error_ends_the_turn():
    with Worker(30) as server, pytest.raises(frontend.RunError, match="maximum context length"):
        run(server, settings='context: "fail"')
    assert (server.turned_away, trims()) == (1, [])


def test_a_task_that_can_never_fit_fails_with_the_servers_words():
    with Worker(1) as server, pytest.raises(frontend.RunError, match="maximum context length"):
        run(server, tasks=["task 0", "y" * 40_000])


def test_a_reply_that_runs_into_the_end_of_the_context_is_asked_for_again():
    with Server("one", Say("tw", stop="model_context_window_exceeded"), "two") as server:
        assert run(server, "anthropic", tasks=["y" * 3000, "b"]) == ["one", "two"]
    assert len(server.requests[-1].body["messages"]) == 1


@pytest.mark.parametrize(("prompt", "stop"), [(249, "full"), (200, "cut")])
def test_llama_cpp_shows_the_end_of_its_context_only_in_its_counts(prompt, stop):
    request = ModelCall(Model("openai", "m"), "b", ("b",), [("a", Reply("one"))])
    attempt = Chat(request, Habits(), Toolbox(()))
    choice = {"finish_reason": "length", "message": {"content": "tw"}}
    attempt.feed({"choices": [choice], "usage": {"prompt_tokens": prompt, "completion_tokens": 7}})
    assert attempt.finish().stop == stop


@pytest.mark.parametrize("store", ["journal", "cache"])
def test_a_second_run_asks_the_server_nothing(store):
    with Worker(30) as server:
        assert run(server, **{store: "kept.db"}) == ["done"]
        count = len(server.requests)
        assert run(server, **{store: "kept.db"}) == ["done"]
    assert len(server.requests) == count


def test_a_resume_sends_what_an_unbroken_run_would():
    with Worker(30) as unbroken:
        run(unbroken)
    with Worker(30) as server:
        with pytest.raises(frontend.BudgetSpent):
            run(server, journal="kept.db", max_calls=22)
        assert run(server, journal="kept.db", max_calls=100) == ["done"]
    assert server.taken == unbroken.taken


def test_the_conversation_goes_on_without_signatures_that_the_server_has_ceased_to_take():
    def refuse(messages):
        is_stale = "task 1" in str(messages) and "signature" in str(messages[1])
        return is_stale and "messages.1.content.0: Invalid `signature` in `thinking` block"

    with Worker(1, refuse=refuse) as server:
        assert run(server, "anthropic", tasks=["task 0", "task 1", "task 2"]) == ["done"] * 3
    assert (server.turned_away, server.refusals) == (1, [])
    assert "signature" in server.taken[-1]


def test_plain_reasoning_stays_with_its_tool_call():
    with Worker(20) as server:
        run(server, settings="max_history: 1", tasks="abc")
    replies = [m for m in json.loads(server.taken[-1]) if m["role"] == "assistant"]
    assert {reply["reasoning_content"] for reply in replies} == {"hm"}


def picture(*size):
    pytest.importorskip("PIL.Image").new("1", size).save("shot.png")
    return frontend.File("shot.png")


def sizes(messages):
    parts = [part for m in messages if isinstance(m["content"], list) for part in m["content"]]
    data = [b64decode(p["image_url"]["url"].split(",")[1]) for p in parts if "image_url" in p]
    return [pytest.importorskip("PIL.Image").open(BytesIO(each)).size for each in data]


def test_an_image_that_is_too_large_is_shrunk():
    def refuse(messages):
        return (1000, 10_000) in sizes(messages) and "image dimensions exceed max allowed size"

    with Worker(1, 1e9, refuse=refuse) as server:
        assert run(server, result=picture(1000, 10_000)) == ["done"]
    assert sizes(json.loads(server.taken[-1])) == [(200, 2000)]


def test_of_too_many_images_the_oldest_are_left_out():
    def refuse(messages):
        return len(sizes(messages)) > 5 and "Too many images in request. Max is 5."

    with Worker(12, 1e9, refuse=refuse) as server:
        assert run(server, result=picture(4, 4), settings='context: "fail"') == ["done"]
    assert [trim["images"] for trim in trims()] == [3, 3, 3]
    assert server.taken[-1].rindex("left out") < server.taken[-1].index("image_url")
