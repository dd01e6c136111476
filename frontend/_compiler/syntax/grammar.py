"""The grammar of declarations and wiring, with one method for each rule.

What a token means never depends on what the file declares. A round bracket that touches a name
holds its arguments, and any other starts a new chain.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import cast

from kernel._types import MAX_NESTING

from ..diagnostics import error
from . import tree
from .cursor import LOOKED_AT
from .hints import BODY
from .limits import NODES, too_deep, too_large
from .tokens import BARE_STAGES, BODIES, DECLARATIONS, RESERVED, STAGES
from .values import Values, nested

_STAGES = {*STAGES, *BARE_STAGES}
_RUNNERS = ("each", "race", "with", "try")  # the stages that take processes


class Grammar(Values):
    _stages = 0

    def declaration(self) -> tree.Declaration:
        start = self.token.span
        if self.token == "let":
            return self._let()
        match self.take_any(DECLARATIONS, "let"):
            case "use":
                is_quoted, target = self.token.type == "STRING", self.label()
                return tree.Use(self.since(start), target.text, is_quoted)
            case "type":
                name = self.name()
                self.expect("=")
                type = self.type()
                return tree.TypeDeclaration(self.since(start), name, type)
            case "const":
                name = self.bare(self.name(), "name a constant")
                declared = self.type() if self.take(":") else None
                self.expect("=")
                value = self.expression()
                return tree.Const(self.since(start), name, declared, value)
        name = self._unreserved(self.name(), "a protocol")
        self.expect("=")
        session = self._session()
        return tree.Protocol(self.since(start), name, session)

    def at_declaration(self) -> bool:
        """Whether one starts here. If none does, the file must end."""
        if self.token not in DECLARATIONS and self.token.type != "END":
            self.fail(*DECLARATIONS)
        return self.token in DECLARATIONS

    def _let(self) -> tree.Let:
        start = self.token.span
        self.expect("let")
        name, is_generic = self._unreserved(self.name(), "a process"), self.token in ("<", "(")
        types = self.bracketed("<", self.name, needs_one=True) if self.at("<") else ()
        parameters = self.bracketed("(", self._parameter) if self.at("(") else ()
        self.expect(":")
        takes = self.type()
        if not self._arrow():
            self.fail()
        gives = self.type("=")
        self.expect("=")
        body = self._body()
        return tree.Let(self.since(start), name, takes, gives, body, types, parameters, is_generic)

    def _arrow(self) -> str:
        return self.take_any(("->", "→"), "->")

    def _parameter(self) -> tree.Parameter:
        name = self.name()
        self.expect(":")
        type, outputs = self.type(), self.type() if self._arrow() else None
        if outputs:
            self._unreserved(name, "a parameter")
        else:
            self.bare(name, "name a constant")
        return tree.Parameter(self.since(name.span), name, type, outputs)

    def _unreserved(self, name: tree.Name, what: str) -> tree.Name:
        if name.text in RESERVED:
            message = f"`{name.text}` is a word of the language, and cannot name {what}"
            self.refuse(error("syntax", message, name.span, "choose another name"))
        return name

    def _body(self) -> tree.Configured | tree.Plumb | tree.Element:
        start = self.token.span
        if self.take("plumb"):
            streams = self.bracketed("(", lambda: self._unreserved(self.name(), "a parameter"))
            statements = []
            self.open("{")
            while not self.at("}") and self.token:
                statements.append(self.statement())
            self.expected += "a stage", "a name", "(", "let", "spawn"
            self.close("}")
            return tree.Plumb(self.since(start), streams, tuple(statements))
        if word := self.take_any(BODIES, BODY):
            self.open("{")
            if self.take("..."):
                self.close("}")
                return tree.Configured(self.since(start), word, ())
            settings = self.rest_of_list([], self._setting, "}")
            return tree.Configured(self.since(start), word, settings)
        is_missing = self.token in DECLARATIONS and self.peek().type in ("NAME", "STRING")
        is_misspelt = self.token.type == "NAME" and self.peek() == "{"
        if is_misspelt or (is_missing and "\n" in self.token.before):
            self.fail("a stage")
        return self._chain()

    def _setting(self) -> tree.Entry:
        if self.token != "process" or self.peek() != ":":
            return self.entry()
        name = self.name()
        self.expect(":")
        value = self._process_or_value()
        return tree.Entry(self.since(name.span), name, value)

    # Protocols

    def _session(self) -> tree.Session:
        start, steps = self.token.span, []
        while self.at("send") or self.at("recv"):
            first = self.token.span
            word, type = self.take_any(("send", "recv"), "send"), self.simple_type(".")
            alias = self.name() if self.take("as") else None
            steps.append(tree.Step(self.since(first), word, type, alias))
            self.expect(".")
        first = self.token.span
        ending: tree.Name | tree.Choice
        if self.at("{"):
            branches = self.bracketed("{", self._branch, needs_one=True)
            ending = tree.Choice(self.since(first), branches)
        elif self.take("loop") or self.take("end"):
            ending = tree.Name(first, str(self.last))
        else:
            ending = self.missing()
        return tree.Session(self.since(start), tuple(steps), ending)

    def _branch(self) -> tree.Branch:
        label = self.name()
        self.expect(":")
        session = self._session()
        return tree.Branch(self.since(label.span), label, session)

    # Wiring

    def statement(self) -> tree.Let | tree.Spawn | tree.Element:
        start = self.token.span
        if self.at("let"):
            return self._let()
        if not self.take("spawn"):
            return self._chain()
        bracket = self._arguments()  # it holds the ends, unless a second one touches it
        is_use = bracket and self._touches(self.past_bracket(bracket), "(")
        process = self._use() if is_use else self._reference(has_port=False)
        ends = self.bracketed("(", self._reference)
        return tree.Spawn(self.since(start), process, ends)

    def _chain(self) -> tree.Element:
        start, elements = self.token.span, [self._element()]
        while self.take(";"):
            elements.append(self._element())
        return tree.Chain(self.since(start), tuple(elements)) if elements[1:] else elements[0]

    def _element(self) -> tree.Element:
        start = self.token.span
        first: tree.Element
        if self.token in _STAGES:
            first = self._stage()
        elif self.at("("):
            self.open("(")
            branches = [self._chain()]
            while self.take_any(("⊗", "*"), "⊗"):
                branches.append(self._chain())
            self.close(")")
            first = tree.Tensor(self.since(start), tuple(branches))
        else:
            self.expected.append("a stage")
            first = self._use() if self._arguments() else self._reference()
        fields = [*map(tree.select, self._keys())]
        return tree.Chain(self.since(start), (first, *fields)) if fields else first

    def _keys(self) -> list[tree.Name]:
        keys = []
        while self.take("."):
            keys.append(self.key())
        return keys

    def _reference(self, *, has_port: bool = True) -> tree.Reference:
        parts = self.name(), *self._keys()
        port = self.name() if has_port and self.take("@") else None
        return tree.Reference(self.since(parts[0].span), parts, port)

    def _arguments(self) -> int:
        """The distance of the bracket in `name(` or `module.name(`, or 0 if neither is here."""
        if self.token.type != "NAME":
            return 0
        if self._touches(1, ".") and self.peek(2).type == "NAME" and not self.peek(2).before:
            return 3 * self._touches(3, "(")
        return 1 * self._touches(1, "(")

    def _touches(self, distance: int, sign: str) -> bool:
        return self.peek(distance) == sign and not self.peek(distance).before

    def _use(self) -> tree.Call:
        self._count_stage()
        name = tree.joined([self.name(), *self._keys()])
        arguments = self.bracketed("(", self._process_or_value)
        return nested(tree.Call, self.since(name.span), name, arguments)

    def _process_or_value(self) -> tree.Expr:
        """A name or a use could be either, so it is read as an expression.

        What no expression could be is a chain. The checker takes that only as a process.
        """
        depth = 0
        for distance in range(LOOKED_AT):
            token = self.peek(distance)
            sign = token if token.type == "SIGN" else ""
            if sign in (";", "⊗", "@") or (token in STAGES and self.peek(distance + 1) == "("):
                if 3 * len(self.unclosed) > MAX_NESTING:
                    hint = "around a chain, each bracket counts as three: name a part with `let`"
                    raise too_deep(self.token.span, hint)
                return cast(tree.Expr, self._chain())
            depth += (sign == "(") - (sign == ")")
            if (
                not token
                or depth < 0
                or not (depth or token.type in ("NAME", "STRING") or sign in (".", ")"))
            ):
                break
        return self.expression()

    def _stage(self) -> tree.Stage:
        self._count_stage()
        start, word = self.token.span, self.take_any(_STAGES, "a stage")
        has_arguments = word in STAGES or (word == "barrier" and self._has_kind())
        value = self._process_or_value if word in _RUNNERS else self.expression
        arguments = self.bracketed("(", lambda: self._argument(value)) if has_arguments else ()
        return tree.Stage(self.since(start), word, arguments)

    def _has_kind(self) -> bool:
        """Whether the bracket after a `barrier` is its own."""
        if self.token != "(":
            return False
        is_kind = self.peek() in ("matched", "arrival") and self.peek(2) in (")", ",")
        return is_kind or not self.token.before or self.unclosed[-1:] != ["{"]

    def _argument(self, rule: Callable[[], tree.Expr]) -> tree.Argument:
        start, label = self.token.span, None
        if self.token.type in ("NAME", "STRING") and self.peek() == ":":
            label = self.label()
            self.expect(":")
        value = rule()
        if self.last.span == start and self.last.type == "NAME":
            self.expected.append(":")
        return tree.Argument(self.since(start), label, value)

    def _count_stage(self) -> None:
        self._stages += 1
        if self._stages > NODES:
            raise too_large("the program", self.token.span, "split it into several programs")
