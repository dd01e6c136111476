import json
import pickle

import attrs
import pytest
import trio
from hypothesis import given
from hypothesis import strategies as st

from kernel.agents import Agent, AsyncAgent, Inbox, Log, Meeting, Member, Post, post, synthesis
from tests.kernel.poles.cancelling import at_every_checkpoint, cancel_after

ECHO = Agent(lambda seen, mail: ([*seen, mail.body], [mail.body - 1] if mail.body else []))
ROSTER = [Member(name, ECHO, []) for name in "abc"]
OPENING = [post("user", ["all"], 0), post("a", ["b", "c"], 2)]
bounds = st.none() | st.integers(-8, 8)


def chain():
    return Log(synthesis(name, ["x"], [n - 1], n) for n, name in enumerate("abcdef"))


def test_the_newest_post_of_a_trimmed_log_is_not_at_its_length_less_one():
    log = chain()
    log.trim(4)
    assert log[-1] is log[log.start + len(log) - 1] is list(log).pop()
    with pytest.raises(IndexError, match="post 1 was trimmed: this log starts at 4"):
        log[len(log) - 1]


def test_a_trimmed_log_keeps_its_ids():
    log, whole = chain(), chain()
    log.trim(4)
    log.trim(2)
    assert (log.start, len(log), log[4], log[-1]) == (4, 2, whole[4], whole[5])
    assert (list(log), list(reversed(log)), log.index(whole[5])) == (whole[4:], whole[:3:-1], 5)
    assert (list(log.branches(5)), log.cone(5)) == ([["f", "e"]], ["e", "f"])
    with pytest.raises(IndexError, match="post 3 was trimmed"):
        log[3]
    for copy in Log(log), Log(list(log), start=4), pickle.loads(pickle.dumps(log)):
        assert (copy[5], copy.append(whole[0])) == (whole[5], 6)
    log.trim(6)
    assert (list(log), log.append(whole[0])) == ([], 6)


@given(st.integers(0, 6), bounds, bounds, st.sampled_from([None, 2, -1, -2]))
def test_a_slice_of_a_trimmed_log_is_by_id(before, start, stop, step):
    log = chain()
    expected = [entry for entry in list(log)[start:stop:step] if entry.body >= before]
    log.trim(before)
    assert log[start:stop:step] == expected


@pytest.mark.parametrize(("id", "error"), [(-1, ValueError), (7, ValueError), ("1", TypeError)])
def test_an_id_that_the_log_cannot_have_is_refused(id, error):
    with pytest.raises(error, match="before"):
        chain().trim(id)
    with pytest.raises(error, match="position"):
        Inbox(["x"], chain(), position=id)


def test_an_inbox_goes_on_from_its_position_and_past_what_was_trimmed():
    log = chain()
    inbox = Inbox(["x"], log, position=2)
    assert (inbox.pop().body, inbox.position) == (2, 3)
    log.trim(5)
    assert (inbox.pop().body, inbox.pop(), inbox.position) == (5, None, 6)
    assert Inbox(["nobody"], chain()).position == 6


def rebuilt(meeting, keep_turn):
    """The meeting, by way of JSON, without the posts that everyone has read."""
    meeting.log.trim(min(meeting.positions.values()))
    place = {"states": meeting.states, "positions": meeting.positions}
    place |= {"turn": meeting.turn} if keep_turn else {}
    posts = [attrs.astuple(entry) for entry in meeting.log]
    posts, start, place = json.loads(json.dumps([posts, meeting.log.start, place], sort_keys=True))
    return Meeting(ROSTER, Log((Post(*fields) for fields in posts), start=start), **place)


@pytest.mark.parametrize("keep_turn", [True, False])
def test_a_meeting_rebuilt_at_any_moment_delivers_each_post_once(keep_turn):
    async def trial(steps):
        whole, first = Meeting(ROSTER, OPENING), Meeting(ROSTER, OPENING)
        await whole.run()
        with cancel_after(steps) as scope:
            await first.run()
        second = rebuilt(first, keep_turn)
        log = await second.run()
        assert {name: sorted(seen) for name, seen in second.states.items()} == {
            "a": [0, 0, 0, 1, 1],
            "b": [0, 0, 0, 0, 1, 2],
            "c": [0, 0, 0, 0, 1, 2],
        }
        if keep_turn:
            assert (second.states, list(log)) == (whole.states, whole.log[log.start :])
        return scope

    at_every_checkpoint(trial)


@pytest.mark.parametrize("place", [{"states": {"z": 0}}, {"positions": {"z": 0}}, {"turn": "z"}])
def test_a_name_that_is_not_on_the_roster_is_refused(place):
    with pytest.raises(ValueError, match="no member is named 'z'"):
        Meeting(ROSTER, **place)


async def test_a_post_may_be_trimmed_while_it_is_being_answered():
    async def step(seen, mail):
        await trio.lowlevel.checkpoint()
        meeting.log.trim(1)
        return [*seen, mail.body], ["ok"]

    meeting = Meeting([Member("a", AsyncAgent(step), [])], [post("u", "a", n) for n in range(2)])
    log = await meeting.run()
    assert (meeting.states, [entry.thread for entry in log[2:]]) == ({"a": [0, 1]}, [(0,), (1,)])
