"""Every outcome that a graph may have, found by trying every order of its steps.

This is the meaning of `kernel.net`, written to be read. It shares no code with the engine, and has
no tasks and no transactions: a state is a value, and a step makes a new one. A second passes only
when no other step can be taken.
"""

import math
from functools import cache
from itertools import product
from typing import NamedTuple

from tests.kernel.net.graphs import (
    INPUT,
    OUTPUT,
    SEED,
    TICK,
    Barrier,
    Buffer,
    Each,
    Filter,
    Map,
    Outcome,
    Race,
    Try,
    Wire,
    Work,
    caught,
    elements,
    joined,
)

WORKERS = Work, Each, Try, Race


class TooLarge(Exception):
    """The graph has more states or outcomes than are worth listing."""


class Full(Exception):
    """A delivery has met a full queue."""


class Job(NamedTuple):
    """What a worker does with the value in its hands."""

    input: int  # the number of the latest input that the value depends on
    line: int  # the number of the run's input that it descends from
    seconds: int | None  # until it is done; None once it is
    sends: tuple = ()  # (port, value), delivered one at a time
    error: str | None = None
    memory: tuple = ()  # what the worker remembers, once it is done


class State(NamedTuple):
    queues: tuple  # by node and side, the waiting (value, input number, line)
    jobs: tuple  # by node
    memories: tuple  # by node, the (graph, state) of each private instance that it keeps
    inputs: tuple = ()  # (value, input number, line), not yet taken
    error: str | None = None
    failed_input: float = math.inf
    has_lone: bool = False  # an earlier value of a private instance found no partner


def put(items, index, item):
    return (*items[:index], item, *items[index + 1 :])


def label(error):
    return str(error).strip("<>")


def possible_outcomes(case, most=20_000):
    """Raises `TooLarge` after about `most` states and outcomes."""
    machine = Machine(case.graph, case.overlap, iter(range(most)))
    inputs = tuple((value, number, number) for number, value in enumerate(case.inputs))
    try:
        endings = machine.endings(machine.start._replace(inputs=inputs))
    except RecursionError:  # a run of hundreds of steps
        raise TooLarge from None
    return {
        Outcome(events, end.error or ("stuck" if machine.is_stuck(end) else None))
        for events, end in endings
    }


