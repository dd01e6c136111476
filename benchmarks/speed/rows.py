"""What is compared with what, and the targets."""

from __future__ import annotations

from typing import Literal

import attrs

US = "plumb"
BY_HAND = "hand-written trio"
FRAMEWORKS = {
    "LangGraph": "lang_graph",
    "Agent Framework": "microsoft",
    "pydantic-graph": "pydantic_graphs",
    "autogen-core": "autogen",
}


@attrs.frozen
class Target:
    """A bound on `side` beside the fastest of `others`; with no others, on its own figure.

    "speed" is their time over ours, and must reach the bound. "cost" is the inverse, and must not
    pass it.
    """

    kind: Literal["speed", "cost"]
    bound: float | None
    others: tuple[str, ...] = ()
    side: str = US


@attrs.frozen
class Row:
    title: str
    unit: str
    sides: dict[str, str]  # a name, and the arguments of benchmarks.speed.sample
    targets: list[Target]
    charted: bool = False
    fresh: bool = False  # each sample needs a new process
    repeats: int = 15


def graph(name: str, title: str, *targets: Target) -> Row:
    peers = {BY_HAND: "by_hand", **FRAMEWORKS}
    sides = {US: f"graphs.{name}"} | {peer: f"peers.{file}.{name}" for peer, file in peers.items()}
    return Row(title, "µs a step", sides, list(targets), charted=True)


def crowd(who: str) -> Row:
    few, many = f"10 {who}", f"1,000 {who}"
    sides = {few: f"channels.{who} 10", many: f"channels.{who} 1000"}
    return Row("Blocked on a channel", "µs a message", sides, [Target("cost", 1.5, (few,), many)])


def ahead(times: int) -> tuple[Target, Target]:
    return Target("speed", times, tuple(FRAMEWORKS)), Target("speed", 1, (BY_HAND,))


ROWS = {
    "review": graph("review", "Review loop, in turn", *ahead(20)),
    "overlap": graph("overlap", "Review loop, with overlap", *ahead(20)),
    "debate": graph("debate", "Debate, with overlap", *ahead(15)),
    "journal": Row(
        "Review loop, with a journal",
        "µs a step",
        {US: "graphs.journal", "LangGraph, SQLite": "peers.lang_graph.journal"},
        [Target("speed", 3, ("LangGraph, SQLite",))],
        charted=True,
    ),
    "calls": Row(
        "A model call over HTTP",
        "ms of CPU",
        {
            "from a handler": "calls.handler",
            "with its events": "calls.streaming",
            "in a batch": "calls.batch",
            "the bare SDK": "calls.bare_sdk",
            "LangChain": "peers.calls.lang_chain",
            "pydantic-ai": "peers.calls.pydantic_ai",
        },
        [
            Target("cost", 1.3, ("the bare SDK",), "from a handler"),
            Target("cost", 1.3, ("the bare SDK",), "with its events"),
            Target("cost", 1.3, ("the bare SDK",), "in a batch"),
            Target("speed", 1, ("LangChain", "pydantic-ai"), "from a handler"),
        ],
        charted=True,
        repeats=7,
    ),
    "channel": Row(
        "Channel",
        "µs a message",
        {
            US: "channels.single",
            "batches of 64": "channels.batched",
            "trio's channel": "channels.memory_channel",
        },
        [
            Target("cost", 1.25, ("trio's channel",)),
            Target("speed", 5, ("trio's channel",), "batches of 64"),
        ],
        charted=True,
    ),
    "readers": crowd("readers"),
    "writers": crowd("writers"),
    "lines": Row(
        "A million JSON lines",
        "ms",
        {US: "processes.lines", "jq": "processes.jq", "json loop": "processes.json_loop"},
        [Target("speed", 1, ("jq",)), Target("speed", 1, ("json loop",))],
        charted=True,
        repeats=7,
    ),
    "start": Row(
        "Start-up",
        "ms",
        {
            "plumb check": "processes.check",
            "scripted run": "processes.scripted",
            "import trio": "processes.import_trio",
        },
        [Target("cost", 2, ("import trio",), side) for side in ("plumb check", "scripted run")],
    ),
    "memory": Row(
        "10,000 waiting graphs",
        "kB each",
        {US: "graphs.memory"},
        [Target("cost", 20)],
        fresh=True,
        repeats=2,
    ),
    "turns": Row(
        "One long conversation",
        "µs a turn",
        {"turn 200": "graphs.turn 200", "turn 2,000": "graphs.turn 2000"},
        [Target("cost", 2, ("turn 200",), "turn 2,000")],
    ),
    "simulator": Row(
        "Dining philosophers",
        "schedules a second",
        {US: "channels.philosophers"},
        [Target("speed", None)],
    ),
}


def is_ours(row: Row, side: str) -> bool:
    """All are, but the peers and the yardsticks."""
    yardsticks = ".memory_channel", ".jq", ".json_loop", ".import_trio", ".bare_sdk"
    return not (row.sides[side].startswith("peers.") or row.sides[side].endswith(yardsticks))
