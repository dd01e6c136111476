import asyncio
import itertools
import pickle

import pytest
import trio
from hypothesis import given
from hypothesis import strategies as st

from kernel import Bounded, TVar, atomically, atomically_nowait, open_channel
from kernel.agents import (
    Agent,
    AsyncAgent,
    Bag,
    Inbox,
    Log,
    Meeting,
    Member,
    STMAgent,
    port,
    post,
    reply,
    seat,
    settle_frames,
    tape,
    turn,
)
from kernel.agents.llm import open_door
from tests.kernel.poles.cancelling import at_every_checkpoint, cancel_after, run
from tests.support.tasks import on_both_loops

COUNTDOWN = Agent(lambda turns, mail: (turns + 1, [mail.body - 1] if mail.body else []))
REPEAT = Agent(lambda steps, n: (steps + 1, [n] * n))
audiences = st.lists(st.sampled_from(["a", "b", "c", "d", "desk", "all", ""]), max_size=2)


def holding(*values, policy=Bounded(100)):  # noqa: B008
    channel = open_channel(policy)
    for value in values:
        channel.inlet.send_nowait(value)
    return channel


def test_an_inbox_is_owned_by_its_first_subscription():
    given = [["z", "a"], iter("za"), "zed", {"z", "y"}, []]
    assert [Inbox(names).owner for names in given] == ["z", "z", "zed", "y", None]


@on_both_loops
@pytest.mark.parametrize("agent", [COUNTDOWN, COUNTDOWN.to_stm(), COUNTDOWN.to_async()])
def test_a_turn_answers_one_post_as_the_owner(loop, agent):
    async def main(tasks):
        inbox = Inbox(["z", "desk"])
        assert [inbox.append(post("u", to, 5)) for to in ("other", "desk", "z")] == [0, 1, 2]
        state, taken = await turn(agent, 0, inbox)
        assert (state, taken.agent, taken.input) == (1, "z", inbox.log[1])
        assert taken.outputs == (inbox.log[3],) == (reply("z", 1, inbox.log[1], 4),)
        assert (await turn(agent, 0, inbox, name="y"))[1].outputs[0].sender == "y"
        assert await turn(agent, 7, Inbox("nobody", inbox.log)) == (7, None)
        with pytest.raises(ValueError, match="no owner"):
            await turn(agent, 0, Inbox([]))

    loop.run(main)


@on_both_loops
def test_two_turns_at_once_cannot_answer_one_post_twice(loop):
    async def main(tasks):
        inbox, has_begun, may_end = Inbox("a", Log([post("u", "a", 1)])), TVar(False), TVar(False)

        async def step(state, mail):
            await atomically(has_begun.set, True)
            await atomically(lambda tx: tx.check(may_end.get(tx)))
            return state, [0]

        async def intrude():
            await atomically(lambda tx: tx.check(has_begun.get(tx)))
            try:
                with pytest.raises(trio.BusyResourceError):
                    await turn(COUNTDOWN, 0, inbox)
            finally:
                atomically_nowait(may_end.set, True)

        tasks.start(intrude)
        await turn(AsyncAgent(step), 0, inbox)
        assert (await turn(COUNTDOWN, 0, inbox), inbox.log.session("u")) == ((0, None), [0])

    loop.run(main)


def test_a_turn_whose_outputs_are_refused_commits_nothing():
    inbox, jobs = Inbox("a", Log([post("u", "a", 1)])), holding("job")
    forgot_the_list = STMAgent(lambda tx, state, mail: (state, jobs.outlet.read(tx)))
    with pytest.raises(TypeError, match="outputs in a list"):
        run(turn, forgot_the_list, 0, inbox)
    assert (inbox.peek(), jobs.statistics().size) == (0, 1)


