"""`Program`: the ways to run a program from Python."""

from __future__ import annotations

import os
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import partial
from typing import Any, Unpack

import msgspec
import trio

from kernel._doors import Watch
from kernel.agents import AsyncAgent
from kernel.agents._log import body_of
from kernel.errors import SettingsError
from kernel.net._batch import Progress
from kernel.stm import _simulated

from .._compiler import Diagnostic, Files
from .._runtime import (
    Compiled,
    Options,
    Running,
    RunSettings,
    call_once,
    no_progress,
    open_doors,
    open_local,
)
from .bridge import run_from_asyncio, run_from_sync, simulate_from_trio
from .checked import CheckedIn, CheckedOut, CheckedRun


class Program:
    """A program that has passed its checks. Get one from `load` or `compile`.

    Each way to run it takes the flags of `plumb run` as keyword arguments, and `bind`: functions,
    by name, to stand in for agents and Python stages. Runs share nothing.
    """

    def __init__(self, files: Files, name: str) -> None:
        self._compiled = Compiled.load(name, files)
        self.warnings: tuple[Diagnostic, ...] = self._compiled.warnings

    def __repr__(self) -> str:
        return f"<Program {self._compiled.name}>"

    @asynccontextmanager
    async def open(self, **options: Unpack[Options]) -> AsyncIterator[CheckedRun]:
        """Start a run. Its outlet gives every output, and then ends or raises `RunError`.

        Leaving the block cancels whatever is unfinished.
        """
        _require_trio()
        async with open_program(self._compiled, RunSettings.of(options)) as run:
            yield CheckedRun(CheckedIn(run, self._compiled.accept), CheckedOut(run))

    async def call(self, value: Any, **options: Unpack[Options]) -> list[Any]:
        """Run once, on one input, and return the outputs."""
        _require_trio()
        value = self._compiled.accept(value)
        if (seed := options.get("seed")) is not None and not _simulated():
            return await simulate_from_trio(partial(self.call, value, **options), seed)
        return await call_once(open_program(self._compiled, RunSettings.of(options)), value)

    def call_sync(self, value: Any, **options: Unpack[Options]) -> list[Any]:
        """`call`, from plain code, asyncio or a notebook. It blocks until the run has ended."""
        return run_from_sync(partial(self.call, value, **options))

    async def call_asyncio(self, value: Any, **options: Unpack[Options]) -> list[Any]:
        """`call`, for an asyncio task. Cancelling the task cancels the run, and waits for it."""
        if trio.lowlevel.in_trio_task():
            raise RuntimeError("call_asyncio needs asyncio: under trio, `await program.call(...)`")
        return await run_from_asyncio(partial(self.call, value, **options))

    @asynccontextmanager
    async def open_agent(
        self, **options: Unpack[Options]
    ) -> AsyncIterator[AsyncAgent[Any, Any, Any]]:
        """The program as an agent, to race, seat or bring to a meeting. Its first state is `None`.

        A step runs until the program is quiet. Given a `Post`, it reads the body.
        """
        _require_trio()
        if options.get("journal") is not None or options.get("each"):
            raise SettingsError("an agent's steps are its caller's: journal and each need a run")
        options.pop("jobs", None)  # ignored, as an agent is no batch
        settings = RunSettings.of(options)
        network = self._compiled.prepare(settings).network
        async with open_doors(settings) as door, network.open_agent(door=door) as agent:

            async def step(state: Any, input: Any) -> tuple[Any, list[Any]]:
                state, outputs = await agent.step(state, self._compiled.accept(body_of(input)))
                return state, msgspec.to_builtins(outputs)

            yield AsyncAgent(step)


def open_program(
    program: Compiled,
    settings: RunSettings,
    watch: Watch | None = None,
    progress: Progress = no_progress,
) -> AbstractAsyncContextManager[Running]:
    """Start a program where its settings say: in this process, or on Temporal's workers."""
    if (target := settings.temporal_target) is None:
        return open_local(program, settings, watch, progress)
    from .._servers.temporal import open_remote_batch

    return open_remote_batch(program, settings, target, progress)


def _require_trio() -> None:
    if not trio.lowlevel.in_trio_task():
        raise RuntimeError(
            "call, open and open_agent need trio: under asyncio or in a notebook, use "
            "`await program.call_asyncio(...)`, and in plain code `program.call_sync(...)`"
        )


def load(path: str | os.PathLike[str]) -> Program:
    """Compile the program in a file. Raises `CompileError`."""
    return Program(Files(), os.fspath(path))


def compile(source: str) -> Program:
    """Compile a program's text. The files that it names are found from the current folder."""
    return Program(Files(texts={"<source>": source}), "<source>")
