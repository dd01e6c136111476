"""A recorded run, made again with nothing behind the door."""

from __future__ import annotations

import os
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any, Literal, NoReturn

import attrs

from kernel import net
from kernel.agents import Log
from kernel.door import Door, Request, Site
from kernel.errors import OperatorNeeded, RunError, Suspended
from kernel.journal import JournalError
from kernel.journal._calls import batch_inputs
from kernel.journal._order import Unfinished
from kernel.journal._recorder import Recorder
from kernel.journal._store import Store, open_store
from kernel.journal._watch import open_recorded_run
from kernel.net._batch import open_batch
from kernel.net._engine import Context, Notices
from kernel.net._graph import Stage
from kernel.net._network import run_all
from kernel.net._plan import Plan

from ..._compiler import ir as ir
from ..._compiler.files import Files
from ..assembly import Running, prefix_of
from ..lower import lower
from ..program import Program
from ..settings import Cast
from .header import Header


def _never(*_: object) -> NoReturn:
    raise AssertionError("a replay calls nothing")


class _Shut(Door):
    async def call(self, site: Site, request: Request) -> NoReturn:
        _never()


@attrs.frozen
class Replayed:
    """One run, replayed as far as it goes."""

    outputs: list[Any]
    error: RunError | None
    recorder: Recorder


@attrs.frozen
class Recording:
    store: Store
    header: Header
    program: Program
    plan: Plan
    notices: Notices = attrs.Factory(Notices)

    def _start(
        self, number: int, log: Log[Any] | None
    ) -> tuple[AbstractAsyncContextManager[net.Run], Recorder]:
        recorder = Recorder(_Shut(), self.store, number, 0, writes=False)
        prefix = prefix_of(number, self.header.each)
        context = Context(recorder, self.notices, log=log, prefix=prefix)
        run = open_recorded_run(self.plan, context, recorder, overlap=self.header.overlap)
        return run, recorder

    async def replay(self, number: int, log: Log[Any] | None = None) -> Replayed:
        """`log` gets a post for each input, call and output, with its parents."""
        opening, recorder = self._start(number, log)
        try:
            async with opening as run:
                outputs = await run_all(run, ())
        except RunError as error:
            return Replayed(error.outputs, error, recorder)
        return Replayed(outputs, None if recorder.is_whole else Unfinished(), recorder)

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Running]:
        """Close the inlet, and the outlet gives the recorded outputs."""
        if self.header.each:
            async with self._open_batch() as batch:
                yield batch
            return
        opening, recorder = self._start(0, None)
        async with opening as run:
            yield run
        self.notices.report_counts()
        if not recorder.is_whole:
            raise Unfinished

    def _open_batch(self) -> AbstractAsyncContextManager[Running]:
        async def job(number: int, line: int, value: Any) -> list[Any]:
            replayed = await self.replay(number)
            if (error := replayed.error) is None:
                return replayed.outputs
            if isinstance(error, Suspended) and not isinstance(error, OperatorNeeded):
                error = RunError(str(error), error.reason)  # later inputs may have finished
            error.outputs = replayed.outputs
            raise error

        return open_batch(job, 8, lambda done, failed: None, lambda n: batch_inputs(self.store, n))


@asynccontextmanager
async def open_recording(
    path: str | os.PathLike[str], mode: Literal["read", "write"] = "read"
) -> AsyncIterator[Recording]:
    async with open_store(path, mode) as store:
        if (header := Header.read(store)) is None:
            raise JournalError(f"the journal {path} is empty: its run stopped before it began")
        program = Program(Files.from_bundle(header.files, os.curdir), header.name)
        cast = Cast(
            dict.fromkeys(header.bound, _never), header.provider, None, None, header.scripted
        )

        def unimported(node: ir.Node) -> Stage | None:
            is_code = isinstance(node.stage, ir.Python) and node.name not in cast.bind
            return net.Function(_never) if is_code else None

        plan = lower(program._graph, cast, program._files, unimported).network._plan
        yield Recording(store, header, program, plan)
