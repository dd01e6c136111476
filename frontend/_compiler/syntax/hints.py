"""Says in words what the parser looked for, and what the writer may have meant."""

from __future__ import annotations

import json
import re

from ..diagnostics import CompileError, did_you_mean, error
from .habits import as_comprehension, write
from .tokens import BARE_STAGES, BODIES, BRACES, CLOSERS, COMPARISONS, STAGES, Lexeme

BODY = ", ".join(f"`{word}`" for word in BODIES)
_PHRASES = {  # in the order of a message, each with the words that it covers
    "an expression": ("true", "false", "null", "not", "if"),
    "a type": (),
    "an operator": ("and", "or", "is", "in"),
    "a stage": (*STAGES, *BARE_STAGES),
    BODY: BODIES,
    "a name": (),
    "a string": (),
}
_DECLARATIONS = {  # by the word of another language
    **dict.fromkeys(["class", "interface"], "type Name = { field: string }"),
    **dict.fromkeys(["def", "function", "async", "export"], "let name : !A -> !B = ..."),
    **dict.fromkeys(["import", "from"], "use name"),
}
_SHAPES = {
    **dict.fromkeys(["agent", "human"], ' { prompt: "..." }'),
    "python": ' { call: "module:function" }',
    "tool": " { process: name }",
    "plumb": "(input, output) { input ; output }",
}
_LOCAL = r"\b(const|protocol) +\w+ *$"


def unexpected(
    token: Lexeme, last: Lexeme, expected: set[str], unclosed: list[Lexeme]
) -> CompileError:
    if last == "r" and token.type == "STRING" and not token.before:
        text = token[3:-3] if token.startswith('"""') else token[1:-1]
        code = json.dumps(text, ensure_ascii=False)
        return error("syntax", "a string takes no `r`", last.span.to(token.span), write(code))
    if unclosed and (habit := as_comprehension(unclosed[-1].span)):
        return habit
    wanted = [phrase for phrase in _PHRASES if phrase in expected]
    *others, final = wanted + [f"`{sign}`" for sign in sorted(expected - _PHRASES.keys())]
    choices = f"{', '.join(others)} or {final}" if others else final
    hint = _hint(token, last, expected, [each for each in unclosed if each is not token])
    return error("syntax", f"expected {choices}, found {_describe(token)}", token.span, hint)


def _describe(token: Lexeme) -> str:
    if token.type in ("STRING", "F_START"):
        return "a string"
    return f"`{token[:40]}`" if token else "the end of the file"


def _hint(token: Lexeme, last: Lexeme, expected: set[str], unclosed: list[Lexeme]) -> str:
    """The first habit that explains the mistake. Another habit is one more `if`."""
    if any(opening.type == "F_START" for opening in unclosed[-2:]):
        return BRACES
    if token == "=" and unclosed and (local := re.search(_LOCAL, _line_before(token))):
        return f"a `{local[1]}` stands at the top of a file, outside every process"
    if "as" in expected and token in ("|", "+", "where"):
        return "put this step's type in parentheses: `(A | B) as name`"
    if "as" in expected:
        return "a dot follows each step, and a protocol ends with `. loop` or `. end`"
    if token == "," and {"⊗", ";"} <= expected and unclosed[-1].before:
        return "a tensor is written `(a ⊗ b)`, and arguments touch their name: `name(a, b)`"
    if token in (";", "⊗", "@") and "an operator" in expected and _is_in_a_use(unclosed):
        return "a `(` that touches a name holds arguments: put a space before it for a new chain"
    if hint := _in_a_declaration(token, last, expected, unclosed):
        return hint
    if last in STAGES and last.type == "KEYWORD":
        return f"`{last}` is a stage, and is written `{last}(...)`"
    if last == ";":
        return "`;` goes between two elements; a chain needs nothing at its end"
    if token in (".", "/") and "use" in expected and last.type == "NAME" and not unclosed:
        return 'a path goes between quotes: `use "lib/name.plumb"`'
    if token == "&" and {"and", "an operator"} & expected:
        return write("&&")
    if (last, token) == ("=", ">") or last == "lambda":
        return "there are no functions as values: a list is mapped with `[e for x in xs if c]`"
    if token == ";" and {",", "}"} <= expected:
        return write(",")
    if token == "?" and "where" in expected:
        return write("| null")
    if token == "elif" and "else" in expected:
        return write("else if")
    if token == "of" and "in" in expected:
        return write("in")
    if token in COMPARISONS and "and" in expected:
        return "comparisons do not chain: join them with `and`"
    if token == "for":
        return "a comprehension makes a list, and stands in square brackets"
    if token == last == "/":
        return "to divide and round down: `round((a - a % b) / b)`; a comment starts with `#`"
    if token.startswith("/") and "an operator" not in expected:
        return "a comment starts with `#`"
    if token == "=" and ":" in expected:
        return f"write `{last}: ...`" if "," in expected else f"write `let {last} : !A -> !B = ...`"
    if last == "." and token.type == "NAME" and "an operator" in expected:
        return f"a field is written `.{token}`"
    ending = not token or token in (")", "]", "}", ";", "let")
    if ending and unclosed and token != (closer := CLOSERS.get(bracket := unclosed[-1])):
        return f"the `{bracket}` on line {bracket.span.line} has no `{closer}` yet"
    words = [word for each in sorted(expected) for word in _PHRASES.get(each, [each])]
    return did_you_mean(token, filter(str.isidentifier, words)) if token.type == "NAME" else ""


def _in_a_declaration(
    token: Lexeme, last: Lexeme, expected: set[str], unclosed: list[Lexeme]
) -> str:
    after = token.span.source.text[token.span.end :].partition("\n")[0].partition("#")[0].strip()
    if "use" in expected and token in _DECLARATIONS:
        return f"write `{_DECLARATIONS[token]}`"
    if token == ";" and "use" in expected and not after:
        return "a declaration needs no `;` at its end"
    if (last in BODIES and token == "{") or (last == "}" and token == ";" and "use" in expected):
        word = last if token == "{" else "agent"
        return f"in a chain it needs a name: declare `let name : !A -> !B = {word} {{ ... }}`"
    if last in _SHAPES and last.type == "KEYWORD":
        return f"write `{last}{_SHAPES[last]}`"
    if token == "{" and "plumb" in expected:
        return f"write `plumb{_SHAPES['plumb']}`"
    if token == "=" and "->" in expected:
        return "a signature is written `!A -> !B`"
    if token in ("⊗", "*") and ";" in expected:
        return "a tensor goes in parentheses: `(a ⊗ b)`"
    if token in ("|", "->", "→", ">", ",") and ";" in expected:
        return "a chain is written `a ; b`"
    if token == "." and "a stage" in expected and after[:1].isalpha() and last != ";":
        return "to take a field, write `map(.field)`"
    if {",", "}"} <= expected and re.match(r"\??:", after):
        return "a comma goes between two fields or settings"
    return ""


def _is_in_a_use(unclosed: list[Lexeme]) -> bool:
    word = re.search(r"\w*$", _line_before(unclosed[-1])[-20:]) if unclosed else None
    return unclosed[-2:] == ["{", "("] and word is not None and word[0] not in ("", *STAGES)


def _line_before(token: Lexeme) -> str:
    return token.span.source.text[token.span.start - token.span.column + 1 : token.span.start]
