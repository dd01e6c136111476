"""Virtual time, and a cancellation at each checkpoint in turn."""

from contextlib import contextmanager

import trio
from trio.testing import MockClock


def run(main, *args):
    """Run in virtual time, where a hang fails at once."""

    async def bounded():
        with trio.fail_after(10**6):
            return await main(*args)

    return trio.run(bounded, clock=MockClock(autojump_threshold=0))


class _Canceller(trio.abc.Instrument):
    def __init__(self, scope, steps):
        self.scope, self.steps, self.tasks = scope, steps, set()

    def before_task_step(self, task):
        self.steps -= 1
        if self.steps == 0:
            self.scope.cancel()

    def task_spawned(self, task):
        self.tasks.add(task)

    def task_exited(self, task):
        self.tasks.discard(task)


@contextmanager
def cancel_after(steps):
    """Cancel the block after so many task steps, and check that it leaves no task behind."""
    with trio.CancelScope() as scope:
        if steps == 0:
            scope.cancel()
        trio.lowlevel.add_instrument(canceller := _Canceller(scope, steps))
        try:
            yield scope
        finally:
            trio.lowlevel.remove_instrument(canceller)
    assert not canceller.tasks


def at_every_checkpoint(trial):
    """Run `trial(steps)`, which returns its scope, until that finishes before it is cancelled."""
    for steps in range(1000):
        if not run(trial, steps).cancel_called:
            assert steps > 1
            return
    raise AssertionError("the trial never finishes")
