"""Each public name is documented, and is in the API reference. `make docs` builds that."""

import ast
import inspect
import re
from importlib import import_module
from itertools import pairwise

import pytest

from tests.test_public_names import MEMBERS, MODULES, ROOT

each_module = pytest.mark.parametrize("module", MODULES)


def exports(module):
    return {name: getattr(import_module(module), name) for name in MODULES[module].split()}


def is_defined_here(thing):
    is_code = inspect.isclass(thing) or inspect.isfunction(thing)
    return is_code and thing.__module__.startswith(("kernel.", "frontend."))


def names_with_a_string_below(source):
    return {
        ast.unparse(above.targets[0] if isinstance(above, ast.Assign) else above.target)
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.Module | ast.ClassDef)
        for above, below in pairwise(node.body)
        if isinstance(above, ast.Assign | ast.AnnAssign)
        and isinstance(below, ast.Expr)
        and isinstance(below.value, ast.Constant)
    }


def has_docstring(cls, name):
    member = inspect.getattr_static(cls, name)
    if isinstance(member, property | staticmethod) or inspect.isfunction(member):
        return bool(member.__doc__)
    if name in names_with_a_string_below(inspect.getsource(cls)):
        return True
    return any(re.search(rf"`(await )?{name}\b", base.__doc__ or "") for base in cls.__mro__)


@each_module
def test_each_public_name_has_a_docstring(module):
    files = [ROOT / "kernel" / name for name in ("door.py", "errors.py", "_ends.py")]
    aliases = {name for file in files for name in names_with_a_string_below(file.read_bytes())}
    assert import_module(module).__doc__
    assert [
        name
        for name, thing in exports(module).items()
        if not (thing.__doc__ if is_defined_here(thing) else name in aliases)
    ] == []


@each_module
def test_each_method_has_a_docstring_and_each_field_is_named_in_that_of_its_class(module):
    missing = []
    for name, cls in exports(module).items():
        if inspect.isclass(cls) and is_defined_here(cls):
            members = MEMBERS.get(f"{module}.{name}", MEMBERS.get(name, "")).split()
            if name == "Log":
                members.remove("count")  # it is `Sequence`'s
            missing += [f"{name}.{each}" for each in members if not has_docstring(cls, each)]
    assert missing == []


@each_module
def test_each_public_name_is_in_the_reference(module):
    pages = [page.read_text("utf-8") for page in ROOT.glob("docs/api/*.md")]
    shown = [found for page in pages for found in re.findall(r"^::: (\S+)$", page, re.MULTILINE)]
    documented = [pair for each in shown for pair in exports(each).items()]
    assert [pair[0] for pair in exports(module).items() if pair not in documented] == []
