import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

import kernel

ROOT = Path(kernel.__file__).parent.parent

SAMPLE = """\
from typing import assert_type

from kernel import (
    Bounded, Channel, HaltChannel, In, Latest, Linear, Newest, Out, Poles, Policy, SingleSlot,
    SwapOne, TVar, Tx, after, atomically, atomically_nowait, open_channel, open_halt_channel,
)

jobs: Channel[int, Linear] = open_channel()
linear: Channel[int, Linear] = open_channel(Linear())
bounded: Channel[int, Bounded] = open_channel(Bounded(8))
slot: Channel[int, SingleSlot] = open_channel(SingleSlot())
newest: Channel[int, Newest] = open_channel(Newest(2))
swap: Channel[int, SwapOne] = open_channel(SwapOne())
latest: Channel[int, Latest[int]] = open_channel(Latest(0))
by_name: Channel[int, Bounded] = open_channel(policy=Bounded(8))
poles: Poles[int, int] = jobs
inlet: In[int] = jobs.inlet
outlet: Out[int] = jobs.outlet
text: Poles[str, str] = jobs.codec(int, str)

made: HaltChannel[int] = open_halt_channel()
wrapped: HaltChannel[int] = HaltChannel(jobs)
inline: HaltChannel[int] = HaltChannel(open_channel())
explicit: HaltChannel[int] = HaltChannel(open_channel(Linear()))


def move(tx: Tx, source: TVar[int], amount: int) -> int:
    tx.check(source.get(tx) >= amount)
    with tx.savepoint():
        source.modify(tx, lambda n: n - amount)
    made.inlet.write(tx, amount)
    return tx.or_else(jobs.outlet.read, made.outlet.peek)


async def good() -> None:
    assert_type(await atomically(move, TVar(1), 10), int)
    assert_type(atomically_nowait(move, TVar(1), 10), int)
    assert_type(await atomically(jobs.outlet.drain), list[int])
    assert_type(await open_channel(Latest("")).outlet.receive(), str)
    timer = after(1)
    first: int | None = await atomically(lambda tx: tx.or_else(jobs.outlet.read, timer.wait))
    print(first)


async def bad(unknown: Channel[int, Policy], halt: HaltChannel[int]) -> None:
    HaltChannel(bounded)  # rejected
    HaltChannel(slot)  # rejected
    HaltChannel(newest)  # rejected
    HaltChannel(swap)  # rejected
    HaltChannel(latest)  # rejected
    HaltChannel(unknown)  # rejected
    HaltChannel(open_channel(Bounded(8)))  # rejected
    HaltChannel(open_channel(SwapOne()))  # rejected
    HaltChannel(open_channel(Latest(0)))  # rejected
    lying: Channel[int, Linear] = open_channel(Newest(1))  # rejected
    await bad(lying, jobs)  # rejected
    await halt.inlet.send("text")  # rejected
    await atomically(move, TVar(1), "ten")  # rejected
    TVar(0).value = 1  # rejected
"""


def python(*args, cwd=ROOT):
    return subprocess.run([sys.executable, *args], cwd=cwd, capture_output=True, text=True)


def mypy(sample):
    output = python("-m", "mypy", "--strict", "--follow-imports=silent", sample).stdout
    return {int(line) for line in re.findall(r"sample\.py:(\d+): error", output)}, output


def pyright(sample):
    config = {"extraPaths": [str(ROOT)], "pythonVersion": "3.11"}
    sample.with_name("pyrightconfig.json").write_text(json.dumps(config))
    # With --outputjson, the launcher does not look online for a newer version.
    args = "--outputjson", "--pythonpath", sys.executable, sample
    output = python("-m", "pyright", *args, cwd=sample.parent).stdout
    found = json.loads(output)["generalDiagnostics"]
    return {d["range"]["start"]["line"] + 1 for d in found if d["severity"] == "error"}, output


@pytest.mark.parametrize("checker", [mypy, pyright])
def test_a_type_checker_rejects_exactly_the_marked_lines(checker, tmp_path):
    sample = tmp_path / "sample.py"
    sample.write_text(SAMPLE)
    rejected, output = checker(sample)
    lines = enumerate(SAMPLE.splitlines(), 1)
    assert rejected == {n for n, line in lines if line.endswith("# rejected")}, output


def test_importing_kernel_loads_no_dependency_but_trio_and_attrs():
    program = (
        "import sys, attrs, trio; old = {*sys.modules}; import kernel; print(*{*sys.modules} - old)"
    )
    loaded = {name.partition(".")[0] for name in python("-c", program).stdout.split()}
    assert loaded - sys.stdlib_module_names == {"kernel"}
