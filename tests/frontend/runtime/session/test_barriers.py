"""Values that a turn leaves at a barrier."""

import json
import sqlite3
from contextlib import closing

import pytest

import frontend
from kernel.errors import Stuck

PAIRS = "let pairs : !int -> !json = plumb(i, o) { i ; (filter(. >= 0) * filter(. <= 0)) ; %s ; o }"


def send(barrier, file, *values, stage="pairs"):
    main = f"let main : !int -> !json = plumb(i, o) {{ i ; {stage} ; o }}"
    with frontend.compile(f"{PAIRS % barrier}\n{main}").session_sync(file) as chat:
        return [chat.send(value) for value in values]


@pytest.mark.parametrize("stage", ["pairs", "race(pairs)"])
def test_a_turn_that_leaves_a_value_with_no_partner_is_stuck_alone(stage, tmp_path):
    for value in 1, -1:
        with pytest.raises(Stuck, match=f"1 unpaired value at in., starting with {value} "):
            send("barrier", tmp_path / "s", value, stage=stage)
    assert send("barrier", tmp_path / "s", 0, stage=stage) == [[[0, 0]]]


def test_arrival_keeps_a_value_for_a_later_turn(tmp_path):
    assert send("barrier(arrival)", tmp_path / "s", 1, -1) == [[], [[1, -1]]]


@pytest.mark.parametrize("stage", ["pairs", "race(pairs)"])
def test_an_earlier_turns_value_is_named_and_kept_and_fails_no_turn(stage, tmp_path, caplog):
    send("barrier(arrival)", tmp_path / "s", 41, stage=stage)
    assert send("barrier", tmp_path / "s", 0, 0, stage=stage) == [[[0, 0]]] * 2
    (said,) = caplog.messages
    assert "kept" in said
    assert "starting with 41" in said
    assert send("barrier(arrival)", tmp_path / "s", -1, stage=stage) == [[[41, -1]]]


@pytest.mark.parametrize("stage", ["pairs", "race(pairs)"])
def test_values_that_lose_their_partners_with_no_edit_do_not_pile_up(stage, tmp_path, caplog):
    source = f"""let pairs : !int -> !json = plumb(i, o) {{
      (i ; (filter(. % 2 = 1) * filter(. % 2 = 0)) ; barrier(arrival) * i) ; barrier ; o
      i ; o
    }}
    let main : !int -> !json = plumb(i, o) {{ i ; {stage} ; o }}"""
    with frontend.compile(source).session_sync(tmp_path / "s") as chat:
        assert [[5, 6], 6] in [chat.send(value) for value in range(1, 7)][-1]
    with closing(sqlite3.connect(tmp_path / "s")) as store:
        [(state,)] = store.execute("SELECT state FROM runs WHERE run = 5")
    assert json.loads(state)["queues"] == {}
    (said,) = caplog.messages
    assert said.endswith("dropped unpaired values of earlier turns: 3")


def test_what_a_smaller_buffer_has_no_room_for_is_back_once_the_edit_is_undone(tmp_path, caplog):
    def send(size, *values):
        source = f"""let main : !int -> !json = plumb(i, o) {{
          i ; (filter(. > 0) ; buffer(newest: {size}) * filter(. < 0)) ; barrier(arrival) ; o
        }}"""
        with frontend.compile(source).session_sync(tmp_path / "s") as chat:
            return [first for value in values for first, _ in chat.send(value)]

    assert send(3, 1, 2, 3) == []
    assert send(1, -1, 4) == [3]
    assert "keeps 1 aside at barrier@in0: it has no room now" in caplog.text
    assert send(1, -1, 5) == [4]
    assert send(3, -1, -1, -1) == [1, 2, 5]


def test_values_that_wait_together_for_a_seeded_side_are_kept(tmp_path):
    program = frontend.compile("""let main : !int -> !json = plumb(i, o) {
      i ; (filter(. > 0) * filter(. < 0) ; initial(0) * filter(. > 0) ; map(. * 10)) ; barrier ; o
    }""")
    with program.session_sync(tmp_path / "s") as chat:
        assert [chat.send(n) for n in (1, 2, -1)] == [[[1, 0, 10]], [], [[2, -1, 20]]]
