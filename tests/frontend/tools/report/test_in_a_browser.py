import json
from pathlib import Path

from frontend import Journal
from tests.frontend.tools.report.runs import AGENTS, alter, record, write_page

MARKUP = (
    '</script><script>document.title = "taken"</script><!--<script>'
    '<img src="x.png" onerror="document.title = `taken`"><b>$story &amp;</b>'
)
FORK = """
input ; filter(. = "left") ; a ; c ; output
input ; filter(. = "right") ; b ; output
"""


def totals(page):
    return dict(zip(page.read("#totals dt"), page.read("#totals dt + dd"), strict=True))


def facts(page):
    return dict(zip(page.read(".facts dt"), page.read(".facts dd"), strict=True))


def lit_lanes(page):
    """The lanes with a pixel in the colour of an ancestry, in the light scheme."""
    return page.evaluate("""[...document.querySelectorAll(".lane")].filter((lane) => {
        const top = lane.offsetTop - lane.parentNode.offsetTop;
        const pixels = bars.getContext("2d").getImageData(0, top, bars.width, lane.offsetHeight);
        return new Uint32Array(pixels.data.buffer).includes(0xffdf5082);
    }).map((lane) => lane.firstChild.textContent)""")


def picture(page):
    return page.read("#bars", "toDataURL()")


def test_markup_stays_text_and_the_page_asks_for_nothing(page):
    wiring = f"input ; a ; filter(. != {json.dumps('</svg><img src=x.png>')}) ; output"
    record(wiring, [MARKUP + "\u202e"], a=[MARKUP])
    page.visit(path := write_page())
    page.click("#inputs .row")
    assert page.read(".value") == [MARKUP, MARKUP + "\\u202e"]
    page.click("#steps .row:nth-child(2)")
    assert page.read("#detail-title") == ["a"]
    assert page.read(".value") == [MARKUP, MARKUP + "\\u202e"]
    page.click("#search")
    page.send("Input.insertText", text="<img src")
    assert page.read("#inputs mark") == ["<img src"]
    assert page.read("title") == ["p.plumb · plumb"]
    assert page.read("img, script", "type") == ["application/json", "module"]
    requests = page.events("Network.requestWillBeSent")
    assert [event["request"]["url"] for event in requests] == [path.as_uri()]


def test_the_policy_lets_no_markup_be_added(chromium):
    record("input ; a ; output", ["x"])
    chromium.visit(write_page())
    attempt = "try { document.body.innerHTML = '<b>' } catch (error) { error.name }"
    assert chromium.evaluate(attempt) == "TypeError"
    assert chromium.read("meta[http-equiv]", "content")[0].startswith("default-src 'none';")


def test_a_click_on_an_output_lights_its_ancestry_and_nothing_else(page):
    record(FORK, ["left", "right"], "--each")
    page.visit(write_page())
    assert lit_lanes(page) == []
    for number, agents in (1, ["a", "c"]), (2, ["b"]):
        page.click(f"#inputs .row:nth-child({number})")
        page.click(".trace")
        *why, _ = (step["path"] for step in Journal("run.db").why(number))
        assert page.read("#steps .path") == [*why, f"output of input {number}"]
        assert sorted(page.read("#graph .lit", "dataset.path")) == agents
        assert lit_lanes(page) == agents
    page.click("#clear")
    assert lit_lanes(page) == page.read("#graph .lit") == []


def test_a_click_on_a_bar_shows_the_call_and_one_on_a_node_lists_its_calls(page):
    record("input ; a ; b ; output", ["question"], a=["answer"])
    alter("UPDATE calls SET started = id, seconds = 1")
    Path("prices.json").write_text('{"claude-sonnet-5-6": {"input": 1e6, "output": 2e6}}')
    page.visit(write_page("--prices", "prices.json"))
    page.click("#bars", 0.25, 0.25)
    usage = Journal("run.db").usage("prices.json")["a"]
    assert page.read(".value") == ["answer", "question"]
    assert facts(page)["Tokens in"] == str(usage["input_tokens"])
    assert facts(page)["Cost"] == f"${usage['cost']:.2f}"
    page.click('#graph [data-path="b"]')
    assert page.read("#steps .path") == ["b"]


def test_the_keyboard_reaches_an_ancestry_and_leaves_it(page):
    record(FORK, ["left", "right"], "--each")
    page.visit(write_page())
    for _ in range(12):
        if page.read(":focus", "id") != ["inputs"]:
            page.press("Tab")
    page.press("ArrowDown", "ArrowDown")
    assert page.read("#subject") == ["Ancestry of input 2"]
    page.press("Tab", "Tab", "Home", "ArrowDown")
    assert page.read("#detail-title") == ["input[2]/b"]
    page.press("Escape")
    assert len(page.read("#steps .row")) == 3


def test_an_unknown_cost_is_never_zero(page):
    lets = AGENTS.replace('agent { prompt: "Answer." }', 'agent { model: "home-made" }', 1)
    record("input ; a ; b ; output", ["x" * 4000], lets=lets)
    page.visit(write_page())
    assert page.read(".lane span")[0] == "1 call · cost unknown"
    assert totals(page)["Cost"].startswith("≥ $0.0")
    page.click("#steps .row")
    assert facts(page)["Cost"] == "unknown"


