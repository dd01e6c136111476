"""A Griffe extension that gives the API reference the signatures that a user can call.

It writes out the constructors that attrs generates, and leaves private arguments out.
"""

import ast
from collections.abc import Iterator
from typing import Any

import griffe
from griffe import Parameter, ParameterKind

# Users are given these, and never call their constructors.
_GIVEN = {"Broadcast", "Chat", "Handle", "Program", "Run", "Seat", "SyncChat", "Tx"}


class PublicSignatures(griffe.Extension):
    def on_function_instance(self, *, func: griffe.Function, **_: Any) -> None:
        func.parameters = griffe.Parameters(*(p for p in func.parameters if p.name[0] != "_"))

    def on_class_members(self, *, node: ast.ClassDef, cls: griffe.Class, **_: Any) -> None:
        if cls.name in _GIVEN:
            parameters = [Parameter("...", kind=ParameterKind.positional_or_keyword)]
        elif any(each.callable_path.startswith("attrs.") for each in cls.decorators):
            parameters = [*_fields(node, cls)]
        else:
            return
        this = Parameter("self", kind=ParameterKind.positional_or_keyword)
        init = griffe.Function("__init__", parameters=griffe.Parameters(this, *parameters))
        cls.set_member("__init__", init)


def _fields(node: ast.ClassDef, cls: griffe.Class) -> Iterator[Parameter]:
    for line in node.body:
        if not isinstance(line, ast.AnnAssign) or (name := ast.unparse(line.target))[0] == "_":
            continue
        default, kind = line.value and ast.unparse(line.value), ParameterKind.positional_or_keyword
        if isinstance(line.value, ast.Call) and ast.unparse(line.value.func) == "attrs.field":
            given = {each.arg: ast.unparse(each.value) for each in line.value.keywords}
            default = f"{given['factory']}()" if "factory" in given else given.get("default")
            if given.get("kw_only") == "True":
                kind = ParameterKind.keyword_only
        yield Parameter(name, annotation=cls[name].annotation, default=default, kind=kind)