def test_a_cancelled_turn_did_not_happen():
    async def trial(steps):
        inbox = Inbox("a", Log([post("u", "a", 1)]))
        await trio.lowlevel.checkpoint()
        with cancel_after(steps) as scope:
            await turn(COUNTDOWN.to_stm(), 0, inbox)
            await trio.lowlevel.cancel_shielded_checkpoint()
        assert (len(inbox.log), inbox.peek()) == ((1, 0) if scope.cancelled_caught else (2, None))
        return scope

    at_every_checkpoint(trial)


@given(st.lists(audiences, min_size=4, max_size=4), st.lists(audiences, max_size=4), audiences)
def test_a_meeting_takes_the_turns_of_a_plain_round_robin(subscriptions, opening, onward):
    def step(state, mail):
        return state, [post("x", onward, mail.body - 1), mail.body - 1] if mail.body else []

    posts = [post("a", to, 2) for to in opening]
    roster = [Member(n, Agent(step), 0, s) for n, s in zip("abcd", subscriptions, strict=True)]

    async def main():
        meeting, log, expected = Meeting(roster, posts), Log(posts), []
        inboxes = [(member, Inbox(member.subscriptions, log)) for member in roster]
        while any(inbox for _, inbox in inboxes):
            taken = [(await turn(m.agent, 0, inbox, name=m.name))[1] for m, inbox in inboxes]
            expected.append([(each.agent, each.input) for each in taken if each])
        passes = [[(t.agent, t.input) for t in turns] async for turns in meeting.passes()]
        assert (passes, list(meeting.log)) == (expected, list(log))

    run(main)


def test_a_meeting_does_not_ask_its_idle_members(monkeypatch):
    peeks, peek = itertools.count(), Inbox.peek
    monkeypatch.setattr(Inbox, "peek", lambda inbox: (next(peeks), peek(inbox))[1])
    relay = Agent(lambda n, mail: (n, [post(str(n), str(n - 1), None)]))
    roster = [Member(str(n), relay, n) for n in range(300)]
    assert len(run(Meeting(roster, [post("u", "299", None)]).run)) == 301
    assert next(peeks) < 10 * 300


@on_both_loops
def test_meetings_seats_and_ports_need_no_trio(loop):
    async def main(tasks):
        meeting = Meeting([Member(name, COUNTDOWN, 0) for name in "ab"], [post("a", "b", 2)])
        tasks.start(meeting.run)
        assert [entry.body for entry in await meeting.run()] == [2, 1, 0]
        for agent in REPEAT, REPEAT.to_async():
            poles = port(seat(agent, 0))
            await poles.inlet.send(2)
            await poles.inlet.aclose()
            assert [n async for n in poles.outlet] == [2, 2]

    loop.run(main)


def test_a_door_says_that_it_needs_trio():
    with pytest.raises(RuntimeError, match="needs trio"):
        asyncio.run(open_door().__aenter__())


@on_both_loops
def test_a_step_that_waits_for_its_own_meeting_is_refused(loop):
    async def main(tasks):
        agent = AsyncAgent(lambda state, mail: meeting.run())
        meeting = Meeting([Member("a", agent, 0)], [post("u", "a", 0)])
        with pytest.raises(RuntimeError, match="its own meeting"):
            await meeting.run()

    loop.run(main)


@given(st.lists(st.one_of(audiences, st.integers(0, 3))), audiences)
def test_a_log_finds_the_posts_that_reach_a_reader_however_it_is_trimmed(script, names):
    log, posts, start = Log(), [], 0
    for id, entry in enumerate(script):
        if isinstance(entry, int):
            log.trim(start := min(start + entry, len(posts)))
        else:
            posts.append(post("u", entry, id))
            log.append(posts[-1])
        held = posts[start:]
        reaching = [each for each in held if ({"all", *names} - {""}) & set(each.to)]
        assert log.watch(names) == list(iter(Inbox(names, log).pop, None)) == reaching
        assert list(log) == log[:] == list(pickle.loads(pickle.dumps(log))) == held
        with pytest.raises(IndexError):
            log[-len(held) - 1]


