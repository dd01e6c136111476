import contextvars
import queue
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import anyio
import pytest
import trio
from trio import from_thread
from trio.to_thread import run_sync

from benchmarks.bugs import together
from kernel import TVar, atomically
from kernel.sim import (
    Deadlock,
    Exhaustive,
    ScheduleFailure,
    SimulationError,
    _threads,
    explore,
    open_host,
    outcomes,
    replay,
    simulate,
)

OLD_LOCK = threading.Lock()


@pytest.fixture(autouse=True)
def no_thread_outlives_a_run():
    before = set(threading.enumerate())
    yield
    assert set(threading.enumerate()) <= before


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(_threads, "_LOOK", 0.02)
    monkeypatch.setattr(_threads, "_BUSY", 15)


def in_threads(*functions):
    return together(*(partial(run_sync, function) for function in functions))


def test_threads_and_tasks_run_in_every_order():
    async def main():
        order = []

        async def task():
            order.append("t")

        await together(task, *(partial(run_sync, order.append, name) for name in "a"))
        return "".join(order)

    assert outcomes(main) == {"at", "ta"}


async def withdraw_twice():
    lock, account = threading.Lock(), [10]

    def withdraw():
        with lock:
            has_enough = account[0] >= 10
        with lock:
            account[0] -= 10 * has_enough

    await in_threads(withdraw, withdraw)
    assert account[0] == 0


@pytest.mark.parametrize("strategy", [None, Exhaustive()])
def test_a_race_between_threads_is_found_shrunk_and_replayed(strategy):
    with pytest.raises(ScheduleFailure, match="shrunk to 1 preemption") as caught:
        explore(withdraw_twice, 5000, strategy=strategy)
    assert "thread withdraw" in caught.value.trace
    assert "with lock:" in caught.value.trace
    assert "did not repeat" not in str(caught.value)
    for _ in range(5):
        with pytest.raises(AssertionError):
            replay(withdraw_twice, caught.value.token)


@pytest.mark.explore(runs=20)
async def test_a_thread_has_its_callers_context_and_can_call_back():
    name, total = contextvars.ContextVar("name"), TVar(0)
    token, host = trio.lowlevel.current_trio_token(), trio.lowlevel.current_task()

    def work():
        assert name.get() == "outer"
        name.set("inner")
        assert from_thread.run_sync(trio.lowlevel.current_task) is host
        for options in {}, {"trio_token": token}:
            assert from_thread.run_sync(name.get, **options) == "inner"
            from_thread.run(atomically, total.modify, lambda n: n + 1, **options)
            from_thread.run(trio.sleep, 5, **options)
            with pytest.raises(ZeroDivisionError):
                from_thread.run_sync(divmod, 1, 0, **options)
        raise KeyError

    name.set("outer")
    with pytest.raises(KeyError):
        await run_sync(work)
    assert (name.get(), total.value, round(trio.current_time())) == ("outer", 2, 10)


@pytest.mark.explore(runs=20)
async def test_a_limiter_holds_threads_back_in_virtual_time():
    sleep = partial(run_sync, time.sleep, 100, limiter=trio.CapacityLimiter(2))
    await together(*[sleep] * 5)
    assert round(trio.current_time()) == 300


@pytest.mark.parametrize(("abandon", "end"), [(False, 100), (True, 1)])
def test_a_cancelled_caller_waits_for_its_thread_unless_it_abandons_it(abandon, end):
    async def main():
        done = []
        with trio.move_on_after(1):
            await run_sync(lambda: done.append(time.sleep(100)), abandon_on_cancel=abandon)
        assert round(trio.current_time()) == end
        await trio.sleep(200)
        assert done == [None]

    explore(main, 10)


@pytest.mark.explore(runs=10)
async def test_a_thread_can_poll_for_its_cancellation():
    def work():
        while True:
            from_thread.check_cancelled()
            time.sleep(1)

    with trio.move_on_after(3.5) as scope:
        await run_sync(work)
    assert scope.cancelled_caught


@pytest.mark.parametrize(
    "wait",
    [
        lambda: time.sleep(1e6),
        lambda: threading.Event().wait(),
        lambda: from_thread.run(trio.sleep_forever),
    ],
)
def test_an_abandoned_thread_is_unwound_when_the_run_ends(wait):
    unwound = []

    def work():
        try:
            wait()
        finally:
            unwound.append(True)

    async def main():
        with trio.move_on_after(1):
            await run_sync(work, abandon_on_cancel=True)

    explore(main, 10)
    assert len(unwound) == 10


