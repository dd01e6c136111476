"""The two streams of a session, as pygls reads and writes them, and the order of its messages."""

from __future__ import annotations

import os
import select
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import attrs
from lsprotocol import types as lsp
from pygls.exceptions import JsonRpcException, JsonRpcInvalidRequest, JsonRpcServerNotInitialized
from pygls.protocol import LanguageServerProtocol


class Protocol(LanguageServerProtocol):
    """Answers every request. pygls would serve an early one, and ignore a late or malformed one."""

    def structure_message(self, data: dict[str, Any]) -> Any:
        return data  # until `handle_message`, which has the id to refuse it by

    def handle_message(self, message: Any) -> None:
        method = message.get("method")
        try:
            if method not in (None, lsp.EXIT):
                self._require_in_order(method)
            structured = super().structure_message(message)
        except JsonRpcException as refusal:
            if method is not None and "id" in message:
                self._send_response(message["id"], None, refusal.to_response_error())
        else:
            super().handle_message(structured)

    def _require_in_order(self, method: str) -> None:
        has_begun = self._workspace is not None
        if self._shutdown:
            raise JsonRpcInvalidRequest("only `exit` may follow `shutdown`")
        if has_begun and method == lsp.INITIALIZE:
            raise JsonRpcInvalidRequest("`initialize` may be sent only once")
        if not has_begun and method != lsp.INITIALIZE:
            raise JsonRpcServerNotInitialized("`initialize` must come first")


def end_of(process: int | None) -> list[int]:
    """A descriptor that turns readable when the process ends, if the system has one.

    A process that is not found is not watched: from a container, the editor's cannot be seen.
    """
    with suppress(OSError, OverflowError):
        if process and hasattr(os, "pidfd_open"):
            return [os.pidfd_open(process)]
    return []


@attrs.define(eq=False, repr=False)
class Reader:
    """Calls `work` whenever no input is waiting, until it has nothing left to do.

    So a burst of keystrokes is checked once, with no timer, and a request never queues behind
    more than one check.
    """

    _descriptor: int
    _work: Callable[[], bool]  # does one piece of work, and says whether there was any
    _ends: list[int]  # descriptors that end the input by turning readable
    _ahead: bytearray = attrs.Factory(bytearray)

    def readline(self) -> bytes:
        while b"\n" not in self._ahead and self._fill():
            pass
        return self.read(self._ahead.find(b"\n") + 1)

    def read(self, n: int) -> bytes:
        """Gives nothing if the input ends too soon."""
        while len(self._ahead) < n:
            if not self._fill():
                return b""
        taken = bytes(self._ahead[:n])
        del self._ahead[:n]
        return taken

    def _fill(self) -> bool:
        while not self._ahead and not self._is_readable(0) and self._work():
            pass
        if not self._is_readable(None):  # this waits, as the descriptor may be non-blocking
            return False
        chunk = os.read(self._descriptor, 1 << 18)
        self._ahead += chunk
        return bool(chunk)

    def _is_readable(self, timeout: float | None) -> bool:
        ready, _, _ = select.select([self._descriptor, *self._ends], [], [], timeout)
        return self._descriptor in ready


@attrs.frozen(eq=False, repr=False)
class Writer:
    _write: Callable[[bytes], None]

    def write(self, data: bytes) -> None:
        self._write(data)

    def close(self) -> None:
        """Do nothing, as the stream closes with the process."""
