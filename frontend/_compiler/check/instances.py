"""What a process must be like, to have an instance that no chain can name."""

from __future__ import annotations

from kernel._types import Type

from ..diagnostics import CompileError, Span, error
from ..syntax import tree
from .scope import Definition, describe_shape


def is_latest(body: tree.Syntax) -> bool:
    return isinstance(body, tree.Stage) and body.word == "buffer" and labels_of(body) == ["latest"]


def misplaced_latest(span: Span) -> CompileError:
    hint = "a barrier samples it each time that its other sides have a value"
    return error("config", "`buffer(latest: ...)` must stand right before a barrier", span, hint)


def standalone(process: Definition, span: Span) -> tuple[Type | None, Type | None]:
    """The input and output of a process that runs by itself: `main`, or a private instance."""
    if process.misshapen:
        return None, None
    name, shape = process.name, (len(process.inputs), len(process.outputs))
    if shape != (1, 1):
        message = f"`{name}` must have one input and one output, but has {describe_shape(*shape)}"
        raise error("width", message, span, "wire it inside a `plumb(input, output)`")
    refuse_unless_closed(process, span)
    (takes,), (gives,) = process.inputs.values(), process.outputs.values()
    return takes, gives


def refuse_unless_closed(process: Definition, span: Span) -> None:
    """Refuse one that needs more around it than the wires of its signature."""
    if process.word == "tool":
        raise not_a_process(process.name, span)
    refuse_side_ports(process, span)
    if is_latest(process.let.body):
        raise misplaced_latest(span)


def refuse_side_ports(process: Definition, span: Span) -> None:
    """For an instance that has no name in a chain, so that no wire can reach its other ports."""
    if process.protocol:
        message = f"`{process.name}` is a protocol, whose steps need wires of their own"
        raise error("protocol", message, span, "wire it inside a `plumb`, and name that here")
    if tool := process.wired_tool:
        name = process.name
        message = f"nothing can answer the calls of `{name}` to the tool `{tool}`"
        hint = f"give the tool a `process`, or wire `{name}@tool_in` inside a `plumb`"
        raise error("unconnected", message, span, hint)


def not_a_process(name: str, span: Span) -> CompileError:
    hint = f"give it to an agent: `tools: [{name}]`"
    return error("type-mismatch", f"`{name}` is a tool, and not a process", span, hint)


def labels_of(syntax: tree.Stage) -> list[str | None]:
    return [argument.label.text if argument.label else None for argument in syntax.arguments]
