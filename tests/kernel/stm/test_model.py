"""Random transactions, against a model that copies its state instead of undoing it."""

import asyncio

import attrs
import pytest
import trio
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test
from trio.testing import wait_all_tasks_blocked

from kernel import (
    Bounded,
    Latest,
    Linear,
    Newest,
    SingleSlot,
    SwapOne,
    TVar,
    atomically,
    atomically_nowait,
    open_channel,
)

ERRORS = (KeyError, trio.EndOfChannel, trio.ClosedResourceError)


@attrs.frozen
class Rules:
    capacity: int | None
    drops: bool = False
    takes: bool = True


RULES = {
    Linear(): Rules(None),
    Bounded(3): Rules(3),
    SingleSlot(): Rules(1),
    Newest(3): Rules(3, drops=True),
    SwapOne(): Rules(1, drops=True),
    Latest(-1): Rules(1, drops=True, takes=False),
}


@attrs.frozen
class State:
    queue: tuple
    variables: tuple = (0, 0)
    dropped: int = 0
    closed: bool = False
    seen: bool = False  # the value on offer is a seed, or has been read


def model(rules, state, step):
    """Return the next state and the outcome: a result, an error's class, or `WouldBlock`."""
    match step:
        case "get", i:
            return state, state.variables[i]
        case ("set" | "add") as verb, i, n:
            variables = list(state.variables)
            variables[i] = n if verb == "set" else variables[i] + n
            return attrs.evolve(state, variables=tuple(variables)), None
        case "check", i:
            return state, None if state.variables[i] % 2 else trio.WouldBlock
        case "raise":
            return state, KeyError
        case "retry":
            return state, trio.WouldBlock
        case "write", value:
            if state.closed:
                return state, trio.ClosedResourceError
            if len(state.queue) != rules.capacity:
                return attrs.evolve(state, queue=(*state.queue, value)), None
            if not rules.drops:
                return state, trio.WouldBlock
            queue, dropped = (*state.queue[1:], value), state.dropped + (not state.seen)
            return attrs.evolve(state, queue=queue, dropped=dropped, seen=False), None
        case "read" | "peek" if not state.queue:
            return state, trio.EndOfChannel if state.closed else trio.WouldBlock
        case "peek":
            return state, state.queue[0]
        case "read" | "drain":
            result = state.queue[0] if step == "read" else list(state.queue)
            if not rules.takes:
                return attrs.evolve(state, seen=True), result
            return attrs.evolve(state, queue=state.queue[1:] if step == "read" else ()), result
        case "close":
            return attrs.evolve(state, closed=True, queue=state.queue if rules.takes else ()), None
        case "all", steps:
            results = []
            for inner in steps:
                state, outcome = model(rules, state, inner)
                if isinstance(outcome, type):
                    return state, outcome
                results.append(outcome)
            return state, results
        case "or_else", branches:
            tries = (model(rules, state, branch) for branch in branches)
            return next((t for t in tries if t[1] is not trio.WouldBlock), (state, trio.WouldBlock))
        case "savepoint", body:
            later, outcome = model(rules, state, body)
            return state if isinstance(outcome, type) else later, outcome
        case "catch", body:
            state, outcome = model(rules, state, body)
            return state, outcome.__name__ if outcome in ERRORS else outcome
    raise AssertionError(step)


def real(tx, variables, channel, step):
    def run(inner):
        return real(tx, variables, channel, inner)

    match step:
        case "get", i:
            return variables[i].get(tx)
        case "set", i, n:
            return variables[i].set(tx, n)
        case "add", i, n:
            return variables[i].modify(tx, lambda old: old + n)
        case "check", i:
            return tx.check(variables[i].get(tx) % 2)
        case "raise":
            raise KeyError
        case "retry":
            tx.retry()
        case "write", value:
            return channel.inlet.write(tx, value)
        case "read" | "peek" | "drain":
            return getattr(channel.outlet, step)(tx)
        case "close":
            return channel.inlet.close(tx)
        case "all", steps:
            return [run(inner) for inner in steps]
        case "or_else", branches:
            return tx.or_else(*(lambda _, branch=branch: run(branch) for branch in branches))
        case "savepoint", body:
            with tx.savepoint():
                return run(body)
        case "catch", body:
            try:
                return run(body)
            except ERRORS as error:
                return type(error).__name__
    raise AssertionError(step)


