"""An interpreter that walks the syntax tree and knows nothing of static types."""

import json
import math
import operator
import re
from fractions import Fraction

from frontend._compiler.syntax import tree
from tests.kernel.types.notation import resolve
from tests.kernel.types.samples import accepts, text


class Failure(Exception):
    """What the language allows to go wrong at run time. Any other exception is a type error."""


def number(value):
    assert type(value) in (int, float)
    return int(value) if value == int(value) else value


def truth(value):
    assert type(value) is bool
    return value


def arithmetic(function):
    def apply(a, b):
        try:
            return number(function(number(a), number(b)))
        except ZeroDivisionError:
            raise Failure from None

    return apply


def contains(whole, part):
    return part in whole if isinstance(whole, str) else text(part) in map(text, whole)


def fail(*_):
    raise Failure


def rank(value):
    if isinstance(value, list):
        return [2, [rank(part) for part in value]]
    return [{bool: 0, int: 0, float: 0, str: 1}[type(value)], value] if is_plain(value) else [3]


def is_plain(value):
    return type(value) in (bool, int, float, str)


def extreme(pick):
    return lambda a, *b: pick(a, *b, key=rank) if b or a else fail()


def unique(items):
    return [item for n, item in enumerate(items) if not contains(items[:n], item)]


OPERATIONS = {
    "in": lambda part, whole: contains(whole, part),
    "not in": lambda part, whole: not contains(whole, part),
    "abs": lambda x: abs(number(x)),
    "sort": lambda items: sorted(items, key=rank),
    "reverse": lambda whole: whole[::-1],
    "unique": unique,
    "flatten": lambda lists: [item for items in lists for item in items],
    "any": lambda items: any(map(truth, items)),
    "all": lambda items: all(map(truth, items)),
    "zip": lambda a, b: [[x, y] for x, y in zip(a, b, strict=False)],
    "enumerate": lambda items: [[n, item] for n, item in enumerate(items)],
    "range": lambda start, stop, step: list(range(start, stop, step or fail())),
    "replace": str.replace,
    "starts_with": str.startswith,
    "ends_with": str.endswith,
    "fail": fail,
    "+": lambda a, b: a + b if isinstance(a, (str, list)) else arithmetic(operator.add)(a, b),
    "-": arithmetic(operator.sub),
    "*": arithmetic(operator.mul),
    "/": arithmetic(operator.truediv),
    "%": arithmetic(operator.mod),
    "=": lambda a, b: text(a) == text(b),
    "!=": lambda a, b: text(a) != text(b),
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "length": len,
    "contains": contains,
    "matches": lambda whole, pattern: re.fullmatch(pattern, whole) is not None,
    "keys": lambda whole: list(whole.keys()),
    "values": lambda whole: list(whole.values()),
    "lower": str.lower,
    "upper": str.upper,
    "trim": str.strip,
    "split": lambda whole, separator: whole.split(separator) if separator else list(whole),
    "join": lambda items, separator: separator.join(items),
    "sum": lambda items: number(sum(map(number, items))),
    "min": extreme(min),
    "max": extreme(max),
    "round": lambda x: int(math.copysign(int(abs(Fraction(number(x))) + Fraction(1, 2)), x)),
    "to_json": lambda value: json.dumps(value, ensure_ascii=False, separators=(",", ":")),
}


def field(owner, name):
    return owner.get(name) if hasattr(owner, "get") else None


def evaluate(expr, this, variables=None):
    variables = variables or {"limit": 2}

    def go(expr, **more):
        return evaluate(expr, this, variables | more)

    match expr:
        case tree.This():
            return this
        case tree.Literal(value=value):
            return number(value) if isinstance(value, float) else value
        case tree.Interpolation():
            pieces = [part if isinstance(part, str) else go(part) for part in expr.parts]
            return "".join(p if isinstance(p, str) else OPERATIONS["to_json"](p) for p in pieces)
        case tree.Variable(name=name):
            return variables[name] if name in variables else field(this, name)
        case tree.Access():
            return field(go(expr.target), expr.field.text)
        case tree.Index():
            items, index = go(expr.target), go(expr.index)
            if (type(items), type(index)) == (dict, str):
                return items.get(index)
            assert (type(items), type(index)) in [(list, int), (str, int)]
            if index not in range(-len(items), len(items)):
                raise Failure
            return items[index]
        case tree.RecordExpr():
            whole = {}
            for entry in expr.entries:
                value = go(entry.value)
                whole |= value if isinstance(entry, tree.Spread) else {entry.name.text: value}
            return whole
        case tree.Slice():
            whole, *bounds = (part and go(part) for part in tree.fields(expr).values())
            return fail() if bounds[2] == 0 else whole[slice(*bounds)]
        case tree.ListExpr() | tree.TupleExpr():
            rows = [go(i.value) if isinstance(i, tree.Spread) else [go(i)] for i in expr.items]
            return OPERATIONS["flatten"](rows)
        case tree.Comprehension():
            names = [variable.text for variable in expr.variables]
            rows = [item if names[1:] else [item] for item in go(expr.source)]
            if any(len(row) != len(names) for row in rows):
                raise Failure
            bindings = [dict(zip(names, row, strict=True)) for row in rows]
            kept = (b for b in bindings if not expr.condition or truth(go(expr.condition, **b)))
            return [go(expr.item, **b) for b in kept]
        case tree.If():
            return go(expr.then if truth(go(expr.condition)) else expr.otherwise)
        case tree.Unary(operator="not"):
            return not truth(go(expr.operand))
        case tree.Unary():
            return -number(go(expr.operand))
        case tree.Binary(operator="and"):
            return truth(go(expr.left)) and truth(go(expr.right))
        case tree.Binary(operator="or"):
            return truth(go(expr.left)) or truth(go(expr.right))
        case tree.Binary(operator="??"):
            return go(expr.right) if (value := go(expr.left)) is None else value
        case tree.Binary():
            return OPERATIONS[expr.operator](go(expr.left), go(expr.right))
        case tree.Is():
            return accepts(resolve(expr.type), go(expr.operand))
    return OPERATIONS[expr.function.text](*map(go, expr.arguments))
