"""What is compared with what, and the targets."""

from __future__ import annotations

from typing import Literal

import attrs

from .model_server import PROVIDERS

US = "plumb"
BASELINE = "the baseline"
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


TRIO = "trio's channel"
# Writers, readers and capacity.
SHAPES = [
    (1, 1, 64),
    (1, 1, 1),
    (10, 10, 16),
    (100, 100, 16),
    (800, 800, 16),
    (800, 1, 16),
    (1, 800, 16),
]


def channel(writers: int, readers: int, capacity: int) -> Row:
    sides = {
        US: "ours",
        TRIO: "memory_channel",
        "anyio's stream": "anyio_stream",
        "under asyncio": "ours_on_asyncio",
        "asyncio.Queue": "asyncio_queue",
    }
    return Row(
        f"Channel of {capacity}, {writers} to {readers}",
        "µs a message",
        {side: f"channels.{name} {writers} {readers} {capacity}" for side, name in sides.items()},
        [Target("cost", 1.5, (TRIO,))],
        charted=writers == 100,
        repeats=5,
    )


BATCH = {"": "calls.batch"}
HEARD = {", trio": "calls.heard_on_trio", ", asyncio": "calls.heard_on_asyncio"}
WHOLE = {"'s SDK": "calls.sdk_whole", " by aiohttp": "peers.calls.whole"}
STREAMED = {"'s SDK": "calls.sdk_stream", " by aiohttp": "peers.calls.stream"}
UNITS = {"cpu": "ms of CPU", "time": "times the server's time", "memory": "MB", "delay": "ms"}


def paced(
    title: str, lanes: int, figure: str, bound: float, ours: dict[str, str], others: dict[str, str]
) -> Row:
    """Calls to the paced server, on both providers. Only CPU is bounded by the SDK's."""
    sides = {
        provider + side: f"{name} {provider} {lanes} {figure}"
        for provider in PROVIDERS
        for side, name in (ours | others).items()
    }
    targets = [
        Target("cost", bound, (f"{provider}'s SDK",) * (figure == "cpu"), provider + side)
        for provider in PROVIDERS
        for side in ours
    ]
    return Row(
        title,
        UNITS[figure],
        sides,
        targets,
        charted=ours is BATCH and figure == "cpu",
        fresh=True,
        repeats=3,
    )


def ahead(times: int) -> tuple[Target, Target]:
    return Target("speed", times, tuple(FRAMEWORKS)), Target("speed", 1, (BY_HAND,))


def each(name: str, title: str, times: int, peers: dict[str, str] | None = None) -> Row:
    sides = {US: f"each.{name}", BASELINE: f"each.{name} 1", **(peers or {})}
    beside = [Target("speed", None, (peer,)) for peer in peers or ()]
    targets = [Target("speed", times, (BASELINE,)), *beside]
    return Row(title, "µs of CPU an input", sides, targets, fresh=True, repeats=5)


ROWS = {
    "review": graph("review", "Review loop, in turn", *ahead(20)),
    "overlap": graph("overlap", "Review loop, with overlap", *ahead(20)),
    "debate": graph("debate", "Debate, with overlap", *ahead(20)),
    "journal": Row(
        "Review loop, with a journal",
        "µs a step",
        {US: "graphs.journal", "LangGraph, SQLite": "peers.lang_graph.journal"},
        [Target("speed", 3, ("LangGraph, SQLite",))],
        charted=True,
    ),
    "each": each("scripted", "A scripted batch", 2),
    "each-journal": each(
        "journalled",
        "A scripted batch, with a journal",
        3,
        {"DBOS": "peers.durable.dbos", "LangGraph": "peers.durable.lang_graph"},
    ),
    "each-replay": each("replayed", "A scripted batch, replayed", 3),
    "calls": paced("A batch, 256 calls open", 256, "cpu", 1, BATCH, WHOLE),
    "calls-time": paced("A batch, 1,000 calls open", 1000, "time", 1.5, BATCH, WHOLE),
    "calls-memory": paced("A batch, 1,000 calls open", 1000, "memory", 300, BATCH, {}),
    "heard-16": paced("With listeners, 16 open", 16, "cpu", 0.8, HEARD, STREAMED),
    "heard-256": paced("With listeners, 256 open", 256, "cpu", 0.8, HEARD, STREAMED),
    "delay-16": paced("A token's delay, 16 open", 16, "delay", 100, HEARD, {}),
    "delay-256": paced("A token's delay, 256 open", 256, "delay", 100, HEARD, {}),
    **{"channel-{}-{}-{}".format(*shape): channel(*shape) for shape in SHAPES},
    "batches": Row(
        "Channel, in batches of 64",
        "µs a message",
        {US: "channels.batched", TRIO: "channels.memory_channel 1 1 64"},
        [Target("speed", 5, (TRIO,))],
        repeats=5,
    ),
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
    yardsticks = "memory_channel anyio_stream asyncio_queue jq json_loop import_trio"
    yardsticks += " sdk_whole sdk_stream"
    module, _, function = row.sides[side].split()[0].rpartition(".")
    return not (module.startswith("peers.") or function in yardsticks.split())
