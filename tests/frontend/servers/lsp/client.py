"""An editor for tests: pytest-lsp's client, driven from plain functions.

In a test's source, `§` marks the cursor.
"""

import asyncio
import re
import sys
from contextlib import contextmanager

import attrs
from lsprotocol import types as lsp
from pygls.protocol import default_converter
from pygls.uris import to_fs_path
from pytest_lsp import ClientServerConfig, LanguageClient, client_capabilities
from pytest_lsp.client import DEFAULT_CLIENT_FEATURES, register_lsp_features

PATIENCE = 60  # seconds


@contextmanager
def connected(name="visual_studio_code", encodings=None):
    """A server, and a client with the capabilities of a real editor."""
    capabilities = client_capabilities(name)
    if encodings:
        capabilities.general = lsp.GeneralClientCapabilities(position_encodings=encodings)
    published = asyncio.Queue()

    def make_client():
        client = LanguageClient(converter_factory=default_converter)
        own = {
            lsp.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS: lambda params: published.put_nowait(params),
            lsp.CLIENT_REGISTER_CAPABILITY: lambda params: editor.watches.append(params),
        }
        register_lsp_features(client, DEFAULT_CLIENT_FEATURES | own)
        return client

    command = [sys.executable, "-m", "frontend", "lsp"]
    config = ClientServerConfig(command, make_client, {"OPENAI_API_KEY": "dummy"})
    with asyncio.Runner() as runner:
        client = runner.run(config.start())
        editor = Editor(runner, client, published)
        try:
            editor.server = editor.wait(
                client.initialize_session(lsp.InitializeParams(capabilities))
            )
            yield editor
        finally:
            editor.wait(client.shutdown_session())
            editor.wait(client.stop())


@attrs.define
class Editor:
    runner: asyncio.Runner
    client: LanguageClient
    published: asyncio.Queue
    server: lsp.InitializeResult = None
    watches: list = attrs.Factory(list)
    texts: dict = attrs.Factory(dict)  # of the open files, by URI
    version: int = 0
    cursor: tuple = None
    root: object = None

    def wait(self, awaitable):
        return self.runner.run(asyncio.wait_for(awaitable, PATIENCE))

    @contextmanager
    def in_folder(self, root):
        self.root, folders = root, [lsp.WorkspaceFolder(root.as_uri(), root.name)]
        self._change_folders(folders, [])
        yield self
        for uri in [*self.texts]:
            self.close(uri)
        self._change_folders([], folders)
        assert self.client.messages == []  # the server reports its own faults so

    def _change_folders(self, added, removed):
        event = lsp.WorkspaceFoldersChangeEvent(added, removed)
        self.client.workspace_did_change_workspace_folders(
            lsp.DidChangeWorkspaceFoldersParams(event)
        )

    def uri(self, name):
        return name if ":" in name else (self.root / name).as_uri()

    def save(self, name, text):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_bytes(text.encode())

    def type(self, marked, name="app.plumb"):
        """Open the file with this text, or change it to that. Nothing is saved."""
        uri, text = self.uri(name), marked.replace("§", "")
        if "§" in marked:
            lines = re.split("\r\n?|\n", marked.partition("§")[0])
            position = lsp.Position(len(lines) - 1, len(self._encoded(lines[-1])) // self._unit)
            self.cursor = lsp.TextDocumentIdentifier(uri), position
        self.version += 1
        if uri in self.texts:
            document = lsp.VersionedTextDocumentIdentifier(version=self.version, uri=uri)
            changes = [lsp.TextDocumentContentChangeWholeDocument(text)]
            self.client.text_document_did_change(lsp.DidChangeTextDocumentParams(document, changes))
        else:
            item = lsp.TextDocumentItem(uri, "plumb", self.version, text)
            self.client.text_document_did_open(lsp.DidOpenTextDocumentParams(item))
        self.texts[uri] = text

    def close(self, name):
        del self.texts[self.uri(name)]
        document = lsp.TextDocumentIdentifier(self.uri(name))
        self.client.text_document_did_close(lsp.DidCloseTextDocumentParams(document))

    def next_diagnostics(self, name="app.plumb", version=None):
        while True:
            params = self.wait(self.published.get())
            if params.uri == self.uri(name) and version in (None, params.version):
                return list(params.diagnostics)

    def diagnose(self, text, name="app.plumb"):
        self.type(text, name)
        return self.next_diagnostics(name, self.version)

    def faults(self, diagnostics, name="app.plumb"):
        return [(each.code, self.text_at(self.uri(name), each.range)) for each in diagnostics]

    def ask(self, method, params):
        return self.wait(self.client.protocol.send_request_async(f"textDocument/{method}", params))

    def hover(self, marked):
        self.type(marked)
        found = self.ask("hover", lsp.HoverParams(*self.cursor))
        return found and "\n".join(found.contents.value.split("\n")[1:-1])

    def definition(self, marked, name="app.plumb"):
        self.type(marked, name)
        return self._shown(self.ask("definition", lsp.DefinitionParams(*self.cursor)))

    def references(self, marked, name="app.plumb", declaration=True):
        self.type(marked, name)
        params = lsp.ReferenceParams(lsp.ReferenceContext(declaration), *self.cursor)
        return self._shown(self.ask("references", params))

    def complete(self, marked):
        """The items, by label."""
        self.type(marked)
        items = self.ask("completion", lsp.CompletionParams(*self.cursor))
        return {item.label: item for item in items}

    def rename(self, marked, new, name="app.plumb"):
        """The new text of each file that changes."""
        self.type(marked, name)
        edit = self.ask("rename", lsp.RenameParams(*self.cursor, new))
        return {self._name(uri): self.edited(uri, edits) for uri, edits in edit.changes.items()}

    def format(self, text):
        self.type(text)
        document = lsp.TextDocumentIdentifier(self.uri("app.plumb"))
        params = lsp.DocumentFormattingParams(document, lsp.FormattingOptions(8, False))
        return self.edited(document.uri, self.ask("formatting", params) or [])

    def edited(self, uri, edits):
        text = self._text(uri)
        for edit in reversed(edits):
            start, end = self._offsets(self._text(uri), edit.range)
            text = text[:start] + edit.new_text + text[end:]
        return text

    def text_at(self, uri, range):
        return self._text(uri)[slice(*self._offsets(self._text(uri), range))]

    def _shown(self, locations):
        """Each as `FILE:LINE:TEXT`, where lines count from 1."""
        return [
            f"{self._name(at.uri)}:{at.range.start.line + 1}:{self.text_at(at.uri, at.range)}"
            for at in locations
        ]

    def _name(self, uri):
        return (to_fs_path(uri) or uri).removeprefix(f"{self.root}/")

    def _text(self, uri):
        if uri in self.texts:
            return self.texts[uri]
        return (self.root / self._name(uri)).read_bytes().decode("utf-8-sig")

    def _offsets(self, text, range):
        starts = [0, *(ending.end() for ending in re.finditer("\r\n?|\n", text))]
        for place in range.start, range.end:
            units = self._encoded(text[starts[place.line] :])[: place.character * self._unit]
            yield starts[place.line] + len(units.decode(self._codec))

    @property
    def _codec(self):
        return {"utf-8": "utf-8", "utf-16": "utf-16-le"}[self.server.capabilities.position_encoding]

    @property
    def _unit(self):
        return len(self._encoded("a"))

    def _encoded(self, text):
        return text.encode(self._codec)
