import random
import threading
from contextlib import suppress
from functools import partial
from types import SimpleNamespace

import pytest
import trio
import trio.testing
from trio import _threads
from trio._core import _run

from benchmarks.bugs import locks_in_opposite_order, lost_update, together
from kernel import TVar, atomically
from kernel.sim import PCT, Deadlock, Exhaustive, SimulationError, _trio, explore, simulate
from kernel.sim._stand_ins import Patches, here
from kernel.stm import in_simulation


async def through_a_trio_channel():
    send, receive = trio.open_memory_channel(9)
    await together(*(partial(send.send, n) for n in range(4)))
    return tuple(receive.receive_nowait() for _ in range(4))


def test_the_seed_decides_the_run_even_for_trios_own_primitives():
    first, second = ([simulate(through_a_trio_channel, s) for s in range(20)] for _ in range(2))
    assert first == second
    assert len(set(first)) > 3


def test_time_starts_at_zero_and_moves_only_when_nothing_can_run():
    async def main():
        async with trio.open_nursery() as nursery:
            nursery.start_soon(trio.sleep, 1e9)
            for _ in range(50):
                await trio.lowlevel.checkpoint()
            await trio.testing.wait_all_tasks_blocked()
            before = trio.current_time()
        return before, trio.current_time()

    assert simulate(main) == (0, 1e9)


def test_a_spinning_task_does_not_starve_the_one_that_it_waits_for():
    async def main():
        flag = TVar(False)

        async def spin():
            while not await atomically(flag.get):
                pass

        await together(spin, lambda: atomically(flag.set, True))

    assert explore(main, runs=4, strategy=PCT(1)).runs == 4


def test_a_deadlock_names_each_task_its_line_and_its_variables():
    async def main():
        door, window = TVar(False, "door"), TVar(False, "window")

        async def leave():
            await atomically(lambda tx: tx.check(door.get(tx) or window.get(tx)))

        async with trio.open_nursery() as nursery:
            nursery.start_soon(leave)
            await trio.Event().wait()

    with pytest.raises(Deadlock) as caught:
        simulate(main)
    line = main.__code__.co_firstlineno
    assert str(caught.value).splitlines()[1:] == [
        f"  main at test_world.py:{line + 8} await trio.Event().wait()",
        f"  leave[0] at test_world.py:{line + 4} "
        "await atomically(lambda tx: tx.check(door.get(tx) or window.get(tx)))",
        "      waits on door, window",
    ]


def test_a_deadlock_behind_shields_is_reported_even_if_the_cleanup_blocks_too():
    async def main():
        try:
            with trio.CancelScope(shield=True):
                await trio.sleep_forever()
        finally:
            with trio.CancelScope(shield=True):
                await trio.sleep_forever()

    with pytest.raises(Deadlock):
        simulate(main)


@pytest.mark.parametrize("shield", [False, True])
def test_a_livelock_ends_at_the_step_limit(shield):
    async def main():
        with trio.CancelScope(shield=shield):
            while True:
                await trio.lowlevel.checkpoint()

    with pytest.raises(SimulationError, match="not ended after 50 steps"):
        explore(main, max_steps=50)


async def in_a_worker():
    await trio.to_thread.run_sync(int)


async def in_a_plain_thread():
    threading.Thread(target=int).start()


async def in_a_plain_thread_and_caught():
    with suppress(Exception):
        await in_a_plain_thread()


async def on_a_socket(blocks):
    a, b = trio.socket.socketpair()
    with a, b:
        await (trio.lowlevel.wait_readable(a) if blocks else a.send(b"x"))


@pytest.mark.parametrize("run", [simulate, explore])
@pytest.mark.parametrize(
    ("fn", "message"),
    [
        (in_a_plain_thread, "threads"),
        (in_a_plain_thread_and_caught, "threads"),
        (partial(trio.run_process, ["true"]), "processes"),
        (partial(on_a_socket, True), "real I/O .* at test_world.py"),
        (partial(on_a_socket, False), "real I/O .* at test_world.py"),
    ],
)
def test_bare_threads_and_real_io_are_refused(run, fn, message):
    with pytest.raises(SimulationError, match=message):
        run(fn)


def test_misuse_names_the_remedy():
    running = in_a_worker()
    with pytest.raises(TypeError, match=r"pass `fn`, not `fn\(\)`"):
        explore(running)
    running.close()
    with pytest.raises(SimulationError, match="async def"):
        explore(lambda: None)
    with pytest.raises(TypeError, match=r"PCT\(depth\)"):
        explore(in_a_worker, strategy=PCT)
    with pytest.raises(ValueError, match="at least 1 run"):
        explore(in_a_worker, runs=0)
    with pytest.raises(ValueError, match="depth"):
        PCT(0)


