import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernel.agents import Agent, Bag, Inbox, Log, Meeting, Member, Post, post, reply, synthesis
from tests.kernel.poles.cancelling import at_every_checkpoint, cancel_after

names = st.sampled_from("abcde")
ids = st.lists(st.integers(-1, 8), max_size=3)
logs = st.lists(st.builds(Post, names, st.lists(names), ids, st.none()), min_size=1, max_size=8)
COUNTDOWN = Agent(lambda turns, input: (turns + 1, [input.body - 1] if input.body else []))


def rally(start):
    return Meeting([Member(name, COUNTDOWN, 0) for name in "ab"], [post("a", ["b"], start)])


def test_audiences_and_threads_are_sorted_sets():
    parent = Post("c", ["b", "a", "b"], [2, 0, 2], "hi")
    assert (parent.to, parent.thread) == (("a", "b"), (0, 2))
    assert reply("a", 3, parent, "yo") == Post("a", ["b", "c"], [3], "yo")


@given(logs.map(Log), names, st.data())
def test_a_replys_branches_extend_its_parents(log, who, data):
    id = data.draw(st.integers(0, len(log) - 1))
    answer = reply(who, id, log[id], None)
    expected = [[who, *path] for path in log.branches(id)]
    assert list(log.branches(answer)) == expected == list(log.branches(log.append(answer)))


@given(logs.map(Log), names, ids)
def test_a_synthesis_has_the_union_of_its_parents_cones(log, who, parents):
    merged = synthesis(who, [], parents, None)
    union = {who}.union(*(log.cone(id) for id in parents if 0 <= id < len(log)))
    assert log.cone(merged) == sorted(union) == sorted(set().union(*log.branches(merged)))


def test_exponentially_many_deep_paths_are_never_all_walked():
    log = Log(synthesis("ab"[n % 2], [], [n - 1, n - 2], n) for n in range(5000))
    assert log.cone(4999) == ["a", "b"]
    assert len(next(log.branches(4999))) == 2501


def test_all_reaches_everyone_and_an_empty_name_no_one():
    log = Log(post("x", to, n) for n, to in enumerate([["a"], ["all"], [], [""], ["a", "b"]]))
    assert (log.session(["a", "b"]), log.session([""])) == ([0, 1, 4], [1])
    assert list(iter(Inbox(["b"], log).pop, None)) == log.watch(["b"]) == [log[1], log[4]]


@given(st.lists(st.integers(0, 3)))
def test_a_bag_forgets_order_and_keeps_counts(items):
    assert Bag(items) == Bag(reversed(items)) != Bag(items).add(0)
    assert sorted(Bag(items) + Bag(items)) == sorted(items * 2)


async def test_a_meeting_records_what_led_to_what_and_resumes():
    meeting = rally(2)
    assert [entry.body for entry in await meeting.run()] == [2, 1, 0]
    first, second, third = meeting.derivations
    assert (first.children, second.children, third.children) == ([second], [third], [])
    assert meeting.bags == [Bag([meeting.log[1]]), Bag([meeting.log[2]]), Bag()]
    meeting.log.append(post("user", ["a"], 0))
    await meeting.run()
    assert meeting.states == {"a": 2, "b": 2}


async def test_members_take_one_post_each_per_pass_by_their_subscriptions():
    roster = [Member(name, COUNTDOWN, 0, ["desk"]) for name in "ba"]
    meeting = Meeting(roster, [post("user", [to], 0) for to in ("desk", "a", "desk")])
    assert [[turn.agent for turn in turns] async for turns in meeting.passes()] == [["b", "a"]] * 2
    with pytest.raises(ValueError, match="two members"):
        Meeting(roster * 2)


async def test_an_endless_meeting_can_be_watched():
    meeting = rally(-1)
    passes = meeting.passes()
    assert [len(await anext(passes)) for _ in range(3)] == [1, 2, 2]
    assert len(meeting.log) == 6


def test_a_cancelled_meeting_goes_on_from_where_it_stood():
    async def trial(steps):
        meeting = rally(3)
        with cancel_after(steps) as scope:
            await meeting.run()
        assert [entry.body for entry in await meeting.run()] == [3, 2, 1, 0]
        assert meeting.states == {"a": 2, "b": 2}
        return scope

    at_every_checkpoint(trial)