def test_the_loser_of_a_race_is_shown_but_is_no_ancestor(page):
    replies = {"a": [{"$after": 1, "reply": "won"}], "b": [{"$after": 9, "reply": "lost"}]}
    record("input ; race(a, b) ; output", ["x"], "--seed", 1, **replies)
    page.visit(write_page())
    page.click("#inputs .row")
    assert lit_lanes(page) == ["a"]
    page.click(".key.cancelled")
    page.click("#steps .row")
    assert facts(page).items() >= {"Status": "cancelled", "Cost": "unknown"}.items()


def test_a_failure_has_an_ancestry_and_a_resumed_run_keeps_both_attempts(page):
    record("input ; a ; b ; output", ["x"], b=[{"$fail": "timeout"}], code=3)
    page.visit(write_page())
    assert page.read("#state .badge") == ["failed"]
    page.click("#inputs .row")
    assert page.read("#steps .path") == ["input 1", "a", "b", "run"]
    assert "timeout" in page.read(".value")[0]

    alter("UPDATE calls SET started = started - 86400")
    record("input ; a ; b ; output", ["x"])
    page.visit(write_page())
    assert page.read("#state .badge") == ["finished"]
    assert sorted(page.read(".key")) == ["1 failed", "2 done"]
    assert "and 1 pause" in page.read("#totals dd")


def test_the_failed_inputs_of_a_batch_can_be_listed_alone(page):
    record(FORK, ["left", "right"], "--each", b=[{"$fail": "timeout"}], code=3)
    page.visit(write_page())
    assert page.read("#state .badge") == ["1 input failed"]
    assert page.read(".filter") == ["2 in all", "1 with output", "1 failed"]
    page.click(".filter:last-child")
    assert page.read("#inputs .path") == ["input 2"]


def test_a_run_that_was_killed_is_unfinished(page):
    record("input ; a ; output", ["x"])
    alter("UPDATE calls SET status = 'started', seconds = NULL, result = NULL")
    alter("DELETE FROM commits")
    page.visit(write_page())
    assert page.read("#state .badge") == ["unfinished"]
    page.click("#steps .row")
    assert facts(page).items() >= {"Status": "interrupted", "Took": "unknown"}.items()


def test_a_call_that_a_limit_held_back_costs_nothing(page):
    record("input ; a ; b ; output", ["x"], "--max-calls", 1, code=4)
    page.visit(write_page())
    assert page.read("#state .badge") == ["at a limit"]
    assert totals(page)["Model calls"] == "1"
    assert "≥" not in totals(page)["Cost"]


def test_a_run_with_no_calls_has_a_page_and_its_long_text_comes_on_request(page):
    record("input ; output", [text := "word " * 5000])
    page.visit(write_page())
    page.click("#inputs .row")
    assert page.read("#steps .path") == ["input 1", "output of input 1"]
    assert len(page.read(".value")[0]) < len(text)
    page.read(".value:nth-of-type(1) + .more", "scrollIntoView()")
    page.click(".more")
    assert page.read(".value")[0] == text


def test_the_timeline_zooms_pans_and_follows_the_colour_scheme(page):
    record("input ; a ; b ; output", ["x", "y"])
    page.visit(write_page())
    whole = picture(page)
    page.click("#zoom-in")
    assert (zoomed := picture(page)) != whole
    page.mouse("mousePressed", **page.point("#bars", 0.5))
    page.mouse("mouseMoved", buttons=1, **page.point("#bars", 0.7))
    page.mouse("mouseReleased", **page.point("#bars", 0.7))
    page.settle()
    assert picture(page) not in (whole, zoomed)
    page.click("#search")
    page.press("0")
    assert picture(page) != whole
    page.click("#detail")
    page.press("0")
    assert picture(page) == whole
    page.prefer("dark")
    assert picture(page) != whole


def test_ten_thousand_calls_make_few_elements_and_any_can_be_found(page):
    record("input ; a ; output", ["x"])
    same = "run, position, kind, name, model, request, status, result"
    alter(f"""
        WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 9999)
        INSERT INTO calls (id, path, started, seconds, {same})
        SELECT i + 1, 'each[' || i || ']/a', started + i, 8, {same} FROM calls, n
    """)
    alter("""
        INSERT INTO charges (
            id, call, model, input_tokens, cached_tokens, cache_write_tokens, output_tokens, assumed
        ) SELECT id, id, model, 0, 0, 0, 0, 0 FROM calls WHERE id > 1
    """)
    page.visit(write_page())
    assert totals(page)["Model calls"] == "10,000"
    page.click("#steps .row")
    page.press("End")
    assert page.read("#steps [aria-selected=true] .path") == ["each[9999]/a"]
    assert len(page.read("*", "tagName")) < 500
    page.click("#search")
    page.send("Input.insertText", text="[1234]")
    assert page.read("#steps .path") == ["each[1234]/a"]
