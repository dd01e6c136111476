"""Small random graphs as plain data, and how to run one on the engine.

Every value is a string. It starts with its input's digit, and each stage adds its own letter, so
an output tells the way that it came.
"""

import random
import re
import string
from contextlib import suppress

import attrs
import trio

from kernel import Bounded, Latest, Newest, SingleSlot, SwapOne, net
from kernel.errors import RunError

INPUT, OUTPUT = 0, 1  # the first two nodes of every graph
TICK = "."  # stands among the outputs for a second that passes
SEED = "0"  # what a latest buffer offers at first


@attrs.frozen
class Pass:
    pass


@attrs.frozen
class Map:
    letter: str
    fails_on: str = ""  # digits

    def __call__(self, value):
        if value[0] in self.fails_on:
            raise ValueError(f"<<{value}{self.letter}>>")
        return value + self.letter


@attrs.frozen
class Filter:
    """Drops the values that hold `text`."""

    text: str

    def __call__(self, value):
        return self.text not in value


@attrs.frozen
class Work:
    """A `Function` that sleeps, for a time that depends on the value's digit, and then maps."""

    map: Map
    seconds: tuple = (0, 0, 0)

    def delay(self, value):
        return self.seconds[int(value[0]) - 1]

    async def run(self, value):
        if self.delay(value):
            await trio.sleep(self.delay(value))
        return self.map(value)


@attrs.frozen
class Buffer:
    kind: str  # "bounded", "newest" or "latest"
    size: int = 1


@attrs.frozen
class Barrier:
    """It has the sides 0 and 1, and joins each pair into one string."""

    kind: str = "plain"  # or "matched", or "arrival"


@attrs.frozen
class Each:
    """Its elements are `elements(value)`. It joins their outputs, and has none if they don't."""

    graph: "Graph"
    jobs: int


@attrs.frozen
class Try:
    """A failure leaves by port 1, as `caught(value, label)`."""

    graph: "Graph"


@attrs.frozen
class Race:
    graphs: tuple


@attrs.frozen
class Wire:
    source: int
    target: int
    port: int = 0  # of the source
    side: int = 0  # of the target


@attrs.frozen(cache_hash=True)
class Graph:
    """A wire leads to a later node, or to the output, or back to the `Pass` that heads a loop."""

    nodes: tuple
    wires: tuple


@attrs.frozen
class Case:
    graph: Graph
    inputs: str = "12"
    overlap: bool = False
    at_once: bool = False  # the inputs are sent as one batch


@attrs.frozen
class Outcome:
    events: tuple  # outputs and ticks, up to the end of the run
    error: str | None = None  # "stuck", "no racer", or the value that a stage failed to make


def elements(value):
    """Two values with different digits, so that one can fail or finish before the other."""
    return [value, str(int(value[0]) % 3 + 1) + value[1:]]


def joined(values):
    return "+".join(values)


def caught(value, label):
    return f"{value}?{label}"


def _label(message):
    if "every racer failed" in message:
        return "no racer"
    return "stuck" if "stuck:" in message else re.search("<<(.*)>>", message)[1]


def build(graph):
    network = net.Network()
    ends = [([node], [node]) for node in (network.input, network.output)]
    ends += [_add(network, stage) for stage in graph.nodes[2:]]
    for wire in graph.wires:
        network.wire(ends[wire.source][1][wire.port], ends[wire.target][0][wire.side])
    return network


def _add(network, stage):
    """Add the nodes for a stage, and return its inputs and its outputs."""

    def chain(*stages):
        nodes = [network.add(stage) for stage in stages]
        network.wire(*nodes)
        return nodes[:1], nodes[-1:]

    match stage:
        case Pass():
            return chain(net.Pass())
        case Map():
            return chain(net.Map(stage))
        case Filter():
            return chain(net.Filter(stage))
        case Work():
            return chain(net.Function(stage.run))
        case Buffer("bounded", size):
            return chain(net.Buffer(SingleSlot() if size == 1 else Bounded(size)))
        case Buffer("newest", size):
            return chain(net.Buffer(SwapOne() if size == 1 else Newest(size)))
        case Buffer("latest"):
            return chain(net.Buffer(Latest(SEED)))
        case Barrier(kind):
            pairs = net.Barrier(matched=kind == "matched", arrival=kind == "arrival")
            (barrier,), outputs = chain(pairs, net.Map(joined))
            return [barrier["in0"], barrier["in1"]], outputs
        case Each(graph, jobs):
            each = net.Each(build(graph), jobs)
            return chain(net.Map(elements), each, net.Filter(bool), net.Map(joined))
        case Try(graph):
            node = network.add(net.Try(build(graph)))
            report = network.add(net.Map(lambda r: caught(r["input"], _label(r["message"]))))
            network.wire(node["failed"], report)
            return [node], [node, report]
        case Race(graphs):
            return chain(net.Race(tuple(map(build, graphs))))


