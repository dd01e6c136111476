"""What a run says of its spending: a live table on a terminal, a summary, and how to pay less."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
from collections import Counter, deque
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any, TextIO

import attrs

from kernel._doors import MADE_UP
from kernel._events import Instrument
from kernel._providers import Prices, charge_of, read_reply
from kernel._util import inert
from kernel.door import CallWork, Charge, Door, ModelWork, Question, Usage, subscribe
from kernel.errors import RunError

from .._compiler import all_graphs, ir
from .._runtime import RunSettings, open_cache
from .._tools.tables import dollars
from ._process import Stdout, say

_FRAME = 0.1  # seconds
_MANY = 10  # inputs
_FORMS = {"in": "{:,}".format, "out": "{:,}".format, "cost": dollars}
_STYLES = {"calling": "green", "using tools": "cyan", "asking": "yellow", "failed": "red"}


@attrs.define(eq=False, repr=False)
class _Row:
    """One row of the table: all the instances of one `let`."""

    busy: dict[str, str] = attrs.Factory(dict)  # by path, during its turn
    ended: str = "idle"  # how the last turn ended
    calls: int = 0
    known: dict[str, float] = attrs.Factory(lambda: dict.fromkeys(_FORMS, 0))
    unknown: set[str] = attrs.Factory(set)  # the sums that lack a term

    def add(self, what: str, amount: float | None) -> None:
        self.known[what] += amount or 0
        if amount is None:
            self.unknown.add(what)

    def state(self) -> tuple[str, str]:
        """The text of the state column, and its style."""
        counts = Counter(self.busy.copy().values()).most_common() or [(self.ended, 1)]
        words = ", ".join(state + f" ×{count}" * (count > 1) for state, count in counts)
        return words, _STYLES.get(counts[0][0], "dim")


def _figures(rows: list[_Row]) -> Iterator[str]:
    yield f"{sum(row.calls for row in rows):,}"
    is_calling = any("calling" in row.busy.copy().values() for row in rows)
    for what, form in _FORMS.items():
        known = sum(row.known[what] for row in rows)
        is_partial = is_calling or any(what in row.unknown for row in rows)
        yield "unknown" if is_partial and not known else form(known) + "+" * is_partial


class _Footer:
    """A terminal's stream, with rows below the cursor that make way for whatever is written.

    `rich.live` hides the cursor and erases upwards from it, which eats what others have written:
    an echo, a prompt, the next command in a pipeline. Here nothing before the cursor is touched,
    and no mode is set, so there is nothing to restore however the process ends.
    """

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._lock = threading.RLock()
        self._shown = False
        self._writers = 0
        self.was_hidden = False  # set at the end of each `aside` block

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        if not text:  # rich writes this after each capture
            return 0
        with self.aside():
            return self._stream.write(text)

    @contextmanager
    def aside(self) -> Iterator[None]:
        """Keep the rows off the screen during the block."""
        with self._lock:
            self.show([])
            self._writers += 1
        try:
            yield
        finally:
            with self._lock:
                self._writers -= 1
                self.was_hidden = True

    def show(self, rows: Sequence[str]) -> None:
        """Replace the rows, which must fit the screen with a line to spare."""
        with self._lock, suppress(OSError):
            if self._writers or not (rows or self._shown) or self._in_background():
                return
            self._shown, height = bool(rows), len(rows) or 1
            # Scroll first, or the saved position would be that of another line.
            room = "\x1b[K" + "\x1bD" * height + f"\x1b[{height}A"
            self._stream.write(room + "\x1b7\x1b[B\r\x1b[J" + "\r\n".join(rows) + "\x1b8")
            self._stream.flush()

    def _in_background(self) -> bool:
        try:
            return os.tcgetpgrp(self._stream.fileno()) != os.getpgrp()
        except OSError:  # not this process's controlling terminal
            return False


class View(Instrument):
    """The live table. The run only updates counters; another thread prices and draws them."""

    follows = ModelWork, CallWork

    def __init__(self, footer: _Footer | None, prices: Prices) -> None:
        self._footer = footer
        self._prices = prices
        self._rows: dict[str, _Row] = {}
        self._unpriced: deque[tuple[_Row, Charge]] = deque()
        self._made_up = False
        self._progress: tuple[int, int, int | None] | None = None

    def watch(self, door: Door) -> Door:
        """Count a door's calls. Any number of runs may share the view."""
        return door if self._footer is None else subscribe(self, door)

    def during(self, work: ModelWork | CallWork) -> AbstractContextManager[None]:
        if isinstance(work, ModelWork):
            return self._counting(work)
        return self._aside() if isinstance(work.request, Question) else nullcontext()

    @contextmanager
    def _counting(self, work: ModelWork) -> Iterator[None]:
        model, path = work.request.model, work.site.path
        self._made_up |= model.provider in MADE_UP
        row = self._rows.setdefault(work.site.name, _Row())
        row.calls += 1
        row.busy[path] = "calling"
        yield
        state, usage = _state_after(work), work.result.usage if work.result else Usage()
        if state in ("using tools", "asking"):
            row.busy[path] = state
        else:
            row.ended = state
            row.busy.pop(path, None)
        self._unpriced.append((row, charge_of(model, usage)))

    def progress(self, done: int, failed: int = 0, total: int | None = None) -> None:
        """Show a bar. `done` does not count the inputs that failed."""
        self._progress = done, failed, total

    def writer(self, stdout: Stdout) -> Callable[[bytes], Awaitable[None]]:
        """`stdout.write`, with the table hidden meanwhile, as a pipe may end at this terminal."""
        if self._footer is None or os.path.isfile(stdout.descriptor):
            return stdout.write

        async def write(lines: bytes) -> None:
            with self._aside():
                await stdout.write(lines)

        return write

    def _aside(self) -> AbstractContextManager[None]:
        return nullcontext() if self._footer is None else self._footer.aside()

    def _animate(self, footer: _Footer, ended: threading.Event, typed: bool) -> None:
        while not ended.wait(_FRAME):
            if footer.was_hidden:  # the reader of a pipe gets a frame's time to print
                footer.was_hidden = False
                ended.wait(_FRAME)
            users_turn = typed and not any(row.busy for row in self._rows.copy().values())
            footer.show([] if users_turn else self._draw(live=True))

    def _draw(self, *, live: bool) -> list[str]:
        rows = self._rows.copy()
        if not rows and self._progress is None:
            return []
        while self._unpriced:
            row, charge = self._unpriced.popleft()
            usage, is_known = charge.usage, charge.usage != Usage()
            row.add("in", usage.input_tokens if is_known else None)
            row.add("out", usage.output_tokens if is_known else None)
            row.add("cost", self._prices.cost(charge) if is_known else None)
        return self._render(rows, live)

    def _render(self, rows: dict[str, _Row], live: bool) -> list[str]:
        from rich.console import Console
        from rich.progress_bar import ProgressBar
        from rich.table import Table
        from rich.text import Text

        console = Console(stderr=True, markup=False, emoji=False, highlight=False)
        wide = console.width >= 72
        table = Table(box=None, padding=(0, 1 + wide, 0, 0), pad_edge=False, header_style="bold")
        table.add_column("agent", overflow="fold")
        table.add_column("state", min_width=14 if live and wide else None)
        for heading in "calls", "tokens " * wide + "in", "tokens " * wide + "out", "cost":
            table.add_column(heading, justify="right", no_wrap=True)
        shown, room = [*rows], max(console.height - 8, 1)
        if live and len(rows) > room:
            shown = sorted(rows, key=lambda name: not rows[name].busy)[:room]
        for name in shown:
            label, row = Text(inert(name), no_wrap=live), rows[name]
            table.add_row(label, Text(*row.state()), *_figures([row]))
        if len(rows) > 1:
            hidden = len(rows) - len(shown)
            table.add_row(
                "total", f"{hidden} not shown" * bool(hidden), *_figures([*rows.values()])
            )
        with console.capture() as capture:
            console.print()
            if rows:
                console.print(table)
            if self._made_up:
                console.print("No model was called: tokens and cost are estimates.", style="dim")
            if self._progress is not None:
                done, failed, total = self._progress
                count = f"{done:,} done" + f", {failed:,} failed" * bool(failed)
                bar = Table.grid(padding=(0, 1))
                bar.add_row(
                    *[ProgressBar(total, done + failed, width=30)] * live,
                    count if total is None else f"{count}, of {total:,}",
                )
                console.print(bar)
        return capture.get().splitlines()[: console.height - 1 if live else None]


