"""Replies from a file. A script has no state: a call's own number picks its reply."""

from __future__ import annotations

import logging
import math
import os
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, get_args

import attrs
import trio

from .._types import JSON, Json, checker, preview, read_json
from ..door import ModelCall, Question, Reply, Site, ToolCall
from ..errors import Reason, RunError, SettingsError
from .answers import read_answer
from .made_up import made_up, text_of

_MARKS = frozenset({"$raw", "$after", "$tools", "$fail", "$repeat"})
_FORMS = '"$raw", "$after" with "reply", "$tools", "$fail" or "$repeat"'


@attrs.frozen(eq=False, repr=False)
class _Line:
    """One reply, with its `$after` and `$repeat` taken off."""

    form: str  # "value", "$echo", "$raw", "$tools" or "$fail"
    content: Json
    delay: float = 0
    repeats: bool = False


@attrs.frozen(eq=False, repr=False)
class Script:
    content: dict[str, Json]  # what `load` makes the same script from
    _lines: dict[str, list[_Line]]

    @classmethod
    def load(cls, source: str | os.PathLike[str] | Mapping[str, Any]) -> Script:
        label = "the script" if isinstance(source, Mapping) else f"the script {source}"
        try:
            if isinstance(source, Mapping):
                content = checker(JSON)(dict(source))
            else:
                content = read_json(source)
            if not isinstance(content, dict):
                raise ValueError('expected an object, such as {"critic": [reply, reply]}')
            return cls(content, {key: _parse_all(key, said) for key, said in content.items()})
        except OSError as error:
            raise SettingsError(f"cannot read {label}: {error.strerror}") from None
        except (ValueError, RecursionError) as error:
            raise SettingsError(f"{label}: {error}") from None

    async def reply(self, site: Site, request: ModelCall) -> Reply:
        line = await self._play(site, request.model.timeout)
        if line.form == "$tools":
            calls = tuple(
                ToolCall(f"call_{site.index}_{n}", call["name"], call.get("input", {}))
                for n, call in enumerate(line.content)
            )
            return made_up(request, "", calls, line.delay)
        if line.form == "$raw":
            return made_up(request, line.content, (), line.delay)
        value = request.input if line.form == "$echo" else line.content
        return made_up(request, text_of(value, request.output), (), line.delay)

    async def answer(self, site: Site, question: Question) -> Json:
        line = await self._play(site, math.inf)
        if line.form == "$tools":
            raise RunError('the script has "$tools" for a person, who has none')
        if line.form == "$raw":
            with suppress(ValueError):
                return read_answer(line.content, question.type)
        if line.form == "$echo":
            return (*question.about, question.prompt)[0]
        return line.content

    async def _play(self, site: Site, timeout: float) -> _Line:
        line = self._pick(site)
        if line.delay:
            await trio.sleep(min(line.delay, timeout))
        if line.delay > timeout:
            raise RunError(f"no reply within the timeout of {timeout:g} s", "timeout")
        if line.form == "$fail":
            raise RunError(f"the script fails this call: {line.content}", line.content)
        return line

    def key(self, site: Site) -> str | None:
        keys = site.path, site.name, site.name.rpartition(".")[2]
        return next((key for key in keys if key in self._lines), None)

    def _pick(self, site: Site) -> _Line:
        if (key := self.key(site)) is None:
            known = ", ".join(map(preview, self._lines)) or "none"
            raise RunError(f'the script has no key "{site.name}" (its keys: {known})')
        lines = self._lines[key]
        if site.index < len(lines):
            return lines[site.index]
        if lines and lines[-1].repeats:
            return lines[-1]
        raise RunError(f'the script has run out of replies for "{key}", after {len(lines)}')


def _parse_all(key: str, replies: Json) -> list[_Line]:
    if not isinstance(replies, list):
        raise ValueError(f"{preview(key)} needs a list of replies, not {preview(replies)}")
    lines: list[_Line] = []
    for number, reply in enumerate(replies, 1):
        try:
            line = _parse(reply)
        except ValueError as error:
            raise ValueError(f"reply {number} of {preview(key)}: {error}") from None
        if not (lines and lines[-1].repeats):
            lines.append(line)
    return lines


def _warn_if_misspelt(key: str) -> None:
    from difflib import get_close_matches

    if near := get_close_matches(key, _MARKS, 1, 0.8):
        message = 'the script has %s, and gives it as a plain value: did you mean "%s"?'
        logging.getLogger("plumb").warning(message, preview(key), near[0])


def _parse(reply: Json) -> _Line:
    if reply == "$echo":
        return _Line("$echo", None)
    if not isinstance(reply, dict):
        return _Line("value", reply)
    if _MARKS.isdisjoint(reply):
        for key in reply:
            if key.startswith("$"):
                _warn_if_misspelt(key)
        return _Line("value", reply)
    match reply:
        case {"$after": delay, "reply": inner, **rest} if not rest:
            if type(delay) not in (int, float) or not 0 <= delay < math.inf:
                raise ValueError(f'"$after" needs a number of seconds, not {preview(delay)}')
            line = _parse(inner)
            return attrs.evolve(line, delay=line.delay + delay)
        case {"$repeat": inner, **rest} if not rest:
            return attrs.evolve(_parse(inner), repeats=True)
        case {"$raw": str(text), **rest} if not rest:
            return _Line("$raw", text)
        case {"$fail": reason, **rest} if not rest:
            if reason not in get_args(Reason):
                raise ValueError(f'"$fail" takes one of {", ".join(get_args(Reason))}')
            return _Line("$fail", reason)
        case {"$tools": [_, *_] as calls, **rest} if not rest:
            if all(isinstance(c, dict) and isinstance(c.get("name"), str) for c in calls):
                return _Line("$tools", calls)
            raise ValueError('each of "$tools" needs a "name" and an "input"')
    raise ValueError(f"{preview(reply)} is not a well-formed {_FORMS}")
