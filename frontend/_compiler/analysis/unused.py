"""`warning[unused]`: an agent that is paid for and never heard."""

from __future__ import annotations

from collections.abc import Iterator

from .. import ir as ir
from ..diagnostics import Diagnostic
from .flow import Flow


def unused_agents(flow: Flow) -> Iterator[Diagnostic]:
    for agent in flow.nodes(ir.Agent):
        readers = (wire.target.node for wire in flow.leaving[agent])
        if all(flow.is_own_port(node) and not flow.leaving[node] for node in readers):
            yield Diagnostic(
                "unused",
                f"nothing reads the answers of `{agent.name}`",
                flow.entering[agent][0].span,
                f"wire them on: `{agent.name} ; ...`\n"
                f"if it is there only to call tools, say so: `{agent.name} ; discard`",
                "warning",
            )
