"""Workers and submitters that are killed or interrupted, with a model server that counts."""

import json
import os
import signal
import threading
from collections import Counter
from pathlib import Path

from tests.frontend.cli.harness import spawn
from tests.support.server import Say, Server

REVIEW = Path(__file__).parents[4] / "examples/review/review.plumb"
REVIEWS = int(os.environ.get("REVIEWS", "64"))  # in the batch whose worker is killed
HANG = Say("never", mishap="hang")
TWO_STEPS = """
let first  : !string -> !string = agent { prompt: "first" }
let second : !string -> !string = agent { prompt: "second" }
let main : !string -> !string = plumb(input, output) { input ; first ; second ; output }
"""


def model_flags(server):
    return "--provider", "openai", "--model", "m", "--endpoint", server.url


def said(request):
    """The texts of the conversation, the prompt first."""
    return tuple(message["content"] for message in request.body["messages"])


def review(request):
    """Each input takes six calls: its first letter is sent back, and its second passes."""
    prompt, first, *rest = said(request)
    if "You write cover letters" in prompt:
        return f"{'better' if rest else 'plain'} letter for {first}"
    if "You check a cover letter" in prompt:
        return json.dumps({"supported": True, "problems": []})
    return json.dumps({"score": 90 if rest else 50, "advice": "be concrete"})


def test_a_worker_is_killed_midway_through_a_batch_and_no_recorded_call_is_repeated(cluster):
    slots, hung, lock = 8, [], threading.Lock()
    all_hung = threading.Event()

    def respond(request):
        # An input's calls come one after another. So once each slot of the victim waits for a
        # recruiter, every other call that it has made is recorded.
        is_victim = request.headers["authorization"] == "Bearer victim"
        is_midway = len(server.requests) > 6 * (REVIEWS - 50)
        if is_victim and is_midway and "recruiter" in said(request)[0]:
            with lock:
                hung.append(said(request))
                if len(hung) == slots:
                    all_hung.set()
            return HANG
        return review(request)

    Path("in").write_text("".join(f"job {n}\n" for n in range(REVIEWS)))
    args = REVIEW, "--text", "--jobs", 24
    with Server(respond=review) as alone, open("in") as inputs:
        with spawn("run", *args, "--each", *model_flags(alone), stdin=inputs) as local:
            expected, _ = local.communicate(timeout=120)
        assert expected.decode() == "".join(f"better letter for job {n}\n" for n in range(REVIEWS))

    with Server(respond=respond) as server, open("in") as inputs:
        flags = "--slots", slots, "--allow-endpoint", server.url
        with (
            cluster.worker(*flags, key="victim") as victim,
            cluster.worker(*flags),
            cluster.submit(*args, *model_flags(server), stdin=inputs) as submitter,
        ):
            assert all_hung.wait(120)
            victim.send_signal(signal.SIGKILL)
            out, err = submitter.communicate(timeout=120)

    assert (submitter.returncode, out) == (0, expected), err
    assert server.refusals == []
    assert Counter(map(said, server.requests)) == Counter([*map(said, alone.requests), *hung])


def two_steps(hang):
    """A server that hangs at the second step of each input in the set `hang`."""
    Path("p.plumb").write_text(TWO_STEPS)

    def respond(request):
        step, text = said(request)[0].split()[0], said(request)[1]
        return HANG if step == "second" and text[0] in hang else f"{text} {step}"

    return Server(respond=respond)


def test_the_same_command_attaches_to_the_batch_of_a_killed_submitter(cluster):
    go = threading.Event()
    with two_steps(hang=set()) as server, cluster.worker("--allow-endpoint", server.url):
        answer = server.respond
        server.respond = lambda r: answer(r) if "a" in said(r)[1] or go.wait(60) else None
        args = "p.plumb", "--text", *model_flags(server)
        with cluster.submit(*args) as submitter:
            submitter.stdin.write(b"a\nb\nc\n")
            assert submitter.stdout.readline() == b"a first second\n"
            server.wait_until(lambda: len(server.requests) == 4)
        with cluster.submit(*args) as again:
            again.stdin.write(b"a\nb\nc\nd\n")
            server.wait_until(lambda: len(server.requests) == 5)
            go.set()
            out, err = again.communicate(timeout=60)
    assert (again.returncode, err) == (0, b"")
    assert out.decode() == "".join(f"{text} first second\n" for text in "abcd")
    assert len(server.requests) == 8


def test_ctrl_c_cancels_the_workflows_and_the_same_command_goes_on(cluster):
    hang = {"b", "c"}
    with two_steps(hang) as server, cluster.worker("--allow-endpoint", server.url):
        args = "p.plumb", "--text", *model_flags(server)
        with cluster.submit(*args) as submitter:
            submitter.stdin.write(b"a\nb\nc\n")
            assert submitter.stdout.readline() == b"a first second\n"
            server.wait_until(lambda: len(server.requests) == 6)
            submitter.send_signal(signal.SIGINT)
            assert submitter.wait(30) == 130
        server.wait_until(lambda: server.open == 0)
        hang.clear()
        again = cluster.run(*args, stdin="a\nb\nc\n")
    assert (again.code, again.out) == (0, "".join(f"{text} first second\n" for text in "abc"))
    assert sorted(said(request)[1] for request in server.requests[6:]) == ["b first", "c first"]


def test_a_stopped_worker_hands_its_inputs_over_and_its_key_stays_with_it(cluster):
    hang = {"a"}
    with two_steps(hang) as server:
        flags = "--allow-endpoint", server.url
        with (
            cluster.worker(*flags, key="sk-of-the-first") as first,
            cluster.submit("p.plumb", "--text", *model_flags(server)) as submitter,
        ):
            submitter.stdin.write(b"a\n")
            server.wait_until(lambda: len(server.requests) == 2)
            first.send_signal(signal.SIGTERM)
            assert first.communicate(timeout=30)[0].count("\n") <= 1
            hang.clear()
            with cluster.worker(*flags, key="sk-of-the-second"):
                out, _ = submitter.communicate(timeout=60)
    assert out == b"a first second\n"
    keys = [request.headers["authorization"] for request in server.requests]
    assert keys == ["Bearer sk-of-the-first"] * 2 + ["Bearer sk-of-the-second"]


TILL = """
import os
def pay(n):
    with open("paid", "a") as paid:
        print(n, file=paid)
    os.write(1, b"began\\n")
    with open("go") as go:
        return int(go.read())
"""


def test_a_stopped_worker_lets_a_stage_finish_and_the_next_does_not_repeat_it(cluster):
    Path("p.plumb").write_text('let main : !int -> !int = python { call: "till:pay" }')
    Path("till.py").write_text(TILL)
    os.mkfifo("go")
    flags = "--allow-python", "till:pay"
    with cluster.worker(*flags) as first, cluster.submit("p.plumb") as submitter:
        submitter.stdin.write(b"1\n")
        assert first.stdout.readline() == "began\n"
        first.send_signal(signal.SIGTERM)
        assert "5 s to finish" in first.stdout.readline()
        Path("go").write_text("7")
        first.communicate(timeout=30)
        with cluster.worker(*flags):
            out, _ = submitter.communicate(timeout=60)
    assert (out, Path("paid").read_text()) == (b"7\n", "1\n")
