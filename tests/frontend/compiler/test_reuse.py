"""Constants, f-strings, `message` and generic processes, as programs use them."""

import json

import pytest

import frontend
from frontend import CompileError
from kernel.errors import RunError, SettingsError
from kernel.journal import JournalError

LIBRARY = """
let inc : !int -> !int = map(. + 1)
let show : !int -> !string = map(f"<{.}>")
let twice<T>(p: !T -> !T) : !T -> !T = plumb(input, output) {
  let again : !T -> !T = once(p)
  input ; p ; again ; output
}
let once<T>(p: !T -> !T) : !T -> !T = plumb(i, o) { i ; p ; o }
let then<A, B, C>(f: !A -> !B, g: !B -> !C) : !A -> !C = plumb(i, o) { i ; f ; g ; o }
let add(n: int) : !int -> !int = map(. + n)
let pair<T> : !T -> !(T, T) = map((., .))
let split<T>(p: !T -> !bool) : !T -> (!T, !T) = plumb(i, yes, no) {
  let both : !(T, bool) -> !(T, bool) = id
  i ; (id ⊗ p) ; barrier ; both
  both ; filter(.[1]) ; map(.[0]) ; yes
  both ; filter(not .[1]) ; map(.[0]) ; no
}
let odd : !int -> !bool = map(. % 2 = 1)
"""


def run(source, value, **options):
    return frontend.compile(source).call_sync(value, **options)


def chain(text, takes="int"):
    return f"{LIBRARY}let main : !{takes} -> !json = plumb(input, output) {{\n{text}\n}}"


def errors(source):
    with pytest.raises(CompileError) as caught:
        frontend.compile(source)
    return [(d.code, d.span.text) for d in caught.value.diagnostics]


@pytest.mark.parametrize(
    ("text", "given", "expected"),
    [
        ("input ; twice(inc) ; output", 1, 3),
        ("input ; twice(twice(add(10))) ; output", 1, 41),
        ("input ; add(1) ; add(2 * 3) ; output", 1, 8),
        ("input ; then(twice(inc), show) ; output", 1, "<3>"),
        ("input ; pair ; output", 1, [1, 1]),
        ("input ; show ; pair() ; output", 1, ["<1>", "<1>"]),
        ("input ; map([., 5]) ; each(add(2)) ; output", 1, [3, 7]),
        ("input ; map([., 5]) ; each(pair) ; output", 1, [[1, 1], [5, 5]]),
        ("input ; map({ a: . }) ; with(b: pair).b ; output", 1, [{"a": 1}, {"a": 1}]),
        ("input ; race(add(1), add(1)) ; output", 1, 2),
        ("input ; (add(1) ⊗ add(2)) ; barrier ; output", 1, [2, 3]),
        ("input ; split(odd) ; (show ⊗ inc) ; merge ; output", 2, 3),
        ("spawn twice(inc)(input, output)", 1, 3),
        ("spawn pair(input, output)", 1, [1, 1]),
        ("input ; inc (inc) ; output", 1, 2),  # a name, and then a new chain
    ],
)
def test_a_use_stands_wherever_a_process_may(text, given, expected):
    assert run(chain(text), given) == [expected]


def test_a_use_may_be_a_body_or_a_tools_process():
    source = f"""{LIBRARY}
    let more : int -> int = tool {{ process: add(5) }}
    let ask<T>(role: string) : !string -> !T = agent {{ prompt: f"Be {{role}}.", tools: [more] }}
    let main : !string -> !{{ n: int }} = ask("a clerk")"""
    replies = [{"$tools": [{"name": "more", "input": 1}]}, {"n": "six"}, {"n": 6}]
    assert run(source, "go", script={"main": replies}) == [{"n": 6}]


def test_a_parameter_shows_only_the_fields_that_it_declares():
    source = """
    let wide : !{ a: int } -> !{ a: int, secret: int } = map({ a, secret: length(f"{.}") })
    let via<T>(p: !{ a: int, b: T } -> !{ a: int }) : !{ a: int, b: T } -> !string =
      plumb(i, o) { i ; p ; map(f"{.}") ; o }
    let main : !{ a: int, b: int } -> !string = via(wide)"""
    assert run(source, {"a": 1, "b": 2}) == ['{"a":1}']


def test_a_field_behind_a_type_parameter_does_not_clash_with_a_constant():
    source = """
    let tag<T>(n: int) : !T -> !(T, int) = map((., n))
    let main : !{ n: int } -> !json = tag(7)"""
    assert run(source, {"n": 1}) == [[{"n": 1}, 7]]


def test_each_use_has_agents_of_its_own(tmp_path):
    source = f"""{LIBRARY}
    let echo : !int -> !int = agent {{ ... }}
    let main : !int -> !int = plumb(i, o) {{ i ; once(echo) ; once(echo) ; o }}"""
    run(source, 1, script={"echo": ["$echo"]}, trace=tmp_path / "t")
    events = map(json.loads, (tmp_path / "t").read_text().splitlines())
    calls = [(e["path"], e["history"]) for e in events if e["event"] == "call"]
    assert calls == [("once/p", 0), ("once#2/p", 0)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("input ; twice(show) ; output", ("type-mismatch", "show")),
        ("input ; then(show, inc) ; output", ("type-mismatch", "inc")),
        ('input ; add("one") ; output', ("type-mismatch", '"one"')),
        ("input ; add(inc) ; output", ("unknown-name", "inc")),
        ("input ; twice(3) ; output", ("config", "3")),
        ("input ; add(1, 2) ; output", ("config", "add(1, 2)")),
        ("input ; twice ; output", ("config", "twice")),
        ("input ; inc(2) ; output", ("config", "inc(2)")),
        ("input ; twcie(inc) ; output", ("unknown-name", "twcie")),
        ("input ; twice(split(odd)) ; output", ("width", "split(odd)")),
        ("input ; show ; add(1) ; output", ("type-mismatch", "add(1)")),
        ("add(1) ; output", ("unconnected", "add(1)")),
    ],
)
def test_a_wrong_use_is_blamed_once_where_it_is_written(text, expected):
    assert errors(chain(text)) == [expected]


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("let g<T> : !T -> !int = id", ("type-mismatch", "id")),
        ("let g<T> : !T -> !int = map(. + 1)", ("type-mismatch", ". + 1")),
        ("let g(n: int) : !int -> !int = agent { prompt: n }", ("config", "n")),
        ("let g(n: int) : !int -> !(int where . > 0) = map(n)", ("type-mismatch", "map(n)")),
        ("let g(n: int) : !int -> !int = g(n + 1)", ("recursion", "g")),
        ("let g<int> : !int -> !int = id", ("duplicate", "int")),
        ("const a = b\nconst b = a", ("recursion", "a")),
        ("const a = 1\nconst a = 2", ("duplicate", "a")),
        ('const a : int = "one"', ("type-mismatch", '"one"')),
    ],
)
def test_a_declaration_is_checked_even_if_unused(source, expected):
    assert errors(f"{source}\nlet main : !int -> !int = id") == [expected]


def test_a_value_that_a_setting_refuses_is_blamed_at_the_use():
    source = """
    let ask(n: int) : !int -> !int = agent { max_tokens: n }
    let outer(n: int) : !int -> !int = ask(n - 1)
    let main : !int -> !int = outer(1)"""
    assert errors(source) == [("config", "outer(1)")]


@pytest.mark.parametrize(
    "level",
    [
        "let g{i}(n: int) : !int -> !int = plumb(i, o) {{ i ; g{j}(n) ; g{j}(n + 1) ; o }}",
        "const c{i} = c{j} + c{j}",
    ],
)
def test_what_doubles_at_each_level_meets_a_limit(level):
    levels = "\n".join(level.format(i=i + 1, j=i) for i in range(40))
    last = "g40(0)" if "let" in level else "id"
    source = f"""const c0 = "x"
    let g0(n: int) : !int -> !int = id\n{levels}\nlet main : !int -> !int = {last}"""
    assert [code for code, _ in errors(source)] == ["limit"]


def test_a_module_shares_its_constants_and_generic_processes(tmp_path):
    (tmp_path / "lib.plumb").write_text(f"const step = 2\n{LIBRARY}")
    (tmp_path / "p.plumb").write_text(
        "use lib\nlet main : !int -> !int = plumb(i, o) { i ; lib.twice(lib.add(lib.step)) ; o }"
    )
    assert frontend.load(tmp_path / "p.plumb").call_sync(0) == [4]
    assert frontend.load(tmp_path / "p.plumb", set={"lib.step": 5}).call_sync(0) == [10]
    assert frontend.load(tmp_path / "p.plumb", main="lib.show").call_sync(0) == ["<0>"]


@pytest.mark.parametrize("use", ["each(lib (* c *) . pair)", "each((lib.pair))", "each((same))"])
def test_a_bare_use_is_known_by_its_name_and_not_by_its_layout(tmp_path, use):
    (tmp_path / "lib.plumb").write_text(LIBRARY)
    (tmp_path / "p.plumb").write_text(
        "use lib\nlet same<T> : !T -> !(T, T) = lib.pair()\n"
        f"let main : ![int] -> !json = plumb(i, o) {{ i ; {use} ; lib # c\n .pair ; o }}"
    )
    assert frontend.load(tmp_path / "p.plumb").call_sync([1]) == [[[[1, 1]], [[1, 1]]]]


GREETING = """
const tone : "polite" | "curt" = "polite"
const times = 2
const line = f"{tone} x{times}"
let main : !int -> !string = map(line)
let other : !int -> !int = map(. * times)"""


def test_a_constant_follows_those_that_are_set():
    program = frontend.compile(GREETING, set={"times": 3})
    assert program.call_sync(0) == ["polite x3"]
    assert program.call_sync(0, set={"tone": "curt"}) == ["curt x3"]
    assert program.call_sync(0) == ["polite x3"]


@pytest.mark.parametrize(
    ("choices", "message"),
    [
        ({"set": {"times": "3"}}, "cannot set `times`, which is int"),
        ({"set": {"tone": "rude"}}, "cannot set `tone`"),
        ({"set": {"tnoe": "curt"}}, "did you mean `tone`"),
        ({"main": "othre"}, "did you mean `other`"),
    ],
)
def test_a_choice_must_suit_the_program(choices, message):
    with pytest.raises(SettingsError, match=message):
        frontend.compile(GREETING, **choices)


@pytest.mark.parametrize(
    ("choices", "message"),
    [({"set": {"times": 4}}, "with times set to 3"), ({"main": "other"}, "with --main main")],
)
def test_a_journal_resumes_only_under_the_same_choices(tmp_path, choices, message):
    journal = tmp_path / "j"
    for _ in range(2):
        program = frontend.compile(GREETING, set={"times": 3})
        assert program.call_sync(0, journal=journal) == ["polite x3"]
    with pytest.raises(JournalError, match=message):
        frontend.compile(GREETING, **choices).call_sync(0, journal=journal)


def test_message_words_the_input_and_its_history():
    source = """
    let a : !{ n: int } -> !string = agent { message: f"Number {10 / n}" }
    let main : !{ n: int } -> !json = plumb(i, o) {
      i ; a ; map({ get_memory: true }) ; a@ctrl_in
      a@ctrl_out.memory ; o
    }"""
    (memory,) = run(source, {"n": 2}, script={"a": ["ok"]})
    assert [message["content"] for message in memory] == ["Number 5", "ok"]
    with pytest.raises(RunError, match="`message` failed"):
        run(source, {"n": 0}, script={"a": ["ok"]})


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (r'f"a\n\u007b{.}}}"', "a\n{1}"),
        ('f"""say "{.}"\\n{{x}}""""', 'say "1"\\n{x}"'),
        ('f"{join(["a", f"{.}"], ", ")}"', "a, 1"),
        ('f"{ {a: .} }"', '{"a":1}'),
        ('f""', ""),
    ],
)
def test_the_text_of_an_f_string(text, expected):
    assert run(f"let main : !int -> !string = map({text})", 1) == [expected]


@pytest.mark.parametrize("text", ['f"{.', 'f"{."', 'f"a}"', 'f"{}"', 'f"""{"a": 1}"""'])
def test_a_stray_brace_in_an_f_string_is_explained(text):
    with pytest.raises(CompileError, match=r"`\{\{` and `\}\}` are braces"):
        frontend.compile(f"let main : !int -> !string = map({text}\n)")


@pytest.mark.parametrize(
    "signature",
    [
        "!int where . > 0 -> !int where . > 0 = id",
        "!int where . = 1 -> !int where . = 1 = map(1)",
        "!(int where . > 0) -> !int where 0 < . | unit = plumb(i, o) { i ; map(1) ; o }",
    ],
)
def test_a_condition_may_end_a_side_of_a_signature(signature):
    assert run(f"let main : {signature}", 1) == [1]
