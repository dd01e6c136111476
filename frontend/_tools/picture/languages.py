"""A sketch in the languages of Mermaid and Graphviz, which lay it out themselves."""

from __future__ import annotations

import re
from collections.abc import Iterator

from .sketch import COLOURS, Box, Lines, Sketch

_DOT_STYLES = {"data": "", "control": ", style=dashed", "runs": ", style=dotted, arrowhead=none"}
_DOT_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
_BRACKETS = {"port": "([{}])", "stage": "[{}]", "agent": "({})", "outside": "({})"}
_LINKS = {"data": "-->", "control": "-.->", "runs": "-.-"}

# Even between quotes, Mermaid reads HTML, Markdown, icons, directives and `direction TB`.
_SPECIAL = re.compile(
    r"""["#$%&*;<>\\`~] | :(?!\ ) | (?<=\])\( | (?<=direction)\  | ^[-+]
      | (?<![^\W_])_ | _(?![^\W_])""",
    re.VERBOSE,
)


def mermaid(sketch: Sketch) -> str:
    lines = ["flowchart TB", *_mermaid_parts(sketch.root, "  ")]
    for arrow in sketch.arrows:
        label = f"|{_mermaid_quote(arrow.label)}|" if arrow.label else ""
        lines.append(f"  {arrow.source.id} {_LINKS[arrow.style]}{label} {arrow.target.id}")
    if sketch.legend:
        lines += [
            f"  types[{_mermaid_quote(sketch.legend)}]",
            "  style types fill:none,stroke:none",
        ]
    for kind, (fill, stroke) in COLOURS.items():
        lines.append(f"  classDef {kind} fill:{fill},stroke:{stroke},color:#1f2328")
    return "\n".join(lines) + "\n"


def _mermaid_parts(box: Box, indent: str) -> Iterator[str]:
    for part in box.parts:
        if isinstance(part, Box):
            yield f"{indent}subgraph {part.id} [{_mermaid_quote((part.title,))}]"
            yield from _mermaid_parts(part, indent + "  ")
            yield f"{indent}end"
            if part.private:
                yield f"{indent}style {part.id} stroke-dasharray:2 3"
        else:
            outline = _BRACKETS[part.kind].format(_mermaid_quote(part.label))
            yield f"{indent}{part.id}{outline}:::{part.kind}"


def _mermaid_quote(lines: Lines) -> str:
    escaped = (_SPECIAL.sub(lambda match: f"#{ord(match[0])};", line) for line in lines)
    return f'"{"<br>".join(escaped)}"'


def dot(sketch: Sketch) -> str:
    lines = [
        "digraph main {",
        '  graph [fontname="monospace", fontsize=10]',
        '  node [fontname="monospace", fontsize=11, shape=box, style="filled,rounded"]',
        '  edge [fontname="monospace", fontsize=10]',
        *_dot_parts(sketch.root, "  "),
    ]
    for arrow in sketch.arrows:
        attributes = f"label={_dot_quote(arrow.label)}{_DOT_STYLES[arrow.style]}"
        lines.append(f"  {arrow.source.id} -> {arrow.target.id} [{attributes}]")
    if sketch.legend:
        lines.append(f"  label={_dot_quote(sketch.legend)}")
    return "\n".join(lines) + "\n}\n"


def _dot_parts(box: Box, indent: str) -> Iterator[str]:
    for part in box.parts:
        if isinstance(part, Box):
            style = "dotted" if part.private else "solid"
            yield f"{indent}subgraph cluster_{part.id} {{"
            yield f"{indent}  graph [label={_dot_quote((part.title,))}, labeljust=l, style={style}]"
            yield from _dot_parts(part, indent + "  ")
            yield f"{indent}}}"
        else:
            fill, stroke = COLOURS[part.kind]
            colours = f'fillcolor="{fill}", color="{stroke}"'
            yield f"{indent}{part.id} [label={_dot_quote(part.label)}, {colours}]"


def _dot_quote(lines: Lines) -> str:
    return '"' + "\\n".join(line.translate(_DOT_ESCAPES) for line in lines) + '"'
