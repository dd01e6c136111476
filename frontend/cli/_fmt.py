"""`plumb fmt`."""

from __future__ import annotations

import errno
import os
import shutil
import sys
import tempfile
from contextlib import suppress

import click

from kernel.errors import SettingsError

from .._compiler import SOURCE_BYTES, CompileError, decode_source
from .._tools.format import format_source
from ._report import Exit, report
from ._stdio import Stdout
from ._terminal import say

_BOM = "\ufeff"


@click.command("fmt")
@click.argument("paths", metavar="FILE...", nargs=-1, required=True)
@click.option("--check", is_flag=True, help="Change nothing; name the files that would change.")
def command(paths: tuple[str, ...], check: bool) -> None:
    """Lay programs out in the one style, in place.

    The FILE `-` is read from standard input, and written to standard output.
    """
    sys.exit(max([_format(path, check) for path in paths]))


def _format(path: str, check: bool) -> Exit:
    name = "<stdin>" if path == "-" else path
    try:
        old = _read(path)
        mark = _BOM * old.startswith(_BOM.encode())
        new = format_source(mark + decode_source(name, old), name).encode()
        if check and new != old:
            say(f"{name} is not formatted")
            return Exit.DOES_NOT_COMPILE
        if path == "-" and not check:
            Stdout().write_blocking(new)
        elif new != old:
            _replace(path, new)
    except CompileError as error:
        say(str(error))
        return Exit.DOES_NOT_COMPILE
    except SettingsError as error:
        report(error)
        return Exit.BAD_USAGE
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
