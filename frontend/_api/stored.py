"""What runs have stored: `Journal` reads one, and `Sessions` lists and deletes conversations."""

from __future__ import annotations

import os
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any, Literal, TypeAlias, TypeVar

import attrs

from kernel._doors import read_answer
from kernel._providers import Prices
from kernel._types import checker
from kernel.errors import InputError
from kernel.journal import Address, delete_conversation, is_url, list_conversations

from .. import _runtime as runtime
from .._runtime import Recording, put_answer
from .bridge import SyncPortal, current_portal

T = TypeVar("T")
_Prices: TypeAlias = str | os.PathLike[str] | Mapping[str, Any] | None


@attrs.frozen
class Journal:
    """The file at `path` that `journal=` wrote, or the conversation `id` in the store `path`.

    Each method opens it afresh, blocks the thread, and calls no model. They work from plain code or
    any event loop, and raise `SettingsError` for an unusable file.
    """

    path: str | os.PathLike[str] = attrs.field(
        repr=lambda path: "<URL>" if is_url(path) else repr(path)
    )
    id: str | None = attrs.field(default=None, kw_only=True)

    def _with(
        self, query: Callable[[Recording], Awaitable[T]], mode: Literal["read", "write"] = "read"
    ) -> T:
        async def main() -> T:
            async with runtime.open_recording(self.path, mode, self.id) as recording:
                return await query(recording)

        return SyncPortal.apart().run(main)

    def replay(self) -> list[Any]:
        """The recorded outputs. If the run failed or is unfinished, raises `RunError`.

        If it stopped at a bad line, raises `InputError`. Either error has the outputs as `outputs`.
        """
        return self._with(runtime.recorded_outputs)

    def questions(self) -> list[dict[str, Any]]:
        """The questions that wait for an answer.

        Each has `id`, `agent`, `path`, `question`, `type`, and any `value` to show.
        """
        return self._with(runtime.list_questions)

    def answer(self, id: str | int, value: Any) -> None:
        """Record an answer, for the run to go on with when it is started again.

        Raises `InputError` if no question `id` is open, or the answer does not fit.
        """
        self._with(lambda it: put_answer(it, str(id), lambda q: checker(q.type)(value)), "write")

    def _answer_text(self, id: str, text: str) -> None:
        self._with(lambda it: put_answer(it, id, lambda q: read_answer(text, q.type)), "write")

    def usage(self, prices: _Prices = None) -> dict[str, dict[str, Any]]:
        """By agent: `calls`, `input_tokens`, `output_tokens`, and `cost`, or None if unknown.

        Those are as reported. An agent whose requests had no reported usage also has `assumed`,
        with the worst case for them: `requests`, `input_tokens`, `output_tokens` and `cost`.
        One that had replies from the cache has their number as `from_cache`, and not in `calls`.
        `prices` go before those that the run had.
        """
        return self._summary(prices)[0]

    def _summary(self, prices: _Prices) -> tuple[dict[str, dict[str, Any]], str]:
        """The usage, and a sentence on any bad input or budget that the run ended with."""
        table = Prices.load(prices)

        async def query(recording: Recording) -> tuple[dict[str, dict[str, Any]], str]:
            usage = runtime.usage_by_agent(recording.store, table)
            stop = runtime.early_stop(recording.store)
            if not isinstance(stop, InputError):
                return usage, f"The run stopped at its budget: {stop}" if stop else ""
            if recording.header.each:  # a batch goes on past them
                return usage, f"The batch had bad input: {stop}"
            return usage, f"The run stopped at a bad line: {stop}"

        return self._with(query)

    def why(self, number: int) -> list[dict[str, Any]]:
        """The inputs and calls that led to an output, counted from 1, and last the output itself.

        Each has `sender`, `path` and `value`. Raises `InputError` if there is no such output.
        """
        return self._with(lambda recording: runtime.ancestry(recording, number))

    def html(self, prices: _Prices = None) -> str:
        """One self-contained page: the graph, a timeline, each call, and each output's ancestry.

        `prices` are as for `usage`.
        """
        from .._tools.report import page

        table = Prices.load(prices)
        return self._with(lambda recording: page(recording, table))


class Sessions:
    """The conversations in `store`: a SQLite file, or a `postgresql://` URL.

    Its methods raise `SettingsError` if the store cannot be used.
    """

    def __init__(self, store: str | os.PathLike[str]) -> None:
        self._address = Address(store).absolute()

    async def ids(self) -> list[str]:
        """The ids of the conversations that have had a turn, sorted. It waits for no turn."""
        return await current_portal().run(partial(list_conversations, self._address))

    async def delete(self, id: str) -> bool:
        """Delete all that is stored of a conversation. Returns whether there was one.

        Blocks until a turn that is under way has ended. A later turn starts afresh.
        """
        address = Address(self._address.store, id)
        return await current_portal().run(partial(delete_conversation, address))

    def ids_sync(self) -> list[str]:
        """`ids`, for plain code."""
        return SyncPortal().run(self.ids)

    def delete_sync(self, id: str) -> bool:
        """`delete`, for plain code."""
        return SyncPortal().run(partial(self.delete, id))
