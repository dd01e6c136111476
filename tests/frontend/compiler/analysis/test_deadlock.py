from contextlib import suppress

import trio
from hypothesis import given, settings
from hypothesis import strategies as st

from frontend._compiler.files import Files
from frontend._runtime.compiled import Compiled
from frontend._runtime.settings import RunSettings
from kernel.errors import Stuck
from tests.frontend.compiler.analysis.support import diagnostics
from tests.frontend.compiler.support import graph

HUBS = [f"h{n}" for n in range(4)]
STREAMS = st.builds(
    "{}{}".format, st.sampled_from(["input", *HUBS]), st.sampled_from([""] * 5 + [" ; initial(0)"])
)
FEEDS = STREAMS | st.builds("({} * {}) ; barrier ; map(0)".format, STREAMS, STREAMS)


@st.composite
def programs(draw):
    """Line n holds one chain, which goes through the agent `p{n}`. Agents bound every loop."""
    hubs = HUBS + draw(st.lists(st.sampled_from(HUBS), max_size=3))
    chains = {f"p{n}": f"{draw(FEEDS)} ; p{n} ; {hub}" for n, hub in enumerate(hubs, 2)}
    lines = [
        "let main : !int -> !int = plumb(input, output) {",
        *chains.values(),
        "h0 ; output }",
        *(f"let {hub} : !int -> !int = id" for hub in HUBS),
        *(f"let {name} : !int -> !int = agent {{ max_messages: 1 }}" for name in chains),
    ]
    return "\n".join(lines), set(chains)


def agents_that_fire(source, agents):
    fired = set()

    def stand_in(name):
        async def answer(value):
            fired.add(name)
            return 0

        return answer

    run = RunSettings(bind={name: stand_in(name) for name in agents})
    with suppress(Stuck):
        trio.run(Compiled("p.plumb", Files(), graph(source), ()).lower(run).network.call, 1)
    return fired


@settings(max_examples=60)
@given(programs())
def test_what_deadlock_rejects_never_fires_and_what_it_accepts_all_fires(program):
    source, agents = program
    rejected = {f"p{d.span.line}" for d in diagnostics(source) if d.code == "deadlock"}
    silent = agents - agents_that_fire(source, agents)
    assert rejected <= silent
    assert bool(rejected) == bool(silent)
