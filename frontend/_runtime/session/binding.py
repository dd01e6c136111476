"""A hash of all that a model's thinking is signed with, besides the messages before it."""

from __future__ import annotations

import hashlib

from kernel._types import Atom, Field, List, Map, Record, Text, Tuple, Union, Where
from kernel.agents.llm import ModelNode
from kernel.door import Server, Tool


def binding(stage: ModelNode) -> str:
    model, tools = stage.settings.model, [tool.spec for tool in stage.tools]
    parts = model.provider, model.model, model.prompt, stage.settings.output
    return hashlib.sha256(_spelt((parts, (tools, stage.servers))).encode()).hexdigest()[:16]


def _spelt(part: object) -> str:
    """Sessions store the hash of this text, so its words stay, whatever the classes are called."""
    match part:
        case tuple():
            return f"({', '.join(map(_spelt, part))}{',' * (len(part) == 1)})"
        case list():
            return f"[{', '.join(map(_spelt, part))}]"
        case Tool():
            return _named("Tool", name=part.name, description=part.description, input=part.input)
        case Server():
            start = {"command": part.command, "args": part.args, "folder": part.folder}
            return _named(
                "Server", url=part.url, **start, env=part.env, api_key_env=part.api_key_env
            )
        case Atom():
            return _named("Atom", name=part.name)
        case Text():
            return _named("Text", value=part.value)
        case List():
            return _named("List", item=part.item)
        case Tuple():
            return _named("Tuple", items=part.items)
        case Field():
            rest = {"optional": part.optional, "description": part.description}
            return _named("Field", name=part.name, type=part.type, **rest)
        case Record():
            return _named("Record", fields=part.fields, open=part.open)
        case Map():
            return _named("Map", value=part.value)
        case Union():
            return _named("Union", options=part.options)
        case Where():
            return _named("Where", base=part.base, condition=part.condition.explained)
    return repr(part)  # plain JSON


def _named(word: str, /, **fields: object) -> str:
    return f"{word}({', '.join(f'{name}={_spelt(value)}' for name, value in fields.items())})"
