"""Prints, as JSON, how the compiler reads the programs that it is given."""

import json
import sys
from pathlib import Path

from frontend._compiler import read

KINDS = {
    "NAME": "name",
    "NUMBER": "number",
    **dict.fromkeys(["STRING", "F_START", "F_TEXT", "F_END"], "string"),
}


def words(path: str) -> list[tuple[int, int, str, str]]:
    """The line and column of each token that is no sign, both from 0, its text and its kind."""
    return [
        (token.span.line - 1, token.span.column - 1, token, KINDS.get(token.type, "keyword"))
        for token in read(Path(path).read_text("utf-8"), path).tokens
        if (token.type in KINDS or token.isidentifier()) and not token.startswith("\n")
    ]


if __name__ == "__main__":
    json.dump({path: words(path) for path in sys.argv[1:]}, sys.stdout)