class Machine:
    def __init__(self, graph, overlap, fuel):
        self.graph, self.fuel = graph, fuel
        self.nodes, self.wires, self.cuts = list(graph.nodes), [], {}
        loops = [wire for wire in graph.wires if OUTPUT < wire.target <= wire.source]
        self.one_at_a_time = bool(loops) and not overlap
        for wire in graph.wires:
            if wire in loops and self.fused_path(wire.target, wire.source):
                # A loop with no worker gets one, which hands values on.
                self.cuts[cut := len(self.nodes)] = wire.target
                self.nodes.append(Work(Map("")))
                self.wires += [Wire(wire.source, cut, wire.port), Wire(cut, wire.target)]
            else:
                self.wires.append(wire)
        nodes = range(len(self.nodes))
        self.buffers = [[self.buffer(self.cuts.get(n, n), side) for side in (0, 1)] for n in nodes]
        queues = tuple(((), ((SEED, -1, -1),) * self.samples(node)) for node in nodes)
        self.start = State(queues, (None,) * len(nodes), ((),) * len(nodes))
        self.endings, self.inner = cache(self.endings), cache(self.inner)

    def fused_path(self, start, end):
        onward = [w.target for w in self.graph.wires if w.source == start and w.target > start]
        return not isinstance(self.nodes[start], WORKERS) and (
            start == end or any(self.fused_path(node, end) for node in onward)
        )

    def buffer(self, node, side):
        """Of the buffers that lead to a port with no queue in between, the one that keeps most."""
        found, seen, pending = [], set(), [(node, side)]
        while pending:
            port = pending.pop()
            for source in {w.source for w in self.graph.wires if (w.target, w.side) == port} - seen:
                seen.add(source)
                if isinstance(stage := self.nodes[source], Buffer):
                    found.append(stage)
                elif not isinstance(stage, (*WORKERS, Barrier)):
                    pending.append((source, 0))
        return max(found, key=lambda b: (b.kind == "bounded", b.size), default=Buffer("linear"))

    def samples(self, node):
        return self.buffers[node][1].kind == "latest"

    def by_input(self, node):
        stage = self.nodes[node]
        return isinstance(stage, Barrier) and stage.kind != "arrival" and not self.samples(node)

    def endings(self, state):
        """Each way to go on from `state`: the events on the way, and the last state."""
        steps = self.steps(state)
        found = {(now + later, end) for now, after in steps for later, end in self.endings(after)}
        for _ in range(1 + len(found) // 16):
            if next(self.fuel, None) is None:
                raise TooLarge
        return found if steps else {((), state)}

    def steps(self, state):
        """Each thing that may happen next, as its events and the state after it."""
        steps = [step for node in range(len(self.nodes)) for step in self.work(state, node)]
        is_waiting = any(job and job.seconds for job in state.jobs)
        is_quiet = not steps and not is_waiting
        if state.inputs and state.error is None and (is_quiet or not self.one_at_a_time):
            (value, number, line), rest = state.inputs[0], state._replace(inputs=state.inputs[1:])
            try:
                steps.append(self.deliver(rest, INPUT, 0, value, number, line))
            except ValueError as error:
                steps.append(((), self.fail(rest, label(error), number)))
            except Full:
                if is_quiet:
                    steps.append(((), self.fail(rest, "stuck", number)))
        if is_waiting and not steps:
            jobs = [j._replace(seconds=j.seconds - 1) if j and j.seconds else j for j in state.jobs]
            return [((TICK,), state._replace(jobs=tuple(jobs)))]
        return steps

    def work(self, state, node):
        """The steps of one worker: it takes a value, finishes, delivers an output, or fails."""

        def holding(state, job):
            is_over = job and job.seconds is None and not (job.sends or job.error)
            return state._replace(jobs=put(state.jobs, node, None if is_over else job))

        job, (queue, _) = state.jobs[node], state.queues[node]
        if job is None:
            if queue and isinstance(self.nodes[node], WORKERS):
                value, number, line = queue[0]
                state = state._replace(queues=put(state.queues, node, (queue[1:], ())))
                if number >= state.failed_input:
                    yield (), state
                    return
                for result in self.results(self.nodes[node], state.memories[node], value, line):
                    yield (), holding(state, Job(number, line, *result))
        elif job.seconds == 0:
            state = state._replace(memories=put(state.memories, node, job.memory))
            yield (), holding(state, job._replace(seconds=None))
        elif job.seconds is None and job.error:
            yield (), self.fail(state, job.error, job.input)
        elif job.seconds is None:
            try:
                events, after = self.deliver(state, node, *job.sends[0], job.input, job.line)
                yield events, holding(after, job._replace(sends=job.sends[1:]))
            except ValueError as error:
                yield (), holding(state, job._replace(error=label(error)))
            except Full:
                pass

    def fail(self, state, error, number):
        """Work on this input and later ones is cancelled. Work on earlier ones goes on."""
        jobs = tuple(job if job and job.input < number else None for job in state.jobs)
        return state._replace(jobs=jobs, error=error, failed_input=number)

    def deliver(self, state, node, port, *entry):
        """Take a value through every stage that has no queue. If it raises, nothing has moved."""
        queues = [[list(queue) for queue in sides] for sides in state.queues]
        outputs, entered = [], set()

        def leave(node, port, *entry):
            for wire in self.wires:
                if (wire.source, wire.port) == (node, port):
                    arrive(wire.target, wire.side, *entry)

        def arrive(node, side, value, number, line):
            stage = self.nodes[node]
            if node == OUTPUT:
                outputs.append(value)
            elif isinstance(stage, (*WORKERS, Barrier)):
                queue, buffer = queues[node][side], self.buffers[node][side]
                place = node, side, line if self.by_input(node) else None

                def among(queue):
                    return [entry for entry in queue if place[2] in (None, entry[2])]

                never_full = self.by_input(node) and stage.kind == "plain"
                if buffer.kind == "bounded" and place not in entered and not never_full:
                    if len(among(queue)) >= buffer.size:
                        raise Full
                    entered.add(place)
                queue.append((value, number, line))
                if buffer.kind in ("newest", "latest") and len(among(queue)) > buffer.size:
                    queue.remove(among(queue)[0])
                sides = [among(queue) for queue in queues[node]]
                if isinstance(stage, Barrier) and not self.samples(node) and all(sides):
                    for queue, (first, *_) in zip(queues[node], sides, strict=True):
                        queue.remove(first)
                    pair(node, sides[0][0], sides[1][0])
            elif isinstance(stage, Map):
                leave(node, 0, stage(value), number, line)
            elif not isinstance(stage, Filter) or stage(value):
                leave(node, 0, value, number, line)

        def pair(node, *entries):
            values, numbers, lines = zip(*entries, strict=True)
            line = lines[0] if self.samples(node) else max(lines)
            leave(node, 0, joined(values), max(numbers), line)

        leave(node, port, *entry)
        # A barrier with a latest side fires last, so that it sees all of this delivery.
        for barrier in filter(self.samples, range(len(self.nodes))):
            while queues[barrier][0]:
                pair(barrier, queues[barrier][0].pop(0), queues[barrier][1][0])
        frozen = tuple(tuple(map(tuple, sides)) for sides in queues)
        return tuple(outputs), state._replace(queues=frozen)

    def is_stuck(self, state):
        return (
            any(state.jobs)
            or state.has_lone
            or any(
                left or (right and not self.samples(n))
                for n, (left, right) in enumerate(state.queues)
                if self.nodes[n] != Barrier("matched")
            )
            or any(
                self.inner(graph).is_stuck(end)
                for kept in state.memories
                for graph, end in kept
                if end
            )
        )

    def swept(self, state):
        """A private instance that is quiet gives up the partners of values that have left it."""
        live = {
            line
            for n, (left, right) in enumerate(state.queues)
            for *_, line in (() if self.by_input(n) else left if self.samples(n) else left + right)
        }
        for node in filter(self.by_input, range(len(self.nodes))):
            kept = tuple(tuple(e for e in side if e[2] in live) for side in state.queues[node])
            is_lone = kept != state.queues[node] and self.nodes[node].kind == "plain"
            queues = put(state.queues, node, kept)
            state = state._replace(queues=queues, has_lone=state.has_lone or is_lone)
        return state

    def inner(self, graph):
        return Machine(graph, True, self.fuel)

    def ask(self, graph, before, value, line):
        """Each way that a private instance may answer: (seconds, outputs, error, state after)."""
        machine, answers = self.inner(graph), set()
        for events, end in machine.endings(
            (before or machine.start)._replace(inputs=((value, 0, line),))
        ):
            outputs = tuple(event for event in events if event != TICK)
            if error := end.error or ("stuck" if any(end.jobs) else None):
                answers.add((events.count(TICK), (), error, before))
            else:
                answers.add((events.count(TICK), outputs, None, machine.swept(end)))
        return answers

    def results(self, stage, memory, value, line):
        """Each way that a worker's job may go: (seconds, sends, error, memory)."""
        match stage:
            case Work():
                try:
                    return {(stage.delay(value), ((0, stage.map(value)),))}
                except ValueError as error:
                    return {(stage.delay(value), (), label(error))}
            case Try(graph):
                before, results = memory and memory[0][1], set()
                for seconds, outputs, error, end in self.ask(graph, before, value, line):
                    if not error and has_partnerless(end):
                        error, end = "stuck", before
                    sends = ((1, caught(value, error)),) if error else sent(outputs)
                    results.add((seconds, sends, None, ((graph, end),)))
                return results
            case Race(graphs):
                memory = memory or tuple((graph, None) for graph in graphs)
                choices = product(
                    *(self.ask(graph, before, value, line) for graph, before in memory)
                )
                return {result for answers in choices for result in race(memory, answers)}
            case Each(graph, jobs):
                choices = product(*(self.ask(graph, None, item, line) for item in elements(value)))
                return {result for answers in choices for result in self.each(graph, jobs, answers)}

    def each(self, graph, jobs, answers):
        """Elements start in order as places come free. The first failure ends them all."""
        free, outputs, failures = [0] * jobs, [], []
        for seconds, values, error, end in answers:
            done = free.pop(free.index(min(free))) + seconds
            if error := error or ("stuck" if self.inner(graph).is_stuck(end) else None):
                failures.append((done, error))
            free.append(math.inf if error else done)
            outputs += values
        if failures:
            return [(done, (), error) for done, error in failures if done == min(failures)[0]]
        return [(max(free), sent([joined(outputs)] if outputs else []))]


def has_partnerless(state):
    inner = (end for kept in state.memories for _, end in kept if end)
    return state.has_lone or any(map(has_partnerless, inner))


def race(memory, answers):
    """The first with an output wins, and alone remembers. With no winner, the last remembers."""

    def kept(place):
        return put(memory, place, (memory[place][0], answers[place][3]))

    if times := [seconds for seconds, outputs, _, _ in answers if outputs]:
        return [
            (seconds, sent(outputs), None, kept(place))
            for place, (seconds, outputs, _, _) in enumerate(answers)
            if outputs and seconds == min(times)
        ]
    error = "no racer" if all(error for _, _, error, _ in answers) else None
    return [(max(seconds for seconds, *_ in answers), (), error, kept(len(answers) - 1))]


def sent(outputs):
    return tuple((0, output) for output in outputs)
