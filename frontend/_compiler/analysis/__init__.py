"""Faults of a well-typed graph: wiring that hangs, drops a value, or never stops."""

from __future__ import annotations

from collections.abc import Iterator

from .. import ir as ir
from ..diagnostics import CompileError, Diagnostic, Span
from .deadlock import deadlocks
from .fields import unread_fields
from .flow import Flow, private_graphs
from .futile import futile_tests
from .gap import gaps
from .loops import endless_loops
from .protocols import protocol_faults
from .queues import queue_faults
from .search import Search
from .unpaired import unpaired_barriers
from .unused import unused_agents


def analyse(main: ir.Graph) -> tuple[Diagnostic, ...]:
    """The warnings, in source order. If there is an error, raises `CompileError` with them all."""
    # Instances of one `let` share their spans, so each fault is kept once.
    found: dict[tuple[str, Span], Diagnostic] = {}
    for diagnostic in _diagnose(main):
        found.setdefault((diagnostic.code, diagnostic.span), diagnostic)
    report = CompileError(found.values())
    if any(diagnostic.severity == "error" for diagnostic in report.diagnostics):
        raise report
    return report.diagnostics


def _diagnose(main: ir.Graph) -> Iterator[Diagnostic]:
    yield from main.warnings
    flows: dict[ir.Graph, Flow] = {}
    _gather(main, flows)
    search = Search()
    for flow in flows.values():
        yield from (faults := list(protocol_faults(flow)))
        if all(fault.severity == "warning" for fault in faults):  # or these would only repeat them
            yield from deadlocks(flow)
        if flow.nodes(ir.Buffer):
            yield from queue_faults(flow)
        yield from gaps(flow, search)
        yield from unused_agents(flow)
        yield from futile_tests(flow)
        yield from unpaired_barriers(flow, search)
    yield from unread_fields(main, flows)
    yield from endless_loops(flows.values())


def _gather(graph: ir.Graph, flows: dict[ir.Graph, Flow]) -> None:
    """Add each private graph before any graph that runs it."""
    if graph not in flows:
        for node in graph.nodes:
            for private in private_graphs(node.stage):
                _gather(private, flows)
        flows[graph] = Flow(graph)
