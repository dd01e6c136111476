import pytest

from frontend._compiler.check import check_program
from frontend._compiler.diagnostics import CompileError
from frontend._compiler.files import Files
from frontend._compiler.modules import read_program


def graph(source):
    return check_program(*read_program(Files.sealed({"p.plumb": source}), "p.plumb"))


def failure(source):
    with pytest.raises(CompileError) as caught:
        graph(source)
    return caught.value


def codes(source):
    return [diagnostic.code for diagnostic in failure(source).diagnostics]


def main(chains, signature="!int -> !int", lets=""):
    return f"{lets}\nlet main : {signature} = plumb(input, output) {{ {chains} }}"


def nodes(source):
    return {node.path: node for node in graph(source).nodes}


def wires(source):
    """Each wire by its ends, without the two that lead into and out of the graph."""
    return {
        f"{_end(wire.source)} > {_end(wire.target)}": wire for wire in graph(source).wires[1:-1]
    }


def _end(port):
    return port.node.path if port.name in ("in", "out") else f"{port.node.path}@{port.name}"