def _state_after(work: ModelWork) -> str:
    if (reply := work.result) is None:
        return "failed" if isinstance(work.error, RunError) else "cancelled"
    if reply.stop in ("refused", "cut") or reply.fault:
        return "failed"
    if names := {call.name for call in reply.tool_calls}:
        return "asking" if "ask_operator" in names else "using tools"
    try:
        read_reply(reply, work.request.output)
    except ValueError:
        return "failed"
    return "idle"


@contextmanager
def open_view(settings: RunSettings, *, typed: bool = False) -> Iterator[View]:
    """Show the view. Enter this outside the event loop, as a simulation cannot start a thread.

    `typed` says that inputs are typed at the terminal, which is left alone while no agent works.
    """
    footer = _Footer(sys.stderr) if os.isatty(2) else None
    view = View(footer, Prices.load(settings.prices))
    if footer is None:
        yield view
        return
    ended = threading.Event()
    painter = threading.Thread(target=view._animate, args=(footer, ended, typed), daemon=True)
    if moves := os.environ.get("TERM", "dumb") != "dumb":
        painter.start()
    try:
        with contextlib.redirect_stderr(footer), contextlib.redirect_stdout(footer):
            yield view
    finally:
        ended.set()
        if moves:
            painter.join()
        footer.show([])
        if summary := view._draw(live=False):
            with suppress(OSError):
                print(*summary, sep="\n", file=footer, flush=True)


