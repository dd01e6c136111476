"""A journal as one page, which makes no network request."""

from __future__ import annotations

import base64
import hashlib
import os
from html import escape
from importlib.resources import files
from string import Template

from kernel._providers import Prices
from kernel._util import inert
from kernel.journal import to_json

from ..._runtime import Recording
from ..picture import draw
from .story import page_data

__all__ = ["page"]

_SCRIPTS = "format", "values", "list", "inputs", "agents", "timeline", "graph", "detail", "page"


async def page(recording: Recording, prices: Prices) -> str:
    style, script = _read("page.css"), "\n".join(_read(f"{name}.js") for name in _SCRIPTS)
    return Template(_read("page.html")).substitute(
        title=escape(inert(os.path.basename(recording.header.name))),
        graph=draw(recording.program.graph, "svg"),
        # Within a script element, only a `<` can begin anything but text.
        story=to_json(await page_data(recording, prices)).replace("<", "\\u003c"),
        style=style,
        style_hash=_hash(style),
        script=script,
        script_hash=_hash(script),
    )


def _read(name: str) -> str:
    return files(__name__).joinpath(name).read_text("utf-8")


def _hash(text: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
