"""`Program`: the ways to run a program from Python."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from contextlib import AbstractAsyncContextManager, AbstractContextManager, asynccontextmanager
from functools import partial
from typing import Any, TypeVar, Unpack

import attrs
import msgspec
import trio

from kernel import In, Out, Poles
from kernel._doors import Watch
from kernel._events import Audience, Event
from kernel.agents import AsyncAgent
from kernel.errors import SettingsError
from kernel.net import Progress
from kernel.stm import in_simulation

from .. import _runtime as runtime
from .._compiler import Choices, Diagnostic, Files
from .._loops import Work
from .._runtime import Agents, Compiled, Options, Record, Running, RunSettings, Speakers
from .bridge import AsyncioPortal, Block, Portal, SyncPortal, current_portal, simulate_from_trio
from .chat import Chat, SyncChat, open_chat
from .events import Feed, open_events

T = TypeVar("T")


class Program:
    """A program that has passed its checks, with its `warnings`. Get one from `load` or `compile`.

    Each way to run it takes the flags of `plumb run` as keyword arguments, and `bind`: functions,
    by name, to stand in for processes and tools. Runs share only connections.

    Each raises `TypeError` for an unknown option, and `SettingsError` if the run cannot start as it
    is set up. With `set`, each can raise `CompileError`. The async methods work under trio and
    asyncio, except where they say otherwise.
    """

    def __init__(self, files: Files, name: str) -> None:
        self._compiled = Compiled.load(name, files)
        self.warnings: tuple[Diagnostic, ...] = self._compiled.warnings

    def __repr__(self) -> str:
        return f"<Program {self._compiled.name}>"

    def _for(self, options: Options) -> Compiled:
        return self._compiled.with_constants(options.get("set"))

    def open(self, **options: Unpack[Options]) -> AbstractAsyncContextManager[CheckedRun]:
        """Start a run that takes many inputs, with `async with`. It gives `Poles`.

        `inlet.send` blocks while the run is full, and raises `InputError` for a value that does not
        fit. `outlet.receive` blocks until there is an output. After the last it raises
        `trio.EndOfChannel`, or the run's `RunError`. `inlet.send_batch(values)` and
        `outlet.receive_batch()` move many values at once.

        Leaving the block cancels whatever is unfinished.
        """

        @asynccontextmanager
        async def opening(portal: Portal) -> AsyncIterator[CheckedRun]:
            async with open_program(program, settings) as run:
                yield CheckedRun(CheckedIn(run, program.accept, portal), CheckedOut(run, portal))

        program, settings = self._for(options), RunSettings.of(options)
        # Under trio the run's tasks are the caller's, so that Ctrl-C in one of them ends the block.
        return opening(Portal()) if trio.lowlevel.in_trio_task() else Block(opening)

    async def call(self, value: Any, **options: Unpack[Options]) -> list[Any]:
        """Run once, on one input. Blocks until the run has ended, and returns the outputs.

        Raises `InputError` if `value` does not fit, and `RunError` if the run fails.
        """
        return await current_portal().run(self._call(value, options))

    def call_sync(self, value: Any, **options: Unpack[Options]) -> list[Any]:
        """`call`, from plain code, asyncio or a notebook.

        It blocks the thread until the run has ended, and raises what `call` does.
        """
        return SyncPortal().run(self._call(value, options))

    def _call(self, value: Any, options: Options) -> Work[list[Any]]:
        program = self._for(options)
        value, settings = program.accept(value), RunSettings.of(options)
        return _work(program, settings, partial(runtime.call_once, value=value))

    async def map(self, values: Iterable[Any], **options: Unpack[Options]) -> list[Record]:
        """Run a fresh graph for each value, `jobs` at once, and return a record for each, in order.

        Blocks until the batch has ended. An input that fails, or does not fit the program's type,
        has an `error` in its record. What stops the batch, such as `BudgetSpent`, is raised with
        the records so far as `outputs`. Raises `TypeError` if `values` is one string or mapping.
        """
        return await current_portal().run(self._map(values, options))

    def map_sync(self, values: Iterable[Any], **options: Unpack[Options]) -> list[Record]:
        """`map`, from plain code, asyncio or a notebook.

        It blocks the thread until the batch has ended, and raises what `map` does.
        """
        return SyncPortal().run(self._map(values, options))

    def _map(self, values: Iterable[Any], options: Options) -> Work[list[Record]]:
        if isinstance(values, str | bytes | Mapping):
            raise TypeError(f"map takes many values, not one {type(values).__name__}: use a list")
        program, inputs = self._for(options), list(values)
        settings = attrs.evolve(RunSettings.of({**options, "each": True}), records=True)
        collect = partial(runtime.collect_records, accept=program.accept, values=inputs)
        return _work(program, settings, collect)

    def stream(
        self, value: Any, *, agents: Agents = (), **options: Unpack[Options]
    ) -> AbstractAsyncContextManager[AsyncIterator[Event]]:
        """Run once, on one input, with `async with`. It gives an async iterator of events.

        The events are `Text`, `Thinking`, `Retracted`, `ToolUse`, `ToolResult`, `Usage`, `Trimmed`
        and `Output`. The iterator blocks until the next, and a slow reader slows the run. Leaving
        the block cancels the run.

        An agent's events are given only if nothing can drop or change its reply on the way to the
        output, or if `agents`, a list of names or `"all"`, asks for them.

        Entering raises `InputError` if `value` does not fit, and `SettingsError` for an unknown
        agent. If the run fails, the iterator raises `RunError` after the last event.
        """
        return Block(partial(self._stream, value, agents, options))

    def _stream(
        self, value: Any, agents: Agents, options: Options, portal: Portal
    ) -> AbstractAsyncContextManager[AsyncIterator[Event]]:
        program, settings = self._for(options), RunSettings.of(options)
        value, speakers = program.accept(value), Speakers.of(program, settings, agents)
        if settings.temporal is None:
            program.prepare(settings)

        async def produce(feed: Feed) -> None:
            heard = speakers.heard_by(feed)
            async with open_program(program, settings, audience=heard) as running:
                await runtime.pump(running, runtime.Single(runtime.Chunk([value], [1])), feed)

        return open_events(portal, produce)

    def session(
        self, path: str | os.PathLike[str], *, id: str | None = None, **options: Unpack[Options]
    ) -> AbstractAsyncContextManager[Chat]:
        """Go on with the conversation `id` of a store, with `async with`. It gives a `Chat`.

        `path` is a SQLite file, which the first turn creates and which needs no `id`, or a
        `postgresql://` URL. Raises `SettingsError` if the store cannot be used, or with the options
        `each`, `journal` or `overlap`. Leaving the block cancels any turn, and waits for it to
        stop.
        """
        program, settings = self._for(options), RunSettings.of(options)
        return Block(partial(open_chat, Chat, program, settings, path, id))

    def session_sync(
        self, path: str | os.PathLike[str], *, id: str | None = None, **options: Unpack[Options]
    ) -> AbstractContextManager[SyncChat]:
        """`session`, for plain code, with `with`. It gives a `SyncChat`.

        Entering and leaving block the thread, and raise what `session` does.
        """
        program, settings, portal = self._for(options), RunSettings.of(options), SyncPortal()
        return portal.enter(open_chat(SyncChat, program, settings, path, id, portal))

    @asynccontextmanager
    async def open_agent(
        self, **options: Unpack[Options]
    ) -> AsyncIterator[AsyncAgent[Any, Any, Any]]:
        """The program as an agent, to race, seat or bring to a meeting. Use it with `async with`.

        Its first state is `None`. Given a `Post`, it reads the body. A step blocks until the
        program is quiet, and raises what `call` does.

        Raises `RuntimeError` outside trio, and `SettingsError` with `journal` or `each`.
        """
        if not trio.lowlevel.in_trio_task():
            raise RuntimeError("open_agent needs trio, as the kernel's agents do")
        if options.get("journal") is not None or options.get("each"):
            raise SettingsError("an agent's steps are its caller's: journal and each need a run")
        options.pop("jobs", None)  # ignored, as an agent is no batch
        settings = RunSettings.of(options)
        async with runtime.open_agent(self._for(options), settings) as agent:
            yield agent


def _work(
    program: Compiled,
    settings: RunSettings,
    use: Callable[[AbstractAsyncContextManager[Running]], Awaitable[T]],
) -> Work[T]:
    def run() -> Awaitable[T]:
        return use(open_program(program, settings))

    if settings.seed is None or in_simulation():
        return run
    return partial(simulate_from_trio, run, settings.seed)


def open_program(
    program: Compiled,
    settings: RunSettings,
    watch: Watch | None = None,
    progress: Progress = runtime.no_progress,
    audience: Audience | None = None,
) -> AbstractAsyncContextManager[Running]:
    """Start a program where its settings say: in this process, or on Temporal's workers."""
    if (target := settings.temporal_target) is None:
        return runtime.open_local(program, settings, watch, progress, audience)
    from .._servers.temporal import open_remote_batch

    return open_remote_batch(program, settings, target, progress)


