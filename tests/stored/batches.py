"""The programs and commands behind `data/batches*.json.gz`, which a Temporal server stored."""

from contextlib import contextmanager

from tests.stored.observe import DATA
from tests.support.server import Say, Server

# By format: the histories, and their task queue.
BATCHES = {
    2: (DATA / "batches.json.gz", "second-release"),
    3: (DATA / "batches-3.json.gz", "third-release"),
}

AGENTS = """
let a : !string -> !string = agent { prompt: "a", max_tokens: 50 }
let b : !string -> !string = agent { prompt: "b", max_tokens: 50 }
"""
FILES = {
    "two.plumb": AGENTS + "let main : !string -> !string = plumb(i, o) { i ; a ; b ; o }",
    "ask.plumb": AGENTS
    + """
let boss : !string -> !string = human { prompt: "What shall we say?" }
let main : !string -> !string = plumb(i, o) { i ; a ; boss ; b ; o }
""",
}
FLAGS = "--text", "--jobs", 1, "--provider", "openai", "--model", "small"
TWO = "two.plumb", *FLAGS
ASK = "ask.plumb", *FLAGS

# The arguments, the input and the exit code of each batch that ended by itself.
ENDED = [
    (TWO, "done\ntoo\n", 0),
    ((*TWO, "--batch", "named", "--max-calls", 3), "one\ntwo\n", 4),
    ((*TWO, "--max-calls", 3), "three\nfour\n", 4),
    (ASK, "free\n", 5),
    ((*ASK, "--batch", "paid", "--max-calls", 1), "paid\n", 5),
]
CANCELLED = "quick\nslow\n"  # by Ctrl-C, while `b` worked on the second input


def said(request):
    """The message, and then the name of the agent that got it."""
    prompt, message = (message["content"] for message in request.body["messages"])
    return f"{message} {prompt}"


@contextmanager
def working(cluster, hangs_at=None):
    """Run a worker, and give its model server, whose URL is then no part of a batch's name."""

    def respond(request):
        return Say(said(request), mishap="hang" if said(request) == hangs_at else None)

    with Server(respond=respond) as server, cluster.worker(env={"OPENAI_BASE_URL": server.url}):
        yield server
