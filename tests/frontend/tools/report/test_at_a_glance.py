"""In a browser: a batch with ten agents, read at a glance and searched."""

import json
from pathlib import Path

import pytest

from frontend import Journal
from tests.frontend.cli.harness import plumb
from tests.frontend.tools.report.runs import alter, record, write_page

NAMES = "intake lang topic mood urgency lookup draft review polish sign".split()  # noqa: SIM905
LETS = "".join(f'let {n} : !string -> !string = agent {{ prompt: "Answer." }}\n' for n in NAMES[1:])
DESK = f"""type Ticket = {{ id: string, text: string }}
let intake : !string -> !{{ text: string }} = agent {{ prompt: "Answer." }}
{LETS}let main : !Ticket -> !string = plumb(input, output) {{
  input ; filter(text != "spam") ; map({{ id, text }}) ; intake ; map(text)
  ; {" ; ".join(NAMES[1:])} ; output
}}"""
QUOTED = 'It says "no <b>seats</b>"\nin C:\\tmp'

# Whether all of an element can be seen: in the window, and not cut off or covered by another.
IS_SEEN = """(() => {
    const { x, top, bottom, width } = found.getBoundingClientRect();
    const at = (y) => found.contains(document.elementFromPoint(x + width / 2, y));
    return at(top + 2) && at(bottom - 2);
})()"""


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    """Every second line is blank. Input 2 is filtered, and each first reply is sent back."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("desk"))
        script = {name: [f"{name} is done"] for name in NAMES} | {
            "intake": [{"$raw": "Sure!"}, {"text": "noted"}],
            "polish": ["word " * 900 + "walrus"],
        }
        Path("p.plumb").write_text(DESK)
        Path("script.json").write_text(json.dumps(script))
        texts = "hello", "spam", QUOTED
        stdin = "".join(
            json.dumps({"id": f"T-{n}", "text": t}) + "\n\n" for n, t in enumerate(texts)
        )
        flags = "--each", "--script", "script.json", "--journal", "run.db"
        result = plumb("run", "p.plumb", *flags, stdin=stdin)
        assert result.code == 0, result.err
        alter("UPDATE calls SET started = id, seconds = iif(name = 'mood', 70, 0.25)")
        return write_page()


def seen(page, selector):
    found = f"document.querySelectorAll({json.dumps(selector)})"
    return page.evaluate(f"[...{found}].map(found => {IS_SEEN})")


def type_in(page, text):
    page.click("#search")
    page.read("#search", "select()")
    for letter in text:
        page.send("Input.insertText", text=letter)


def column(page, label):
    return page.read(f'tbody [data-label="{label}"]')


def test_the_agents_that_used_most_are_first_and_a_heading_sorts_again(page, desk):
    page.visit(desk)
    usage = Journal(desk.with_name("run.db")).usage()
    tokens = {name: usage[name]["input_tokens"] + usage[name]["output_tokens"] for name in NAMES}
    assert column(page, "Total tokens") == [f"{n:,}" for n in sorted(tokens.values())[::-1]]
    assert sorted(page.read("tbody th")[:2]) == ["polish", "sign"]
    assert page.read('tfoot [data-label="Total tokens"]') == [f"{sum(tokens.values()):,}"]
    assert all(seen(page, "tbody tr:nth-child(-n + 2), tfoot tr"))
    most = [f"{n:,}" for n in tokens.values() if n == max(tokens.values())]
    assert page.read('.largest[data-label="Total tokens"]') == most
    page.click("thead th:nth-child(6) button")
    assert page.read("[aria-sort=descending]") == ["Time"]
    assert column(page, "Time")[:3] == ["140.0 s", "1.0 s", "0.5 s"]
    page.click("thead th:nth-child(6) button")
    assert page.read("tbody th")[-2:] == ["intake", "mood"]
    page.click("thead button")
    assert page.read("tbody th") == sorted(NAMES)


@pytest.mark.parametrize("width", [641, 900, 1200, 1500])
def test_the_lists_and_the_detail_stay_in_view_and_the_timeline_follows(page, desk, width):
    page.resize(width, 720)
    page.visit(desk)
    page.click("#inputs-0")
    assert all(seen(page, "#inputs-0, #steps-1, #detail-title"))
    page.click("#steps-1")
    page.press("End", "ArrowUp")
    assert page.read("#detail-title") == ["input[1]/sign"]
    assert seen(page, "#inputs-0, #steps [aria-selected=true], #detail-title") == [True] * 3
    page.read("#timeline-pane", "scrollIntoView()")
    assert seen(page, ".lane:last-child") == [True]


def test_a_match_in_a_reply_leads_to_its_input_whatever_outcome_is_listed(page, desk):
    page.visit(desk)
    page.click(".filter:last-child")
    assert page.read("#inputs .path") == ["input 2"]
    type_in(page, "walrus")
    assert page.read("#found") == ["2 found"]
    assert page.read("#inputs .path") == ["input 1", "input 3"]
    assert page.read("#inputs .outcome b") == ["polish: "] * 2
    page.press("Enter")
    assert page.read("#subject, #detail-title") == ["Ancestry of input 1", "input[1]/polish"]
    assert seen(page, "#detail mark") == [True]
    type_in(page, "T-")
    assert page.read("#found") == ["1 of 3 found"]


def test_a_call_links_to_its_input_and_back_and_reload_keep_the_view(page, desk):
    def view():
        return page.read("#search", "value") + page.read("#subject, #detail-title")

    page.visit(desk)
    type_in(page, "mood is")
    page.click("#steps-2")
    found, (call,) = view(), page.read("#detail-title")
    assert found[:2] == ["mood is", "Calls that match"]
    (input,) = page.read("#detail a")
    assert input.startswith(f"input {call[6]} ")
    page.click("#detail a")
    assert view() == ["mood is", f"Ancestry of input {call[6]}", input]
    page.back()
    assert view() == found
    page.reload()
    assert view() == found
    page.back()
    page.back()
    assert view() == ["", "Calls", "Detail"]
    page.click("tbody button")
    by_agent = view()
    page.reload()
    assert view() == by_agent != ["", "Calls", "Detail"]


def test_an_address_that_names_nothing_shows_everything(page, desk):
    page.visit(desk)
    page.evaluate("location.hash = 'lit=length&step=9999&outcome=%'")
    page.reload()
    assert page.read("#subject, #detail-title") == ["Calls", "Detail"]
    assert len(page.read("#inputs .row")) == 3


def test_json_text_reads_as_its_record_and_a_reply_that_was_sent_back_says_so(page, desk):
    page.visit(desk)
    type_in(page, 'says "no <b>seats</b>" in C:\\tmp')
    assert page.read("#steps .path") == ["input[3]/intake"] * 2
    assert page.read("#steps .note") == ["sent back", "250 ms"]
    page.click("#steps-0")
    assert page.read("#detail h3") == ["Fault", "Reply", "Input"]
    assert page.read("#detail .prose")[1:] == ["Sure!", "T-2", QUOTED]
    page.click(".as-written")
    assert json.loads(page.read("#detail .prose")[-1]) == {"id": "T-2", "text": QUOTED}
    assert "2 sent back" in page.read(".key")


def test_an_input_bears_its_line_and_names_the_filter_that_stopped_it(page, desk):
    page.visit(desk)
    assert page.read("#inputs .place") == ["line 1", "line 3", "line 5"]
    type_in(page, "line 3")
    page.press("Enter")
    assert page.read("#detail-title") == ["input 2 (line 3)"]
    assert page.read(".value")[0] == 'filter(text != "spam"), at p.plumb:13'


def test_text_that_only_looks_like_json_is_left_as_it_is(page):
    texts = ["[1] see [2]", '{"a": "\\ud800"}', "[" * 5000 + "]" * 5000]
    record("input ; output", texts)
    page.visit(write_page())
    for number, text in enumerate(texts):
        page.click(f"#inputs-{number}")
        assert page.read(".value") == [text, text]