def load(
    path: str | os.PathLike[str], *, main: str = "main", set: Mapping[str, Any] | None = None
) -> Program:
    """Compile the program in a file. It blocks only to read the program's files.

    `main` names the process to run, and `set` has values for constants. Raises `CompileError` for
    errors in the program, and `SettingsError` if the file cannot be read, or `main` or `set` does
    not suit the program.
    """
    return Program(Files(choices=Choices(main, dict(set or {}))), os.fspath(path))


def compile(source: str, *, main: str = "main", set: Mapping[str, Any] | None = None) -> Program:
    """Compile a program's text. Blocks and raises as `load` does.

    The files that it names start from the current folder.
    """
    files = Files(texts={"<source>": source}, choices=Choices(main, dict(set or {})))
    return Program(files, "<source>")


@attrs.frozen(eq=False, repr=False)
class CheckedIn(In[Any]):
    _run: Running
    _accept: Callable[[Any], Any]
    _portal: Portal

    async def send(self, value: Any) -> None:
        await self._portal.run(partial(self._run.inlet.send_batch, (self._accept(value),)))

    async def send_batch(self, values: Iterable[Any]) -> None:
        """Check them all, then send each in turn. Cancelled, it may have sent the first few."""
        await self._portal.run(partial(self._run.inlet.send_batch, [*map(self._accept, values)]))

    async def aclose(self) -> None:
        await self._portal.run(self._run.inlet.aclose)


