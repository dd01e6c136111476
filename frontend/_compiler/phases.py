"""The phases that decide whether a program is sound. They import nothing that runs one."""

from __future__ import annotations

from .analysis import analyse
from .check import check_program
from .collector import collector_paused
from .diagnostics import Diagnostic
from .files import Files
from .ir import Graph
from .modules import read_program


@collector_paused()
def compile_graph(files: Files, name: str) -> tuple[Graph, tuple[Diagnostic, ...]]:
    """The typed graph and its warnings. Raises `CompileError`."""
    graph = check_program(*read_program(files, name), files.choices)
    return graph, analyse(graph)
