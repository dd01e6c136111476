import sys
import threading

import pytest
import trio

from frontend import RunError, SettingsError, compile, load


@pytest.fixture
def staged(tmp_path, monkeypatch):
    """Load a program of one Python stage from a folder, and forget its modules afterwards."""
    monkeypatch.setattr(sys, "path", sys.path.copy())

    def make(call, folder="one", type="json", **modules):
        folder = tmp_path / folder
        folder.mkdir()
        for name, code in modules.items():
            (folder / f"{name}.py").write_text(code)
        path = folder / "p.plumb"
        path.write_text(f'let main : !json -> !{type} = python {{ call: "{call}" }}')
        return load(path)

    yield make
    for name, module in list(sys.modules.items()):
        if str(tmp_path) in str(getattr(module, "__dict__", {}).get("__file__")):
            del sys.modules[name]


async def test_a_plain_function_runs_in_a_thread_and_an_async_one_does_not(staged):
    code = "import threading\n{}def f(x): return threading.get_ident()"
    here = [threading.get_ident()]
    assert await staged("plain:f", "one", plain=code.format("")).call(0) != here
    assert await staged("waits:f", "two", waits=code.format("async ")).call(0) == here


async def test_a_function_is_found_on_the_import_path(staged):
    assert await staged("os.path:basename").call("a/b") == ["b"]


async def test_a_module_can_import_its_neighbours(staged):
    program = staged("stage:f", stage="from near import f", near="def f(x): return x + 1")
    assert await program.call(1) == [2]


async def test_modules_of_one_name_in_two_folders_stay_apart(staged):
    one = staged("stage:f", "one", stage="def f(x): return 1")
    two = staged("stage:f", "two", stage="def f(x): return 2")
    assert [await one.call(0), await two.call(0), await one.call(0)] == [[1], [2], [1]]


async def test_the_folder_wins_over_a_module_that_is_already_imported(staged):
    assert await staged("json:dumps", json="def dumps(x): return 'mine'").call(0) == ["mine"]
    assert sys.modules["json"].dumps(0) == "0"


@pytest.mark.parametrize(
    ("code", "call", "words"),
    [
        ("", "absent_module:f", "cannot import absent_module: it is not in"),
        ("", "absent_package.inner:f", "it is not in"),
        ("", "stage:f", "has no function f"),
        ("f = 1", "stage:f", "has no function f"),
        ("import absent_module", "stage:f", "No module named 'absent_module'"),
        ("import age", "stage:f", "No module named 'age'"),
        ("def f(:", "stage:f", "SyntaxError"),
        ("raise SystemExit(1)", "stage:f", "SystemExit"),
    ],
)
async def test_a_function_that_cannot_be_had_loads_but_does_not_run(code, call, words, staged):
    program = staged(call, stage=code)
    with pytest.raises(SettingsError, match=rf"p\.plumb:1: .*{words}"):
        await program.call(0)


@pytest.mark.parametrize("kind", ["", "async "])
@pytest.mark.parametrize("error", ["KeyError('k')", "SystemExit(3)", "trio.EndOfChannel()"])
async def test_an_exception_fails_the_run_and_is_its_cause(kind, error, staged):
    program = staged("stage:f", stage=f"import trio\n{kind}def f(x): raise {error}")
    with pytest.raises(RunError, match=r"main \(.*p\.plumb:1\)") as caught:
        await program.call(0)
    assert type(caught.value.__cause__).__name__ in error


@pytest.mark.parametrize(
    ("type", "result"),
    [
        ("int", "True"),
        ("int", "None"),
        ("number", "float('nan')"),
        ("{a: int}", "{'b': 1}"),
        ("json", "{1: 2}"),
        ("json", "object()"),
        ("json", "(y for y in x)"),
        ("json", "x.append(x) or x"),
        ("string", "'\\ud800'"),
    ],
)
async def test_an_ill_typed_result_fails_the_run(type, result, staged):
    with pytest.raises(RunError, match="does not fit") as caught:
        await staged("stage:f", type=type, stage=f"def f(x): return {result}").call([])
    assert caught.value.reason == "invalid"


FORK = compile("""
let f : !json -> !json = python { call: "never.imported:f" }
let main : !json -> !(json, json) = plumb(input, output) { input ; (f * id) ; barrier ; output }
""")


async def test_a_function_that_mutates_its_input_changes_no_other_copy():
    def spoil(value):
        value["xs"].append(2)
        return value

    given = {"xs": [1]}
    assert await FORK.call(given, bind={"f": spoil}) == [[{"xs": [1, 2]}, {"xs": [1]}]]
    assert given == {"xs": [1]}


async def test_a_function_that_reuses_its_result_changes_no_earlier_one():
    kept = []

    async def collect(value):
        kept.append(value)
        return kept

    async with FORK.open(bind={"f": collect}) as run:
        await run.inlet.send(1)
        await run.inlet.send(2)
        await run.inlet.aclose()
        assert [value async for value in run.outlet] == [[[1], 1], [[1, 2], 2]]


async def test_cancellation_does_not_wait_for_a_thread():
    release, finished = threading.Event(), threading.Event()

    def block(value):
        trio.from_thread.run_sync(scope.cancel)
        release.wait()
        finished.set()

    with trio.CancelScope() as scope:
        await FORK.call(0, bind={"f": block})
    assert not finished.is_set()
    release.set()