@contextmanager
def cache_with_summary(settings: RunSettings) -> Iterator[RunSettings]:
    """Open the cache, if there is one, and say at the end what it has saved."""
    with open_cache(settings) as settings:
        try:
            yield settings
        finally:
            if not isinstance(cache := settings.cache, str | os.PathLike | None):
                hits, prices = cache.hits.total(), Prices.load(settings.prices)
                saved = prices.total(cache.hits.elements())
                tokens = sum(
                    count * (hit.usage.input_tokens + hit.usage.output_tokens)
                    for hit, count in cache.hits.items()
                )
                money = "(the price is unknown)" if saved is None else f"and {dollars(saved)}"
                say(f"cache: {hits:,} hit{'s' * (hits != 1)}, saved {tokens:,} tokens {money}")


class LongMemory(Instrument):
    """Hints once at `--each`, when an agent is sent its answers to many other inputs."""

    follows = (ModelWork,)

    def __init__(self, graph: ir.Graph) -> None:
        self._forgetful = {
            node.name
            for each in all_graphs(graph)
            for node in each.nodes
            if isinstance(node.stage, ir.Agent) and "max_history" in node.stage.settings
        }
        self._admitted, self._has_spoken = 0, False

    def admitted(self, count: int) -> None:
        self._admitted += count

    @contextmanager
    def during(self, work: ModelWork) -> Iterator[None]:
        site, is_long = work.site, len(work.request.history) + 1 >= _MANY
        is_due = is_long and self._admitted >= _MANY and site.name not in self._forgetful
        if is_due and not self._has_spoken:
            self._has_spoken = True
            say(
                f"hint: {site.name} remembers every earlier input, and is paid to read them all "
                "again in each call. If the inputs are independent, add --each"
            )
        yield
