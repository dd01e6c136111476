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


OPERATIONS = {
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
    "min": min,
    "max": max,
    "round": lambda x: int(math.copysign(int(abs(Fraction(number(x))) + Fraction(1, 2)), x)),
    "to_json": lambda value: json.dumps(value, ensure_ascii=False, separators=(",", ":")),
}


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
            return variables[name] if name in variables else this.get(name)
        case tree.Access():
            return go(expr.target).get(expr.field.text)
        case tree.Index():
            items, index = go(expr.target), go(expr.index)
            if (type(items), type(index)) == (dict, str):
                return items.get(index)
            assert (type(items), type(index)) == (list, int)
            if index not in range(len(items)):
                raise Failure
            return items[index]
        case tree.RecordExpr():
            return {entry.name.text: go(entry.value) for entry in expr.entries}
        case tree.ListExpr() | tree.TupleExpr():
            return [go(item) for item in expr.items]
        case tree.Comprehension():
            bindings = [{expr.variable.text: item} for item in go(expr.source)]
            return [go(expr.item, **b) for b in bindings if truth(go(expr.condition, **b))]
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
            try:
                return accepts(resolve(expr.type), go(expr.operand))
            except AttributeError:  # a field of something that is not a record
                return False
    return OPERATIONS[expr.function.text](*map(go, expr.arguments))
