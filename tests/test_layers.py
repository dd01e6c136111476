"""Rules for imports that import-linter cannot state briefly. Its own are in pyproject.toml.

Imports inside functions and under `TYPE_CHECKING` count like any other.
"""

import ast
import re
from functools import cache
from graphlib import CycleError, TopologicalSorter
from importlib import import_module
from importlib.util import resolve_name
from pathlib import Path

import pytest

from frontend._compiler.ports import AGENT_INPUTS, AGENT_OUTPUTS
from kernel.agents.llm import ModelNode

ROOT = Path(__file__).parent.parent

CHECKED = ["frontend", "kernel"]  # the packages whose imports are held to these rules
WITH_A_FACADE = [
    "frontend._api",
    "frontend._compiler",
    "frontend._runtime",
    "frontend._runtime.inputs",
    "frontend._servers.lsp",
    "frontend._servers.mcp",
    "frontend._servers.temporal",
    "frontend._tools.evaluate",
    "frontend._tools.explore",
    "frontend._tools.format",
    "frontend._tools.picture",
    "frontend._tools.report",
    "kernel._doors",
    "kernel._providers",
    "kernel._types",
]


@cache
def imports(root=ROOT):
    """For each module, a `(module, name)` for each `from module import name` or `import module`."""
    found = {}
    for path in [*root.glob("kernel/**/*.py"), *root.glob("frontend/**/*.py")]:
        parts = path.relative_to(root).with_suffix("").parts
        pairs = found[".".join(parts).removesuffix(".__init__")] = set()
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.ImportFrom):
                base = resolve_name("." * node.level + (node.module or ""), ".".join(parts[:-1]))
                pairs |= {(base, alias.name) for alias in node.names}
            elif isinstance(node, ast.Import):
                pairs |= {(alias.name, "") for alias in node.names}
    return found


def within(module, package):
    return f"{module}.".startswith(f"{package}.")


def circle(package, root=ROOT):
    modules = imports(root)
    graph = {
        module: {f"{base}.{name}" if f"{base}.{name}" in modules else base for base, name in pairs}
        for module, pairs in modules.items()
        if within(module, package)
    }
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        return error.args[1][::-1]
    return []


@pytest.mark.parametrize("package", CHECKED)
def test_no_modules_import_each_other_in_a_circle(package):
    assert circle(package) == []


def test_a_circle_is_found_through_a_function_and_type_checking(tmp_path):
    (folder := tmp_path / "frontend").mkdir()
    (folder / "a.py").write_text("def f():\n    from . import b")
    (folder / "b.py").write_text("if TYPE_CHECKING:\n    from .c import C")
    (folder / "c.py").write_text("import frontend.a")
    assert set(circle("frontend", tmp_path)) == {"frontend.a", "frontend.b", "frontend.c"}


@pytest.mark.parametrize("importer", CHECKED)
@pytest.mark.parametrize("package", WITH_A_FACADE)
def test_other_packages_import_only_what_a_facade_lists(package, importer):
    facade = import_module(package)
    imported = {name for base, name in imports()[package] if within(base, package)}
    names = getattr(facade, "__all__", imported)
    allowed = {(package, name) for name in names}
    strays = {
        (module, *pair)
        for module, pairs in imports().items()
        for pair in pairs - allowed
        if within(pair[0], package) and within(module, importer) and not within(module, package)
    }
    assert strays == set()
    exec(f"from {package} import {', '.join(names)}", {})  # each lazy name resolves


def test_the_engine_names_no_model_tool_or_file():
    names = {name for m, pairs in imports().items() if within(m, "kernel.net") for _, name in pairs}
    assert "Door" in names
    assert not [name for name in names if re.search("Model|Reply|Tool|Server|Voice|File", name)]


def test_the_compiler_and_the_kernel_give_an_agent_the_same_ports():
    stage = ModelNode(None)
    assert {*stage.inputs} == {"in", *AGENT_INPUTS}
    assert {*stage.outputs} == {"out", *AGENT_OUTPUTS}
