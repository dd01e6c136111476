"""The operator, at the process's own terminal. Standard input may well be a pipe."""

from __future__ import annotations

import os

import msgspec
import trio

from ...._text import inert
from ...._types.model import BOOL, STRING, Json
from ...._types.show import show
from ....door import Question, Site
from ....errors import OperatorNeeded
from ....stm import _simulated
from .answers import read_answer

_REMEDY = "run it at a terminal, answer from a --script, or use --journal and `plumb answer`"


class Terminal:
    def __init__(self) -> None:
        self._one_at_a_time = trio.Lock()

    async def ask(self, site: Site, question: Question) -> Json:
        async with self._one_at_a_time, _open() as terminal:
            await terminal.send_all(inert(_show(site, question)).encode())
            while True:
                await terminal.send_all(b"> ")
                if not (line := await terminal.receive_some()):
                    raise OperatorNeeded(f"stuck with 1 question, left unanswered: {_REMEDY}")
                try:
                    return read_answer(bytes(line).decode().rstrip("\r\n"), question.type)
                except ValueError as error:
                    await terminal.send_all(inert(f"{error}\n").encode())


def _open() -> trio.abc.Stream:
    try:
        if not _simulated():
            # A description of its own, so that making it non-blocking touches no other stream.
            return trio.lowlevel.FdStream(os.open("/dev/tty", os.O_RDWR))
    except OSError:
        pass
    raise OperatorNeeded(f"stuck with 1 question, and no terminal to ask at: {_REMEDY}")


def _show(site: Site, question: Question) -> str:
    shown = [
        value
        if isinstance(value, str)
        else msgspec.json.format(msgspec.json.encode(value)).decode()
        for value in question.about
    ]
    type = question.type
    form = "" if type is STRING else " [y/n]" if type is BOOL else f" [{show(type)}]"
    return "\n".join([f"\n{site.path} asks:", *shown, f"{question.prompt}{form}\n"])
