"""Joins the workspace to pygls. Everything happens in one thread, in the order of the messages."""

from __future__ import annotations

import gc
import logging
import os
import select
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib.metadata import version
from threading import Event
from types import SimpleNamespace
from typing import Any

import attrs
from lsprotocol import types as lsp
from pygls import exceptions as rpc
from pygls.io_ import run
from pygls.lsp.server import LanguageServer
from pygls.protocol import LanguageServerProtocol

from kernel._types import forget_memos

from ..._compiler import collector_paused
from .editor import Editor, client_has, file_of
from .references import Refused
from .workspace import Program, Workspace

_REQUESTS: dict[str, tuple[Callable[[Editor, Any], object], object]] = {
    lsp.TEXT_DOCUMENT_HOVER: (Editor.hover, None),
    lsp.TEXT_DOCUMENT_DEFINITION: (Editor.definition, None),
    lsp.TEXT_DOCUMENT_REFERENCES: (Editor.references, None),
    lsp.TEXT_DOCUMENT_PREPARE_RENAME: (Editor.prepare_rename, None),
    lsp.TEXT_DOCUMENT_RENAME: (Editor.rename, None),
    lsp.TEXT_DOCUMENT_COMPLETION: (Editor.completion, lsp.CompletionOptions([".", "@", "!"])),
    lsp.TEXT_DOCUMENT_FORMATTING: (Editor.formatting, None),
}


def serve(descriptor: int, write: Callable[[bytes], None], editor: int | None) -> None:
    """Serve until the input or the process `editor` ends. An `exit` message raises `SystemExit`."""
    # pygls logs a traceback for each refusal. A real fault reaches the editor as a message.
    logging.getLogger("pygls").addHandler(logging.NullHandler())
    # Whole texts: pygls would apply a partial change at the wrong line after a U+2028.
    sync = lsp.TextDocumentSyncKind.Full
    server = LanguageServer("plumb", version("plumb-kernel"), sync, protocol_cls=_Protocol)
    session = _Session(server)
    for method, (answer, options) in _REQUESTS.items():
        server.feature(method, options)(session.answering(answer))
    notices: dict[str, Callable[[Any], None]] = {
        lsp.INITIALIZED: session.watch_files,
        lsp.TEXT_DOCUMENT_DID_OPEN: lambda params: session.take(params.text_document.uri),
        lsp.TEXT_DOCUMENT_DID_CHANGE: lambda params: session.take(params.text_document.uri),
        lsp.TEXT_DOCUMENT_DID_CLOSE: session.closed,
        lsp.TEXT_DOCUMENT_DID_SAVE: session.doubt_all,
        lsp.WORKSPACE_DID_CHANGE_WATCHED_FILES: session.doubt_all,
        lsp.SHUTDOWN: lambda _: session.doubted.clear(),
    }
    for method, notice in notices.items():  # pygls sets attributes, which a method does not allow
        server.feature(method)(partial(notice))
    server.protocol.set_writer(SimpleNamespace(write=write, close=lambda: None))
    reader = Reader(descriptor, session.work, _end_of(editor))
    gc.freeze()  # the protocol's classes are many, and last as long as the process
    run(Event(), reader, server.protocol, error_handler=server.report_server_error)


@attrs.define(eq=False, repr=False)
class _Session:
    server: LanguageServer
    workspace: Workspace = attrs.Factory(Workspace)
    uris: dict[str, str] = attrs.Factory(dict)  # by open file
    doubted: list[str] = attrs.Factory(list)  # files whose diagnostics may be out of date
    _published: dict[str, Program] = attrs.Factory(dict)
    _has_garbage: bool = False

    def answering(self, answer: Callable[[Editor, Any], object]) -> Callable[[Any], object]:
        @collector_paused()
        def handle(params: Any) -> object:
            self._has_garbage = True
            try:
                return answer(Editor(self.server, self.workspace, self.uris), params)
            except Refused as refusal:
                raise rpc.JsonRpcException(str(refusal), lsp.LSPErrorCodes.RequestFailed) from None

        return handle

    def watch_files(self, _: object) -> None:
        if client_has(self.server, "workspace.did_change_watched_files.dynamic_registration"):
            options = {"watchers": [{"globPattern": "**/*.plumb"}]}
            watch = lsp.Registration("modules", lsp.WORKSPACE_DID_CHANGE_WATCHED_FILES, options)
            self.server.client_register_capability(lsp.RegistrationParams([watch]))

    def take(self, uri: str) -> None:
        file = file_of(uri)
        self.uris[file] = uri
        self.workspace.buffers[file] = self.server.workspace.get_text_document(uri).source
        self._published.pop(file, None)
        self.doubted = list(dict.fromkeys([file, *self.uris]))

    def closed(self, params: lsp.DidCloseTextDocumentParams) -> None:
        uri = params.text_document.uri
        file = file_of(uri)
        self.uris.pop(file, None)
        self._published.pop(file, None)
        self.workspace.close(file)
        self.server.text_document_publish_diagnostics(lsp.PublishDiagnosticsParams(uri, []))
        for other in self.server.workspace.text_documents.values():
            if file_of(other.uri) == file:  # it is also open through a symbolic link
                self.take(other.uri)
        self.doubt_all(params)

    def doubt_all(self, _: object) -> None:
        self.doubted = list(self.uris)

    def work(self) -> bool:
        """Do one thing that no request is waiting for. False if there is none."""
        if self.doubted:
            self._has_garbage = True
            self._publish(self.doubted.pop(0))
        elif self._has_garbage:
            # Left to itself, the collector takes ten old programs at once, during a keystroke.
            self._has_garbage = False
            forget_memos()
            gc.collect()
        else:
            return False
        return True

    @collector_paused()
    def _publish(self, file: str) -> None:
        try:
            program = self.workspace.checked(file)
            if program is self._published.get(file):
                return
            found = Editor(self.server, self.workspace, self.uris).diagnostics(program)
        except Exception as fault:  # of the server's own; the other files are still served
            self.server.report_server_error(fault, rpc.JsonRpcInternalError)
            return
        self._published[file], uri = program, self.uris[file]
        number = self.server.workspace.get_text_document(uri).version
        params = lsp.PublishDiagnosticsParams(uri, found, number)
        self.server.text_document_publish_diagnostics(params)


class _Protocol(LanguageServerProtocol):
    """Answers every request. pygls would serve an early one, and ignore a late or malformed one."""

    def structure_message(self, data: dict[str, Any]) -> Any:
        return data  # until `handle_message`, which has the id to refuse it by

    def handle_message(self, message: Any) -> None:
        method = message.get("method")
        try:
            if method not in (None, lsp.EXIT):
                self._require_in_order(method)
            structured = super().structure_message(message)
        except rpc.JsonRpcException as refusal:
            if method is not None and "id" in message:
                self._send_response(message["id"], None, refusal.to_response_error())
        else:
            super().handle_message(structured)

    def _require_in_order(self, method: str) -> None:
        has_begun = self._workspace is not None
        if self._shutdown:
            raise rpc.JsonRpcInvalidRequest("only `exit` may follow `shutdown`")
        if has_begun and method == lsp.INITIALIZE:
            raise rpc.JsonRpcInvalidRequest("`initialize` may be sent only once")
        if not has_begun and method != lsp.INITIALIZE:
            raise rpc.JsonRpcServerNotInitialized("`initialize` must come first")


def _end_of(process: int | None) -> list[int]:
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
