"""What the keys of `bind` and of a script name in a program."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from pathlib import PurePath
from typing import Any, TypeAlias

from kernel._types import preview
from kernel.errors import SettingsError

from .._compiler import all_graphs, did_you_mean, ir, private_graphs

Target: TypeAlias = ir.Node | ir.Process | ir.Tool | ir.PythonTool

_OUTSIDE = (ir.Agent, ir.Python, ir.Human)


class Names:
    """An index of a program and its private instances."""

    def __init__(self, graph: ir.Graph) -> None:
        self._speakers = {*_speakers(graph, "")}  # the keys that a script may have
        # By `name`, `module.name` and `module:function`.
        self.targets: dict[str, list[Target]] = defaultdict(list)
        for each in all_graphs(graph):
            for target in _targets(each):
                self.targets[target.name].append(target)
                if isinstance(target, ir.PythonTool):
                    self.targets[target.call].append(target)
                elif (file := target.span.file) != graph.input.span.file:
                    self.targets[f"{PurePath(file).stem}.{target.name}"].append(target)

    def resolve(self, bind: Mapping[str, Callable[..., Any]]) -> dict[Target, Callable[..., Any]]:
        """The function for each thing that `bind` replaces. A full name wins over a bare one."""
        bound: dict[Target, Callable[..., Any]] = {}
        for key in sorted(bind, key=lambda key: str(key).isidentifier()):
            if key not in self.targets:
                hint = did_you_mean(str(key), self.targets) or f"it has {sorted(self.targets)}"
                problem = f"no agent or Python stage {key!r}, nor any such process or tool"
                raise SettingsError(f"bind: the program has {problem}; {hint}")
            free = [target for target in self.targets[key] if target not in bound]
            bound |= dict.fromkeys(_choose(key, free), bind[key])
        return bound

    def script_warnings(self, keys: Iterable[str]) -> Iterator[str]:
        """A warning for each key of a script that no call can match."""
        for key in keys:
            if re.sub(r"^input\[\d+\]/|\[\d+\]", "", key) in self._speakers:
                continue
            if key in self.targets:
                hint = "a script answers for an agent or a `human`, and `bind` replaces the rest"
            else:
                names = ", ".join(sorted(filter(str.isidentifier, self._speakers))) or "none"
                numbered = (_numbered_like(key, path) for path in sorted(self._speakers))
                hint = did_you_mean(key, numbered) or f"it has {names}"
            yield f"the script's key {preview(key)} names no agent of the program: {hint}"


def _numbered_like(key: str, path: str) -> str:
    """Give `path` the numbers of instances that `key` has, so that it can be suggested for it."""
    steps = {step.partition("[")[0]: step for step in key.split("/")}
    return "/".join(steps.get(step, step) for step in path.split("/"))


def _targets(graph: ir.Graph) -> Iterator[Target]:
    yield from graph.processes
    for node in graph.nodes:
        if isinstance(node.stage, _OUTSIDE):
            yield node
        if isinstance(node.stage, ir.Agent):
            yield from node.stage.tools


def _choose(key: str, targets: Collection[Target]) -> Collection[Target]:
    """Among things of one name, those that call the outside are meant."""
    nodes = [target for target in targets if isinstance(target, ir.Node)]
    functions = [target for target in targets if isinstance(target, ir.PythonTool)]
    calls = sorted({function.call for function in functions})
    if len(calls) + bool(nodes) > 1:
        meanings = " or ".join(["a process"] * bool(nodes) + [f"the tool {c!r}" for c in calls])
        raise SettingsError(f"bind: {key!r} could be {meanings}; bind a tool by its full name")
    if nodes or functions:
        return nodes or functions
    able = [each for each in targets if not isinstance(each, ir.Process) or each.ends is not None]
    if targets and not able:
        raise SettingsError(
            f"bind: a function has one input and one output, so it cannot replace {key!r}"
        )
    return able


def _speakers(graph: ir.Graph, prefix: str) -> Iterator[str]:
    """The names and paths under which a script is asked, without the numbers of instances."""
    for node in graph.nodes:
        stage, path = node.stage, prefix + node.path
        if isinstance(stage, ir.Agent | ir.Human):
            yield from (node.name, path)
        if not isinstance(stage, ir.Agent):
            for inner in private_graphs(stage):
                yield from _speakers(inner, f"{path}/")
            continue
        if stage.settings.get("operator"):
            yield from ("ask_operator", f"{path}/ask_operator")
        if stage.settings.get("approve"):
            yield from ("approve", f"{path}/approve")
        for tool in stage.tools:
            if isinstance(tool, ir.Tool) and tool.process is not None:
                yield from _speakers(tool.process, f"{path}/{tool.name}/")
