"""Types and expressions from their source text, without the rest of the compiler."""

from frontend._compiler.modules import parse
from frontend._compiler.syntax import tree
from kernel._types.model import Atom, Field, List, Record, Text, Tuple, union


def resolve(syntax):
    match syntax:
        case tree.NamedType(parts=[name]):
            return Atom(name.text)
        case tree.TextType(value=value):
            return Text(value)
        case tree.ListType(item=item):
            return List(resolve(item))
        case tree.TupleType(items=items):
            return Tuple(tuple(map(resolve, items)))
        case tree.RecordType(fields=fields):
            return Record(tuple(Field(f.name.text, resolve(f.type), f.optional) for f in fields))
    return union(map(resolve, syntax.options))


def T(text):
    return resolve(parse(f"type T = {text}", "t.plumb").declarations[0].type)


def E(text):
    module = parse(f"let f : !json -> !json = map({text})", "t.plumb")
    return module.declarations[0].body.arguments[0].value
