"""The commands that read source and call no model. Each imports its own tool, to start quickly."""

from __future__ import annotations

import errno
import os
import shutil
import sys
import tempfile
from codecs import BOM_UTF8
from contextlib import suppress
from importlib.util import find_spec

import click
import msgspec

from kernel.errors import SettingsError

from .._compiler import SOURCE_BYTES, CompileError, Files, as_json, compile_graph, decode_source
from ._options import COUNT, choice_options, flag
from ._process import Exit, OutputClosed, Stdout, report, say, say_warnings


@click.command()
@click.argument("path", metavar="PROGRAM")
@flag("--format text|json", "Text on standard error (the default), or JSON on standard output.")
@flag("--strict", "Exit 1 on warnings too.")
@choice_options
def check(path: str, files: Files, format: str | None, strict: bool) -> None:
    """Report a program's errors and warnings, and run nothing."""
    try:
        _, diagnostics = compile_graph(files, path)
    except CompileError as error:
        diagnostics = error.diagnostics
    if format == "json":
        with suppress(OutputClosed):
            Stdout().write_blocking(msgspec.json.encode([*map(as_json, diagnostics)]) + b"\n")
    elif diagnostics:
        say("\n\n".join(diagnostic.render() for diagnostic in diagnostics))
    if any(strict or diagnostic.severity == "error" for diagnostic in diagnostics):
        sys.exit(Exit.DOES_NOT_COMPILE)


@click.command()
@click.argument("path", metavar="PROGRAM")
@flag("--format mermaid|dot|svg", "Default: mermaid.", default="mermaid")
@choice_options
def graph(path: str, files: Files, format: str) -> None:
    """Draw a program's wiring, with its types."""
    from .._tools.picture import draw

    graph, _ = compile_graph(files, path)
    Stdout().write_blocking(draw(graph, format).encode())


@click.command()
@click.argument("path", metavar="PROGRAM")
@flag("--runs N", "Default: 200. More are made if its constants need them.", COUNT, default=200)
@flag("--seed N", "Make other choices. Default: 0.", int, default=0)
@choice_options
def explore(path: str, files: Files, runs: int, seed: int) -> None:
    """Look for stuck values and failures, with made-up inputs and replies."""
    from .._runtime import Compiled
    from .._tools.explore import described, explore

    program = Compiled.load(path, files)
    say_warnings(program.warnings)
    found = explore(program, runs, seed)
    if found.fault is not None:
        say(f"error: {described(found.fault, path, files.choices)}")
        sys.exit(Exit.FAILED)
    for result in found.warnings:
        say(f"warning: {described(result, path, files.choices)}", end="\n\n")
    if found.never_met:
        raise SettingsError(
            f"explore cannot make up a reply that meets the `ensure` of {found.never_met[0]}, "
            "so what follows it is not explored\nhint: explore a copy with a simpler `ensure`"
        )
    for agent, count in found.unmet.items():
        say(
            f"warning: {count} of the runs got no further than {agent}, "
            "as no made-up reply met its `ensure`"
        )
    say(f"No fault in {found.runs} runs.")


@click.command()
@click.option("--stdio", is_flag=True, expose_value=False, hidden=True)  # some clients add it
@click.option("--clientProcessId", "editor", type=int, metavar="PID", help="The editor's process.")
def lsp(editor: int | None) -> None:
    """Serve an editor over stdio, by the Language Server Protocol."""
    if find_spec("pygls") is None:
        raise SettingsError("this command needs the extra `lsp`: pip install 'plumb-kernel[lsp]'")

    from .._servers.lsp import serve

    if sys.stdin is None:
        raise SettingsError("standard input must be open")
    if sys.stdin.isatty():
        say("Waiting for an editor on standard input. Ctrl-D ends this.")
    serve(0, Stdout.claim().write_blocking, editor)


@click.command()
@click.argument("paths", metavar="FILE...", nargs=-1, required=True)
@flag("--check", "Change nothing; name the files that would change.")
def fmt(paths: tuple[str, ...], check: bool) -> None:
    """Lay programs out in the one style, in place.

    The FILE `-` is read from standard input, and written to standard output.
    """
    sys.exit(max([_format(path, check) for path in paths]))


def _format(path: str, check: bool) -> Exit:
    from .._tools.format import format_source

    name = "<stdin>" if path == "-" else path
    try:
        old = _read(path)
        mark = "\ufeff" * old.startswith(BOM_UTF8)
        new = format_source(mark + decode_source(name, old), name).encode()
        if check and new != old:
            say(f"{name} is not formatted")
            return Exit.DOES_NOT_COMPILE
        if path == "-" and not check:
            Stdout().write_blocking(new)
        elif new != old:
            _replace(path, new)
    except (CompileError, SettingsError) as error:
        return report(error)
    return Exit.DONE


def _read(path: str) -> bytes:
    try:
        with open(0 if path == "-" else path, "rb", closefd=path != "-") as file:
            return file.read(SOURCE_BYTES + 1)
    except OSError as error:
        raise SettingsError(f"cannot read {path}: {error.strerror}") from None


def _replace(path: str, data: bytes) -> None:
    """A finished copy takes the place of the file behind any link, so a failure loses nothing."""
    target = os.path.realpath(path)
    try:
        if not os.path.isfile(target):
            raise OSError(errno.EINVAL, "it is not a regular file")
        if not os.access(target, os.W_OK):  # a rename would not ask
            raise OSError(errno.EACCES, os.strerror(errno.EACCES))
        descriptor, copy = tempfile.mkstemp(prefix=".plumb-fmt-", dir=os.path.dirname(target))
        try:
            with open(descriptor, "wb") as file:
                file.write(data)
                file.flush()
                os.fsync(descriptor)
            with suppress(OSError):  # only root may give a file away
                old = os.stat(target)
                os.chown(copy, old.st_uid, old.st_gid)
            shutil.copymode(target, copy)
            os.replace(copy, target)
        except BaseException:
            with suppress(OSError):
                os.unlink(copy)
            raise
    except OSError as error:
        raise SettingsError(f"cannot write {path}: {error.strerror}") from None
