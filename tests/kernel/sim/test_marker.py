import re
import shlex
import subprocess
import sys

import pytest

TESTS = """
import pytest, trio
from hypothesis import given, settings, strategies as st
from benchmarks.bugs import lost_update
from kernel.stm import in_simulation

explore = pytest.mark.explore(runs=3)
made = []

@pytest.fixture
def seven():
    return 7

@explore
@pytest.mark.parametrize("n", [1, 2])
async def test_fixtures(seven, n):
    made.append((seven, n, in_simulation()))

def test_each_ran_three_times():
    assert made == [(7, 1, True)] * 3 + [(7, 2, True)] * 3

@explore
class TestClass:
    async def test_method(self, seven):
        assert in_simulation() and isinstance(self, TestClass)

    def test_plain(self):
        assert not in_simulation()

@pytest.mark.trio
async def test_unmarked(nursery):
    assert not in_simulation()

@explore
@pytest.mark.trio
async def test_both_marks():
    assert in_simulation()

@explore
@settings(max_examples=2, database=None, deadline=None)
@given(st.booleans())
async def test_given(flag):
    assert in_simulation()

@explore
async def test_skip():
    async with trio.open_nursery():
        pytest.skip()

@explore
@pytest.mark.trio
async def test_trio_fixture(nursery):
    pass

@pytest.mark.explore
@pytest.mark.parametrize("name", ["a b"])
async def test_bug(name):
    await lost_update(True)
"""


@pytest.fixture
def run_pytest(tmp_path, pytestconfig):
    (tmp_path / "test_user.py").write_text(TESTS)

    def run(*args):
        argv = [sys.executable, "-m", "pytest", "--strict-markers", "-q", "-rf", *args]
        env = {"PYTHONPATH": str(pytestconfig.rootpath), "COLUMNS": "200"}
        return subprocess.run(argv, cwd=tmp_path, env=env, capture_output=True, text=True).stdout

    return run


@pytest.mark.parametrize("trio_mode", ["true", "false"])
def test_marked_tests_are_explored_beside_pytest_trio(run_pytest, trio_mode):
    printed = run_pytest("-o", f"trio_mode={trio_mode}")
    assert "2 failed, 8 passed, 1 skipped" in printed
    assert "make nursery inside the test" in printed
    assert "shrunk to 1 preemption" in printed


def test_the_printed_command_replays_the_failure_even_without_pytest_trio(run_pytest):
    plain = "-p", "no:trio", "-o", "markers=trio"
    command = re.search("Or: pytest (.*)", run_pytest(*plain, "-k", "test_bug"))[1]
    printed = run_pytest(*plain, *shlex.split(command))
    assert "1 failed in" in printed
    assert "assert count.value == 4" in printed
    assert "ScheduleFailure" not in printed


def test_a_project_with_no_marked_test_imports_neither_the_kernel_nor_trio(run_pytest, tmp_path):
    (tmp_path / "test_user.py").write_text(
        "import sys\n"
        "def test_it(): assert {'kernel', 'trio', '_plumb_pytest'} & set(sys.modules) == "
        "{'_plumb_pytest'}"
    )
    assert "1 passed" in run_pytest("-p", "no:trio", "-p", "no:anyio")
