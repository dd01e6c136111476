"""Answers an editor's requests, in the types of the protocol."""

from __future__ import annotations

import os
import re
from bisect import bisect_right
from collections.abc import Iterable
from functools import cached_property
from itertools import accumulate
from typing import Any, Protocol

import attrs
from lsprotocol import types as lsp
from pygls.lsp.server import LanguageServer
from pygls.uris import from_fs_path, to_fs_path

from ..._compiler import CompileError, Diagnostic, Span
from ..._tools.format import format_source
from .completion import complete
from .references import mentions, places, rename, renameable, site_at
from .sites import Site
from .symbols import Kind, Symbol
from .workspace import Program, Workspace, real

_CODECS = {"utf-8": ("utf-8", 1), "utf-16": ("utf-16-le", 2), "utf-32": ("utf-32-le", 4)}
_KINDS: dict[Kind, lsp.CompletionItemKind] = {
    "stream": lsp.CompletionItemKind.Variable,
    "variable": lsp.CompletionItemKind.Variable,
    "port": lsp.CompletionItemKind.Interface,
    "setting": lsp.CompletionItemKind.Property,
    "field": lsp.CompletionItemKind.Field,
    "process": lsp.CompletionItemKind.Function,
    "constant": lsp.CompletionItemKind.Constant,
    "type": lsp.CompletionItemKind.Struct,
    "module": lsp.CompletionItemKind.Module,
    "function": lsp.CompletionItemKind.Function,
    "keyword": lsp.CompletionItemKind.Keyword,
}


class _AtPosition(Protocol):
    text_document: lsp.TextDocumentIdentifier
    position: lsp.Position


def file_of(uri: str) -> str:
    path = to_fs_path(uri)
    return real(path) if path else uri


def client_has(server: LanguageServer, capability: str) -> Any:
    found: Any = server.client_capabilities
    for step in capability.split("."):
        found = getattr(found, step, None)
    return found


@attrs.frozen(eq=False, repr=False)
class Editor:
    """The view of the workspace for one request."""

    server: LanguageServer
    workspace: Workspace
    uris: dict[str, str]  # of the open files, as the editor spells them
    _texts: dict[str, Text] = attrs.Factory(dict)

    def diagnostics(self, program: Program) -> list[lsp.Diagnostic]:
        """Those of a module are gathered at the `use` that leads to it."""
        found = []
        elsewhere: dict[tuple[Span, str], list[Diagnostic]] = {}
        for each in program.diagnostics:
            if each.span.file == program.file:
                found.append(self._diagnostic(each))
            else:
                use = program.use_that_reaches(each.span.file)
                elsewhere.setdefault((use, each.severity), []).append(each)
        for (use, _), (first, *others) in elsewhere.items():
            more = f" (and {len(others)} more)" if others else ""
            message = f"{os.path.basename(first.span.where)}: {first.message}{more}"
            summary = self._diagnostic(attrs.evolve(first, message=message, span=use, hint=""))
            summary.related_information = [
                lsp.DiagnosticRelatedInformation(self._location(each.span), each.message)
                for each in (first, *others)
            ]
            found.append(summary)
        return found

    def hover(self, params: lsp.HoverParams) -> lsp.Hover | None:
        site = self._site(params)
        if not (site and site.symbol and (text := site.symbol.text())):
            return None
        content = lsp.MarkupContent(lsp.MarkupKind.PlainText, text)
        if "markdown" in (client_has(self.server, "text_document.hover.content_format") or ()):
            # Nothing in the text can close this fence.
            fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
            content = lsp.MarkupContent(lsp.MarkupKind.Markdown, f"{fence}plumb\n{text}\n{fence}")
        return lsp.Hover(content, self._range(site.word.span))

    def definition(self, params: lsp.DefinitionParams) -> list[lsp.Location]:
        site = self._site(params)
        return self._locations(site.symbol.declared if site and site.symbol else ())

    def references(self, params: lsp.ReferenceParams) -> list[lsp.Location]:
        site = self._site(params)
        if not (site and site.symbol and site.symbol.declared):
            return []
        left_out = set() if params.context.include_declaration else places(site.symbol)
        return self._locations(
            each.word.span
            for program, sites in mentions(self.workspace, self._folders(), site.symbol)
            for each in sites
            if (program.file, each.word.span.start) not in left_out
        )

    def prepare_rename(self, params: lsp.PrepareRenameParams) -> lsp.Range | None:
        renameable(site := self._site(params))
        return self._range(site.word.span) if site else None

    def rename(self, params: lsp.RenameParams) -> lsp.WorkspaceEdit:
        symbol = renameable(self._site(params))
        edits = rename(self.workspace, self._folders(), symbol, params.new_name)
        changes = {
            self._uri(file): [lsp.TextEdit(self._range(span), new) for span, new in spans.items()]
            for file, spans in edits.items()
        }
        return lsp.WorkspaceEdit(changes)

    def completion(self, params: lsp.CompletionParams) -> list[lsp.CompletionItem]:
        file = file_of(params.text_document.uri)
        if file not in self.workspace.buffers:
            return []
        text = self._text(file)
        offset = text.offset(params.position)
        offer = complete(self.workspace, file, offset)
        typed = text.range(offer.start, offset)
        return [_item(symbol, spelling, typed) for symbol, spelling in offer.choices]

    def formatting(self, params: lsp.DocumentFormattingParams) -> list[lsp.TextEdit] | None:
        file = file_of(params.text_document.uri)
        text = self._text(file)
        try:
            formatted = format_source(text.raw, file)
        except CompileError:  # the diagnostics show it
            return None
        return [] if formatted == text.raw else [lsp.TextEdit(text.whole(), formatted)]

    def _folders(self) -> Iterable[str]:
        known = self.server.workspace
        return map(file_of, [*known.folders] or filter(None, [known.root_uri]))

    def _site(self, params: _AtPosition) -> Site | None:
        file = file_of(params.text_document.uri)
        return site_at(self.workspace.understood(file), self._text(file).offset(params.position))

    def _diagnostic(self, each: Diagnostic) -> lsp.Diagnostic:
        message = f"{each.message}\n{each.hint}" if each.hint else each.message
        severity = lsp.DiagnosticSeverity[each.severity.title()]
        return lsp.Diagnostic(self._range(each.span), message, severity, each.code, source="plumb")

    def _locations(self, spans: Iterable[Span]) -> list[lsp.Location]:
        distinct = {(real(span.file), span.start): span for span in spans}
        return [self._location(distinct[place]) for place in sorted(distinct)]

    def _location(self, span: Span) -> lsp.Location:
        return lsp.Location(self._uri(real(span.file)), self._range(span))

    def _uri(self, file: str) -> str:
        return self.uris.get(file) or from_fs_path(file) or file

    def _range(self, span: Span) -> lsp.Range:
        return self._text(span.file).range(span.start, span.end)

    def _text(self, file: str) -> Text:
        if file not in self._texts:
            encoding = lsp.PositionEncodingKind(self.server.workspace.position_encoding).value
            self._texts[file] = Text(self.workspace.sources().text_of(file), encoding)
        return self._texts[file]


