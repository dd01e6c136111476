"""Nothing of one run reaches another, although a program keeps its last network."""

import sys
from dataclasses import dataclass, field
from functools import partial

import pytest

import frontend


@dataclass
class Cart:
    items: list = field(default_factory=list)

    def __call__(self, item: str) -> int:
        """Add an item."""
        self.items.append(item)
        return len(self.items)

    def __len__(self):
        return len(self.items)


BUY = {"main": [{"$tools": [{"name": "add", "input": {"item": "pills"}}]}, 1]}
PROGRAMS = {
    "tool": ('agent { tools: ["nowhere:add"] }', "add"),
    "stage": ('python { call: "nowhere:add" }', "main"),
    "agent": ("agent { ... }", "main"),
    "human": ('human { prompt: "How many?" }', "main"),
}


@pytest.mark.parametrize("wrap", [lambda cart: cart, lambda cart: cart.__call__, partial])
@pytest.mark.parametrize("kind", PROGRAMS)
async def test_each_run_calls_its_own_object_even_if_it_is_empty_or_equal_to_another(kind, wrap):
    body, name = PROGRAMS[kind]
    program = frontend.compile(f"let main : !string -> !int = {body}")
    first, second = Cart(), Cart()
    async with program.open(bind={name: wrap(first)}, script=BUY):
        pass
    assert await program.call("pills", bind={name: wrap(second)}, script=BUY) == [1]
    assert (first.items, second.items) == ([], ["pills"])


async def test_a_patch_to_an_imported_function_lasts_as_long_as_the_patch(tmp_path, monkeypatch):
    (tmp_path / "patched.py").write_text("def pay(amount): return 'paid'")
    (tmp_path / "p.plumb").write_text('let main : !int -> !string = python { call: "patched:pay" }')
    program = frontend.load(tmp_path / "p.plumb")
    assert await program.call(1) == ["paid"]
    with monkeypatch.context() as patch:
        patch.setattr(sys.modules["patched"], "pay", lambda amount: "pretended")
        assert await program.call(1) == ["pretended"]
    assert await program.call(1) == ["paid"]
