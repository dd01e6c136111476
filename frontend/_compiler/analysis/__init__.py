"""Faults of a well-typed graph: wiring that hangs, drops a value, or never stops."""

from __future__ import annotations

from collections.abc import Iterator

from .. import ir as ir
from ..diagnostics import CompileError, Diagnostic, Span
from ..values.search import Search
from .deadlock import deadlocks
from .filters import gaps, unpaired_barriers
from .flow import Flow, inner_graphs
from .loops import endless_loops, queue_faults
from .protocols import protocol_faults
from .unused import futile_tests, unread_fields, unused_agents
from .walks import components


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
    # Each private graph comes before any graph that runs it.
    flows = {graph: Flow(graph) for (graph,) in components([main], inner_graphs)}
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
