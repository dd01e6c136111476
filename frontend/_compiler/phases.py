"""The phases that decide whether a program is sound. They import nothing that runs one."""

from __future__ import annotations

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
) -> tuple[tuple[Diagnostic, ...], list[tuple[object, ...]]]:
    """For an editor: the errors and warnings, and what the checker noted on its way."""
    notes: list[tuple[object, ...]] = []
    try:
        return analyse(check(module, used, report=Report(index=notes))), notes
    except CompileError as failure:
        return failure.diagnostics, notes
