"""A compiled program, and the ways to run one."""

from __future__ import annotations

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import Any, Unpack

import msgspec
import trio

from kernel._doors import Watch
from kernel._doors.made_up import MADE_UP
from kernel._providers import require
from kernel._providers.prices import Prices
from kernel._types.check import Misfit, checker
from kernel.agents import AsyncAgent
from kernel.agents._log import body_of
from kernel.errors import InputError, RunError, SettingsError
from kernel.net._batch import Progress
from kernel.net._network import run_all
from kernel.stm import _simulated

from .._compiler.diagnostics import Diagnostic
from .._compiler.files import Files
from .._compiler.phases import compile_graph
from .assembly import Running, door_for, open_running
from .bridge import run_from_asyncio, run_from_sync, simulate_from_trio
from .checked import CheckedIn, CheckedOut, CheckedRun
from .lower import Lowered, lower
from .settings import Cast, Options


class Program:
    """A program that has passed its checks. Get one from `load` or `compile`.

    Each way to run it takes the flags of `plumb run` as keyword arguments, and `bind`: functions,
    by name, to stand in for agents and Python stages. Runs share nothing.
    """

    def __init__(self, files: Files, name: str) -> None:
        self._files = files
        self._name = name
        self._graph, warnings = compile_graph(files, name)
        self._lowered: tuple[Cast, Lowered] | None = None
        self.warnings: tuple[Diagnostic, ...] = warnings

    def __repr__(self) -> str:
        return f"<Program {self._name}>"

    @asynccontextmanager
    async def open(self, **options: Unpack[Options]) -> AsyncIterator[CheckedRun]:
        """Start a run. Its outlet gives every output, and then ends or raises `RunError`.

        Leaving the block cancels whatever is unfinished.
        """
        _require_trio()
        async with self._open(options) as run:
            yield CheckedRun(CheckedIn(run, self._accept), CheckedOut(run))

    async def call(self, value: Any, **options: Unpack[Options]) -> list[Any]:
        """Run once, on one input, and return the outputs."""
        _require_trio()
        value = self._accept(value)
        if (seed := options.get("seed")) is not None and not _simulated():
            return await simulate_from_trio(partial(self.call, value, **options), seed)
        try:
            async with self._open(options) as run:
                outputs: list[Any] = msgspec.to_builtins(await run_all(run, [value]))
        except RunError as error:
            error.outputs = msgspec.to_builtins(error.outputs)  # some are the program's constants
            raise
        return outputs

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
        network = self._lower(options).network
        async with door_for(options) as door, network.open_agent(door=door) as agent:

            async def step(state: Any, input: Any) -> tuple[Any, list[Any]]:
                state, outputs = await agent.step(state, self._accept(body_of(input)))
                return state, msgspec.to_builtins(outputs)

            yield AsyncAgent(step)

    def _accept(self, value: Any) -> Any:
        try:
            return checker(self._graph.input_type)(value)
        except Misfit as misfit:
            raise InputError(f"the input does not fit: {misfit}") from None

    def _lower(self, options: Options) -> Lowered:
        cast, last = Cast.of(options), self._lowered
        if last is None or last[0] != cast:
            last = self._lowered = cast, lower(self._graph, cast, self._files)
        real = [model for model in last[1].models if model.provider not in MADE_UP]
        if options.get("seed") is not None and real:
            raise SettingsError(
                "--seed runs in the simulator, which cannot call a real model: "
                'add --script, or give every agent the provider "random"'
            )
        for model in real:
            require(model)
        if options.get("max_cost") is not None:
            Prices.load(options.get("prices")).require(last[1].models)
        return last[1]

    @asynccontextmanager
    async def _open(
        self, options: Options, watch: Watch | None = None, progress: Progress = lambda *_: None
    ) -> AsyncIterator[Running]:
        """Start a run whose inputs are taken on trust."""
        await trio.lowlevel.checkpoint()
        async with open_running(self, options, watch, progress) as running:
            yield running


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