def test_a_behaviour_reads_no_further_than_it_is_asked():
    inputs = itertools.count()
    outputs = REPEAT.behaviour(0, inputs)
    assert (list(itertools.islice(outputs, 3)), next(inputs)) == ([1, 2, 2], 3)
    assert list(REPEAT.behaviour(0, range(4))) == REPEAT.run(0, range(4))[1]


@given(st.lists(st.tuples(st.integers(0, 2), st.lists(st.integers(0, 30), max_size=9))))
def test_every_past_bag_keeps_its_items_in_order_of_first_arrival(script):
    history = [(Bag(), [])]
    for back, more in script:
        bag, items = history[max(len(history) - 1 - back, 0)]
        history.append((bag.add(*more) if len(more) == 1 else bag + Bag(more), items + more))
    for bag, items in history:
        assert list(bag) == sorted(items, key=items.index)
        assert (bag, hash(bag), len(bag)) == (Bag(items), hash(Bag(items)), len(items))
        assert (bag.count(0), 0 in bag) == (items.count(0), 0 in items)


def test_adding_to_a_bag_seldom_touches_its_other_items():
    hashes = itertools.count()

    class Item:
        def __hash__(self):
            next(hashes)
            return id(self)

    bag = Bag()
    for _ in range(1000):
        bag = bag.add(Item())
    assert (len(bag), next(hashes) < 100 * 1000) == (1000, True)


def test_a_tape_that_steps_again_on_one_input_copies_nothing():
    agent = tape(lambda history: [])
    past, _ = agent.run((), "ab")
    (one, _), (again, _) = agent.step(past, "c"), agent.step(past, "c")
    assert one._shared is again._shared
    assert (agent.step(one, "d")[0], agent.step(again, "e")[0]) == ([*"dcba"], [*"ecba"])


@on_both_loops
@given(st.lists(st.integers(0, 3), max_size=6), st.integers(0, 12))
def test_frames_fit_a_bounded_outbox_and_a_cancellation_loses_no_value(loop, values, reads):
    async def main(tasks):
        inbox, outbox, states = holding(*values), open_channel(Bounded(3)), []

        async def settling():
            states.append(await settle_frames(REPEAT, 0, inbox, outbox))

        task, expected = tasks.start(settling), REPEAT.run(0, values)[1]
        got = [await outbox.outlet.receive() for _ in expected[:reads]]
        await tasks.settle()
        task.cancel()
        await tasks.settle()
        left = await atomically(inbox.outlet.drain)
        assert got + await atomically(outbox.outlet.drain) + REPEAT.run(0, left)[1] == expected
        assert states == ([] if left else [len(values)])

    loop.run(main)


async def test_outputs_that_can_never_fit_are_refused_and_their_input_stays():
    inbox, outbox = holding(1, 3), open_channel(Bounded(2))
    with pytest.raises(ValueError, match="3 outputs at once can never fit an outbox of 2"):
        await settle_frames(REPEAT, 0, inbox, outbox)
    assert [atomically_nowait(each.outlet.drain) for each in (inbox, outbox)] == [[3], [1]]


async def test_a_full_loop_settles_if_each_whole_bundle_fits():
    loop = holding(1, 0, policy=Bounded(2))
    assert await settle_frames(Agent(lambda s, n: (s + 1, [0, 0] * n)), 0, loop, loop) == 4


async def test_an_agent_that_retries_undoes_its_whole_bundle(autojump_clock):
    inbox, outbox, limit = holding(1, 2), open_channel(Bounded(2)), TVar(1)
    agent = STMAgent(lambda tx, state, n: (tx.check(n <= limit.get(tx)), [n]))
    with trio.move_on_after(1):
        await settle_frames(agent, None, inbox, outbox)
    assert (inbox.statistics().size, outbox.statistics().size) == (2, 0)
