"""The phases that decide whether a program is sound. They import nothing that runs one."""

from __future__ import annotations

from collections.abc import Callable

from .analysis import analyse
from .check import check
from .check.report import Report
from .collector import collector_paused
from .diagnostics import CompileError, Diagnostic
from .files import Files
from .ir import Graph
from .modules import read_program
from .syntax import tree


@collector_paused()
def compile_graph(files: Files, name: str) -> tuple[Graph, tuple[Diagnostic, ...]]:
    """The typed graph and its warnings. Raises `CompileError`."""
    graph = check(*read_program(files, name), files.choices)
    return graph, analyse(graph)


def examine(
    module: tree.Module, used: tree.Used
) -> tuple[Callable[[], tuple[Diagnostic, ...]], list[tuple[object, ...]]]:
    """For an editor: a function that gives the errors and warnings, and the checker's notes.

    The notes need no analysis, so that waits for the call.
    """
    notes: list[tuple[object, ...]] = []
    try:
        graph = check(module, used, report=Report(index=notes))
    except CompileError as failure:
        errors = failure.diagnostics
        return lambda: errors, notes

    def diagnose() -> tuple[Diagnostic, ...]:
        try:
            return analyse(graph)
        except CompileError as failure:
            return failure.diagnostics

    return diagnose, notes
