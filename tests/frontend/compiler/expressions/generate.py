"""Random expressions. They are put together blindly, and whatever the compiler accepts is kept."""

from frontend._compiler.diagnostics import CompileError
from frontend._compiler.expressions import Constant, Context, compile_filter, compile_map
from kernel._types import widened
from kernel._types.model import (
    BOOL,
    FILE,
    INT,
    JSON,
    NEVER,
    STRING,
    List,
    Map,
    Record,
    Tuple,
    options,
    shapes,
)
from kernel._types.notation import show, show_key
from tests.kernel.types.notation import E, resolve

LITERALS = ["0", "1", "2.0", "0.5", "true", "null", '"x"', '"y"', "[]", "limit", "(-1)"]
CONSTANTS = {"limit": Constant(INT, 2)}
TYPES = ["int", "number", "string", "bool", "unit", '"x"', "[int]", "{a: int}", "{b?: string}"]
TYPES += ["{[string]: int}", "(int where . > 0)", "({a: json} where length(keys(.)) = 1)"]
TYPES += ["null", "date", "file", "{name: string}", "{[string]: json}"]
TESTS = [
    *(f"{{0}} {symbol} {{1}}" for symbol in ["=", "!=", "<", "<=", ">", ">=", "and", "or"]),
    *["not {0}", "contains({0}, {1})", "{path} is {type}", "{path} = {1}", "{path} != null"],
    *['matches({0}, "x+")', "{0} = limit", "{path} in {0}", "{0} not in {1}", "{path} = null"],
    *["{path} in [{0}, {1}]", '"a" in {path}', "starts_with({0}, {1})", "ends_with({0}, {1})"],
    *["{path} is {type} and {0} = {path}", "not {path} is {type} or {path} = {0}"],
]
FORMS = [
    *TESTS,
    *(f"{{0}} {symbol} {{1}}" for symbol in ["+", "-", "*", "/", "%", "??"]),
    *(f"{name}({{0}})" for name in ["length", "lower", "upper", "trim", "sum", "round", "to_json"]),
    *(f"{name}({{0}}, {{1}})" for name in ["split", "join", "min", "max"]),
    *["-{0}", "{0}[{1}]", "{0}.a", "[{0}, {1}]", "({0}, {1})", "{{a: {0}, b: {1}}}"],
    *["if {0} then {1} else {path}", "if {0} then {path} else {1}"],
    *["if {path} is {type} then {path} + {path} else {path}", "[({1}, a) for a in {0} if true]"],
    "[i for i in {0} if i is {type}]",
    *(f"{name}({{0}})" for name in ["min", "max", "abs", "sort", "reverse", "unique", "flatten"]),
    *["any({0})", "all(i = {1} for i in {0})", "zip({0}, {1})", "range({0} % 5, 3, {1})"],
    *["{0}[{1}:]", "{0}[:{1}]", "{0}[::{1}]", "{path}[-1]", "replace({0}, {1}, {0})"],
    *["{{..., a: {0}}}", "{{a: {0}, ...{path}}}", "{{...{path}, ...{0}}}", "[...{0}, {1}]"],
    *["[(y, x) for x, y in {0} if true]", "[(x, y) for x, y in enumerate({0}) if y != null]"],
    *["{path} ?? fail({0})", "{0}?.a", "if {path} != null then {path} else (.)"],
    *["keys({0})", "values({0})", '{path}["a"]', 'f"{{{{<{{ {0} }}>{{ {1} }}"', '{{"b c": {0}}}'],
]


def places(path, type):
    yield path, type
    for option in shapes(type):
        if isinstance(option, Record):
            for field in option.fields:
                yield from places(f"({path}).{show_key(field.name)}", field.type)
        elif isinstance(option, Tuple):
            for index, item in enumerate(option.items):
                yield from places(f"({path})[{index}]", item)
        elif isinstance(option, List):
            yield f"({path})[0]", option.item
        elif isinstance(option, Map):
            yield f'({path})["x"]', option.value
        elif option is FILE:
            yield from [(f"({path}).name", STRING), (f"({path}).size", INT)]
        elif option is JSON:
            yield f"({path}).a", JSON


def expressions(rng, input, tries):
    """Yields the source of a `map` or `filter`, its expression, and what it compiles to."""
    paths = list(places(".", input))
    pool = [*rng.sample(LITERALS, 4), "(.)", *(f"({path})" for path, _ in rng.choices(paths, k=5))]
    for _ in range(tries):
        path, type = rng.choice(paths)
        own = show(rng.choice(options(type) or [NEVER]))
        is_writable = "..." not in own and "nothing" not in own
        written = f"({own})" if is_writable and rng.random() < 0.5 else rng.choice(TYPES)
        form = rng.choice(FORMS)
        source = form.format(*rng.choices(pool, k=2), path=f"({path})", type=written)
        expr = E(source)
        try:
            typed = compile_map(expr, input, Context(resolve, CONSTANTS.get))
        except CompileError:
            continue
        if len(source) < 200:
            pool.append(f"({source})")
        yield f"map({source})", expr, typed
        if widened(typed.type) is BOOL:
            yield (
                f"filter({source})",
                expr,
                compile_filter(expr, input, Context(resolve, CONSTANTS.get)),
            )