async def run(case, network):
    """The outcome of one run on the engine. It needs a virtual clock."""
    events, error, start = [], None, trio.current_time()

    def note_the_time():
        events.extend([TICK] * (round(trio.current_time() - start) - events.count(TICK)))

    async def feed(inlet):
        with suppress(RunError):
            if case.at_once:
                await inlet.send_batch(list(case.inputs))
            else:
                for value in case.inputs:
                    await inlet.send(value)
        await inlet.aclose()

    async with network.open(overlap=case.overlap) as running, trio.open_nursery() as nursery:
        nursery.start_soon(feed, running.inlet)
        try:
            async for value in running.outlet:
                note_the_time()
                events.append(value)
        except RunError as raised:
            error = _label(str(raised))
    note_the_time()
    return Outcome(tuple(events), error)


class Sketch:
    """A graph that is being drawn. Ends are lists of `(node, port)`, which merge where wired."""

    def __init__(self):
        self.nodes, self.wires = [Pass(), Pass()], {}
        self.input = [(INPUT, 0)]

    def wire(self, ends, target, side=0):
        self.wires |= dict.fromkeys(Wire(node, target, port, side) for node, port in ends)

    def add(self, ends, *stages):
        for stage in stages:
            self.nodes.append(stage)
            self.wire(ends, len(self.nodes) - 1)
            ends = [(len(self.nodes) - 1, 0)]
        return ends

    def barrier(self, left, right, kind="plain"):
        ends = self.add(left, Barrier(kind))
        self.wire(right, ends[0][0], side=1)
        return ends

    def finish(self, ends):
        self.wire(ends, OUTPUT)
        return Graph(tuple(self.nodes), tuple(self.wires))


class _Generator:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.letters = iter(string.ascii_letters * 9)
        self.failing = self.random.choice([0, 0.15, 0.4])
        self.sleeping = self.random.choice([0, 0.5, 0.9])

    def graph(self, size):
        sketch = Sketch()
        return sketch.finish(self.part(sketch, sketch.input, size))

    def map(self):
        fails = self.random.random() < self.failing
        return Map(next(self.letters), self.random.choice("1223") if fails else "")

    def work(self):
        sleeps = self.random.random() < self.sleeping
        return Work(self.map(), tuple(self.random.randrange(4) * sleeps for _ in range(3)))

    def buffer(self):
        return Buffer(self.random.choice(["bounded", "newest"]), self.random.choice([1, 1, 2]))

    def part(self, sketch, ends, size):
        """Draw about `size` stages after `ends`, and return the new ends."""
        choose = self.random.choice
        if size <= 1:
            match choose(["work"] * 4 + ["buffered"] * 2 + ["map", "filter", "buffer"]):
                case "work":
                    return sketch.add(ends, self.work())
                case "buffered":
                    return sketch.add(ends, self.buffer(), self.work())
                case "map":
                    return sketch.add(ends, self.map())
                case "filter":
                    return sketch.add(ends, Filter(choose("123")))
                case "buffer":
                    return sketch.add(ends, self.buffer())
        first = self.random.randrange(1, size)
        kind = choose(["chain", "merge", "tap"] * 2 + ["barrier"] * 2 + ["loop", "private"] * 2)
        match kind:
            case "chain" | "tap":
                ends = self.part(sketch, ends, first)
                if kind == "tap":
                    sketch.wire(ends, OUTPUT)
                return self.part(sketch, ends, size - first)
            case "merge":
                return self.part(sketch, ends, first) + self.part(sketch, ends, size - first)
            case "barrier":
                left, right = self.part(sketch, ends, first), self.part(sketch, ends, size - first)
                # With two that sample in one delivery, nothing says which of them fires first.
                if self.random.random() < 0.3 and Buffer("latest") not in sketch.nodes:
                    right = sketch.add(right, Buffer("latest"))
                    return sketch.barrier(left, right, choose(["plain", "arrival"]))
                return sketch.barrier(left, right, choose(["plain", "matched", "arrival"]))
            case "loop":
                head = sketch.add(ends, Pass())
                is_fused = size == 2 and self.random.random() < 0.5
                ends = head if is_fused else self.part(sketch, head, size - 1)
                again = Map(next(self.letters))
                sketch.wire(sketch.add(ends, Filter(again.letter), again), head[0][0])
                return ends
        match choose(["each", "try", "race"]):
            case "each":
                return sketch.add(ends, Each(self.graph(size - 1), choose([1, 2, 2])))
            case "try":
                [(node, _)] = sketch.add(ends, Try(self.graph(size - 1)))
                return [(node, 0), (node, 1)]
            case "race":
                return sketch.add(ends, Race((self.graph(first), self.graph(size - first))))


def random_case(seed, size=5):
    """A graph of up to about `size` stages, with its inputs. It depends only on the arguments."""
    generator = _Generator(seed)
    choose = generator.random.choice
    graph = generator.graph(generator.random.randint(2, size))
    return Case(graph, choose(["12", "123", "123"]), choose([False, True]), choose([False, True]))
