"""The two ends of a wire: which streams meet which inputs across a `;`, and what must hold."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

import attrs

from kernel._types import NEVER, Record, Type, fits, holds_files, projection, shapes, show

from ..diagnostics import Span
from ..expressions.operations import to_json
from ..ports import CONTROL, CONTROL_IN
from .report import Report, listing
from .scope import misplaced_latest
from .template import End, Instance, Template


@attrs.frozen
class Stream:
    end: End | None  # None after an error: neither its type nor its width is reported again
    type: Type = NEVER
    copy: bool = False  # leaves a `copy` in place
    written_out: bool = False  # leaves a `map({...})` in place
    latest: Span | None = None  # the `buffer(latest: ...)` that it leaves


UNKNOWN = Stream(None)


@attrs.frozen(eq=False, repr=False)
class Inlet:
    end: End
    type: Type | None
    label: str
    reads_text: bool = False  # the main input of a `!string` agent
    sides: int = 0  # of the barrier that it belongs to

    @property
    def takes_control(self) -> bool:
        return self.type is CONTROL and self.end.port == CONTROL_IN


@attrs.frozen(eq=False, repr=False)
class Wires:
    template: Template
    report: Report
    _sampled: dict[object, set[str]] = attrs.Factory(dict)

    def connect(self, stream: Stream, inlet: Inlet, span: Span) -> None:
        if stream.end is None or inlet.type is None:
            return
        if stream.latest:
            self._sample(stream.latest, inlet, span)
        if self._refuses_a_step(stream.end, inlet, span):
            return
        if inlet.takes_control:
            refuse_unknown_controls(stream.type, span, self.report)
        remedy = "to send a record as text, write it out just before: `map({a, b})`"
        if has_files := holds_files(stream.type):
            remedy = "text cannot carry a file: give the agent this type as its input"
        if stream.written_out and inlet.reads_text and not has_files:
            self.template.link(stream.end, inlet.end, stream.type, span, to_json)
        elif self.report.expect(
            stream.type, inlet.type, inlet.label, span, remedy if inlet.reads_text else ""
        ):
            via = projection(stream.type, inlet.type)
            self.template.link(stream.end, inlet.end, stream.type, span, via)

    def _refuses_a_step(self, source: End, inlet: Inlet, span: Span) -> bool:
        """Report each `send` of a protocol that its peer cannot take."""
        if not isinstance(source.part, Instance) or source.port != "out" or not inlet.type:
            return False
        definition, before = source.part.definition, len(self.report.diagnostics)
        for move in definition.protocol.moves if definition.protocol else ():
            sent = definition.side_inputs.get(move.port) if move.word == "send" else None
            message = f"the peer of `{definition.name}` cannot take `send {move.port}`"
            if sent and not fits(sent, inlet.type):
                hint = f"{inlet.label} must be {show(inlet.type)}, but is {show(sent)}"
                self.report.error("protocol", message, span, hint)
            elif sent and inlet.takes_control:
                refuse_unknown_controls(sent, span, self.report, "protocol", f"{message}: ")
        return len(self.report.diagnostics) > before

    def _sample(self, buffer: Span, inlet: Inlet, span: Span) -> None:
        sampled = self._sampled.setdefault(inlet.end.part, set())
        sampled.add(inlet.end.port)
        if not inlet.sides:
            self.report.diagnostics += misplaced_latest(buffer).diagnostics
        elif len(sampled) == inlet.sides:
            message = "every side of this barrier is `latest`, so it would never stop"
            self.report.error("config", message, span, "take `buffer(latest: ...)` off one side")


def refuse_unknown_controls(
    type: Type, span: Span, report: Report, code: str = "type-mismatch", opening: str = ""
) -> None:
    """Refuse a misspelt control. All are optional, so it would fit and be dropped in silence."""
    known = CONTROL.by_name()
    for option in shapes(type):
        for field in option.fields if isinstance(option, Record) else ():
            if field.name not in known:
                hint = report.suggest(field.name, known) or f"its fields are {listing(known)}"
                report.error(code, f"{opening}`ctrl_in` has no field `{field.name}`", span, hint)


class Slot(NamedTuple):
    """The inputs of one element on the right of a `;`."""

    least: int
    stretches: bool = False  # takes as many more as there are
    accepts_one: bool = True  # one stream may serve it alone


def share_out(copies: Sequence[bool], slots: Sequence[Slot]) -> list[list[int]] | None:
    """For each slot, the places of its streams; None if there is no way, or more than one.

    `copies` says of each stream whether it leaves a `copy`, which repeats it as needed.
    """
    needed = sum(slot.least for slot in slots)
    stretching = sum(slot.stretches for slot in slots)
    elastic = sum(copies)
    fixed = len(copies) - elastic
    if not needed:
        return None
    if (fixed, elastic) == (1, 0):
        if not all(slot.accepts_one for slot in slots):
            return None
        return [[0] * (1 if slot.stretches else slot.least) for slot in slots]
    repeats = 1
    if elastic:
        total = max(needed, fixed + 2 * elastic) if stretching else needed
        repeats = (total - fixed) // elastic
        if repeats < 1 or (elastic > 1 and repeats > 2):
            return None
    places = [place for place, copy in enumerate(copies) for _ in range(repeats if copy else 1)]
    spare = len(places) - needed
    if spare < 0 or (spare and stretching != 1):
        return None
    rest = iter(places)
    return [list(islice(rest, slot.least + spare * slot.stretches)) for slot in slots]
