import itertools
import signal
import sys

import pytest
import trio
from trio.testing import wait_all_tasks_blocked

from kernel import TVar, atomically, atomically_nowait


def press_ctrl_c_at_line(n, pressed):
    lines = itertools.count()

    def trace(frame, event, _):
        if event == "line" and next(lines) == n:
            pressed.append(n)
            signal.raise_signal(signal.SIGINT)
        return trace if frame.f_globals["__name__"].startswith(("kernel", __name__)) else None

    return trace


@pytest.mark.parametrize("commits", [True, False])
def test_ctrl_c_at_any_line_leaves_a_whole_commit_with_its_wake_ups_or_nothing(commits):
    seen = set()

    async def main(line, pressed):
        a, b, woken, interrupts = TVar(0), TVar(0), [], []

        def body(tx):
            tx.or_else(lambda tx: b.set(tx, 7) or tx.retry(), lambda tx: a.set(tx, 1))
            with tx.savepoint():
                b.set(tx, 1)
            tx.check(commits)

        async def wait(variable):
            try:
                await atomically(lambda tx: tx.check(variable.get(tx)))
            except KeyboardInterrupt:  # it fell in this task's transaction
                interrupts.append(variable)
            woken.append(variable)

        async with trio.open_nursery() as nursery:
            nursery.start_soon(wait, a)
            nursery.start_soon(wait, b)
            await wait_all_tasks_blocked()
            tracer = sys.gettrace()
            try:
                try:
                    sys.settrace(press_ctrl_c_at_line(line, pressed))
                    atomically_nowait(body)
                except trio.WouldBlock:
                    pass
                finally:
                    sys.settrace(tracer)
                await trio.lowlevel.checkpoint()
            except KeyboardInterrupt:
                interrupts.append(None)
            await wait_all_tasks_blocked()
            assert len(interrupts) == len(pressed)
            seen.add((a.value, b.value, len(woken)))
            nursery.cancel_scope.cancel()

    for line in itertools.count():
        trio.run(main, line, pressed := [])
        if not pressed:
            break
    assert line > 30
    assert seen == ({(0, 0, 0), (1, 1, 2)} if commits else {(0, 0, 0)})


@pytest.mark.parametrize("blocks_first", [True, False])
def test_ctrl_c_interrupts_an_endless_transaction(blocks_first):
    x, go = TVar(0), TVar(not blocks_first)
    reached = []

    def endless(tx):
        tx.check(go.get(tx))
        for n in range(1, 1000):  # as good as endless, but a failure does not hang
            x.set(tx, n)
            reached.append(n)
            if n == 10:
                signal.raise_signal(signal.SIGINT)

    async def release():
        await wait_all_tasks_blocked()
        await atomically(go.set, True)

    async def main():
        trio.lowlevel.spawn_system_task(release)
        await atomically(endless)

    with pytest.raises(KeyboardInterrupt):
        trio.run(main)
    assert (x.value, reached[-1]) == (0, 10)
