import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parent.parent / "examples" / "kernel"

PRINTS = {
    "select_timeout": [
        "put out the fire",
        "sweep the floor",
        "water the plants",
        "nothing for a second",
    ],
    "paragraphs": ["Boil the water. Warm the pot.", "Wait. Pour."],
    "racing_models": ["Which tea? Green.", "How long? Two minutes.", "exchanges kept: [1, 1]"],
}


def test_every_kernel_example_is_in_the_table():
    assert {path.stem for path in EXAMPLES.glob("*.py")} == PRINTS.keys()


@pytest.mark.parametrize("name", PRINTS)
async def test_a_kernel_example_prints_what_it_should(name, autojump_clock, capsys):
    await runpy.run_path(str(EXAMPLES / f"{name}.py"))["main"]()
    assert capsys.readouterr().out.splitlines() == PRINTS[name]
