"""Checks the chains of a `plumb`.

A stage in place is mentioned once, so every loop passes through a name, whose type is declared.
One walk from left to right therefore finds every type.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from itertools import chain, repeat

import attrs

from kernel._types import NEVER, STRING, Type, fits, show, union

from ..diagnostics import CompileError, Span, did_you_mean, error
from ..ports import AGENT_OUTPUTS, CONTROL, CONTROL_IN, CONTROL_OUT
from ..syntax import tree
from .ends import UNKNOWN, Inlet, Slot, Stream, Wires, share_out
from .generics import bare_use, generic_of, use
from .report import count, listing
from .scope import Definition, Ports, Scope, describe_shape, is_latest, misplaced_latest
from .stages import add_stage
from .template import End, Instance, Template
from .types import spell

_SLOTS = {
    "merge": Slot(2, stretches=True),
    "barrier": Slot(2, stretches=True, accepts_one=False),
    "discard": Slot(1, stretches=True),
}
_FAILURES = (
    "to turn them into answers, add `; (id ⊗ map(...)) ; merge`;"
    " to drop them, add `; (id ⊗ discard)`"
)


@attrs.frozen(eq=False, repr=False)
class _Face:
    """What a mention offers to the `;` on each side of it: a parameter, a node, or one port."""

    span: Span  # of the first mention
    inlets: list[Inlet]
    streams: list[Stream]
    ports: dict[str, _Face] = attrs.Factory(dict)  # of a node
    definition: Definition | None = None


def wire(definition: Definition, body: tree.Plumb, scope: Scope, template: Template) -> None:
    walk = _Walk(scope, template, definition.outputs)
    for parameter in body.parameters:
        name, span = parameter.text, parameter.span
        if name in definition.inputs:
            walk.named[name] = _Face(span, [], [walk.input(name, span, definition.inputs[name])])
        else:
            inlet = walk.output(name, span, definition.outputs[name], f"what reaches `{name}`")
            walk.named[name] = _Face(span, [inlet], [])
    for statement in body.statements:
        template.chain = statement.span
        if isinstance(statement, tree.Spawn):
            walk.spawn(statement)
        elif not isinstance(statement, tree.Let):
            for stream in walk.feed(statement, repeat([])):
                if stream.latest and stream.end and not isinstance(stream.end.part, Instance):
                    scope.report.diagnostics += misplaced_latest(stream.latest).diagnostics
    walk.report_unconnected()


def wire_chain(definition: Definition, body: tree.Element, template: Template) -> None:
    """A body that is one chain, from the inputs to the outputs."""
    walk, outputs = _Walk(definition.scope, template), definition.outputs
    streams = walk.through(body, definition.inputs, len(outputs))
    has_failures = len(streams) > len(outputs)
    for place, (port, type) in enumerate(outputs.items()):
        inlet = walk.output(port, body.span, type, f"the output of `{definition.name}`")
        if has_failures and type and not fits(streams[1].type, type):
            message = f"`try` also gives its failures, which do not fit {show(type)}"
            walk.report.error("width", message, body.span, _FAILURES)
            del streams[1]
        for stream in streams if has_failures else [streams[place]]:
            walk.wires.connect(stream, inlet, body.span)


def output_of(body: tree.Element, scope: Scope, given: Type) -> Type:
    return union(stream.type for stream in _Walk(scope, Template()).through(body, {"in": given}, 1))


class _Walk:
    def __init__(self, scope: Scope, template: Template, outputs: Ports | None = None) -> None:
        """`outputs` are those of a `plumb`. In a lone chain, each mention is a fresh instance."""
        self.outputs = outputs
        self.scope, self.template, self.report = scope, template, scope.report
        self.wires = Wires(template, scope.report)
        self.named: dict[str, _Face] = {}
        self.faces: dict[tree.Reference, _Face | None] = {}
        self.fed: list[tuple[End, tree.Reference]] = []
        self.lost: list[str] = []  # the names in mentions that have an error
        self.spawned: Counter[str] = Counter()

    def input(self, port: str, span: Span, type: Type | None) -> Stream:
        self.template.ports[port], inside = self._boundary("input", port, span, type)
        return Stream(inside, type or NEVER)

    def output(self, port: str, span: Span, type: Type | None, label: str) -> Inlet:
        inside, self.template.ports[port] = self._boundary("output", port, span, type)
        return Inlet(inside, type, label)

    def _boundary(self, word: str, port: str, span: Span, type: Type | None) -> tuple[End, End]:
        name, path = (word, f"<{port}>") if self.outputs is None else (port, port)
        return self.template.relay(word, name, path, span, type or NEVER, True)

    def through(self, body: tree.Element, inputs: Ports, width: int) -> list[Stream]:
        """Wire a lone chain, and give `width` streams, or both those of a last `try` for one."""
        self.template.chain = body.span
        streams = [self.input(port, body.span, type) for port, type in inputs.items()]
        streams = self.feed(body, self._meet(streams, body) if streams else repeat([]))
        self.report_unconnected()
        ends = [stream.end for stream in streams if stream.end]
        is_try = [end.port for end in ends] == ["out", "failed"] and ends[0].part is ends[1].part
        if len(streams) == width or (width == 1 and is_try):
            return streams
        slots = [Slot(1)] * width
        if shares := share_out([stream.copy for stream in streams], slots):
            return [streams[place] for (place,) in shares]
        if UNKNOWN not in streams:
            message = f"this chain gives {count(len(streams), 'stream')}, not {width}"
            hint = _explain_widths(streams, slots)[1] if width and streams else ""
            self.report.error("width", message, body.span, hint)
        return [UNKNOWN] * width

    def feed(self, element: tree.Element, groups: Iterator[list[Stream]]) -> list[Stream]:
        """Wire `element`, taking a group of streams for each of its slots; give its outputs."""
        match element:
            case tree.Stage():
                return self._stage(element, next(groups))
            case tree.Tensor():
                return self._tensor(element, groups)
            case tree.Chain():
                streams = self.feed(element.elements[0], groups)
                rest = element.elements[1:]
            case tree.Call():
                return self._use(element, next(groups))
            case tree.Reference():
                call, group = self._bare_use(element), next(groups)
                streams = self._use(call, group) if call else self._mention(element, group)
                fields = () if element.port else self.scope.split(element.parts)[1]
                rest = tuple(map(tree.select, fields))
        for following in rest:
            self.report.note(following.span, *[stream.type for stream in streams])
            streams = self.feed(following, self._meet(streams, following))
        return streams

    def spawn(self, syntax: tree.Spawn) -> None:
        try:
            face = self._spawned(syntax)
        except CompileError as failure:
            self.report.diagnostics += failure.diagnostics
            for end in syntax.ends:
                self._face(end)
                self.lost.append(spell(end.parts))
            return
        for inlet, end in zip(face.inlets, syntax.ends, strict=False):
            streams = self.feed(end, repeat([]))
            if len(streams) == 1:
                self.wires.connect(streams[0], inlet, end.span)
            else:
                message = f"`{end.span.text}` gives {count(len(streams), 'stream')}, not one"
                hint = "name a port: `name@port`" if streams else "`spawn` lists its inputs first"
                self.report.error("width", message, end.span, hint)
                self.lost.append(spell(end.parts))
        for stream, end in zip(face.streams, syntax.ends[len(face.inlets) :], strict=True):
            if not end.port and self.scope.split(end.parts)[1]:
                hint = "name a node or a port here, and take the field in a chain"
                self.report.error("syntax", "a field cannot receive a stream", end.span, hint)
                self.lost.append(spell(self.scope.split(end.parts)[0]))
            else:
                self.feed(end, self._meet([stream], end))

    def _spawned(self, syntax: tree.Spawn) -> _Face:
        """A fresh instance, with one inlet or stream for each end."""
        process = syntax.process
        if call := process if isinstance(process, tree.Call) else self._bare_use(process):
            name, span = call.function.text, call.function.span
            definition = use(call, self.scope, [self._type_at(end) for end in syntax.ends])
            path = self.template.fresh(name, call.span)
        else:
            assert isinstance(process, tree.Reference)
            name, span = spell(process.parts), process.span
            definition = self.scope.look_up(process.parts, "process")
            self.spawned[name] += 1
            path = f"{name}#{self.spawned[name]}"
            self.template.unnamed[path] = name, span, syntax.span
        named = self._instantiate(definition, path, span)
        definition.refuse_side_ports(span)
        inlets, streams = named.inlets, named.streams
        if definition.word == "agent" and len(syntax.ends) > 2:  # the controls that it declares
            if definition.side_inputs[CONTROL_IN] is not CONTROL:
                inlets = inlets + named.ports[CONTROL_IN].inlets
            if definition.side_outputs[CONTROL_OUT] is not AGENT_OUTPUTS[CONTROL_OUT]:
                streams = streams + named.ports[CONTROL_OUT].streams
        if len(syntax.ends) != len(inlets) + len(streams):
            shape, given = describe_shape(len(inlets), len(streams)), len(syntax.ends)
            message = f"`{name}` has {shape}, but is spawned with {count(given, 'end')}"
            raise error("width", message, syntax.span, "name one for each stream, inputs first")
        return _Face(span, inlets, streams)

    def _type_at(self, end: tree.Reference) -> Type | None:
        face = None if self.scope.split(end.parts)[1] else self._face(end)
        return face.streams[0].type if face and face.streams else None

    def report_unconnected(self) -> None:
        fed = {end for end, _ in self.fed}
        # A mention with an error may have been meant as the missing wire.
        lost, suspects = set(self.lost), self.lost[:20]
        for name, named in self.named.items():
            # The analysis checks the wires of a protocol, which may leave this body.
            is_protocol = named.definition and named.definition.word == "protocol"
            if name in lost or (lost and name in (self.outputs or ())) or is_protocol:
                continue
            for inlet in named.inlets:
                if inlet.end in fed or any(did_you_mean(word, [name]) for word in suspects):
                    continue
                port = f"{name}@{inlet.end.port}" if named.inlets[1:] else name
                hint = f"send it something: `... ; {port}`"
                self.report.error("unconnected", f"no wire leads to `{port}`", named.span, hint)
            tool = named.definition and named.definition.wired_tool
            if tool and named.ports["tool_in"].inlets[0].end not in fed:
                message = f"no wire leads to `{name}@tool_in`"
                hint = f"the tool `{tool}` has no `process`, so the wiring must answer"
                self.report.error("unconnected", message, named.span, hint)

    def _slots(self, element: tree.Element) -> list[Slot | None]:
        match element:
            case tree.Stage():
                return [_SLOTS.get(element.word, Slot(1))]
            case tree.Tensor():
                return list(chain.from_iterable(map(self._slots, element.branches)))
            case tree.Chain():
                return self._slots(element.elements[0])
            case tree.Call():
                with self.report.catching():
                    return [Slot(len(generic_of(element, self.scope).inputs))]
                return [None]
            case tree.Reference():
                if call := self._bare_use(element):
                    return self._slots(call)
                face = self._face(element)
                return [Slot(len(face.inlets)) if face else None]

    def _meet(self, streams: list[Stream], element: tree.Element) -> Iterator[list[Stream]]:
        found = self._slots(element)
        slots = [slot or Slot(1, stretches=True) for slot in found]
        shares = share_out([stream.copy for stream in streams], slots)
        if shares is not None:
            return ([streams[place] for place in share] for share in shares)
        if None not in found and UNKNOWN not in streams:
            message, hint = _explain_widths(streams, slots)
            self.report.error("width", message, element.span, hint)
        return ([UNKNOWN] * slot.least for slot in slots)

    def _tensor(self, tensor: tree.Tensor, groups: Iterator[list[Stream]]) -> list[Stream]:
        streams: list[Stream] = []
        branch_of: dict[End, tree.Element] = {}
        shared: dict[Instance, tree.Reference] = {}
        for branch in tensor.branches:
            before = len(self.fed)
            streams += self.feed(branch, groups)
            for end, mention in self.fed[before:]:
                if isinstance(end.part, Instance) and branch_of.setdefault(end, branch) != branch:
                    shared.setdefault(end.part, mention)
        for instance, mention in shared.items():
            name = instance.path
            message = f"`{name}` is fed twice in this tensor, but one name is one node"
            hint = f"for a fresh `{name}` for each item of a list, write `each({name})`;"
            hint += " or declare a `let` for each branch"
            self.report.error("shared", message, mention.span, hint)
        return streams

    def _stage(self, syntax: tree.Stage, streams: list[Stream]) -> list[Stream]:
        word, span = syntax.word, syntax.span
        if not streams:
            hint = "a stage in place needs a stream on its left: `input ; ...`"
            self.report.error("unconnected", f"no wire leads to this `{word}`", span, hint)
            streams = [UNKNOWN]
        leaf = add_stage(syntax, [stream.type for stream in streams], self.scope, self.template)
        sides = len(streams) if word == "barrier" else 0
        seen: set[End | None] = set()
        for side, stream in enumerate(streams):
            # Wires with the same ends are one wire, but a merge of two copies passes on both.
            if word == "merge" and stream.end in seen:
                way_in, way_out = self.template.relay(word, word, word, span, stream.type)
                self.wires.connect(stream, Inlet(way_in, stream.type, word), span)
                stream = Stream(way_out, stream.type)
            seen.add(stream.end)
            end = End(leaf, f"in{side}" if sides else "in")
            self.wires.connect(stream, Inlet(end, stream.type, word, sides=sides), span)
        if word == "discard":
            return []
        written_out = word == "map" and any(
            isinstance(argument.value, tree.RecordExpr) for argument in syntax.arguments
        )
        latest = span if is_latest(syntax) else None
        return [
            Stream(End(leaf, port), type, word == "copy", written_out, latest)
            for port, type in leaf.outputs.items()
        ]

    def _use(self, call: tree.Call, streams: list[Stream]) -> list[Stream]:
        with self.report.catching():
            definition = use(call, self.scope, [stream.type for stream in streams])
            definition.refuse_side_ports(call.span)
            path = self.template.fresh(call.function.text, call.span)
            face = self._instantiate(definition, path, call.function.span)
            if face.inlets and not streams:
                hint = "each use is a fresh instance; to wire one twice, name it with `let`"
                message = f"no wire leads to this `{call.function.text}`"
                raise error("unconnected", message, call.span, hint)
            for stream, inlet in zip(streams, face.inlets, strict=False):
                self.wires.connect(stream, inlet, call.span)
            return list(face.streams)
        return [UNKNOWN]

    def _bare_use(self, reference: tree.Reference) -> tree.Call | None:
        parts = self.scope.split(reference.parts)[0]
        found = None if spell(parts) in self.named else self.scope.get(parts)
        if found and found.is_generic and not reference.port:
            return bare_use(parts)
        return None

    def _mention(self, reference: tree.Reference, streams: list[Stream]) -> list[Stream]:
        face = self._face(reference)
        if face is None:
            return [UNKNOWN]
        for stream, inlet in zip(streams, face.inlets, strict=False):
            self.fed.append((inlet.end, reference))
            self.wires.connect(stream, inlet, reference.span)
        return list(face.streams)

    def _face(self, reference: tree.Reference) -> _Face | None:
        if reference not in self.faces:
            self.faces[reference] = None
            with self.report.catching():
                self.faces[reference] = self._look_up(reference)
            if self.faces[reference] is None:
                self.lost.append(spell(self.scope.split(reference.parts)[0]))
        return self.faces[reference]

    def _look_up(self, reference: tree.Reference) -> _Face:
        parts, fields = self.scope.split(reference.parts)
        name, span, port = spell(parts), parts[0].span.to(parts[-1].span), reference.port
        if self.outputs is None and name in self.named and port is None:
            definition = self.scope.look_up(parts, "process")
            if f"{name}#2" not in self.named:  # the name no longer tells the first one apart
                self.template.fresh(name, self.named[name].span)
            name = self.template.fresh(name, span)
            self.named[name] = self._instantiate(definition, name, span)
        elif name not in self.named:
            definition = self.scope.look_up(parts, "process or parameter", self.named)
            self.named[name] = self._instantiate(definition, name, span)
        named = self.named[name]
        if port is None:
            return named
        if fields:
            hint = f"a port comes before a field: `{name}@{port.text}.field`"
            raise error("syntax", "a field has no ports", reference.span, hint)
        if port.text not in named.ports:
            known = f"its ports are {listing(named.ports)}" if named.ports else "write it bare"
            hint = self.report.suggest(port.text, named.ports) or known
            raise error("unknown-name", f"`{name}` has no port `{port.text}`", port.span, hint)
        return named.ports[port.text]

    def _instantiate(self, definition: Definition, path: str, span: Span) -> _Face:
        name, word = span.text, definition.word
        definition.refuse_tool(name, span)
        if definition.misshapen:
            raise self.report.again()
        if definition.is_generic:
            hint = f"name a use of it first: `let one : !A -> !B = {name}(...)`"
            raise error("config", f"`{name}` has parameters, so it is no node", span, hint)
        instance = self.template.instantiate(definition, path, span)
        inlets = {
            port: Inlet(
                End(instance, port),
                type,
                f"the input of `{name}`" if port == "in" else f"what reaches `{name}@{port}`",
                reads_text=(word, port, type) == ("agent", "in", STRING),
                sides=len(definition.inputs) if word == "barrier" else 0,
            )
            for port, type in {**definition.inputs, **definition.side_inputs}.items()
        }
        latest = span if is_latest(definition.let.body) else None
        streams = {
            port: Stream(End(instance, port), type or NEVER, latest=latest)
            for port, type in {**definition.outputs, **definition.side_outputs}.items()
        }
        ports = {port: _Face(span, [inlet], []) for port, inlet in inlets.items()}
        ports |= {port: _Face(span, [], [stream]) for port, stream in streams.items()}
        takes = [inlets[port] for port in definition.inputs]
        return _Face(span, takes, [streams[port] for port in definition.outputs], ports, definition)


def _explain_widths(streams: list[Stream], slots: list[Slot]) -> tuple[str, str]:
    inputs, stretching = sum(slot.least for slot in slots), sum(slot.stretches for slot in slots)
    wanted = count(inputs, "input") + (" or more" if stretching else "")
    message = f"{count(len(streams), 'stream')} cannot meet {wanted}"
    if not streams:
        return message, "what stands before the `;` has no output: start a new chain here"
    if not inputs:
        return message, "this only gives values: start a new chain with it"
    if len(streams) < inputs and sum(stream.copy for stream in streams) < 2:
        return message, "give each input a stream; or `merge` or `barrier` them into one for all"
    if stretching > 1 or sum(stream.copy for stream in streams) > 1:
        return message, "there is no one way to share them: name a `copy`, `merge` or `barrier`"
    return message, "join them first: `merge` passes on each value, `barrier` pairs them up"
