"""Reads the steps of a `protocol`, and gives each its port."""

from __future__ import annotations

from functools import partial
from typing import Any

import attrs

from kernel._steps import Recv, Send, Steps, automaton
from kernel._types import JSON, Type, accepts

from .. import ir as ir
from ..diagnostics import Span
from ..syntax import tree
from .report import Report
from .types import Namespace


@attrs.define(eq=False, repr=False)
class StepReader:
    scope: Namespace
    report: Report
    sends: dict[str, Type] = attrs.Factory(dict)
    recvs: dict[str, Type] = attrs.Factory(dict)
    labels: dict[str, Type] = attrs.Factory(dict)  # of the branches that a value chooses
    _spans: dict[str, Span] = attrs.Factory(dict)
    _outline: list[str] = attrs.Factory(list)

    def read(self, syntax: tree.Protocol) -> ir.Protocol | None:
        """None once the reason is in the report."""
        before = len(self.report.diagnostics)
        if not syntax.session.steps and isinstance(syntax.session.ending, tree.Name):
            self.report.error("protocol", "a protocol needs a step", syntax.session.span)
        steps = self._session(syntax.session, "")
        # A step whose type had an error elsewhere has a port, but no type.
        is_typed = len(self._spans) == len(self.sends) + len(self.recvs) + len(self.labels)
        if len(self.report.diagnostics) > before or not is_typed:
            return None
        return ir.Protocol(steps, automaton(steps), self._spans, tuple(self._outline))

    def _session(self, syntax: tree.Session, indent: str) -> Steps:
        steps: list[Any] = [self._step(step, indent) for step in syntax.steps]
        if isinstance(ending := syntax.ending, tree.Name):
            self._outline.append(indent + ending.text)
            return [*steps, "loop" if ending.text == "loop" else "end"]
        words = {branch.session.steps[0].word for branch in ending.branches if branch.session.steps}
        if len(words) > 1:
            message = "the branches of a choice must all start with `send`, or all with `recv`"
            self.report.error("protocol", message, ending.span, "only one side can choose")
        branches = {}
        for branch in ending.branches:
            label, session = branch.label, branch.session
            if label.text in branches:
                self.report.error("duplicate", f"there are two branches `{label.text}`", label.span)
            elif not session.steps and isinstance(session.ending, tree.Choice):
                message = "a branch cannot start with another choice"
                self.report.error("protocol", message, session.span, "list all in one choice")
            elif not session.steps:
                self._add_port(label, branch.span, "give this branch another label")
                self.labels[label.text] = JSON
            self._outline.append(f"{indent}{label.text}:")
            branches[label.text] = self._session(session, f"{indent}· ")
        return [*steps, branches]

    def _step(self, syntax: tree.Step, indent: str) -> Send | Recv | None:
        name, type = syntax.alias, self.scope.attempt(syntax.type)
        if name is None and isinstance(syntax.type, tree.NamedType):
            name = syntax.type.parts[-1]
        if name is None:
            hint = f"its port needs one: `{syntax.word} ... as name`"
            self.report.error("protocol", "this step's type has no name", syntax.span, hint)
            return None
        self._add_port(name, syntax.span, f"name this one: `{syntax.word} ... as name`")
        self._outline.append(f"{indent}{syntax.word} {name.text}")
        if type is None:
            return None
        (self.sends if syntax.word == "send" else self.recvs)[name.text] = type
        if syntax.word == "send":
            return Send(name.text)
        return Recv(name.text) if type is JSON else Recv(name.text, partial(accepts, type))

    def _add_port(self, name: tree.Name, span: Span, hint: str) -> None:
        if name.text in self._spans or name.text in ("in", "out"):
            message = f"this protocol already has a port `{name.text}`"
            self.report.error("duplicate", message, name.span, hint)
        self._spans.setdefault(name.text, span)