@pytest.mark.parametrize(
    "wait",
    [
        lambda: time.sleep(10),
        lambda: threading.Event().wait(),
        lambda: from_thread.run(trio.sleep, 10),
    ],
)
@pytest.mark.parametrize("crash_at", [0, 1])
def test_a_crash_ends_its_hosts_threads(wait, crash_at):
    async def main():
        disk = []

        def write():
            disk.append("before")
            wait()
            disk.append("after")

        async with open_host("db", partial(run_sync, write)) as db:
            await trio.sleep(crash_at)
            db.crash()
            written = list(disk)
            await trio.sleep(20)
        assert disk == written

    explore(main, 10)


def test_files_and_anyio_work(tmp_path):
    async def main():
        path = trio.Path(tmp_path / "note")
        async with await trio.open_file(path, "w") as file:
            await file.write("hello")
        await anyio.to_thread.run_sync(anyio.from_thread.run, anyio.sleep, 7)
        return await path.read_text(), round(trio.current_time())

    assert simulate(main) == ("hello", 7)


@pytest.mark.parametrize("is_old", [False, True])
def test_queues_and_events_join_threads_and_tasks(is_old):
    old = queue.Queue(1), threading.Event()

    async def main():
        items, go = old if is_old else (queue.Queue(1), threading.Event())
        taken = []
        go.clear()

        def produce():
            go.wait()
            for n in range(3):
                items.put(n)

        def consume():
            with suppress(queue.Empty):
                while True:
                    taken.append(items.get(timeout=60))

        async def start():
            await trio.sleep(5)
            go.set()

        await together(start, partial(in_threads, produce, consume))
        assert (taken, round(trio.current_time())) == ([0, 1, 2], 65)

    explore(main, 30)


@pytest.mark.parametrize("kind", ["Lock", "RLock", "Semaphore"])
def test_a_task_that_blocks_on_a_threads_lock_waits_for_it(kind):
    async def main():
        lock = getattr(threading, kind)()

        def hold():
            with lock:
                time.sleep(10)

        async def take():
            await trio.sleep(1)
            with lock:
                assert round(trio.current_time()) == 10

        await together(partial(run_sync, hold), take)

    explore(main, 10)


def test_threads_that_take_locks_in_opposite_orders_deadlock():
    async def main():
        a, b = threading.Lock(), threading.Lock()

        def take(first, second):
            with first, second:
                pass

        await in_threads(partial(take, a, b), partial(take, b, a))

    with pytest.raises(ScheduleFailure, match=r"(?s)Deadlock.*thread.*with first, second"):
        explore(main)


@pytest.mark.parametrize("with_token", [False, True])
def test_a_deadlock_through_from_thread_unwinds(with_token):
    async def main():
        token = trio.lowlevel.current_trio_token() if with_token else None
        await run_sync(partial(from_thread.run, trio.sleep_forever, trio_token=token))

    with pytest.raises(Deadlock):
        simulate(main)


def hold_the_old_lock():
    with OLD_LOCK:
        time.sleep(10)


async def take_the_old_lock():
    await trio.sleep(1)
    hold_the_old_lock()


def spin():
    while True:
        pass


async def block_the_loop():
    threading.Event().wait()


async def await_a_signal():
    with trio.open_signal_receiver(2):
        pass


@pytest.mark.usefixtures("impatient")
@pytest.mark.parametrize(
    ("fn", "message"),
    [
        (partial(in_threads, hold_the_old_lock, hold_the_old_lock), "a thread .* with OLD_LOCK"),
        (
            partial(together, partial(run_sync, hold_the_old_lock), take_the_old_lock),
            "a task .* with OLD_LOCK",
        ),
        (partial(run_sync, spin), "a loop that never sleeps"),
        (block_the_loop, "blocks the event loop for good"),
        (partial(run_sync, lambda: threading.Thread(target=int).start()), "bare threads"),
        (partial(run_sync, lambda: ThreadPoolExecutor().submit(int)), "bare threads"),
        (await_a_signal, "signals"),
    ],
)
def test_what_cannot_be_simulated_is_refused_by_name(fn, message):
    with pytest.raises(SimulationError, match=message):
        simulate(fn)
    assert not OLD_LOCK.locked()


def test_a_lock_from_a_run_still_works_after_it():
    async def make():
        return threading.Lock()

    lock = simulate(make)
    with lock:
        assert not lock.acquire(timeout=0.001)
    assert not lock.locked()
