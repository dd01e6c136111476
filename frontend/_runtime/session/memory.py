"""What agents must remember of a turn that never finished: all that their tools did."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import attrs

from kernel._events import Instrument
from kernel._providers import as_text
from kernel._types import files_in
from kernel.door import Attached, Message, Reply, ToolResult, ToolWork, TurnWork
from kernel.errors import OperatorNeeded

from ..._compiler import ir
from ..journal.replay import Recording
from .places import lasting_nodes

_NO_RESULT = "the turn ended before this call gave a result, and it may have run"
_NO_ANSWER = "the turn was given up while this call waited for a person's answer"
_LAST_WORDS = Reply("(This turn was cut short, and my answer was not delivered.)")


@attrs.define(eq=False, repr=False)
class _Uses(Instrument):
    turns: dict[str, list[tuple[Any, list[ToolWork]]]] = attrs.Factory(dict)  # by the agent's path

    follows = (TurnWork, ToolWork)

    @contextmanager
    def during(self, work: TurnWork | ToolWork) -> Iterator[None]:
        if isinstance(work, TurnWork):
            self.turns.setdefault(work.path, []).append((work.input, []))
        else:
            self.turns[work.path][-1][1].append(work)
        yield


async def remembered(recording: Recording, run: int) -> dict[str, list[tuple[Message, ...]]]:
    """Replay a turn, and give an exchange for each input on which an agent used tools."""
    await recording.replay(run, watch=[uses := _Uses()])
    exchanges: dict[str, list[tuple[Message, ...]]] = {}
    for path, _, node in lasting_nodes(recording.of_turn(run).program.graph):
        if isinstance(agent := node.stage, ir.Agent) and not agent.settings.get("amnesiac"):
            for input, works in uses.turns.get(path, ()):
                if works:
                    exchanges.setdefault(path, []).append((*_exchange(agent, input, works),))
    return exchanges


def _exchange(agent: ir.Agent, input: Any, works: list[ToolWork]) -> Iterator[Message]:
    text = as_text(agent.message.function(input) if agent.message else input)
    yield Attached(text, files) if (files := files_in(input)) else text
    for work in works:
        why = _NO_ANSWER if isinstance(work.error, OperatorNeeded) else _NO_RESULT
        yield Reply("", "tools", (work.call,))
        yield (work.result or ToolResult(work.call.id, why, True),)
    yield _LAST_WORDS
