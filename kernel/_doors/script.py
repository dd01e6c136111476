"""Made-up replies: a script's, and those of the provider "random".

Neither has any state: a call's site picks its reply.
"""

from __future__ import annotations

import logging
import math
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from random import Random
from typing import Any, get_args

import attrs
import trio

from .._providers import as_text, dumps, prompt_size, split_thinking, with_value
from .._types import JSON, STRING, Json, Misfit, Type, checker, make_value, preview, read_json
from ..door import ModelCall, Question, Reply, Site, Tool, ToolCall, Usage
from ..errors import Reason, RunError, SettingsError
from .terminal import read_answer

MADE_UP = ("script", "random")  # the providers that cost nothing

_DIRECTIVES = frozenset({"$raw", "$after", "$tools", "$fail", "$repeat"})
_FORMS = '"$raw", "$after" with "reply", "$tools", "$fail" or "$repeat"'


@attrs.frozen(eq=False, repr=False)
class _Entry:
    """One scripted reply, with its `$after` and `$repeat` parsed into `delay` and `repeats`."""

    form: str  # "value", "$echo", "$raw", "$tools" or "$fail"
    content: Json
    delay: float = 0
    repeats: bool = False

    def encoded(self) -> Json:
        """As it goes into a cache's key."""
        form, content = self.form, self.content
        return {"content": content, "delay": self.delay, "form": form, "repeats": self.repeats}


@attrs.frozen(eq=False, repr=False)
class Script:
    content: dict[str, Json]  # the JSON source, from which `load` rebuilds the script
    _entries: dict[str, list[_Entry]]
    _warned: set[str] = attrs.field(factory=set, init=False)

    @classmethod
    def load(cls, source: str | os.PathLike[str] | Mapping[str, Any] | Script) -> Script:
        if isinstance(source, Script):
            return source
        label = "the script" if isinstance(source, Mapping) else f"the script {source}"
        try:
            if isinstance(source, Mapping):
                content = checker(JSON)(dict(source))
            else:
                content = read_json(source)
            if not isinstance(content, dict):
                raise ValueError('expected an object, such as {"critic": [reply, reply]}')
            return cls(content, {key: _parse_all(key, replies) for key, replies in content.items()})
        except OSError as error:
            raise SettingsError(f"cannot read {label}: {error.strerror}") from None
        except (ValueError, RecursionError) as error:
            raise SettingsError(f"{label}: {error}") from None

    async def reply(self, site: Site, request: ModelCall) -> Reply:
        last = next((m for m in reversed(request.turn) if isinstance(m, Reply)), None)
        entry = await self._play(site, request.model.timeout, last.fault if last else "")
        if entry.form == "$tools":
            calls = tuple(
                ToolCall(f"call_{site.index}_{n}", call["name"], call.get("input", {}))
                for n, call in enumerate(entry.content)
            )
            self._check_calls(site, calls, request.tools)
            return made_up(request, "", calls, entry.delay)
        if entry.form == "$raw":
            thinking, text = split_thinking(entry.content)
            reply = made_up(request, entry.content, (), entry.delay)
            reply = attrs.evolve(reply, text=text, thinking=thinking)
            return reply if request.output == STRING else with_value(reply, request.output)
        value = request.input if entry.form == "$echo" else entry.content
        if request.output is not STRING:
            self._check(site, value, request.output, "a reply")
        return made_up(request, text_of(value, request.output), (), entry.delay)

    async def answer(self, site: Site, question: Question) -> Json:
        entry = await self._play(site, math.inf)
        if entry.form == "$tools":
            raise RunError('the script has "$tools" for a person, who has none')
        if entry.form == "$raw":
            with suppress(ValueError):
                return read_answer(entry.content, question.type)
        value = (*question.about, question.prompt)[0] if entry.form == "$echo" else entry.content
        if question.about:  # `ask_operator` takes any answer as text
            self._check(site, value, question.type, "an answer")
        return value

    # An agent mends these mistakes as it would a model's, so a test might pass in spite of them.

    def _check_calls(self, site: Site, calls: Iterable[ToolCall], tools: Iterable[Tool]) -> None:
        inputs = {tool.name: tool.input for tool in tools}
        for call in calls:
            if (type := inputs.get(call.name)) is None:
                name, known = preview(call.name), ", ".join(inputs) or "none"
                self._warn(site, f"a call of {name}, which is not among its tools: {known}")
            elif not isinstance(type, dict):
                self._check(site, call.input, type, f"an input to {call.name}")

    def _check(self, site: Site, value: Json, type: Type, what: str) -> None:
        try:
            checker(type)(value)
        except Misfit as misfit:
            self._warn(site, f"{what} that does not fit: {misfit}")

    def _warn(self, site: Site, mistake: str) -> None:
        if (message := f'the script gives "{site.name}" {mistake}') not in self._warned:
            self._warned.add(message)
            logging.getLogger("plumb").warning("%s", message)

    async def _play(self, site: Site, timeout: float, fault: str = "") -> _Entry:
        entry = self.pick(site, fault)
        if entry.delay:
            await trio.sleep(min(entry.delay, timeout))
        if entry.delay > timeout:
            raise RunError(f"no reply within the timeout of {timeout:g} s", "timeout")
        if entry.form == "$fail":
            raise RunError(f"the script fails this call: {entry.content}", entry.content)
        return entry

    @property
    def has_sequences(self) -> bool:
        """Whether a key has several replies, and does not name one input of a batch."""
        keys = (key for key, entries in self._entries.items() if len(entries) > 1)
        return any(not key.startswith("input[") for key in keys)

    def key(self, site: Site) -> str | None:
        for key in site.path, site.name:
            if key in self._entries:
                return key
        return key if (key := site.name.rpartition(".")[2]) in self._entries else None

    def pick(self, site: Site, fault: str = "") -> _Entry:
        """`fault` is why the reply before this one was sent back."""
        if (key := self.key(site)) is None:
            known = ", ".join(map(preview, self._entries)) or "none"
            raise RunError(f'the script has no key "{site.name}" (its keys: {known})')
        entries = self._entries[key]
        if site.index < len(entries):
            return entries[site.index]
        if entries and entries[-1].repeats:
            return entries[-1]
        why = f", as the last does not fit: {fault}" if fault else ""
        raise RunError(f'the script has run out of replies for "{key}", after {len(entries)}{why}')


