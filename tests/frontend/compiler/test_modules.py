import json
import os
import shutil
from pathlib import Path

import pytest

import frontend
from frontend._api.program import Program
from frontend._compiler import Files, compile_graph
from kernel.errors import SettingsError
from tests.frontend.cli.harness import plumb
from tests.frontend.compiler.support import main

DOUBLE = "let double : !int -> !int = map(. * 2)"

pytestmark = pytest.mark.usefixtures("folder")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PLUMB_PATH", raising=False)


def load(source, modules):
    for name, text in {"app/p.plumb": source, **modules}.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text, "utf-8")
    return frontend.load("app/p.plumb")


def problems(source, modules):
    with pytest.raises(frontend.CompileError) as caught:
        load(source, modules)
    return [(d.span.file, d.code) for d in caught.value.diagnostics]


def test_a_module_gives_types_processes_and_tools():
    library = f"""{DOUBLE}
        type Row = {{n: int}}
        let tool : int -> int = tool {{ process: double }}
        let wrap : !int -> !Row = plumb(i, o) {{ i ; double ; map({{n: .}}) ; o }}"""
    chains = """input ; a ; map([., 1]) ; each(m.double) ; map(sum(.)) ; m.wrap@i
        m.wrap ; filter(. is m.Row).n ; output"""
    lets = 'use "lib/m.plumb" let a : !int -> !int = agent { tools: [m.tool] }'
    program = load(main(chains, lets=lets), {"app/lib/m.plumb": library})
    script = {"a": [{"$tools": [{"name": "tool", "input": 1}]}, 10]}
    assert program.call_sync(1, script=script) == [44]


def test_a_module_wins_before_a_dot_and_a_let_wins_alone():
    lets = "use m let m : !int -> !int = map(. + 1) let double : !int -> !int = map(. * 10)"
    source = main("input ; m ; m.double ; double ; output", lets=lets)
    assert load(source, {"app/m.plumb": DOUBLE}).call_sync(1) == [40]


def test_a_bare_use_looks_beside_the_file_and_then_along_the_path(monkeypatch):
    monkeypatch.setenv("PLUMB_PATH", os.pathsep.join(["none", "", "one", "two"]))
    source = main("input ; m.f ; output", lets="use m")
    for number, place in enumerate(["two", "one", "app"]):
        module = {f"{place}/m.plumb": f"let f : !int -> !int = map({number})"}
        assert load(source, module).call_sync(9) == [number]


def test_a_module_that_is_reached_twice_is_checked_once():
    modules = {
        "app/lib/a.plumb": 'use "../../base.plumb"',
        "base.plumb": "let f : !int -> !int = map(nope)",
    }
    lets = 'use "lib/a.plumb" use "../base.plumb" use "./../base.plumb"'
    assert problems(main("input ; output", lets=lets), modules) == [("base.plumb", "unknown-name")]


def test_a_cycle_through_a_symbolic_link_is_a_cycle():
    Path("app").mkdir()
    Path("app/again").symlink_to(".")
    source = main("input ; output", lets='use "again/p.plumb"')
    assert problems(source, {}) == [("app/p.plumb", "recursion")]


@pytest.mark.parametrize("path", ["", ".", "/dev/null", "a\\u0000b", "x" * 5000])
def test_a_path_that_is_no_file_is_a_missing_module(path):
    source = main("input ; output", lets=f'use "{path}"')
    assert problems(source, {}) == [("app/p.plumb", "unknown-name")]


def test_a_long_row_of_modules_needs_no_stack():
    modules = {f"app/m{i}.plumb": f"use m{i + 1} type T = m{i + 1}.T" for i in range(1200)}
    source = main("input ; output", "!m0.T -> !int", "use m0")
    assert load(source, modules | {"app/m1200.plumb": "type T = int"}).call_sync(1) == [1]


def test_the_source_limit_counts_every_file():
    modules = {f"app/{name}.plumb": "#" * 2_200_000 for name in "ab"}
    assert problems(main("input ; output", lets="use a use b"), modules) == [
        ("app/p.plumb", "limit")
    ]


def test_a_modules_agent_goes_by_its_let_name_and_has_a_path_of_its_own():
    agent = "let a : !int -> !int = agent { ... }"
    chains = "input ; a ; m.a ; output  m.a@telemetry.agent ; output"
    program = load(main(chains, "!int -> !json", f"use m {agent}"), {"app/m.plumb": agent})
    assert set(program.call_sync(1, script={"a": [2]})) == {2, "a"}
    assert set(program.call_sync(1, script={"a": [2], "m.a": [3]})) == {3, "a"}
    assert 3 in program.call_sync(1, bind={"a": lambda n: n + 1})


def test_a_python_stage_is_found_beside_its_module():
    modules = {
        "lib/m.plumb": 'let f : !int -> !int = python { call: "beside_the_module:f" }',
        "lib/beside_the_module.py": "def f(n): return -n",
    }
    load(main("input ; m.f ; output", lets='use "../lib/m.plumb"'), modules)
    assert plumb("run", "app/p.plumb", stdin="3").values == [-3]


def test_a_bundle_holds_modules_and_prompts_and_needs_no_disk(monkeypatch):
    monkeypatch.setenv("PLUMB_PATH", "lib")
    modules = {
        "lib/m.plumb": 'use "in/n.plumb" let f : !int -> !int = plumb(i, o) { i ; n.a ; o }',
        "lib/in/n.plumb": 'let a : !int -> !int = agent { prompts: ["style.md"] }',
        "lib/in/style.md": "Be brief.",
    }
    program, script = load(main("input ; m.f ; output", lets="use m"), modules), {"a": [7]}
    assert program.call_sync(1, script=script) == [7]
    bundle = json.loads(json.dumps(program._compiled.files.bundle()))
    monkeypatch.delenv("PLUMB_PATH")
    shutil.rmtree("lib")
    shutil.rmtree("app")
    sealed = Program(Files.from_bundle(bundle, "."), "app/p.plumb")
    assert sealed.call_sync(1, script=script) == [7]


def test_sealed_source_cannot_reach_the_disk():
    Path("m.plumb").write_text(DOUBLE)
    with pytest.raises(frontend.CompileError, match="cannot `use`"):
        Program(Files.sealed({"p": main("input ; m.double ; output", lets="use m")}), "p")
    source = 'let main : !int -> !int = agent { prompts: ["m.plumb"] }'
    with pytest.raises(SettingsError, match="not sent"):
        Program(Files.sealed({"p": source}), "p").call_sync(1, script={})


def test_types_and_constants_may_name_each_other_in_any_order():
    texts = {
        "p": """use "least.plumb"
            const top : Big = least + 1
            type Big = int where . >= least and all([top > 0 for top in [.]])
            const least = least.least
            let main : !int -> !Big = map(top)""",
        "m": "const least = 3",
    }
    files = Files(texts=texts, uses={"p": {'"least.plumb"': "m"}}, on_disk=False)
    assert compile_graph(files, "p")[0].constants == {"top": 4, "least": 3, "least.least": 3}
