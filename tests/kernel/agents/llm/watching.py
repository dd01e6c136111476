"""Running scripted programs, and reading their traces."""

import json
from operator import itemgetter

import attrs

from frontend import compile
from tests.kernel.net.running import drive

ECHO = [{"$repeat": "$echo"}]


@attrs.frozen
class Seen:
    outputs: list
    error: Exception | None
    events: list

    def calls(self, *fields):
        return [itemgetter(*fields)(event) for event in self.events if event["event"] == "call"]


async def watch(program, inputs, script, folder, **options):
    trace = folder / "trace.jsonl"
    result = await drive(program, inputs, script=script, trace=trace, **options)
    events = [json.loads(line) for line in trace.read_bytes().splitlines()]
    return Seen(result.outputs, result.error, events)


def one_agent(output="string", settings="...", input="string"):
    return compile(f"""
    let a : !{input} -> !{output} = agent {{ {settings} }}
    let main : !{input} -> !{output} = plumb(input, output) {{ input ; a ; output }}
    """)