@attrs.frozen(eq=False, repr=False)
class CheckedOut(Out[Any]):
    _run: Running
    _portal: Portal
    _taken: deque[Any] = attrs.Factory(deque)  # by a receive that was cancelled too late

    async def receive(self) -> Any:
        if self._taken:
            return msgspec.to_builtins(self._taken.popleft())
        receiving = self._portal.run(self._run.outlet.receive, self._taken.append)
        return msgspec.to_builtins(await receiving)

    async def receive_batch(self) -> list[Any]:
        """Wait for an output, and take all that there are."""
        outputs = [self._taken.popleft() for _ in range(len(self._taken))]
        if not outputs:
            outputs = await self._portal.run(self._run.outlet.receive_batch, self._taken.extend)
        copies: list[Any] = msgspec.to_builtins(outputs)
        return copies

    async def aclose(self) -> None:
        self._taken.clear()
        await self._portal.run(self._run.outlet.aclose)


@attrs.frozen(eq=False, repr=False)
class CheckedRun(Poles[Any, Any]):
    """The ends that `Program.open` gives: inputs are checked, and outputs are copies."""

    inlet: CheckedIn
    outlet: CheckedOut

    async def exchange(self, value: Any) -> Any:
        """Send, then receive."""
        if isinstance(self.inlet._portal, AsyncioPortal):
            return await Poles.exchange(self, value)
        return msgspec.to_builtins(await self.inlet._run.exchange(self.inlet._accept(value)))
