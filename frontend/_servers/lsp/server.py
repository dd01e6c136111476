"""Joins the workspace to pygls. Everything happens in one thread, in the order of the messages."""

from __future__ import annotations

import gc
import logging
from collections.abc import Callable
from importlib.metadata import version
from threading import Event
from typing import Any

import attrs
from lsprotocol import types as lsp
from pygls.exceptions import JsonRpcException, JsonRpcInternalError
from pygls.io_ import run
from pygls.lsp.server import LanguageServer

from kernel._types import forget_memos

from ..._compiler import collector_paused
from .editor import Editor, file_of
from .references import Refused
from .wire import Protocol, Reader, Writer, end_of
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
    server = LanguageServer("plumb", version("plumb-kernel"), sync, protocol_cls=Protocol)
    session = _Session(server)
    for method, (answer, options) in _REQUESTS.items():
        server.feature(method, options)(session.answering(answer))
    notices: dict[str, Callable[[Any], None]] = {
        lsp.INITIALIZED: session.watch_files,
        lsp.TEXT_DOCUMENT_DID_OPEN: session.changed,
        lsp.TEXT_DOCUMENT_DID_CHANGE: session.changed,
        lsp.TEXT_DOCUMENT_DID_CLOSE: session.closed,
        lsp.TEXT_DOCUMENT_DID_SAVE: session.doubt_all,
        lsp.WORKSPACE_DID_CHANGE_WATCHED_FILES: session.doubt_all,
        lsp.SHUTDOWN: session.stop,
    }
    for method, notice in notices.items():
        server.feature(method)(_as_function(notice))
    server.protocol.set_writer(Writer(write))
    reader = Reader(descriptor, session.work, end_of(editor))
    gc.freeze()  # the protocol's classes are many, and last as long as the process
    run(Event(), reader, server.protocol, error_handler=server.report_server_error)


def _as_function(method: Callable[[Any], None]) -> Callable[[Any], None]:
    """pygls sets attributes on a handler, which a bound method does not allow."""
    return lambda params: method(params)


@attrs.define(eq=False, repr=False)
class _Session:
    server: LanguageServer
    workspace: Workspace = attrs.Factory(Workspace)
    uris: dict[str, str] = attrs.Factory(dict)  # by open file
    _doubted: list[str] = attrs.Factory(list)  # files whose diagnostics may be out of date
    _published: dict[str, Program] = attrs.Factory(dict)
    _has_garbage: bool = False

    def answering(self, answer: Callable[[Editor, Any], object]) -> Callable[[Any], object]:
        @collector_paused()
        def handle(params: Any) -> object:
            self._has_garbage = True
            try:
                return answer(self._editor(), params)
            except Refused as refusal:
                raise JsonRpcException(str(refusal), lsp.LSPErrorCodes.RequestFailed) from None

        return handle

    def watch_files(self, _: object) -> None:
        if self._client_has("workspace.did_change_watched_files.dynamic_registration"):
            options = {"watchers": [{"globPattern": "**/*.plumb"}]}
            watch = lsp.Registration("modules", lsp.WORKSPACE_DID_CHANGE_WATCHED_FILES, options)
            self.server.client_register_capability(lsp.RegistrationParams([watch]))

    def changed(
        self, params: lsp.DidOpenTextDocumentParams | lsp.DidChangeTextDocumentParams
    ) -> None:
        self._take(params.text_document.uri)

    def _take(self, uri: str) -> None:
        file = file_of(uri)
        self.uris[file] = uri
        self.workspace.buffers[file] = self.server.workspace.get_text_document(uri).source
        self._published.pop(file, None)
        self._doubted = list(dict.fromkeys([file, *self.uris]))

    def closed(self, params: lsp.DidCloseTextDocumentParams) -> None:
        uri = params.text_document.uri
        file = file_of(uri)
        self.uris.pop(file, None)
        self._published.pop(file, None)
        self.workspace.close(file)
        self.server.text_document_publish_diagnostics(lsp.PublishDiagnosticsParams(uri, []))
        for other in self.server.workspace.text_documents.values():
            if file_of(other.uri) == file:  # it is also open through a symbolic link
                self._take(other.uri)
        self.doubt_all(params)

    def doubt_all(self, _: object) -> None:
        self._doubted = list(self.uris)

    def stop(self, _: object) -> None:
        self._doubted = []

    def work(self) -> bool:
        """Do one thing that no request is waiting for. False if there is none."""
        if self._doubted:
            self._has_garbage = True
            self._publish(self._doubted.pop(0))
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
            found = self._editor().diagnostics(program)
        except Exception as fault:  # of the server's own; the other files are still served
            self.server.report_server_error(fault, JsonRpcInternalError)
            return
        self._published[file], uri = program, self.uris[file]
        number = self.server.workspace.get_text_document(uri).version
        self.server.text_document_publish_diagnostics(
            lsp.PublishDiagnosticsParams(uri, found, number)
        )

    def _editor(self) -> Editor:
        known = self.server.workspace
        roots = [*known.folders] or filter(None, [known.root_uri])
        formats = self._client_has("text_document.hover.content_format") or ()
        encoding = lsp.PositionEncodingKind(known.position_encoding).value
        folders = list(map(file_of, roots))
        return Editor(self.workspace, self.uris, folders, encoding, "markdown" in formats)

    def _client_has(self, capability: str) -> Any:
        found: Any = self.server.client_capabilities
        for step in capability.split("."):
            found = getattr(found, step, None)
        return found
