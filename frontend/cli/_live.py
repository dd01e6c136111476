"""On a terminal: what each agent is doing and has spent, and a summary at the end."""

from __future__ import annotations

import os
import sys
import threading
from collections import Counter, deque
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import (
    AbstractContextManager,
    contextmanager,
    nullcontext,
    redirect_stderr,
    redirect_stdout,
    suppress,
)
from typing import Any, TextIO

import attrs

from kernel._doors import MADE_UP
from kernel._events import Instrument
from kernel._providers import Prices, charge_of, read_reply
from kernel._util import inert
from kernel.door import (
    CallWork,
    Charge,
    Door,
    ModelCall,
    ModelWork,
    Question,
    Reply,
    Usage,
    subscribe,
)
from kernel.errors import RunError

from .._runtime import RunSettings
from .._tools.tables import dollars
from ._stdio import Stdout

_FRAME = 0.1  # seconds
_STYLES = {"calling": "green", "using tools": "cyan", "asking": "yellow", "failed": "red"}


@attrs.frozen(eq=False, repr=False)
class _Sum:
    """A total, which is `partial` if some of its terms are unknown."""

    known: float = 0
    partial: bool = False

    def __add__(self, other: _Sum) -> _Sum:
        return _Sum(self.known + other.known, self.partial or other.partial)

    def show(self, form: str) -> str:
        if self.partial and not self.known:
            return "unknown"
        return form.format(self.known) + "+" * self.partial


_UNKNOWN = _Sum(partial=True)


@attrs.define(eq=False, repr=False)
class _Row:
    """One row of the table: all the instances of one `let`."""

    busy: dict[str, str] = attrs.Factory(dict)  # by path, during its turn
    ended: str = "idle"  # how the last turn ended
    calls: int = 0
    tokens_in: _Sum = _Sum()
    tokens_out: _Sum = _Sum()
    cost: _Sum = _Sum()

    def state(self) -> tuple[str, str]:
        """The text of the state column, and its style."""
        counts = Counter(self.busy.copy().values()).most_common() or [(self.ended, 1)]
        words = ", ".join(state + f" ×{count}" * (count > 1) for state, count in counts)
        return words, _STYLES.get(counts[0][0], "dim")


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
        state, usage = "failed" if isinstance(work.error, RunError) else "cancelled", Usage()
        if work.result is not None:
            state, usage = _state_after(work.request, work.result), work.result.usage
        if state in ("using tools", "asking"):
            row.busy[path] = state
        else:
            row.ended = state
            row.busy.pop(path, None)
        row.tokens_in += _UNKNOWN if usage == Usage() else _Sum(usage.input_tokens)
        row.tokens_out += _UNKNOWN if usage == Usage() else _Sum(usage.output_tokens)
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
        rows = [*self._rows.copy().items()]
        if not rows and self._progress is None:
            return []
        while self._unpriced:
            row, charge = self._unpriced.popleft()
            cost = None if charge.usage == Usage() else self._prices.cost(charge)
            row.cost += _UNKNOWN if cost is None else _Sum(cost)
        return _render(rows, self._progress, made_up=self._made_up, live=live)


def _state_after(request: ModelCall, reply: Reply) -> str:
    if reply.stop in ("refused", "cut") or reply.fault:
        return "failed"
    if names := {call.name for call in reply.tool_calls}:
        return "asking" if "ask_operator" in names else "using tools"
    try:
        read_reply(reply, request.output)
    except ValueError:
        return "failed"
    return "idle"


def _render(
    rows: list[tuple[str, _Row]],
    progress: tuple[int, int, int | None] | None,
    *,
    made_up: bool,
    live: bool,
) -> list[str]:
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

    def add(name: str, state: Text, parts: list[_Row]) -> None:
        to_come = _Sum(partial=any("calling" in row.busy.copy().values() for row in parts))
        table.add_row(
            Text(inert(name), no_wrap=live),
            state,
            f"{sum(row.calls for row in parts):,}",
            sum((row.tokens_in for row in parts), to_come).show("{:,}"),
            sum((row.tokens_out for row in parts), to_come).show("{:,}"),
            _dollars(sum((row.cost for row in parts), to_come)),
        )

    shown, room = rows, max(console.height - 8, 1)
    if live and len(rows) > room:
        shown = sorted(rows, key=lambda item: not item[1].busy)[:room]
    for name, row in shown:
        add(name, Text(*row.state()), [row])
    if len(rows) > 1:
        hidden = len(rows) - len(shown)
        add("total", Text(f"{hidden} not shown" if hidden else ""), [row for _, row in rows])
    with console.capture() as capture:
        console.print()
        if rows:
            console.print(table)
        if made_up:
            console.print("No model was called: tokens and cost are estimates.", style="dim")
        if progress is not None:
            done, failed, total = progress
            count = f"{done:,} done" + f", {failed:,} failed" * bool(failed)
            bar = Table.grid(padding=(0, 1))
            bar.add_row(
                *[ProgressBar(total, done + failed, width=30)] * live,
                count if total is None else f"{count}, of {total:,}",
            )
            console.print(bar)
    return capture.get().splitlines()[: console.height - 1 if live else None]


def _dollars(cost: _Sum) -> str:
    return cost.show(dollars(cost.known))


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
        with redirect_stderr(footer), redirect_stdout(footer):
            yield view
    finally:
        ended.set()
        if moves:
            painter.join()
        footer.show([])
        if summary := view._draw(live=False):
            with suppress(OSError):
                print(*summary, sep="\n", file=footer, flush=True)