@st.composite
def transactions(draw):
    # One seed for a whole tree: drawing each node costs ten times as much.
    random = draw(st.randoms(use_true_random=True))

    def tree(depth):
        if depth and random.random() < 0.75:
            kind = random.choice(["all", "all", "or_else", "or_else", "savepoint", "catch"])
            if kind in ("all", "or_else"):
                return kind, [tree(depth - 1) for _ in range(random.randint(1, 3))]
            body = ("all", [tree(depth - 1), random.choice(["raise", "peek"])])
            return "catch", ("savepoint", body) if kind == "savepoint" else body
        if random.random() < 0.01:
            return "close"
        i, n = random.randrange(2), random.randrange(1000)
        on_variables = [("get", i), ("set", i, n), ("add", i, n), ("check", i), "raise", "retry"]
        return random.choice([*on_variables, *[("write", n)] * 5, "read", "read", "peek", "drain"])

    return tree(draw(st.integers(0, 5)))


class Machine(RuleBasedStateMachine):
    def __init__(self, policy):
        super().__init__()
        self.rules = RULES[policy]
        self.state = State(()) if self.rules.takes else State((policy.seed,), seen=True)
        self.variables = [TVar(0), TVar(0)]
        self.channel = open_channel(policy)

    def expect(self, step):
        return model(self.rules, self.state, ("savepoint", step))

    @rule(step=transactions())
    def transact(self, step):
        self.state, expected = self.expect(step)
        try:
            outcome = atomically_nowait(real, self.variables, self.channel, step)
        except (*ERRORS, trio.WouldBlock) as error:
            outcome = type(error)
        assert outcome == expected

    @invariant()
    def agrees_with_the_model(self):
        state = self.state
        assert tuple(variable.value for variable in self.variables) == state.variables
        expected = len(state.queue), self.rules.capacity, state.dropped, state.closed
        assert attrs.astuple(self.channel.statistics()) == expected


@pytest.mark.parametrize("policy", RULES, ids=repr)
def test_transactions_on_variables_and_a_channel_agree_with_a_pure_model(policy):
    run_state_machine_as_test(
        lambda: Machine(policy), settings=settings(max_examples=25, stateful_step_count=40)
    )


def under_trio(main):
    async def run():
        def start(fn, *args):
            async def task():
                with scope:
                    await fn(*args)

            scope = trio.CancelScope()
            nursery.start_soon(task)
            return scope

        async with trio.open_nursery() as nursery:
            await main(start, trio.lowlevel.checkpoint, wait_all_tasks_blocked)
            nursery.cancel_scope.cancel()

    trio.run(run)


def under_asyncio(main):
    async def run():
        def start(fn, *args):
            tasks.append(group.create_task(fn(*args)))
            return tasks[-1]

        async def settle():
            for _ in range(3):  # to start, to pass the checkpoint, and to wake
                await asyncio.sleep(0)

        tasks = []
        async with asyncio.TaskGroup() as group:
            await main(start, lambda: asyncio.sleep(0), settle)
            for task in tasks:
                task.cancel()

    asyncio.run(run())


@pytest.mark.parametrize("loop", [under_trio, under_asyncio])
@pytest.mark.parametrize("policy", RULES, ids=repr)
@settings(max_examples=15)
@given(
    rounds=st.lists(st.lists(transactions(), min_size=3), min_size=4),
    random=st.randoms(use_true_random=True),
)
def test_under_random_cancellation_no_commit_is_lost_and_no_call_sleeps_in_vain(
    loop, policy, rounds, random
):
    machine, blocked, started, committed, returned = Machine(policy), {}, [], set(), set()

    async def call(number, step):
        predicted = []

        def body(tx):
            machine.variables[0].get(tx)  # a retry has to read something
            state, expected = machine.expect(step)
            predicted.append(expected)

            def blocks(tx):
                assert expected is trio.WouldBlock
                tx.retry()

            result = tx.or_else(
                lambda _: real(tx, machine.variables, machine.channel, step), blocks
            )
            machine.state = state
            tx.on_commit(committed.add, number)
            return result

        blocked[number] = step
        try:
            outcome = await atomically(body)
            returned.add(number)
        except ERRORS as error:
            outcome = type(error)
        finally:
            del blocked[number]
        assert outcome == predicted.pop()

    async def main(start, checkpoint, settle):
        for steps in rounds:
            for step in steps:
                started.append(start(call, len(started), step))
                await checkpoint()
                if blocked and random.random() < 0.2:
                    started[random.choice(list(blocked))].cancel()
            await settle()
            machine.agrees_with_the_model()
            assert all(machine.expect(step)[1] is trio.WouldBlock for step in blocked.values())
            assert committed == returned

    loop(main)
