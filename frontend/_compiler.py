"""The phases that decide whether a program is sound. They import nothing that runs one."""

from __future__ import annotations

from ._analysis import analyse
from ._check import check
from ._collector import collector_paused
from ._diagnostics import Diagnostic
from ._files import Files
from ._ir import Graph
from ._modules import read_program


@collector_paused()
def compile_graph(files: Files, name: str) -> tuple[Graph, tuple[Diagnostic, ...]]:
    """The typed graph and its warnings. Raises `CompileError`."""
    graph = check(*read_program(files, name))
    return graph, analyse(graph)