def _item(symbol: Symbol, spelling: str, typed: lsp.Range) -> lsp.CompletionItem:
    lines = (line for line in symbol.text().split("\n") if not line.startswith("#"))
    return lsp.CompletionItem(
        symbol.name,
        kind=_KINDS[symbol.kind],
        detail=next(lines, None) or None,
        sort_text=f"{list(_KINDS).index(symbol.kind):02}{symbol.name}",
        text_edit=lsp.TextEdit(typed, spelling),
    )


@attrs.frozen(eq=False, repr=False)
class Text:
    """A file as the editor has it. A byte-order mark counts as a character of the first line.

    pygls's own conversion of positions is not used: it also ends a line at a form feed or U+2028.
    """

    raw: str
    encoding: str

    @cached_property
    def _lines(self) -> list[str]:
        return re.split("\r\n?|\n", self.raw)

    @cached_property
    def _starts(self) -> list[int]:
        """The offset of each line. The first is -1 if a byte-order mark comes before offset 0."""
        lengths = (len(line) + 1 for line in self._lines[:-1])
        return list(accumulate(lengths, initial=-self.raw.startswith("\ufeff")))

    def offset(self, position: lsp.Position) -> int:
        """A position past the end of its line, or of the file, means that end."""
        if position.line >= len(self._lines):
            return self._starts[-1] + len(self._lines[-1])
        line = self._lines[position.line]
        columns = range(1, len(line) + 1)
        column = bisect_right(columns, position.character, key=lambda n: self._units(line[:n]))
        return max(0, self._starts[position.line] + column)

    def range(self, start: int, end: int) -> lsp.Range:
        return lsp.Range(self._position(start), self._position(end))

    def whole(self) -> lsp.Range:
        end = lsp.Position(len(self._lines) - 1, self._units(self._lines[-1]))
        return lsp.Range(lsp.Position(0, 0), end)

    def _position(self, offset: int) -> lsp.Position:
        number = bisect_right(self._starts, offset) - 1
        before = self._lines[number][: offset - self._starts[number]]
        return lsp.Position(number, self._units(before))

    def _units(self, text: str) -> int:
        codec, size = _CODECS[self.encoding]
        return len(text.encode(codec, "surrogatepass")) // size
