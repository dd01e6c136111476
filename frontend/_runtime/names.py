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
        self._speakers = dict(_speakers(graph, ""))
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
        names = sorted({*self._speakers.values()})
        for key in keys:
            path = re.sub(r"^input\[\d+\]/|\[\d+\]", "", key)
            if key in names or path in self._speakers:
                continue
            if key in self.targets:
                hint = "a script answers for an agent or a `human`, and `bind` replaces the rest"
            elif path in names:
                paths = (known for known, name in self._speakers.items() if name == path)
                hint = f"only a whole path takes numbers, and this agent's is `{next(paths)}`"
            else:
                numbered = (_numbered_like(key, known) for known in [*names, *self._speakers])
                listed = ", ".join(filter(str.isidentifier, names)) or "none"
                hint = did_you_mean(key, numbered) or f"it has {listed}"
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


def _speakers(graph: ir.Graph, prefix: str) -> Iterator[tuple[str, str]]:
    """Each path at which a script is asked, without the numbers of instances, and its name."""
    for node in graph.nodes:
        stage, path = node.stage, prefix + node.path
        if isinstance(stage, ir.Agent | ir.Human):
            yield path, node.name
        if not isinstance(stage, ir.Agent):
            for inner in private_graphs(stage):
                yield from _speakers(inner, f"{path}/")
            continue
        if stage.settings.get("operator"):
            yield f"{path}/ask_operator", "ask_operator"
        if stage.settings.get("approve"):
            yield f"{path}/approve", "approve"
        for tool in stage.tools:
            if isinstance(tool, ir.Tool) and tool.process is not None:
                yield from _speakers(tool.process, f"{path}/{tool.name}/")
