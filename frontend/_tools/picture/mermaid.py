"""A sketch as a Mermaid flowchart."""

from __future__ import annotations

import re
from collections.abc import Iterator

from .sketch import COLOURS, Box, Lines, Sketch

_BRACKETS = {"port": "([{}])", "stage": "[{}]", "agent": "({})", "outside": "({})"}
_LINKS = {"data": "-->", "control": "-.->", "runs": "-.-"}

# Even between quotes, Mermaid reads HTML, Markdown, icons, directives and `direction TB`.
_SPECIAL = re.compile(
    r"""["#$%&*;<>\\`~] | :(?!\ ) | (?<=\])\( | (?<=direction)\  | ^[-+]
      | (?<![^\W_])_ | _(?![^\W_])""",
    re.VERBOSE,
)


def mermaid(sketch: Sketch) -> str:
    lines = ["flowchart TB", *_parts(sketch.root, "  ")]
    for arrow in sketch.arrows:
        label = f"|{_quote(arrow.label)}|" if arrow.label else ""
        lines.append(f"  {arrow.source.id} {_LINKS[arrow.style]}{label} {arrow.target.id}")
    if sketch.legend:
        lines += [f"  types[{_quote(sketch.legend)}]", "  style types fill:none,stroke:none"]
    for kind, (fill, stroke) in COLOURS.items():
        lines.append(f"  classDef {kind} fill:{fill},stroke:{stroke},color:#1f2328")
    return "\n".join(lines) + "\n"


def _parts(box: Box, indent: str) -> Iterator[str]:
    for part in box.parts:
        if isinstance(part, Box):
            yield f"{indent}subgraph {part.id} [{_quote((part.title,))}]"
            yield from _parts(part, indent + "  ")
            yield f"{indent}end"
            if part.private:
                yield f"{indent}style {part.id} stroke-dasharray:2 3"
        else:
            outline = _BRACKETS[part.kind].format(_quote(part.label))
            yield f"{indent}{part.id}{outline}:::{part.kind}"


def _quote(lines: Lines) -> str:
    escaped = (_SPECIAL.sub(lambda match: f"#{ord(match[0])};", line) for line in lines)
    return f'"{"<br>".join(escaped)}"'
