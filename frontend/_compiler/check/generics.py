"""Uses of generic processes.

A generic body is checked where it is written, with opaque types and unknown constants. A use is a
new `Definition` of the same body, in a scope that binds the parameters. Its signature is all that
the site needs; its body is compiled once the whole program is known to be sound.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import TypeAlias

import attrs

from kernel._types import NEVER, Type, Variable, fits, infer, substitute, variables

from ..diagnostics import CompileError, Span, error
from ..expressions import Constant
from ..expressions.operations import FUNCTIONS
from ..syntax import tree
from ..syntax.tokens import BARE_STAGES, RESERVED
from .report import Report, count
from .scope import Definition, Ports, Scope, name_in

_Pairs: TypeAlias = list[tuple[Type, Type]]  # a declared type, and the actual one in its place
_Side: TypeAlias = Sequence[Type | None]
_WIRING = (tree.Stage, tree.Chain, tree.Tensor, tree.Reference)


def find_process(
    syntax: tree.Expr, scope: Scope, given: _Side = (), wanted: _Side = ()
) -> Definition:
    """What a name, a use or a chain stands for. The types around it help to infer its own."""
    if chain := _as_chain(syntax, scope):
        return scope.anonymous(chain, next(iter(given), None) or _takes(chain, scope))
    match syntax:
        case tree.Call(function=name) if name.text not in FUNCTIONS or scope.get(_parts(name)):
            return use(syntax, scope, given, wanted)
        case tree.Variable() | tree.Access(target=tree.Variable()):
            parts = name_in(syntax, "process")
            found = scope.look_up(parts, "process")
            return use(bare_use(parts), scope, given, wanted) if found.is_generic else found
    hint = f"to compute a value, write `map({syntax.span.text})`"
    raise error("config", "expected a process, found an expression", syntax.span, hint)


def _as_chain(syntax: tree.Syntax, scope: Scope) -> tree.Element | None:
    """The parser has read those that could be values as expressions: `id`, and `p.field`."""
    if isinstance(syntax, _WIRING):
        return syntax
    match syntax:
        case tree.Variable(span, word) if word in BARE_STAGES:
            return tree.Stage(span, word, ())
        case tree.Access(span, target, field):
            head = _as_chain(target, scope)
            if isinstance(target, tree.Call):
                head = target if scope.get(_parts(target.function)) else None
            elif not head and isinstance(target, tree.Variable | tree.Access):
                with suppress(CompileError):
                    parts = name_in(target, "process")
                    if scope.get(parts):
                        head = tree.Reference(target.span, tuple(parts), None)
            return head and tree.Chain(span, (head, tree.select(field)))
    return None


def _holds_a_chain(syntax: tree.Expr) -> bool:
    return any(isinstance(part, _WIRING) for part in tree.inside(syntax))


def _parts(name: tree.Name) -> list[tree.Name]:
    return [tree.Name(name.span, text) for text in name.text.split(".")]


def _takes(chain: tree.Element, scope: Scope) -> Type:
    """The input of a chain, where nothing around it says: that of its first process."""
    head = chain.elements[0] if isinstance(chain, tree.Chain) else chain
    first = scope.get(scope.split(head.parts)[0]) if isinstance(head, tree.Reference) else None
    if first and not first.is_generic and len(first.inputs) == 1:
        return next(iter(first.inputs.values())) or NEVER
    hint = f"give it a signature: `let name : !A -> !B = {chain.span.text}`"
    raise error("type-mismatch", "nothing here says what this chain takes", chain.span, hint)


def bare_use(parts: Sequence[tree.Name]) -> tree.Call:
    """A generic process that has only type parameters needs no brackets."""
    name = tree.joined(parts)
    return tree.Call(name.span, name, ())


def generic_of(call: tree.Call, scope: Scope) -> Definition:
    name = call.function
    generic = scope.look_up(_parts(name), "process", RESERVED)
    if generic.misshapen:
        raise scope.report.again()
    parameters, found = generic.let.parameters, len(call.arguments)
    if not generic.is_generic:
        hint = "write its name alone, and a space before a `(` that starts a new chain"
        raise error("config", f"`{name.text}` takes no arguments", call.span, hint)
    if found != len(parameters):
        message = f"`{name.text}` takes {count(len(parameters), 'argument')}, but is given {found}"
        names = ", ".join(parameter.name.text for parameter in parameters)
        hint = f"write `{name.text}({names})`, with no space before the bracket"
        raise error("config", message, call.span, hint)
    return generic


def use(call: tree.Call, scope: Scope, given: _Side = (), wanted: _Side = ()) -> Definition:
    generic, report = generic_of(call, scope), scope.report
    pairs = list(zip(generic.let.parameters, call.arguments, strict=True))
    pairs.sort(key=lambda pair: _holds_a_chain(pair[1]))  # the others say what it takes
    clues, arguments = _Clues(_paired(generic.inputs, given)), []
    with report.all_or_none():
        for parameter, syntax in pairs:
            with report.catching():
                arguments.append(clues.argument(generic, parameter, syntax, scope))
    bindings = clues.solve(_paired(generic.outputs, wanted))
    types: dict[str, Type | None] = {}
    for name in generic.let.type_parameters:
        if Variable(name.text) not in bindings:
            message = f"nothing here says which type `{name.text}` is"
            hint = f"give this use a signature: `let name : !A -> !B = {call.function.text}(...)`"
            undecided = error("type-mismatch", message, call.span, hint)
            raise report.again() if report.diagnostics else undecided
        types[name.text] = bindings[Variable(name.text)]

    assert generic.scope.outer
    inner, processes = generic.scope.outer.generic(generic.let, types, scope.use or call), []
    with report.all_or_none():
        for (parameter, syntax), argument in zip(pairs, arguments, strict=True):
            key, span = parameter.name.text, syntax.span
            with report.catching():
                if isinstance(argument, Constant):
                    type, what = inner.resolve(parameter.type), f"the argument `{key}`"
                    inner.constants[key] = inner.conform(argument, type, what, span)
                    continue
                declared = inner.parameter(parameter)
                takes = [*declared.inputs.values()]
                if argument.is_anonymous and takes != [*argument.inputs.values()]:
                    argument = find_process(syntax, scope, takes)
                processes.append(argument)
                inner.names[key] = attrs.evolve(declared, stands_for=argument)
                expect_signature(argument, declared, span, report)
    return attrs.evolve(inner.define(generic.let), made_from=(generic, *processes))


def expect_signature(actual: Definition, declared: Definition, span: Span, report: Report) -> bool:
    """Whether `actual` can stand for `declared`. If not, the reason is in the report."""
    name, role = actual.name, declared.name
    if actual.shape != declared.shape:
        message = f"`{name}` has {actual.shape}, but `{role}` has {declared.shape}"
        raise error("width", message, span)
    takes = zip(declared.inputs.values(), actual.inputs.values(), strict=True)
    gives = zip(actual.outputs.values(), declared.outputs.values(), strict=True)
    checks = [(*pair, f"what `{name}` is given as `{role}`") for pair in takes]
    checks += [(*pair, f"the output of `{name}`, as `{role}`,") for pair in gives]
    return all(report.expect(found, needed, what, span) for found, needed, what in checks)


@attrs.frozen(eq=False, repr=False)
class _Clues:
    """What the arguments say of the type parameters."""

    given: _Pairs  # by the streams that reach the use
    gives: _Pairs = attrs.Factory(list)
    takes: _Pairs = attrs.Factory(list)

    def argument(
        self, generic: Definition, parameter: tree.Parameter, syntax: tree.Expr, scope: Scope
    ) -> Definition | Constant:
        if not parameter.outputs:
            if _holds_a_chain(syntax):
                message = f"the argument `{parameter.name.text}` is a value, and not a process"
                raise error("config", message, syntax.span)
            constant = scope.evaluate(syntax)
            self.gives.append((generic.scope.resolve(parameter.type), constant.type))
            return constant
        declared, so_far = generic.scope.names[parameter.name.text], infer(self.gives)
        if _holds_a_chain(syntax) or _as_chain(syntax, scope):
            so_far = infer(self.gives + self.given, self.takes)
        around = (_closed(ports, so_far, generic) for ports in (declared.inputs, declared.outputs))
        process = find_process(syntax, scope, *around)
        if process.misshapen:
            raise scope.report.again()
        process.require_closed(syntax.span)
        self.gives.extend(_paired(declared.outputs, process.outputs.values()))
        if not (process.is_anonymous and so_far):  # a chain takes whatever it is given
            self.takes.extend(_paired(declared.inputs, process.inputs.values()))
        return process

    def solve(self, wanted: _Pairs) -> Mapping[Variable, Type]:
        """What the arguments give decides, unless only a wider type also takes the stream."""
        given, takes = self.given, self.takes + wanted
        narrow = infer(given, takes) | infer(self.gives)
        wide = infer(self.gives + given, takes)
        for bindings in narrow, wide:
            if all(
                fits(found, substitute(declared, bindings)) for declared, found in given
            ) and all(
                fits(substitute(declared, bindings), found) for declared, found in self.takes
            ):
                return bindings
        return infer(given, wanted) | infer(self.gives, self.takes)


def _paired(declared: Ports, actual: Iterable[Type | None]) -> _Pairs:
    pairs = zip(declared.values(), actual, strict=False)
    return [(pattern, type) for pattern, type in pairs if pattern and type and type is not NEVER]


def _closed(ports: Ports, bindings: Mapping[Variable, Type], generic: Definition) -> _Side:
    """The types of the ports, where they no longer depend on a parameter of `generic`."""
    free = {Variable(name.text) for name in generic.let.type_parameters} - bindings.keys()
    return [
        substitute(type, bindings) if type and not variables(type) & free else None
        for type in ports.values()
    ]