async def test_a_simulation_does_not_start_inside_a_trio_run():
    with pytest.raises(SimulationError, match="plain code"):
        simulate(trio.lowlevel.checkpoint)


async def interrupted():
    raise KeyboardInterrupt


def test_ctrl_c_in_a_child_task_ends_the_exploration_and_is_no_finding():
    with pytest.RaisesGroup(KeyboardInterrupt):
        explore(partial(together, interrupted))


@pytest.mark.parametrize(
    "fn",
    [
        partial(lost_update, False),
        partial(lost_update, True),
        partial(locks_in_opposite_order, True),
        in_a_worker,
        interrupted,
    ],
)
def test_trio_is_left_as_it_was_found(fn):
    def look():
        patched = _run._ALLOW_DETERMINISTIC_SCHEDULING, _run._r, _threads.start_thread_soon
        methods = trio.Event.set, trio.CancelScope.deadline, threading.Thread.start
        return *patched, *methods, _run._r.getstate(), in_simulation()

    before = look()
    with suppress(AssertionError, SimulationError, KeyboardInterrupt):
        explore(fn, runs=20, strategy=Exhaustive())
    assert look() == before


def test_a_trio_run_in_another_thread_is_unaffected():
    go, results = threading.Event(), []

    def other():
        go.wait()
        trio.run(in_a_worker)
        results.append(sorted(trio.run(through_a_trio_channel)))

    async def main():
        go.set()
        thread.join()

    thread = threading.Thread(target=other)
    thread.start()
    simulate(main)
    assert results == [[0, 1, 2, 3]]


@pytest.mark.parametrize(
    "change",
    [
        lambda patch: patch.delattr(_run, "_ALLOW_DETERMINISTIC_SCHEDULING"),
        lambda patch: patch.delattr(_threads, "start_thread_soon"),
        lambda patch: patch.setattr(_trio, "_Shuffler", random.Random),
        lambda patch: patch.setattr(_trio, "_runner", object),
    ],
)
def test_a_trio_whose_private_parts_have_changed_gets_a_clear_error(change, monkeypatch):
    change(monkeypatch)
    with pytest.raises(SimulationError, match="private parts have changed"):
        explore(trio.lowlevel.checkpoint)


# Each of these holds a private part of trio. If one fails, mend kernel/sim/_trio.py.


def test_trio_hands_over_each_batch_in_order_of_spawning_and_runs_it_from_the_end(monkeypatch):
    batches, order = [], []

    async def note(name):
        order.append(name)

    async def main():
        async with trio.open_nursery() as nursery:
            for name in "abc":
                nursery.start_soon(note, name, name=name)

    run = SimpleNamespace(arrange=lambda batch: batches.append([t.name for t in batch]))
    run.timed = run.cancelled = lambda *_: None
    monkeypatch.setattr(here, "run", run)
    with Patches() as patches:
        _trio.take_over(patches)
        trio.run(main)
    assert ["a", "b", "c"] in [[name for name in names if len(name) == 1] for names in batches]
    assert order == ["c", "b", "a"]


async def test_trio_shows_the_scopes_around_a_task_innermost_first():
    with trio.CancelScope() as outer, trio.CancelScope(shield=True) as inner:
        assert list(_trio.scopes_around(trio.lowlevel.current_task()))[:2] == [inner, outer]


async def test_trio_shows_who_waits_for_idleness():
    async with trio.open_nursery() as nursery:
        assert not _trio.someone_waits_for_idle()
        nursery.start_soon(trio.testing.wait_all_tasks_blocked, 100)
        await trio.testing.wait_all_tasks_blocked()
        assert _trio.someone_waits_for_idle()
        nursery.cancel_scope.cancel()


async def test_trio_shows_sleeps_and_shared_deadlines(mock_clock):
    async with trio.open_nursery() as nursery:
        for shared in False, True:
            nursery.start_soon(trio.sleep, 7)
            await trio.testing.wait_all_tasks_blocked()
            assert _trio.is_shared(7) == shared
        innermost = [next(_trio.scopes_around(task)) for task in nursery.child_tasks]
        assert list(map(_trio.is_a_sleep, innermost)) == [True, True]
        nursery.cancel_scope.cancel()
