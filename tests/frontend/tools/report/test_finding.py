"""In a browser: finding an input, and reading what came of it."""

import json
from pathlib import Path

import pytest

from frontend import Journal
from tests.frontend.cli.harness import plumb
from tests.frontend.tools.report.runs import record, write_page

TRIAGE = """type Ticket = { id: string, text: string, seats: int }
let writer : !Ticket -> !Ticket = agent { prompt: "Answer." }
let main : !Ticket -> !json = plumb(input, output) {
  input ; filter(text != "spam") ; writer ; map({ reply: text, share: 6 / seats }) ; output
}"""
QUOTED = 'Größe: "zwei"\nC:\\tmp'
TICKETS = [("spam", 1), (QUOTED, 2), ("none", 0), ("long " * 2000 + "needle", 3)]

STOPPED = 'stopped by filter(text != "spam"), at p.plumb:4'

CONTRASTS = """[...document.querySelectorAll(".badge")].map((badge) => {
    const { color, backgroundColor } = getComputedStyle(badge);
    const [dark, light] = [color, backgroundColor].map((colour) => {
        const [r, g, b] = colour.match(/^rgb\\((.*)\\)$/)[1].split(",").map((part) => part / 255)
            .map((part) => part <= 0.04045 ? part / 12.92 : ((part + 0.055) / 1.055) ** 2.4);
        return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
    }).sort();
    return [badge.className, light / dark];
})"""


@pytest.fixture(scope="module")
def triage(tmp_path_factory):
    """The page of a batch with a filtered input, a failed one, and a bad line at its end."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("triage"))
        Path("p.plumb").write_text(TRIAGE)
        Path("script.json").write_text('{"writer": ["$echo"]}')
        tickets = [{"id": f"T-{n}", "text": t, "seats": s} for n, (t, s) in enumerate(TICKETS, 1)]
        stdin = "".join(json.dumps(ticket) + "\n" for ticket in tickets) + "bad\n"
        flags = "--each", "--script", "script.json", "--journal", "run.db"
        assert plumb("run", "p.plumb", *flags, stdin=stdin).code == 2
        return write_page()


def search(page, text):
    page.press("Escape")
    page.click("#search")
    page.send("Input.insertText", text=text)
    return page.read("#inputs .path")


def is_in_view(page, selector):
    (box,) = page.read(selector, "getBoundingClientRect().toJSON()")
    return box["top"] >= 0 and box["bottom"] <= page.evaluate("innerHeight")


def test_each_input_is_listed_with_its_value_and_outcome(page, triage):
    page.visit(triage)
    assert page.read("#state .badge") == ["1 input failed", "bad input"]
    badges = ["bad input", "no output", "1 output", "failed", "1 output"]
    assert page.read("#inputs .badge") == badges
    assert page.read("#inputs-1 .gist") == ["id: T-1 · text: spam · seats: 1", STOPPED]
    assert page.read("#inputs-3 .outcome")[0].startswith("division by zero")
    page.click("#inputs-3")
    assert page.read("#steps .path") == ["input 3", "input[3]/writer", "end of input 3"]
    assert page.read("#detail h3") == ["Message", "Failed on", "Input"]
    assert page.read("#subtotal")[0].startswith("1 call ")
    page.click("#inputs-2")
    assert page.read("#steps .path")[-1] == "output of input 2"
    assert page.read("#detail .prose") == [QUOTED, "T-2", QUOTED]


def test_a_search_covers_inputs_and_outcomes_as_they_read(page, triage):
    page.visit(triage)
    assert search(page, "t-1") == ["input 1"]
    assert search(page, 'größe: "zwei" C:\\tmp') == ["input 2"]
    assert search(page, "share: 2") == ["input 4"]
    assert search(page, "by zero") == ["input 3"]
    assert search(page, '\\"zwei') == search(page, ".*") == []
    assert search(page, "needle") == ["input 4"]
    assert page.read("#inputs .gist")[0].startswith("…g long long needle")


def test_escape_keeps_the_focus_and_the_place(page, triage):
    page.visit(triage)
    page.click("#inputs-2")
    page.press("Escape", "ArrowDown")
    assert page.read("#subject") == ["Ancestry of input 3"]
    page.press("Tab")
    assert page.read(":focus", "id") == ["clear"]
    page.press("Escape")
    assert page.read(":focus", "id") == ["steps"]
    search(page, "T-2")
    page.press("Escape")
    assert page.read(":focus", "id") == ["search"]
    assert len(page.read("#inputs .row")) == 5


def test_a_narrow_window_shows_the_detail_and_cuts_no_number(page, triage):
    page.resize(360, 640)
    page.visit(triage)
    assert not is_in_view(page, "#detail-pane")
    page.click("#inputs-1")
    assert is_in_view(page, "#detail-pane")
    figures = "html, #totals dd, td, #agents-pane > *, .lane span, #legend, .note, .path, #subtotal"
    assert not any(page.read(figures, "scrollWidth > found.clientWidth"))
    assert page.read("#graph svg", "clientWidth / found.viewBox.baseVal.width") == [1]


def test_in_a_narrow_window_a_call_stays_where_it_was_clicked(page, triage):
    page.resize(400, 850)
    page.visit(triage)
    page.evaluate("document.getElementById('steps-pane').scrollIntoView({block: 'nearest'})")
    before = page.point("#steps .row")
    page.click("#steps .row")
    assert page.point("#steps .row") == before and is_in_view(page, "#detail-pane")


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_every_badge_has_enough_contrast(page, triage, scheme):
    page.visit(triage)
    page.prefer(scheme)
    contrasts = dict(page.evaluate(CONTRASTS))
    assert len(contrasts) == 4
    assert min(contrasts.values()) >= 4.5


def test_a_long_ancestry_opens_at_its_input(page):
    record(f"input ; map([{', '.join('.' * 20)}]) ; each(a) ; map(.[0]) ; output", ["x"])
    page.visit(write_page())
    page.click("#inputs .row")
    page.click(".trace")
    assert page.read("#steps", "scrollTop") == [0]
    assert page.read("#steps-0 .path") == ["input 1"]


def test_the_table_of_agents_counts_no_reply_from_the_cache_as_paid(page):
    record("input ; a ; output", ["x"], "--each", "--cache", "cache.db")
    Path("run.db").unlink()
    record("input ; a ; b ; output", ["x", "y"], "--each", "--cache", "cache.db", b=["other"])
    page.visit(write_page())
    usage = Journal("run.db").usage()["a"]
    assert (usage["calls"], usage["from_cache"]) == (1, 1)
    assert "from the cache, at no cost" in plumb("show", "run.db").out
    page.click("thead button")
    row = dict(zip(page.read("thead th"), page.read("tbody tr:first-child > *"), strict=True))
    tokens = {"Tokens in": str(usage["input_tokens"]), "Tokens out": str(usage["output_tokens"])}
    assert row.items() >= {"Agent": "a", "Calls": "1", "From the cache": "1", **tokens}.items()
    assert [*row][-2:] == ["Time", "Cost"]
    page.click("#inputs .row")
    page.click("#steps-1")
    assert page.read("#steps-1 .note") == ["from the cache"]
    assert "Cost" not in page.read(".facts dt")