def text_of(value: Json, type: Type) -> str:
    """The text of a reply whose output is `value`."""
    return as_text(value) if type is STRING else dumps(value)


def made_up(
    request: ModelCall, text: str, calls: tuple[ToolCall, ...] = (), seconds: float = 0
) -> Reply:
    """Build a reply. It counts four bytes as a token, so that budgets and spans can be tried."""
    written = min(len(text.encode()) // 4 + 1, request.model.max_tokens)
    usage = Usage(prompt_size(request, bytes_per_token=4), output_tokens=written)
    model = request.model.model or request.model.provider
    return Reply(text, "tools" if calls else "end", calls, usage, model, seconds)


async def random_reply(site: Site, request: ModelCall, seed: int | None) -> Reply:
    # Each call has its own generator, so that its reply does not depend on the schedule.
    rng = Random(None if seed is None else f"{seed} {site.path} {site.index}")
    return made_up(request, text_of(make_value(request.output, rng), request.output))


def _parse_all(key: str, replies: Json) -> list[_Entry]:
    if not isinstance(replies, list):
        raise ValueError(f"{preview(key)} needs a list of replies, not {preview(replies)}")
    entries: list[_Entry] = []
    for number, reply in enumerate(replies, 1):
        try:
            entry = _parse(reply)
        except ValueError as error:
            raise ValueError(f"reply {number} of {preview(key)}: {error}") from None
        if not (entries and entries[-1].repeats):
            entries.append(entry)
    return entries


def _warn_if_misspelt(key: str) -> None:
    from difflib import get_close_matches

    if near := get_close_matches(key, _DIRECTIVES, 1, 0.8):
        message = 'the script has %s, and gives it as a plain value: did you mean "%s"?'
        logging.getLogger("plumb").warning(message, preview(key), near[0])


def _parse(reply: Json) -> _Entry:
    if reply == "$echo":
        return _Entry("$echo", None)
    if not isinstance(reply, dict):
        return _Entry("value", reply)
    if _DIRECTIVES.isdisjoint(reply):
        for key in reply:
            if key.startswith("$"):
                _warn_if_misspelt(key)
        return _Entry("value", reply)
    match reply:
        case {"$after": delay, "reply": inner, **rest} if not rest:
            if type(delay) not in (int, float) or not 0 <= delay < math.inf:
                raise ValueError(f'"$after" needs a number of seconds, not {preview(delay)}')
            entry = _parse(inner)
            return attrs.evolve(entry, delay=entry.delay + delay)
        case {"$repeat": inner, **rest} if not rest:
            return attrs.evolve(_parse(inner), repeats=True)
        case {"$raw": str(text), **rest} if not rest:
            return _Entry("$raw", text)
        case {"$fail": reason, **rest} if not rest:
            if reason not in get_args(Reason):
                raise ValueError(f'"$fail" takes one of {", ".join(get_args(Reason))}')
            return _Entry("$fail", reason)
        case {"$tools": [_, *_] as calls, **rest} if not rest:
            if all(isinstance(c, dict) and isinstance(c.get("name"), str) for c in calls):
                return _Entry("$tools", calls)
            raise ValueError('each of "$tools" needs a "name" and an "input"')
    raise ValueError(f"{preview(reply)} is not a well-formed {_FORMS}")
