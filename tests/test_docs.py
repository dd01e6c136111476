"""The examples in README.md and docs/*.md run as they are shown.

A page's fenced blocks run in order, in this process, with no key, in a fresh folder that holds a
copy of examples/. The opening fence says what a block is:

    LANGUAGE title="NAME"   saved as the file NAME, for later blocks to use
    plumb                   a whole program, which must compile without a warning
    console                 `$ plumb ...` commands, each followed by all that it prints: standard
                            output, then standard error. Input is `echo 'TEXT' | ` or ` < FILE`
    python                  run, with the names of the page's earlier blocks. With a top-level
                            `await`, it runs under trio, in virtual time
    output                  all that the `python` block before it prints; without one, nothing
    sh                      needs a key or a network: only the flags of `plumb` are checked
    text                    not an example

In what is printed, `...` stands for any text. Any other kind of block fails the test.
"""

import ast
import inspect
import io
import re
import shlex
import shutil
from contextlib import redirect_stdout
from pathlib import Path

import pytest
import trio
import trio.testing
from opentelemetry import trace
from opentelemetry.util._once import Once

import frontend
from tests.frontend.cli.harness import plumb

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r'^```(\w*)(?: title="(.+?)")?\n(.*?)^```$', re.MULTILINE | re.DOTALL)

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def assert_shown(printed, shown):
    if not re.fullmatch(".*".join(map(re.escape, shown.split("..."))), printed, re.DOTALL):
        assert printed == shown


def run_command(line):
    match shlex.split(line, comments=True):
        case ["echo", text, "|", "plumb", *args]:
            result = plumb(*args, stdin=text + "\n")
        case ["plumb", *args, "<", file]:
            result = plumb(*args, stdin=Path(file).read_bytes())
        case ["plumb", *args]:
            result = plumb(*args)
        case _:
            pytest.fail(f"not a plumb command: {line}")
    return result.out + result.err


def run_python(source, names):
    code = compile(source, "<example>", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    with redirect_stdout(io.StringIO()) as printed:
        if code.co_flags & inspect.CO_COROUTINE:
            trio.run(eval, code, names, clock=trio.testing.MockClock(autojump_threshold=0))
        else:
            exec(code, names)
    return printed.getvalue()


@each_page
def test_the_examples_of_a_page_run_as_shown(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for variable in "ANTHROPIC_API_KEY", "OPENAI_API_KEY", "PLUMB_ENDPOINT":
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", None)  # a page may set one, which is for good
    monkeypatch.setattr(trace, "_TRACER_PROVIDER_SET_ONCE", Once())
    shutil.copytree(ROOT / "examples", "examples")
    source = page.read_text("utf-8")
    blocks, names = BLOCK.findall(source), {"__name__": "__main__"}
    assert source.count("```") == 2 * len(blocks), "a fence is indented or malformed"
    while blocks:
        kind, title, text = blocks.pop(0)
        joined = text.replace("\\\n", "")
        if title:
            Path(title).parent.mkdir(parents=True, exist_ok=True)
            Path(title).write_text(text, "utf-8")
        elif kind == "plumb":
            assert not frontend.compile(text).warnings
        elif kind == "console":
            before, *commands = re.split(r"^\$ ", joined, flags=re.MULTILINE)
            assert not before, "a console block starts with `$ `"
            for command in commands:
                line, _, shown = command.partition("\n")
                assert_shown(run_command(line), shown)
        elif kind == "python":
            shown = blocks.pop(0)[2] if blocks and blocks[0][0] == "output" else ""
            assert_shown(run_python(text, names), shown)
        elif kind == "sh":
            for args in re.findall(r"^plumb (.*)", joined, re.MULTILINE):
                assert plumb(*shlex.split(args, comments=True), "--help").code == 0
        else:
            assert kind == "text"


@each_page
def test_the_links_of_a_page_lead_somewhere(page):
    prose = re.sub(r"`.*?`", "", BLOCK.sub("", page.read_text("utf-8")))
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text("utf-8")
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []
