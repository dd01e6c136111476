"""The programs and commands behind the files in `data`. A journal refuses any other program."""

import base64
import json

import attrs

from tests.kernel.journal.released.cases import NEVER, REFUSED

STORE = "store.db"
MOCK = "$mock"  # in a command, stands for the URL of a model server
QUESTION = "$question"  # and this for the ID of the one question that waits
ANTHROPIC = "--endpoint", MOCK, "--model", "claude-sonnet-5-6"
OPENAI = "--endpoint", MOCK, "--provider", "openai", "--model", "small"


@attrs.frozen
class Step:
    """One command, and the files that are written before it."""

    args: tuple
    stdin: str = ""
    files: dict = attrs.Factory(dict)
    killed: bool = False  # once it has nothing left to do but wait


@attrs.frozen
class Case:
    files: dict
    made_by: list  # the steps that the release ran
    then: list  # the steps that go on from there


def run(*flags, inputs=(), script=None, files=None, killed=False):
    files = dict(files or {})
    if script is not None:
        files["script.json"] = json.dumps(script)
        flags += "--script", "script.json"
    stdin = "".join(json.dumps(value) + "\n" for value in inputs)
    return Step(("run", "p.plumb", *flags), stdin, files, killed)


def answer(text):
    return Step(("answer", STORE, QUESTION, text))


def uses(name, **input):
    return {"$tools": [{"name": name, "input": input}]}


def echoing(*agents):
    return {name: [{"$repeat": "$echo"}] for name in agents}


def agents(*names):
    return "".join(f"let {name} : !int -> !int = agent {{ ... }}\n" for name in names)


PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)
SHOP = {
    "note.txt": "Café, 2 €\n",
    "scan.png": PNG,
    "stored_shop.py": '''
import threading
from pathlib import Path


def log(effect):
    with open("effects", "a") as file:
        print(effect, file=file)


def refund(order: int) -> str:
    """Pay an order back."""
    log(f"refund {order}")
    if order == 13:
        threading.Event().wait()
    return f"paid {order}"


def receipt(order: int) -> Path:
    """Fetch an order's receipt."""
    log(f"receipt {order}")
    return Path("scan.png")


def stamp(value):
    log(f"stamp {value}")
    return value + 1000
''',
}

# Journals


def journals(name, files, inputs, script, *flags, hangs=None, max_calls=None):
    """A finished run, one killed while it awaits the replies in `hangs`, and a stopped one."""
    flags = "--journal", STORE, *flags
    whole = run(*flags, inputs=inputs, script=script)
    endings = {"finished": whole}
    if hangs:
        endings["killed"] = run(*flags, inputs=inputs, script=script | hangs, killed=True)
    if max_calls:
        endings["stopped"] = run(*flags, "--max-calls", max_calls, inputs=inputs, script=script)
    return {f"{name}.{end}": Case(files, [step], [whole]) for end, step in endings.items()}


PRIVATE = agents("winner", "loser", "risky", "item", "last")
PRIVATE += """
let one : !int -> !int = plumb(i, o) { i ; try(risky) ; (id * map(-input)) ; merge ; o }
let parts : !{n: int} -> ![int] = plumb(i, o) { i ; map([n, n + 1]) ; each(item) ; o }
let main : !int -> !int = plumb(i, o) {
  i ; race(winner, loser) ; one ; map({n: .}) ; with(m: parts) ; map(n + sum(m)) ; last ; o
}
"""
PRIVATE_SCRIPT = echoing("winner", "item", "last") | {
    "loser": [NEVER],
    "risky": ["$echo", REFUSED, "$echo"],
}

# What `try` reports has values from inside its process, and a later stage depends on them.
CAUGHT = agents("a", "b")
CAUGHT += """
let risky : !int -> !int = plumb(i, o) { i ; a ; map([7][.]) ; o }
let main : !int -> !json = plumb(i, o) {
  i ; try(risky) ; (id * filter(contains(message, "4711")) ; map(input) ; b) ; merge ; o
}
"""

MISFIT = """
let text : !int -> !int = python { call: "builtins:str" }
let lookup : !{order: int} -> !int = plumb(i, o) { i ; map(4711) ; text ; o }
let look : {order: int} -> int = tool { process: lookup }
let main : !string -> !string = agent { prompt: "Help.", tools: [look] }
"""

MODULES = {
    "p.plumb": """
use "lib/words.plumb"
const bonus = 1
let main : !int -> !int = plumb(i, o) { i ; words.twice(words.say) ; map(. + bonus) ; o }
let other : !int -> !int = plumb(i, o) { i ; main ; map(-.) ; o }
""",
    "lib/words.plumb": """
const tone : "polite" | "curt" = "polite"
let say : !int -> !int = agent { prompts: ["style.md"], message: f"{tone}: {.}" }
let twice<T>(step: !T -> !T) : !T -> !T = plumb(i, o) {
  let middle : !T -> !T = id
  spawn step(i, middle)
  spawn step(middle, o)
}
""",
    "lib/style.md": "Répétez.\n",
}
CHOICES = "--set", "bonus=100", "--set", "words.tone=curt", "--main", "other"

CLERK = SHOP | {
    "p.plumb": """
let clerk : !{doc: file} -> !int = agent { tools: ["stored_shop:refund", "stored_shop:receipt"] }
let stamp : !int -> !int = python { call: "stored_shop:stamp" }
let main : !{doc: file} -> !int = plumb(i, o) { i ; clerk ; stamp ; o }
"""
}
DOCS = [{"doc": "note.txt"}, {"doc": "scan.png"}]
FIRST_DOC = [uses("receipt", order=1), uses("refund", order=1), 1]
SECOND_DOC = [uses("receipt", order=2), uses("refund", order=2), 2]

PROTOCOL = """
protocol Visit = send int as open . recv int as ticket . send int as close . recv int as bill . loop
let desk : !int -> !int = agent { ... }
let main : !int -> !int = plumb(i, o) {
  Visit ; desk ; Visit
  i ; Visit@open
  Visit@ticket ; map(. * 10) ; Visit@close
  Visit@bill ; o
}
"""

MATCHED = agents("a")
MATCHED += """
let main : !int -> !(int, int) = plumb(i, o) {
  i ; (filter(. % 2 = 0) ; a * map(. * 10)) ; barrier(matched) ; o
}
"""

# Each odd input is paired with the even one after it.
ZIP = agents("a", "b")
ZIP += """
let main : !int -> !(int, int) = plumb(i, o) {
  i ; (filter(. % 2 = 1) ; a * filter(. % 2 = 0) ; b) ; barrier ; o
}
"""

PATTERNS = r"""
type Twice = string where matches(., "(\\w+) \\1")
let a : !string -> !Twice = agent { ... }
let main : !string -> !string = plumb(i, o) {
  i ; filter(matches(., "(?=.*[0-9])(?!x)\\w+")) ; a ; o
}
"""
WORDS = ["a1", "none", "x1", "b2"]

ROWS = {
    "p.plumb": 'let main : !{name: string, n: int} -> !int = agent { prompt: "Add them up." }\n',
    "rows.csv": "name,n\nAda,1\nBob,2\nCy,3\n",
}

COUNTDOWN = """
let a : !int -> !int = agent { amnesiac: true }
let main : !int -> !int = plumb(i, o) {
  i ; a ; filter(. > 1) ; map(. - 1) ; a
  a ; filter(. = 1) ; o
}
"""

# A script would have to answer for the person too, so this one talks to a model.
APPROVAL = """
let a : !string -> !string = agent { prompt: "Draft." }
let b : !string -> !string = agent { prompt: "Send." }
let boss : !string -> !string = human { prompt: "What shall we say?" }
let main : !string -> !string = plumb(i, o) {
  i ; filter(. = "easy") ; b ; o
  i ; filter(. = "hard") ; a ; boss ; b
}
"""


def waiting(*flags):
    step = run("--journal", STORE, *flags, inputs=["easy", "hard"])
    return Case({"p.plumb": APPROVAL}, [step], [step, answer("Sorry."), step])


def program(source):
    return {"p.plumb": source}


JOURNALS = {
    **journals(
        "private",
        program(PRIVATE),
        [1, 2, 3],
        PRIVATE_SCRIPT,
        hangs={"last": ["$echo", NEVER]},
        max_calls=12,
    ),
    **journals(
        "private-batch",
        program(PRIVATE),
        [1, 2, 3],
        PRIVATE_SCRIPT | {"risky": ["$echo"], "input[2]/one/try/risky": [REFUSED]},
        *("--each", "--jobs", 2),
        hangs={"input[2]/last": [NEVER]},
        max_calls=14,
    ),
    **journals("caught", program(CAUGHT), [1, 2], echoing("b") | {"a": [4711, *["4711"] * 4]}),
    **journals("modules", MODULES, [1, 2], {"say": [7, 8]}, *CHOICES, hangs={"say": [7, NEVER]}),
    **journals(
        "files",
        CLERK,
        DOCS,
        {"clerk": FIRST_DOC + SECOND_DOC},
        hangs={"clerk": [*FIRST_DOC, SECOND_DOC[0], NEVER]},
        max_calls=5,
    ),
    **journals(
        "files-batch",
        CLERK,
        DOCS,
        {"clerk": FIRST_DOC, "input[2]/clerk": SECOND_DOC},
        "--each",
        hangs={"input[2]/clerk": [*SECOND_DOC[:2], NEVER]},
    ),
    **journals(
        "protocol",
        program(PROTOCOL),
        [1, 2],
        echoing("desk"),
        hangs={"desk": [*["$echo"] * 3, NEVER]},
    ),
    **journals(
        "matched", program(MATCHED), [1, 2, 3, 4], echoing("a"), hangs={"a": ["$echo", NEVER]}
    ),
    "misfit.stopped": Case(
        program(MISFIT),
        [run("--journal", STORE, *ANTHROPIC, "--max-calls", 1, inputs=["Use look."])],
        [],
    ),
    "approval.waiting": waiting(*ANTHROPIC),
    "approval-batch.waiting": waiting("--each", *OPENAI),
    **journals(
        "zip",
        program(ZIP),
        [1, 2, 3, 4, 5, 6],
        echoing("a", "b"),
        hangs={"b": ["$echo", NEVER]},
    ),
    **journals(
        "patterns",
        program(PATTERNS),
        WORDS,
        {"a": ["a b", "a a", "b c", "b b"]},
        hangs={"a": ["a b", "a a", NEVER]},
    ),
    **journals(
        "rows", ROWS, [], {"main": [1, 3, 6]}, "--inputs", "rows.csv", hangs={"main": [1, NEVER]}
    ),
    **journals(
        "pooled",
        program(COUNTDOWN),
        [1, 105],
        echoing("a"),
        hangs={"a": [*["$echo"] * 103, NEVER]},
    ),
    "tool-under-way.killed": Case(
        CLERK,
        [
            run(
                *("--journal", STORE),
                inputs=DOCS,
                script={"clerk": [*FIRST_DOC, uses("refund", order=13)]},
                killed=True,
            )
        ],
        [],
    ),
}

# Sessions


def turns(*inputs, flags=(), **options):
    return run("--session", STORE, *flags, inputs=inputs, **options)


def say(*inputs, **options):
    return turns(*inputs, script=echoing("a", "b"), **options)


PAIR = agents("a", "b") + "let main : !int -> !int = plumb(i, o) { i ; a ; b ; o }\n"
EDITED = program(PAIR.replace("i ; a ; b", "i ; a ; map(. * 10) ; b"))

GATE = agents("a", "b")
GATE += """
let boss : !int -> !int = human { prompt: "How much?" }
let main : !int -> !int = plumb(i, o) {
  i ; a ; filter(. >= 100) ; boss ; b ; o
  a ; filter(. < 100) ; b
}
"""

TOTAL = agents("a", "b")
TOTAL += """
let main : !int -> !int = plumb(i, o) {
  let total : !int -> !int = id
  (i ; a * total ; initial(100)) ; barrier ; map(.[0] + .[1]) ; total ; b ; o
}
"""

# 0 changes the settings, -1 pauses the agent, and -2 lets it go on.
CONTROL = agents("a", "b")
CONTROL += """
let main : !int -> !int = plumb(i, o) {
  i ; filter(. > 0) ; a ; b ; o
  i ; filter(. = 0) ; map({set_model: "other", set_effort: "low"}) ; a@ctrl_in
  i ; filter(. < 0) ; map({pause: . = -1}) ; a@ctrl_in
}
"""

NESTED = agents("a", "b")
NESTED += """
let field : !{n: int} -> !int = plumb(i, o) { i ; map(n) ; b ; o }
let main : !int -> !json = plumb(i, o) {
  i ; try(a) ; (id * map(-input)) ; merge ; map({n: .}) ; with(m: field) ; o
}
"""

ZIP_GATE = agents("a", "b")
ZIP_GATE += """
let boss : !int -> !int = human { prompt: "How much?" }
let main : !int -> !(int, int) = plumb(i, o) {
  i ; (filter(. % 2 = 1) ; a * filter(. % 2 = 0) ; b ; boss) ; barrier ; o
}
"""

THINKER = SHOP | program("""
let main : !{ask: string, doc?: file} -> !string = agent {
  prompt: "Help.", effort: "high", tools: ["stored_shop:refund", "stored_shop:receipt"],
}
""")


def thinker(flags):
    asks = {"ask": "Use receipt.", "doc": "note.txt"}, {"ask": "Use refund.", "doc": "scan.png"}
    return Case(THINKER, [turns(*asks, flags=flags)], [turns({"ask": "And?"}, flags=flags)])


HUNG = turns(1, 2, script=echoing("a") | {"b": ["$echo", NEVER]}, killed=True)

SESSIONS = {
    "chat.finished": Case(program(PAIR), [say(1, 2)], [say(3), say(4)]),
    "chat.killed": Case(program(PAIR), [HUNG], [say(2), say(3)]),
    "chat.failed": Case(
        program(PAIR), [turns(1, 2, script=echoing("a") | {"b": ["$echo", REFUSED]})], [say(3)]
    ),
    "chat.stopped": Case(
        program(PAIR),
        [say(1, 2, flags=("--max-calls", 3))],
        [say(2, flags=("--max-calls", 3)), say(2, flags=("--max-calls", 4))],
    ),
    "chat.waiting": Case(program(GATE), [say(1, 200)], [say(3), answer("150"), say(), say(3)]),
    "chat.answered": Case(program(GATE), [say(1, 200), answer("150")], [say(3)]),
    "edited.finished": Case(program(PAIR), [say(1), say(2, files=EDITED)], [say(3, files=EDITED)]),
    "edited.waiting": Case(
        program(GATE), [say(1, 200)], [answer("150"), say(files=EDITED), say(3)]
    ),
    "total.finished": Case(program(TOTAL), [say(1, 2)], [say(3)]),
    "control.finished": Case(program(CONTROL), [say(1, 0, -1, 2, 3)], [say(4), say(-2)]),
    "nested.finished": Case(program(NESTED), [say(1, 2)], [say(3)]),
    "zip-chat.finished": Case(program(ZIP), [say(1, 2, 3)], [say(4)]),
    "zip-chat.waiting": Case(program(ZIP_GATE), [say(1, 2)], [answer("20"), say()]),
    "patterns-chat.finished": Case(
        program(PATTERNS), [turns(*WORDS[:3], script={"a": ["a b", "a a"]})], []
    ),
    "anthropic.finished": thinker(ANTHROPIC),
    "openai.finished": thinker(OPENAI),
}

# Caches. Each is filled by one step, which a rerun repeats.


def cached(files, inputs, *flags, script=None):
    step = run("--cache", STORE, *flags, inputs=inputs, script=script)
    return Case(files, [step], [step])


PLAIN = program('let main : !string -> !string = agent { prompt: "Be brief.", max_tokens: 99 }')
TYPED = program("""
type Grade = { score: int where . >= 0 "Ten is best", note?: string, tags: [string] }
let main : !string -> !Grade = agent { temperature: 0.5, extra: { top_p: 0.9 } }
""")
VOTERS = program("""
let a : !string -> !string = agent { prompt: "Vote." }
let b : !string -> !string = agent { prompt: "Vote." }
let c : !string -> !string = agent { prompt: "Vote." }
let main : !string -> !json = plumb(i, o) { i ; (a * b * c) ; barrier ; o }
""")
SCRIPTED = {"main": ["one", "two"]}

CACHES = {
    "plain.cache": cached(PLAIN, ["a", "b"], "--each", *ANTHROPIC),
    "history.cache": cached(PLAIN, ["a", "b", "a"], *OPENAI),
    "typed.cache": cached(TYPED, ["a", "b"], "--each", *OPENAI),
    "tools.cache": cached(THINKER, [{"ask": "Use refund."}, {"ask": "And?"}], *ANTHROPIC),
    "files.cache": cached(THINKER, [{"ask": "Read."} | doc for doc in DOCS], "--each", *OPENAI),
    "voters.cache": cached(VOTERS, ["a", "b"], "--each", *ANTHROPIC),
    "equal.cache": cached(PLAIN, ["a", "a", "b", "a"], "--each", *ANTHROPIC),
    "script.cache": cached(PLAIN, ["a", "b"], script=SCRIPTED),
    "script-voters.cache": cached(VOTERS, ["a"], script={"a": ["x"], "b": ["y"], "c": ["x"]}),
}
